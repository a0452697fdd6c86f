//! What became of an operation, on its way from the device or the provider to a CQ.

use crate::base::error::Error;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{Wc, immediate};

/// The fields that every CQ format draws on, laid out as the longest has them.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Completion {
    pub context: usize,
    pub flags: u64,
    pub len: usize,
    pub buf: usize,
    pub data: u64,
    pub tag: u64,
}

impl Completion {
    #[inline(always)]
    pub fn new(context: usize, flags: u64) -> Self {
        Self { context, flags, ..Self::default() }
    }

    /// A receive that took `len` bytes and no remote CQ data.
    #[inline(always)]
    pub fn of_message(context: usize, len: u32) -> Self {
        Self { len: len as usize, ..Self::new(context, sys::FI_MSG | sys::FI_RECV) }
    }

    /// Any receive that succeeded. A write with remote CQ data uses one up too.
    #[inline(always)]
    pub fn of_receive(context: usize, wc: &Wc) -> Self {
        let mut completion = Self::of_message(context, wc.byte_len);
        if wc.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
            if wc.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
                completion.flags = sys::FI_RMA | sys::FI_REMOTE_WRITE;
            }
            completion.flags |= sys::FI_REMOTE_CQ_DATA;
            completion.data = immediate(wc).into();
        }
        completion
    }
}

/// Why an entry is an error entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub error: Error,
    /// `prov_errno`: an `ibv_wc_status`, or [`UNKNOWN_SOURCE`].
    pub status: u32,
    /// The device's own code, if the device reported the failure.
    pub vendor_error: Option<u32>,
    /// `olen`.
    pub overflow: usize,
}

/// The status of a datagram that arrived whole, from a sender that is not in the AV.
pub const UNKNOWN_SOURCE: u32 = 256;

impl Failure {
    pub fn new(error: Error, status: u32) -> Self {
        Self { error, status, vendor_error: None, overflow: 0 }
    }

    /// `can_overflow` is for a connection's receive. A datagram's has scratch space behind it.
    pub fn of_device(wc: &Wc, can_overflow: bool) -> Self {
        Self::of_status(wc.status, wc.vendor_err, can_overflow)
    }

    pub fn of_status(status: u32, vendor_error: u32, can_overflow: bool) -> Self {
        let error = match status {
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
        Self { vendor_error: Some(vendor_error), ..Self::new(error, status) }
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
