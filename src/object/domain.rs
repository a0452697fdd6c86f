//! A domain: one protection domain on its own context of a device.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::base::alloc::require_headroom;
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::base::log::refuse;
use crate::device::events::AsyncEvents;
use crate::ffi::sys;
use crate::ffi::verbs::cq::DeviceCq;
use crate::ffi::verbs::qp::{Qp, QpParts};
use crate::ffi::verbs::{Context, Pd};
use crate::info::{self, EpType, Info, Port};
use crate::object::eq::Eq;
use crate::object::fabric::Fabric;
use crate::object::mr;
use crate::transport::deadline::LastWqeDeadline;
use crate::transport::probe::ProbeMemory;
use crate::transport::queue::datagram::DatagramBuffers;

/// rxm's function that tells an endpoint's peer how many more receives are posted.
pub type CreditSender = unsafe extern "C" fn(*mut sys::fid_ep, u64) -> isize;

pub struct Domain {
    pub threading: Level,
    pub monitor: Arc<AsyncEvents>,
    pub registry: mr::Registry,
    pub pd: Arc<Pd>,
    /// The kind of endpoint that the domain's name stands for.
    pub kind: EpType,
    pub port: Port,
    /// What the domain was opened with.
    pub info: Info,
    pub api_version: u32,
    /// Set if the domain is rxm's, which dereferences the context of every error entry, and passes
    /// its own flags down.
    pub credit_sender: OnceLock<CreditSender>,
    /// The most inline data worth asking the device for.
    inline_limit: AtomicU32,
    /// Whether device CQs can be resized, once that has been tried.
    resizes_cq: OnceLock<bool>,
    pub last_wqe: LastWqeDeadline,
    pub probe_memory: ProbeMemory,
    eq: Mutex<Option<DomainEq>>,
    _fabric: Arc<Fabric>,
}

#[derive(Clone)]
pub struct DomainEq {
    pub eq: Arc<Eq>,
    /// It was bound with `FI_REG_MR`, so each registration writes `FI_MR_COMPLETE` to it.
    pub reports_registrations: bool,
}

impl Domain {
    pub fn open(
        fabric: &Arc<Fabric>,
        info: Info,
        api_version: u32,
        threading: Level,
    ) -> Result<Self> {
        let (kind, port) = info::locate(&info)?;
        let context = Context::open(&port.device)?;
        let pd = Pd::new(&context)?;
        Ok(Self {
            threading,
            monitor: AsyncEvents::new(&context)?,
            registry: mr::Registry::new(&pd, kind, port.abilities, &info, api_version),
            pd,
            kind,
            port,
            info,
            api_version,
            credit_sender: OnceLock::new(),
            inline_limit: AtomicU32::new(u32::MAX),
            resizes_cq: OnceLock::new(),
            last_wqe: LastWqeDeadline::default(),
            probe_memory: ProbeMemory::default(),
            eq: Mutex::default(),
            _fabric: Arc::clone(fabric),
        })
    }

    pub fn device(&self) -> &sys::ibv_device_attr {
        self.pd.context().attr()
    }

    pub fn under_rxm(&self) -> bool {
        self.credit_sender.get().is_some()
    }

    /// Verbs has no query for this, and a CQ's first size depends on it. So a spare CQ tries.
    pub fn resizes_cq(&self) -> bool {
        let trial = || DeviceCq::new(self.pd.context(), None, 1, 0).map(|cq| cq.resize(64).is_ok());
        self.port.abilities.may_resize_cq
            && match self.resizes_cq.get() {
                Some(&known) => known,
                None => trial().is_ok_and(|resizes| *self.resizes_cq.get_or_init(|| resizes)),
            }
    }

    /// The EQ of endpoints that are bound to none of their own.
    pub fn eq(&self) -> Option<DomainEq> {
        self.eq.lock().clone()
    }

    pub fn bind_eq(&self, eq: &Arc<Eq>, flags: u64) -> Result<()> {
        if flags & !sys::FI_REG_MR != 0 {
            return Err(refuse!(FI_LOG_DOMAIN, Error::BADFLAGS, "an EQ binds with FI_REG_MR or 0"));
        }
        let mut bound = self.eq.lock();
        if bound.is_some() {
            return Err(refuse!(FI_LOG_DOMAIN, Error::INVAL, "the domain has an EQ already"));
        }
        *bound = Some(DomainEq { eq: Arc::clone(eq), reports_registrations: flags != 0 });
        Ok(())
    }

    /// Refuses an object of another domain.
    pub fn require_own(self: &Arc<Self>, other: &Arc<Self>, what: &str) -> Result<()> {
        if !Arc::ptr_eq(self, other) {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::DOMAIN, "the {what} is of another domain"));
        }
        Ok(())
    }

    /// How many SGEs a receive of up to `iov_limit` buffers takes.
    pub fn receive_sges(&self, kind: EpType, iov_limit: usize, shared: bool) -> usize {
        let most = if shared { self.device().max_srq_sge } else { self.device().max_sge };
        match kind {
            EpType::Dgram => DatagramBuffers::sges(iov_limit, most as usize),
            _ => iov_limit.min(most as usize),
        }
    }

    /// Creates a QP with as much of the inline data in `cap` as the device gives, and says how much.
    /// Verbs has no query for that limit, so the first QP finds it and the rest start from there.
    pub fn create_qp(
        &self,
        parts: &QpParts,
        qp_type: u32,
        mut cap: sys::ibv_qp_cap,
    ) -> Result<(Arc<Qp>, u32)> {
        require_headroom()?;
        let first = cap.max_inline_data.min(self.inline_limit.load(Relaxed));
        cap.max_inline_data = first;
        loop {
            match Qp::new(parts, qp_type, cap) {
                // bnxt_re gives no reason at all, which reads as `EIO`.
                Err(Error::INVAL | Error::IO) if cap.max_inline_data > 0 => {
                    cap.max_inline_data = less_inline(cap.max_inline_data);
                }
                Err(error) => {
                    return Err(refuse!(
                        FI_LOG_EP_CTRL,
                        error,
                        "cannot create a QP for {} sends and {} receives: {error}; try smaller \
                         queues, or a higher memlock limit (ulimit -l)",
                        cap.max_send_wr,
                        cap.max_recv_wr
                    ));
                }
                Ok(created) => {
                    if cap.max_inline_data < first {
                        self.inline_limit.store(cap.max_inline_data, Relaxed);
                    }
                    return Ok(created);
                }
            }
        }
    }
}

/// The next amount to try: 256, 192, 128, 96 and so on down to 16, then none.
fn less_inline(refused: u32) -> u32 {
    let power = refused.next_power_of_two() / 2;
    Some(if refused > power + power / 2 { power + power / 2 } else { power })
        .filter(|&less| less >= 16)
        .unwrap_or(0)
}
