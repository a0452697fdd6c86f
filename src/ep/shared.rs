//! Shared receive and transmit contexts.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::flags::require_flags;
use crate::base::error::{Error, Result};
use crate::base::lock::{Level, Lock, Threading};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::qp::Srq;
use crate::ffi::verbs::recv::RecvPoster;
use crate::info::{self, EpType, Info, RxAttr, TxAttr};
use crate::object::cq::in_use;
use crate::object::domain::Domain;
use crate::object::progress::ProgressSet;
use crate::transport::poller::devices::CqReservation;
use crate::transport::poller::held_chains;
use crate::transport::poller::table::SharedQueue;
use crate::transport::queue::WorkId;
use crate::transport::queue::datagram::DatagramBuffers;
use crate::transport::queue::recv::{Pool, RecvQueue, Slots};

/// A device's shared receive queue, for endpoints of the domain's kind.
pub struct SharedReceive {
    pub queue: Arc<SharedQueue>,
    /// The receive CQs of its endpoints.
    pub cqs: Arc<ProgressSet>,
    pub iov_limit: usize,
    pub sges: usize,
    size: u32,
    /// Tells it from the other shared contexts of the process.
    serial: NonZeroU32,
    pub domain: Arc<Domain>,
}

impl SharedReceive {
    pub fn open(domain: &Arc<Domain>, attr: &RxAttr) -> Result<Self> {
        static OPENED: AtomicU32 = AtomicU32::new(0);
        // The size is held to the limit of a shared queue, which is not a QP's.
        let (mode, op_flags) = (attr.mode | domain.info.rx.mode, attr.op_flags & !sys::FI_RECV);
        let asked = RxAttr { size: 0, mode, op_flags, ..*attr };
        let full =
            info::complete(domain.kind, &domain.port, &Info { rx: asked, ..domain.info.clone() })?
                .rx;
        let (abilities, most) =
            (&domain.port.abilities, domain.device().max_srq_wr.max(0) as usize);
        if most == 0 || abilities.shared_queues == 0 {
            return Err(refuse!(
                FI_LOG_DOMAIN,
                Error::NOSYS,
                "the device has no shared receive queues"
            ));
        }
        let size = if attr.size == 0 { full.size.min(most) } else { attr.size };
        if size > most {
            return Err(refuse!(
                FI_LOG_DOMAIN,
                Error::INVAL,
                "a shared context of {size} exceeds the device's {most}"
            ));
        }
        let (size, sges) = (size as u32, domain.receive_sges(domain.kind, full.iov_limit, true));
        let srq = Srq::new(&domain.pd, size, sges as u32).map_err(|error| {
            refuse!(FI_LOG_DOMAIN, error, "cannot create a shared receive queue of {size}: {error}")
        })?;
        let datagrams =
            || DatagramBuffers::new(&domain.pd, size, sges, full.mode & sys::FI_MSG_PREFIX != 0);
        let datagrams = (domain.kind == EpType::Dgram).then(datagrams).transpose()?;
        let iov_limit = if datagrams.is_some() { full.iov_limit } else { sges };
        let (pool, poster) = (Pool::new(size)?, RecvPoster::of_srq(&srq)?);
        let receives =
            Lock::new(RecvQueue::new(pool, poster, WorkId::SHARED, datagrams, abilities));
        Ok(Self {
            queue: Arc::new(SharedQueue { receives, srq }),
            cqs: ProgressSet::new(domain.threading, None),
            iov_limit,
            sges,
            size,
            serial: NonZeroU32::MIN.saturating_add(OPENED.fetch_add(1, Relaxed)),
            domain: Arc::clone(domain),
        })
    }

    /// What it needs on the device CQ of each of its endpoints.
    pub fn reservation(&self) -> CqReservation {
        CqReservation { entries: self.size, shared: Some(self.serial) }
    }

    #[inline(always)]
    pub fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Status> {
        let mut queue = self.queue.receives.try_enter_unless(threading, held_chains())?;
        // Checked under the lock that cancelling takes, so that no receive comes after that.
        if self.domain.monitor.failed() || self.queue.srq.has_failed() {
            return None;
        }
        let status = queue.try_post::<DGRAM>(buffer, context, flags)?;
        if !status.is_ok() {
            std::hint::cold_path();
            queue.retract();
        }
        Some(status)
    }

    pub fn require_working(&self) -> Result<()> {
        self.domain.monitor.require_working()?;
        if self.queue.srq.has_failed() {
            return Err(refuse!(
                FI_LOG_DOMAIN,
                Error::IO,
                "the shared context has failed: open a new one"
            ));
        }
        Ok(())
    }

    pub fn recv(
        &self,
        threading: Level,
        buffers: &[Buffer],
        context: usize,
        flags: u64,
    ) -> Result<()> {
        require_flags(flags)?;
        let post = || {
            let mut queue = self.queue.receives.enter(threading);
            self.require_working()?;
            queue.post(buffers, context, flags)
        };
        match post() {
            Err(Error::AGAIN) => {
                self.cqs.reap(threading);
                post()
            }
            result => result,
        }
    }

    /// Sends off what this thread has held for `FI_MORE`.
    pub fn end_batch(&self, threading: Level) {
        in_use::end_batch(&self.domain, threading);
    }

    pub fn left(&self, threading: Level) -> usize {
        self.cqs.reap(threading);
        self.queue.receives.enter(threading).slots.left()
    }
}

/// Verbs has no shared send queue: each endpoint keeps its own, of this context's size.
pub struct SharedTransmit {
    pub size: u32,
    pub op_flags: u64,
    pub domain: Arc<Domain>,
}

impl SharedTransmit {
    pub fn open(domain: &Arc<Domain>, attr: TxAttr) -> Result<Self> {
        let full =
            info::complete(domain.kind, &domain.port, &Info { tx: attr, ..domain.info.clone() })?
                .tx;
        Ok(Self { size: full.size as u32, op_flags: full.op_flags, domain: Arc::clone(domain) })
    }
}
