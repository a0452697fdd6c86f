//! The completion queue. It owns the work queues that complete on it, under one lock.
//!
//! A read polls a batch and writes each plain success straight into the program's buffer. Anything
//! else, and all that follows it, goes through the backlog, which is read first; so order is kept.

mod backlog;
mod devices;
mod direct;
pub mod entry;
pub mod lane;
pub mod read;
pub mod set;
pub mod sources;
mod state;
pub mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use self::backlog::Backlog;
use self::devices::Devices;
use self::entry::{Completion, Failure, UNKNOWN_SOURCE};
use self::state::State;
use crate::base::error::{Error, Result};
use crate::base::lock::{Guard, Level, Lock};
use crate::base::log::refuse;
use crate::ffi::os::wait::{Wait, Watch};
use crate::ffi::sys;
use crate::ffi::verbs::cq::CompletionChannel;
use crate::object::domain::Domain;

pub struct Cq {
    state: Lock<State>,
    pub wait: Arc<Wait>,
    /// A blocking read's `cond` is a threshold.
    pub has_threshold: bool,
    /// How often `fi_cq_signal` has been called, and the count at which a read last obeyed it.
    signals: AtomicU32,
    obeyed: AtomicU32,
    pub domain: Arc<Domain>,
}

/// An error entry, as `fi_cq_readerr` needs it.
pub struct ErrorEntry<'a> {
    pub completion: Completion,
    pub failure: Failure,
    /// Stays valid until the next error entry is read.
    pub data: &'a mut [u8],
    /// The address of the endpoint's handle, or zero.
    pub endpoint: usize,
}

impl Cq {
    /// Endpoints reserve what they need, so a larger request would only lock memory.
    const MOST_AT_FIRST: usize = 4096;

    pub fn open(domain: &Arc<Domain>, attr: &sys::fi_cq_attr) -> Result<Self> {
        if attr.flags & !sys::FI_AFFINITY != 0 {
            return Err(refuse!(FI_LOG_CQ, Error::BADFLAGS, "a CQ takes only FI_AFFINITY"));
        }
        if attr.wait_obj != sys::FI_WAIT_NONE && attr.wait_cond > sys::FI_CQ_COND_THRESHOLD {
            return Err(refuse!(FI_LOG_CQ, Error::INVAL, "no wait condition {}", attr.wait_cond));
        }
        Self::new(domain, attr, true)
    }

    /// A CQ for an endpoint's direction that the program bound none to.
    pub fn private(domain: &Arc<Domain>) -> Result<Arc<Self>> {
        Self::new(domain, &sys::fi_cq_attr { size: 1, ..Default::default() }, false).map(Arc::new)
    }

    fn new(domain: &Arc<Domain>, attr: &sys::fi_cq_attr, readable: bool) -> Result<Self> {
        let wait = Wait::new(attr.wait_obj)?;
        let most = domain.device().max_cqe.max(1) as u32;
        let size = if attr.size == 0 { 1024 } else { attr.size.min(Self::MOST_AT_FIRST) };
        let vector = if attr.flags & sys::FI_AFFINITY != 0 { attr.signaling_vector } else { 0 };
        let devices = Devices::new((size as u32).min(most), most, vector);
        let backlog = Backlog::new(domain, readable.then(|| Arc::clone(&wait)));
        Ok(Self {
            state: Lock::new(State::new(backlog, devices)),
            wait,
            has_threshold: attr.wait_cond == sys::FI_CQ_COND_THRESHOLD,
            signals: AtomicU32::new(0),
            obeyed: AtomicU32::new(0),
            domain: Arc::clone(domain),
        })
    }

    fn enter(&self) -> Guard<'_, State, Level> {
        self.state.enter(self.domain.threading)
    }

    fn channel(&self, state: &mut State) -> Result<Arc<CompletionChannel>> {
        if let Some((_, channel)) = &state.channel {
            return Ok(Arc::clone(channel));
        }
        let channel = CompletionChannel::new(self.domain.pd.context())?;
        state.channel = Some((self.watches(&channel, &self.wait)?, Arc::clone(&channel)));
        Ok(channel)
    }

    fn watches(&self, channel: &CompletionChannel, wait: &Arc<Wait>) -> Result<[Watch; 2]> {
        Ok([wait.watch(channel.fd())?, self.domain.monitor.watch(wait)?])
    }

    /// Has this CQ's descriptors wake `wait`'s sleepers too.
    fn watch(&self, wait: &Arc<Wait>) -> Result<[Watch; 2]> {
        let channel = self.channel(&mut self.enter())?;
        self.watches(&channel, wait)
    }

    /// Shows the oldest entry to `copy` if it is an error, and removes it unless `peek` is set.
    pub fn read_error(&self, peek: bool, copy: impl FnOnce(ErrorEntry<'_>)) -> Result<()> {
        let state = &mut *self.enter();
        state.ring_all_doorbells();
        let polled = state.collect(1);
        let Some((entry, owner)) = state.backlog.front(&state.table) else {
            return polled.and(Err(Error::AGAIN));
        };
        let failure = entry.failure.ok_or(Error::AGAIN)?;
        let data = match (entry.sender, failure.vendor_error) {
            (Some(sender), _) if failure.status == UNKNOWN_SOURCE => {
                state.lent = sender.address(&self.domain.port).to_bytes();
                &mut state.lent[..]
            }
            (_, Some(code)) => {
                state.lent[..4].copy_from_slice(&code.to_ne_bytes());
                &mut state.lent[..4]
            }
            _ => &mut state.lent[..0],
        };
        let endpoint = owner.map_or(0, |owner| owner.link.context());
        copy(ErrorEntry { completion: entry.completion, failure, data, endpoint });
        if !peek {
            state.backlog.pop();
            state.refresh();
        }
        Ok(())
    }

    /// Takes in whatever has completed, for a counter or a full shared receive context.
    fn progress(&self) {
        let mut state = self.enter();
        state.ring_all_doorbells();
        // The next read of the CQ reports a device that cannot be polled.
        let _ = state.collect(usize::MAX);
        state.tick(&self.domain.monitor);
    }

    /// Consumes notifications, asks for the next, and takes in what completed before that.
    fn arm(&self, sleepers: &Wait) -> Result<()> {
        let state = &mut *self.enter();
        let Some((_, channel)) = &state.channel else { return Ok(()) };
        let monitor = &self.domain.monitor;
        monitor.read();
        if monitor.failed() {
            sleepers.retire(channel.fd());
            state.check_device(monitor);
            return Ok(());
        }
        channel.drain();
        (0..state.devices.len()).try_for_each(|index| state.devices.get(index).arm())?;
        state.ring_all_doorbells();
        state.collect(usize::MAX)
    }

    /// `fi_trywait`.
    pub fn prepare_to_sleep(&self) -> Result<()> {
        self.wait.rearm();
        self.arm(&self.wait)?;
        if self.enter().backlog.len() == 0 { Ok(()) } else { Err(Error::AGAIN) }
    }

    pub fn signal(&self) {
        self.signals.fetch_add(1, SeqCst);
        self.wait.ring();
    }

    /// Waits for `threshold` entries, an error entry, the end of the time or a signal, and then
    /// reads what there is. A signal that found nobody waiting ends the next wait.
    pub fn read_blocking(
        &self,
        threshold: usize,
        timeout: i32,
        read: impl Fn() -> Result<usize>,
    ) -> Result<usize> {
        self.wait.require_blocking()?;
        // Arming takes system calls, so a read that can do without goes first.
        let quick = || if threshold <= 1 { read() } else { Err(Error::AGAIN) };
        let obeyed = self.obeyed.load(SeqCst);
        let attempt = || {
            let signals = self.signals.load(SeqCst);
            if signals != obeyed {
                self.obeyed.store(signals, SeqCst);
                return Err(Error::INTR);
            }
            or_if_empty(quick(), || {
                self.arm(&self.wait)?;
                let ready = {
                    let State { backlog, table, .. } = &*self.enter();
                    backlog.len() >= threshold || backlog.has_failure(table)
                };
                if ready { read() } else { Err(Error::AGAIN) }
            })
        };
        or_if_empty(or_if_empty(quick(), || self.wait.retry(timeout, attempt)), &read)
    }
}

fn or_if_empty(first: Result<usize>, second: impl FnOnce() -> Result<usize>) -> Result<usize> {
    if first == Err(Error::AGAIN) { second() } else { first }
}
