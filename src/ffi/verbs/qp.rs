//! Queue pairs and shared receive queues.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::cq::DeviceCq;
use super::{Pd, checked, created, destroy};
use crate::base::error::Result;
use crate::ffi::sys;
use crate::proto::addr::UdAddr;

/// The Q_Key of every datagram endpoint, stock's included.
pub const QKEY: u32 = 0x1111_1111;

thread_safe!(Qp, Srq);

/// What a QP is made from.
pub struct QpParts {
    pub pd: Arc<Pd>,
    pub send_cq: Arc<DeviceCq>,
    pub recv_cq: Arc<DeviceCq>,
    pub srq: Option<Arc<Srq>>,
}

pub struct Qp {
    raw: NonNull<sys::ibv_qp>,
    _parents: (Arc<Pd>, Arc<DeviceCq>, Arc<DeviceCq>, Option<Arc<Srq>>),
}

impl Qp {
    /// Also gives the most inline data that it takes.
    pub fn new(parts: &QpParts, qp_type: u32, cap: sys::ibv_qp_cap) -> Result<(Arc<Self>, u32)> {
        let QpParts { pd, send_cq, recv_cq, srq } = parts;
        let mut attr = sys::ibv_qp_init_attr {
            send_cq: send_cq.raw(),
            recv_cq: recv_cq.raw(),
            srq: srq.as_deref().map_or(ptr::null_mut(), Srq::raw),
            cap,
            qp_type,
            ..Default::default()
        };
        // SAFETY: everything that `attr` points at is open.
        let raw = created(|| unsafe { sys::ibv_create_qp(pd.raw(), &mut attr) })?;
        let _parents = (pd.clone(), send_cq.clone(), recv_cq.clone(), srq.clone());
        Ok((Arc::new(Self { raw, _parents }), attr.cap.max_inline_data))
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the QP is open, and its number never changes.
        unsafe { (*self.raw()).qp_num }
    }

    pub fn modify(&self, mut attr: sys::ibv_qp_attr, mask: u32) -> Result<()> {
        // SAFETY: the QP is open, and `attr` holds no pointers.
        checked(unsafe { sys::ibv_modify_qp(self.raw(), &mut attr, mask as i32) })
    }

    /// A transition that needs no other attribute.
    pub fn set_state(&self, qp_state: u32) -> Result<()> {
        self.modify(sys::ibv_qp_attr { qp_state, ..Default::default() }, sys::IBV_QP_STATE)
    }

    pub fn query_state(&self) -> Result<sys::ibv_qp_state> {
        let (mut attr, mut initial) = (sys::ibv_qp_attr::default(), Default::default());
        let mask = sys::IBV_QP_STATE as i32;
        // SAFETY: the QP is open, and both structures are writable.
        checked(unsafe { sys::ibv_query_qp(self.raw(), &mut attr, mask, &mut initial) })?;
        Ok(attr.qp_state)
    }

    /// Takes a UD QP from the send queue error state back to RTS. mlx5 picks the transition by the
    /// state that it last queried, and Soft-RoCE has put the whole QP in the error state.
    pub fn resume_sending(&self) -> Result<()> {
        self.query_state()?;
        self.set_state(sys::IBV_QPS_RTS)
    }

    /// Takes a new RC QP to INIT, where it accepts receives. rdma_cm supplies the rest later.
    pub fn start_connected(&self, port: u8) -> Result<()> {
        let access = sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE;
        let attr = sys::ibv_qp_attr { qp_access_flags: access, ..Default::default() };
        self.initialise(port, attr, sys::IBV_QP_ACCESS_FLAGS)
    }

    /// Takes a new UD QP to INIT.
    pub fn start_datagram(&self, port: u8) -> Result<()> {
        let attr = sys::ibv_qp_attr { qkey: QKEY, ..Default::default() };
        self.initialise(port, attr, sys::IBV_QP_QKEY)
    }

    /// Takes a UD QP on to RTS. Datagrams may arrive before this returns.
    pub fn open_to_datagrams(&self) -> Result<()> {
        self.set_state(sys::IBV_QPS_RTR)?;
        let attr = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTS, ..Default::default() };
        self.modify(attr, sys::IBV_QP_STATE | sys::IBV_QP_SQ_PSN)
    }

    fn initialise(&self, port_num: u8, attr: sys::ibv_qp_attr, mask: u32) -> Result<()> {
        self.modify(
            sys::ibv_qp_attr { qp_state: sys::IBV_QPS_INIT, port_num, ..attr },
            mask | sys::IBV_QP_STATE | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT,
        )
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: this is the last reference, and memberships held one each.
        destroy("QP", || unsafe { sys::ibv_destroy_qp(self.raw()) });
    }
}

/// A UD QP's membership of a multicast group.
pub struct Membership {
    qp: Arc<Qp>,
    group: UdAddr,
}

impl Membership {
    pub fn new(qp: &Arc<Qp>, group: UdAddr) -> Result<Self> {
        let gid = sys::ibv_gid { raw: group.gid.0 };
        // SAFETY: the QP is open.
        checked(unsafe { sys::ibv_attach_mcast(qp.raw(), &gid, group.lid) })?;
        Ok(Self { qp: Arc::clone(qp), group })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let (gid, lid) = (sys::ibv_gid { raw: self.group.gid.0 }, self.group.lid);
        // SAFETY: the QP is open.
        destroy("membership", || unsafe { sys::ibv_detach_mcast(self.qp.raw(), &gid, lid) });
    }
}

pub struct Srq {
    raw: NonNull<sys::ibv_srq>,
    /// The queue's context points here, for its asynchronous events.
    failed: Arc<AtomicBool>,
    _pd: Arc<Pd>,
}

impl Srq {
    pub fn new(pd: &Arc<Pd>, max_wr: u32, max_sge: u32) -> Result<Arc<Self>> {
        let attr = sys::ibv_srq_attr { max_wr, max_sge, srq_limit: 0 };
        let failed = Arc::new(AtomicBool::new(false));
        let srq_context = Arc::as_ptr(&failed).cast_mut().cast();
        let mut attr = sys::ibv_srq_init_attr { srq_context, attr };
        // SAFETY: the PD is open.
        let raw = created(|| unsafe { sys::ibv_create_srq(pd.raw(), &mut attr) })?;
        Ok(Arc::new(Self { raw, failed, _pd: Arc::clone(pd) }))
    }

    /// Whether `IBV_EVENT_SRQ_ERR` has been read for it. Its receives will never complete.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_srq {
        self.raw.as_ptr()
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: its QPs kept it alive, so none is left.
        destroy("shared receive queue", || unsafe { sys::ibv_destroy_srq(self.raw()) });
    }
}
