//! The engine under its lock, as the program's calls, its CQs and counters, and the thread share it.

use super::engine::Engine;
use crate::base::error::{Error, Result};
use crate::base::lock::{Level, Lock, Threading};
use crate::base::log::refuse;
use crate::ffi::os::wait::{Wait, Watch};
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
    /// Runs a fast path, which may decline.
    #[inline(always)]
    pub fn try_with<T>(
        &self,
        threading: impl Threading,
        work: impl FnOnce(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        self.engine.try_enter(threading)?.as_mut().and_then(work)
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
        }
    }

    fn arm(&self, threading: Level, _: &Wait) -> Result<()> {
        self.call(threading, |engine| {
            if engine.queues.has_failed() {
                engine.break_down();
                return Ok(());
            }
            engine.queues.arm().map(|()| engine.drain())
        })
    }

    fn watch(&self, wait: &Arc<Wait>) -> Result<Vec<Watch>> {
        self.with(self.threading, |engine| {
            engine.waits.push(Arc::clone(wait));
            Ok(vec![wait.watch(engine.queues.channel.fd())?])
        })
    }
}
