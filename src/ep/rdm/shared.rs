//! The engine under its lock, as the program's calls, its CQs and counters, and the thread share it.

use super::engine::Engine;
use crate::base::error::{Error, Result};
use crate::base::lock::{Guard, Level, Lock, Threading};
use crate::base::log::refuse;
use crate::ffi::os::wait::{Wait, Watch};
use crate::object::cq::Cq;
use crate::object::cq::outbox::Take;
use crate::object::progress::ProgressSource;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Shared {
    /// `None` unless the endpoint is enabled.
    pub(super) engine: Lock<Option<Engine>>,
    /// The program has made progress since the thread last looked.
    pub(super) called: AtomicBool,
    /// The domain's.
    pub threading: Level,
}

impl Shared {
    /// Enters for a fast path, which makes no call to wait.
    #[inline(always)]
    pub fn try_enter<M: Threading>(&self, threading: M) -> Option<Guard<'_, Option<Engine>, M>> {
        self.engine.try_enter(threading)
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
            engine.reporter.tx.flush(threading);
            engine.reporter.rx.flush(threading);
        }
    }

    fn read(&self, threading: Level, cq: &Cq, take: Take<'_>) {
        self.called.store(true, Relaxed);
        if let Some(engine) = &mut *self.engine.enter(threading) {
            engine.reporter.threading = threading;
            // The device can wait while there is something to read.
            if !engine.reporter.rx.has_entries_for(cq)
                && !engine.progress()
                && !engine.reporter.tx.has_entries_for(cq)
            {
                return;
            }
            engine.reporter.rx.hand_over(cq, take);
            engine.reporter.tx.hand_over(cq, take);
        }
    }

    fn arm(&self, threading: Level, _: &Wait) -> Result<()> {
        self.call(threading, |engine| {
            let armed = if engine.queues.has_failed() {
                Ok(engine.break_down())
            } else {
                engine.queues.arm()
            };
            engine.drain();
            engine.reporter.tx.arm(threading);
            engine.reporter.rx.arm(threading);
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
