//! Sleeping on a CQ: blocking reads, `fi_trywait` and `fi_cq_signal`.

use std::sync::atomic::Ordering::SeqCst;

use super::Cq;
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::object::progress::ProgressSource;
use crate::transport::poller::settle::CompletionSink;

impl Cq {
    /// Arms all that completes here, and says whether `threshold` entries or an error are waiting.
    fn arm_all(&self, threading: Level, threshold: usize) -> Result<bool> {
        self.driven.arm(threading)?;
        self.arm(threading, &self.wait)?;
        let state = &mut *self.state.enter(threading);
        // Completions are left unsettled only for lack of memory, and would wake nobody.
        Ok(state.backlog.len() >= threshold
            || !state.poller.unsettled.is_empty()
            || state.backlog.has_failure(&mut state.poller.table))
    }

    /// `fi_trywait`, which rxm calls from a thread of its own.
    pub fn prepare_to_sleep(&self) -> Result<()> {
        self.wait.rearm();
        if self.arm_all(self.domain.threading, 1)? { Err(Error::AGAIN) } else { Ok(()) }
    }

    pub fn signal(&self) {
        self.signals.fetch_add(1, SeqCst);
        self.wait.ring();
    }
}

/// The steps of a read that waits for its threshold, an error entry, a signal or the end of its
/// time. Each gives `FI_EAGAIN` if the next is needed.
#[derive(Clone, Copy)]
pub struct BlockingRead<'a> {
    cq: &'a Cq,
    threading: Level,
    threshold: usize,
    obeyed: u32,
    read: &'a dyn Fn() -> Result<usize>,
}

impl<'a> BlockingRead<'a> {
    /// `condition` counts only if the CQ has a threshold.
    pub fn new(
        cq: &'a Cq,
        threading: Level,
        condition: usize,
        read: &'a dyn Fn() -> Result<usize>,
    ) -> Self {
        let threshold = if cq.has_threshold { condition.max(1) } else { 1 };
        Self { cq, threading, threshold, obeyed: cq.obeyed.load(SeqCst), read }
    }

    /// Arming takes system calls, so a read that can do without goes first.
    pub fn begin(self) -> Result<usize> {
        self.cq.wait.require_blocking()?;
        if self.threshold == 1 { (self.read)() } else { Err(Error::AGAIN) }
    }

    /// Comes before each sleep. `FI_EINTR` is a signal.
    pub fn attempt(self) -> Result<usize> {
        if self.cq.signals.load(SeqCst) != self.obeyed {
            return Err(Error::INTR);
        }
        match self.begin() {
            Err(Error::AGAIN) if self.cq.arm_all(self.threading, self.threshold)? => (self.read)(),
            answer => answer,
        }
    }

    /// Reads what there is. A signal is used up only by a wait that it ends empty-handed, so one
    /// that comes with a completion, or finds nobody waiting, ends the next.
    pub fn finish(self) -> Result<usize> {
        let signals = self.cq.signals.load(SeqCst);
        let answer = (self.read)();
        if answer == Err(Error::AGAIN) {
            self.cq.obeyed.store(signals, SeqCst);
        }
        answer
    }
}
