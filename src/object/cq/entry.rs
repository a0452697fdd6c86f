//! Completions, between the device and the program's buffer.

use crate::base::error::Error;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{Wc, immediate};
use crate::info::Port;
use crate::object::av::index::Key;
use crate::proto::addr::sender::{GRH_LEN, source_gid};
use crate::proto::addr::{Gid, UdAddr};
use crate::transport::queue::recv::RecvSlot;
use crate::transport::queue::send::SendSlot;

/// The fields that every CQ format draws on.
#[derive(Clone, Copy)]
pub struct Completion {
    pub context: usize,
    pub flags: u32,
    pub len: u32,
    pub data: u32,
}

impl Completion {
    const RECEIVED: u32 = (sys::FI_MSG | sys::FI_RECV) as u32;
    const WRITTEN: u32 = (sys::FI_RMA | sys::FI_REMOTE_WRITE) as u32;

    #[inline(always)]
    pub fn of_send(slot: &SendSlot) -> Self {
        Self { context: slot.context, flags: slot.class(), len: 0, data: 0 }
    }

    /// A receive that took no message.
    pub fn of_unused(slot: &RecvSlot) -> Self {
        Self { context: slot.context, flags: Self::RECEIVED, len: 0, data: 0 }
    }

    /// A receive that succeeded. A write with remote CQ data uses one up too.
    #[inline(always)]
    pub fn of_receive(slot: &RecvSlot, wc: &Wc) -> Self {
        let mut completion = Self { len: wc.byte_len, ..Self::of_unused(slot) };
        if wc.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
            if wc.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
                completion.flags = Self::WRITTEN;
            }
            completion.flags |= sys::FI_REMOTE_CQ_DATA as u32;
            completion.data = immediate(wc);
        }
        completion
    }
}

/// What a read gives beside each entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Nothing,
    /// The `fi_addr_t` of a receive's source.
    Source,
    /// The address of the local endpoint's handle, or zero.
    Endpoint,
}

/// The program's buffers for one read.
pub trait Output {
    const NAMING: Naming;

    /// How many more entries fit.
    fn room(&self) -> usize;
    fn written(&self) -> usize;
    /// Writes the next entry, for which there is room. It counts only once it is committed.
    fn stage(&mut self, completion: Completion);
    /// Adds the staged entry, and its name as `NAMING` has it.
    fn commit(&mut self, name: u64);

    #[inline(always)]
    fn push(&mut self, completion: Completion, name: u64) {
        self.stage(completion);
        self.commit(name);
    }
}

/// Who sent a datagram.
#[derive(Clone, Copy)]
pub struct Sender {
    /// `None` on InfiniBand without a GRH.
    gid: Option<u128>,
    qpn: u32,
    lid: u16,
    sl: u8,
}

impl Sender {
    pub fn new(wc: &Wc, header: &[u8; GRH_LEN], ethernet: bool) -> Self {
        let gid = (wc.wc_flags & sys::IBV_WC_GRH != 0).then(|| source_gid(header, ethernet));
        Self { gid, qpn: wc.src_qp, lid: wc.slid, sl: wc.sl }
    }

    pub fn key(&self) -> Key {
        self.gid.map_or(Key::of_lid(self.lid, self.qpn), |gid| Key::of_gid(gid, self.qpn))
    }

    /// The address that a reply through `port` goes to.
    pub fn address(&self, port: &Port) -> UdAddr {
        let (lid, sl) = if port.ethernet { (0, 0) } else { (self.lid, self.sl) };
        let gid = Gid(self.gid.unwrap_or_default().to_ne_bytes());
        UdAddr { gid, qpn: self.qpn, lid, pkey: port.pkey, sl, ..UdAddr::default() }
    }
}

/// Why an entry is an error entry.
#[derive(Clone, Copy)]
pub struct Failure {
    pub error: Error,
    /// `prov_errno`: an `ibv_wc_status`, or [`UNKNOWN_SOURCE`].
    pub status: u32,
    /// The device's own code, if the device reported the failure.
    pub vendor_error: Option<u32>,
    /// `olen`.
    pub overflow: u32,
}

/// The status of a datagram that arrived whole, from a sender that is not in the AV.
pub const UNKNOWN_SOURCE: u32 = 256;

impl Failure {
    pub fn new(error: Error, status: u32) -> Self {
        Self { error, status, vendor_error: None, overflow: 0 }
    }

    /// `can_overflow` is for a connection's receive. A datagram's has scratch space behind it.
    pub fn of_device(wc: &Wc, can_overflow: bool) -> Self {
        let error = match wc.status {
            sys::IBV_WC_WR_FLUSH_ERR => Error::CANCELED,
            // Hardware gives the first. Soft-RoCE gives one of the others.
            sys::IBV_WC_LOC_LEN_ERR | sys::IBV_WC_REM_INV_REQ_ERR | sys::IBV_WC_LOC_QP_OP_ERR
                if can_overflow =>
            {
                Error::TRUNC
            }
            sys::IBV_WC_LOC_LEN_ERR => Error::MSGSIZE,
            sys::IBV_WC_LOC_PROT_ERR | sys::IBV_WC_LOC_ACCESS_ERR | sys::IBV_WC_REM_ACCESS_ERR => {
                Error::ACCES
            }
            sys::IBV_WC_RETRY_EXC_ERR | sys::IBV_WC_RNR_RETRY_EXC_ERR => Error::TIMEDOUT,
            _ => Error::IO,
        };
        Self { vendor_error: Some(wc.vendor_err), ..Self::new(error, wc.status) }
    }
}

/// What a `prov_errno` means, and what to do about it.
pub fn explain(status: u32) -> Option<&'static str> {
    Some(match status {
        sys::IBV_WC_SUCCESS => "success",
        sys::IBV_WC_LOC_LEN_ERR => {
            "local length error: the message is longer than the receive buffer, or than the port allows"
        }
        sys::IBV_WC_LOC_QP_OP_ERR => {
            "local QP operation error: the device refused the work request; on Soft-RoCE, the \
             message is longer than the receive buffer, or that buffer's descriptor is wrong"
        }
        sys::IBV_WC_LOC_PROT_ERR => {
            "local protection error: the descriptor is wrong, or its memory region does not cover \
             the buffer with the access needed"
        }
        sys::IBV_WC_WR_FLUSH_ERR => {
            "work request flushed: the endpoint was closed or shut down, or an earlier error ended it"
        }
        sys::IBV_WC_BAD_RESP_ERR => "bad response: the peer's device sent an unexpected packet",
        sys::IBV_WC_LOC_ACCESS_ERR => {
            "local access error: the peer's write with data was outside the memory region's rights"
        }
        sys::IBV_WC_REM_INV_REQ_ERR => {
            "remote invalid request error: the message is longer than the receive buffer, or the \
             operation is one that the peer does not allow"
        }
        sys::IBV_WC_REM_ACCESS_ERR => {
            "remote access error: the key is wrong, or the peer's memory region does not cover the \
             range with the access needed"
        }
        sys::IBV_WC_REM_OP_ERR => "remote operation error: the peer's receive buffer is not usable",
        sys::IBV_WC_RETRY_EXC_ERR => {
            "transport retry counter exceeded: the peer has died or closed, or the network is down"
        }
        sys::IBV_WC_RNR_RETRY_EXC_ERR => "RNR retry counter exceeded: the peer posted no receive",
        sys::IBV_WC_REM_ABORT_ERR => "remote abort: the peer gave up the operation",
        sys::IBV_WC_FATAL_ERR => {
            "fatal error: the device has failed or been removed; see the kernel log"
        }
        sys::IBV_WC_RESP_TIMEOUT_ERR => "response timeout: the peer did not answer",
        sys::IBV_WC_GENERAL_ERR => "general error: the device gave no detail; see the kernel log",
        UNKNOWN_SOURCE => "the sender is not in the address vector: pass err_data to fi_av_insert",
        _ => return None,
    })
}
