//! A domain: one protection domain on its own context of a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::base::log::refuse;
use crate::device::events::AsyncEvents;
use crate::ffi::sys;
use crate::ffi::verbs::qp::{Qp, QpParts};
use crate::ffi::verbs::{Context, Pd};
use crate::info::{self, EpType, Info, Port};
use crate::object::eq::Eq;
use crate::object::fabric::Fabric;
use crate::object::mr;
use crate::transport::patience::Patience;
use crate::transport::queue::datagram::DatagramBuffers;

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
    /// rxm dereferences the context of every error entry, and passes its own flags down.
    under_rxm: AtomicBool,
    /// The most inline data worth asking the device for.
    inline_limit: AtomicU32,
    pub patience: Patience,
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
            registry: mr::Registry::new(&pd),
            pd,
            kind,
            port,
            info,
            api_version,
            under_rxm: AtomicBool::new(false),
            inline_limit: AtomicU32::new(u32::MAX),
            patience: Patience::default(),
            eq: Mutex::default(),
            _fabric: Arc::clone(fabric),
        })
    }

    pub fn device(&self) -> &sys::ibv_device_attr {
        self.pd.context().attr()
    }

    pub fn under_rxm(&self) -> bool {
        self.under_rxm.load(Relaxed)
    }

    pub fn set_under_rxm(&self) {
        self.under_rxm.store(true, Relaxed);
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
            EpType::Msg => iov_limit.min(most as usize),
            EpType::Dgram => DatagramBuffers::sges(iov_limit, most as usize),
        }
    }

    /// Creates a QP with as much of the inline data in `cap` as the device gives, and says how much. Verbs has no
    /// query for that limit, so the first QP finds it and the rest start from there.
    pub fn create_qp(
        &self,
        parts: &QpParts,
        qp_type: u32,
        mut cap: sys::ibv_qp_cap,
    ) -> Result<(Arc<Qp>, u32)> {
        let first = cap.max_inline_data.min(self.inline_limit.load(Relaxed));
        cap.max_inline_data = first;
        loop {
            match Qp::new(parts, qp_type, cap) {
                Err(Error::INVAL) if cap.max_inline_data >= 32 => cap.max_inline_data /= 2,
                Err(Error::INVAL) if cap.max_inline_data > 0 => cap.max_inline_data = 0,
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
