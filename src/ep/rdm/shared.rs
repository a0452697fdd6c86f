//! The engine under its lock, as the program's calls, its CQs and counters, and the thread share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::engine::Engine;
use crate::base::error::{Error, Result};
use crate::base::lock::{Guard, Level, Lock, Threading};
use crate::base::log::refuse;
use crate::ffi::os::wait::{Wait, Watch};
use crate::object::cq::Cq;
use crate::object::cq::outbox::Outbox;
use crate::object::cq::output::Output;
use crate::object::progress::ProgressSource;
use crate::transport::poller::held_chains;

pub struct Shared {
    /// `None` unless the endpoint is enabled.
    pub(super) engine: Lock<Option<Engine>>,
    /// The program has made progress since the thread last looked.
    pub(super) called: AtomicBool,
    /// The domain's.
    pub threading: Level,
}

impl Shared {
    /// Enters for the fast path of a post, which makes no call to wait. It declines while a chain is
    /// held for `FI_MORE`, since this post may have to end that batch.
    #[inline(always)]
    pub fn try_enter<M: Threading>(&self, threading: M) -> Option<Guard<'_, Option<Engine>, M>> {
        self.engine.try_enter_unless(threading, held_chains())
    }

    /// The fast path of a read of `cq`, which drives nothing else. It says how many entries there were,
    /// or leaves the read to the CQ. It cannot panic.
    #[inline(always)]
    pub fn read(&self, threading: impl Threading, cq: &Cq, out: impl Output) -> Option<usize> {
        self.called.store(true, Relaxed);
        let mut engine = self.engine.try_enter(threading)?;
        let engine = engine.as_mut()?;
        let (simple, outbox) = (engine.is_simple(), engine.reporter.outbox_of(cq));
        // The device can wait while there is something to read.
        if simple && engine.reporter.outbox(outbox).is_empty() {
            let count = engine.poll_once()?;
            if count == 0 {
                return cq.has_only_outboxes().then_some(0);
            }
            engine.consume(threading.level(), count)?;
        }
        if !simple || !cq.has_only_outboxes() {
            return None;
        }
        Some(engine.reporter.outbox(outbox).hand_over(out))
    }

    pub(super) fn with<T>(
        &self,
        threading: Level,
        work: impl FnOnce(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        let mut engine = self.engine.enter(threading);
        let engine = engine.as_mut().ok_or(Error::OPBADSTATE)?;
        engine.reporter.threading = threading;
        work(engine)
    }

    /// Runs one of the program's data calls.
    pub fn call<T>(
        &self,
        threading: Level,
        work: impl FnOnce(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        self.called.store(true, Relaxed);
        self.with(threading, work).map_err(|error| match error {
            Error::OPBADSTATE => {
                refuse!(FI_LOG_EP_DATA, error, "the endpoint is not enabled: call fi_enable")
            }
            other => other,
        })
    }
}

impl ProgressSource for Shared {
    fn progress(&self, threading: Level) {
        self.called.store(true, Relaxed);
        if let Some(engine) = &mut *self.engine.enter(threading) {
            engine.reporter.threading = threading;
            engine.progress();
            engine.reporter.with_each(Outbox::flush);
        }
    }

    fn rdm_address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    fn arm(&self, threading: Level, _: &Wait) -> Result<()> {
        self.call(threading, |engine| {
            if engine.queues.has_failed() {
                engine.break_down();
            }
            let armed = if engine.broken { Ok(()) } else { engine.queues.arm() };
            engine.drain();
            engine.reporter.with_each(Outbox::arm);
            armed
        })
    }

    fn watch(&self, wait: &Arc<Wait>) -> Result<Vec<Watch>> {
        self.with(self.threading, |engine| {
            engine.waits.push(Arc::clone(wait));
            Ok(vec![wait.watch(engine.queues.channel.fd())?])
        })
    }
}
