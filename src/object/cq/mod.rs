//! The completion queue: a poller for the work queues that complete on it, a backlog, and the
//! endpoints that it drives.
//!
//! A read polls a batch and writes each plain success straight into the program's buffer. Anything
//! else, and all that follows it, goes through the backlog, which is read first; so order is kept.

mod backlog;
mod direct;
pub mod handle;
pub mod in_use;
pub mod lanes;
pub mod outbox;
pub mod output;
pub mod owner;
pub mod read;
pub mod sleep;
pub mod sources;
mod state;
pub mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use self::backlog::{About, Backlog};
use self::state::State;
use crate::base::error::{Error, Result};
use crate::base::lock::{Guard, Level, Lock};
use crate::base::log::refuse;
use crate::ffi::os::wait::{Wait, Watch};
use crate::ffi::sys;
use crate::ffi::verbs::cq::CompletionChannel;
use crate::object::domain::Domain;
use crate::object::progress::{Membership, ProgressSet, ProgressSource};
use crate::proto::addr::Address;
use crate::transport::completion::{Completion, Failure, UNKNOWN_SOURCE};
use crate::transport::poller::Poller;
use crate::transport::poller::devices::CqPlan;

pub struct Cq {
    /// First, so that they go before the channel.
    _watches: Vec<Watch>,
    state: Lock<State>,
    pub driven: Arc<ProgressSet>,
    /// The backlog admitted nothing more when a writer last looked.
    congested: AtomicBool,
    /// It has no backlog and no work queues, so a read need not enter `state`. Only a read sets it.
    only_driven: AtomicBool,
    pub wait: Arc<Wait>,
    /// A blocking read's `cond` is a threshold.
    has_threshold: bool,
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
        let mut cq = Self::new(domain, attr, true)?;
        if cq.wait.can_block() {
            cq._watches = cq.watch(&cq.wait)?;
        }
        Ok(cq)
    }

    /// A CQ for an endpoint's direction that the program bound none to.
    pub fn private(domain: &Arc<Domain>) -> Result<Arc<Self>> {
        Self::new(domain, &sys::fi_cq_attr { size: 1, ..Default::default() }, false).map(Arc::new)
    }

    fn new(domain: &Arc<Domain>, attr: &sys::fi_cq_attr, readable: bool) -> Result<Self> {
        let wait = Wait::new(attr.wait_obj)?;
        let most = domain.device().max_cqe.max(1) as u32;
        let size = if attr.size == 0 { 1024 } else { attr.size.min(Self::MOST_AT_FIRST) };
        let poller = Poller::new(CqPlan {
            context: Arc::clone(domain.pd.context()),
            initial: (size as u32).min(most),
            most,
            vector: if attr.flags & sys::FI_AFFINITY != 0 { attr.signaling_vector } else { 0 },
            resizes: domain.resizes_cq(),
        });
        let backlog = Backlog::new(readable.then(|| Arc::clone(&wait)), attr.size);
        Ok(Self {
            _watches: Vec::new(),
            state: Lock::new(State::new(poller, backlog)),
            driven: ProgressSet::new(domain.threading, Some(&wait)),
            congested: AtomicBool::new(false),
            only_driven: AtomicBool::new(false),
            wait,
            has_threshold: attr.wait_cond == sys::FI_CQ_COND_THRESHOLD,
            signals: AtomicU32::new(0),
            obeyed: AtomicU32::new(0),
            domain: Arc::clone(domain),
        })
    }

    /// Enters for a control call.
    fn control(&self) -> Guard<'_, State, Level> {
        let state = self.state.enter(self.domain.threading);
        self.only_driven.store(false, Relaxed);
        state
    }

    /// Has each read drive `source`, and each sleeper wake for it. It also needs a
    /// [`writer::CqWriter`], without which reads take a path that drives nothing.
    pub fn drive(&self, source: Arc<dyn ProgressSource>) -> Result<Membership> {
        self.driven.add(source)
    }

    /// Shows the oldest entry to `copy` if it is an error, and removes it unless `peek` is set.
    pub fn read_error(
        &self,
        threading: Level,
        peek: bool,
        copy: impl FnOnce(ErrorEntry<'_>),
    ) -> Result<()> {
        let state = &mut *self.state.enter(threading);
        let polled = state.collect(threading, 1);
        let Some((completion, failure, about, endpoint)) =
            state.backlog.front_error(&mut state.poller.table)
        else {
            return polled.and(Err(Error::AGAIN));
        };
        let mut lend = |bytes: &[u8]| {
            state.lent[..bytes.len()].copy_from_slice(bytes);
            bytes.len()
        };
        let len = match (about, failure.vendor_error) {
            // rxm keeps the pointer, and follows it when this CQ may have gone.
            _ if self.domain.under_rxm() => 0,
            (About::Stranger(address), _) => lend(&address.to_bytes()),
            (About::Datagram(sender), _) if failure.status == UNKNOWN_SOURCE => {
                lend(&Address::Ud(sender.address(&self.domain.port)).to_bytes())
            }
            (_, code) => code.map_or(0, |code| lend(&code.to_ne_bytes())),
        };
        copy(ErrorEntry { completion, failure, data: &mut state.lent[..len], endpoint });
        if !peek {
            state.backlog.pop(&mut state.poller.table);
            state.refresh();
            self.congested.store(!state.backlog.admits(), Relaxed);
        }
        Ok(())
    }
}

/// Counters and shared receive contexts drive the work queues of a CQ, and not what it drives.
impl ProgressSource for Cq {
    fn progress(&self, threading: Level) {
        let mut state = self.state.enter(threading);
        // The next read of the CQ reports a device that cannot be polled.
        let _ = state.collect(threading, usize::MAX);
        state.tick(threading, &self.domain.monitor);
    }

    fn reap(&self, threading: Level) {
        if self.state.enter(threading).backlog.admits() {
            self.progress(threading);
        }
    }

    fn arm(&self, threading: Level, sleepers: &Wait) -> Result<()> {
        let state = &mut *self.state.enter(threading);
        let Some(channel) = state.channel.clone() else { return Ok(()) };
        let monitor = &self.domain.monitor;
        monitor.read();
        state.check_device(threading, monitor);
        if monitor.failed() {
            sleepers.retire(channel.fd());
            return Ok(());
        }
        channel.drain();
        state.poller.devices.arm()?;
        state.collect(threading, usize::MAX)
    }

    fn watch(&self, wait: &Arc<Wait>) -> Result<Vec<Watch>> {
        let slot = &mut self.control().channel;
        let channel =
            slot.take().map_or_else(|| CompletionChannel::new(self.domain.pd.context()), Ok)?;
        Ok(vec![wait.watch(slot.insert(channel).fd())?, self.domain.monitor.watch(wait)?])
    }
}
