//! The one reader of a domain's asynchronous events.
//!
//! There is no thread for them. They are read by whoever is about to sleep, closes an endpoint,
//! reads an EQ, or has long found a CQ empty.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::inventory::Inventory;
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::ffi::os::poll::set_nonblocking;
use crate::ffi::os::wait::{Wait, Watch};
use crate::ffi::verbs::Context;
use crate::ffi::verbs::async_event::{self, AsyncEvent};

static LINK_LOSSES: AtomicU64 = AtomicU64::new(0);

/// It grows whenever a domain of this process hears that a port has gone down.
pub fn link_losses() -> u64 {
    LINK_LOSSES.load(Ordering::Relaxed)
}

/// The owner of a QP.
pub trait QpWatcher: Send + Sync {
    fn on_async_event(&self, event: AsyncEvent);
}

pub struct AsyncEvents {
    context: Arc<Context>,
    failed: AtomicBool,
    /// How many queues have stopped with work on them that the device may never complete.
    stopped_queues: AtomicU32,
    last_read: Mutex<Instant>,
    qps: Mutex<FxHashMap<u32, Weak<dyn QpWatcher>>>,
    /// Everything that may be asleep on the descriptor, by address.
    waits: Mutex<FxHashMap<usize, Weak<Wait>>>,
}

impl AsyncEvents {
    /// How often a program that only polls pays a system call for events.
    const INTERVAL: Duration = Duration::from_millis(10);

    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        set_nonblocking(async_event::descriptor(context))?;
        Ok(Arc::new(Self {
            context: Arc::clone(context),
            failed: AtomicBool::new(false),
            stopped_queues: AtomicU32::new(0),
            last_read: Mutex::new(Instant::now()),
            qps: Mutex::default(),
            waits: Mutex::default(),
        }))
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Whether the device is gone or broken. That lasts as long as the domain.
    #[inline(always)]
    pub fn failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    /// When this has changed, look for shared receive queues that have failed, and for iWARP QPs
    /// whose stream has ended.
    pub fn stopped_queues(&self) -> u32 {
        self.stopped_queues.load(Ordering::Acquire)
    }

    /// Has every CQ look, even one whose reader is asleep.
    pub fn note_stopped_queue(&self) {
        self.stopped_queues.fetch_add(1, Ordering::SeqCst);
        self.waits.lock().values().filter_map(Weak::upgrade).for_each(|wait| wait.ring());
    }

    #[inline(always)]
    pub fn require_working(&self) -> Result<()> {
        if self.failed() {
            let name = self.context.name();
            return Err(refuse!(
                FI_LOG_DOMAIN,
                Error::NODEV,
                "{name} has failed: open a new domain"
            ));
        }
        Ok(())
    }

    /// Has events wake `wait`'s sleepers, who must then call [`Self::read`].
    pub fn watch(&self, wait: &Arc<Wait>) -> Result<Watch> {
        let mut waits = self.waits.lock();
        self.require_working()?;
        if waits.len() == waits.capacity() {
            waits.retain(|_, wait| wait.strong_count() > 0);
        }
        waits.insert(Arc::as_ptr(wait) as usize, Arc::downgrade(wait));
        wait.watch(async_event::descriptor(&self.context))
    }

    pub fn add_qp(&self, number: u32, watcher: Weak<dyn QpWatcher>) -> Result<()> {
        let mut qps = self.qps.lock();
        qps.try_reserve(1)?;
        qps.insert(number, watcher);
        Ok(())
    }

    /// Call this before the QP is destroyed and its number is free for another.
    pub fn remove_qp(&self, number: u32) {
        self.qps.lock().remove(&number);
    }

    /// [`Self::read`], unless that was done a moment ago.
    pub fn read_if_due(&self) {
        let due = self.last_read.try_lock().is_some_and(|mut last| {
            let now = Instant::now();
            let due = now - *last >= Self::INTERVAL;
            if due {
                *last = now;
            }
            due
        });
        if due {
            self.read();
        }
    }

    /// Handles every waiting event.
    pub fn read(&self) {
        let name = self.context.name();
        while !self.failed()
            && let Some(event) = async_event::next(&self.context)
        {
            match event {
                AsyncEvent::Fatal => self.fail(),
                AsyncEvent::QpFailed(number) | AsyncEvent::LastWqeReached(number) => {
                    let watcher = self.qps.lock().get(&number).and_then(Weak::upgrade);
                    watcher.inspect(|watcher| watcher.on_async_event(event));
                }
                AsyncEvent::SrqFailed => {
                    log!(FI_LOG_WARN, FI_LOG_DOMAIN, "a shared receive queue of {name} has failed");
                    self.note_stopped_queue();
                }
                AsyncEvent::Port { number, up: true } => {
                    log!(FI_LOG_INFO, FI_LOG_DOMAIN, "{name} port {number} is up");
                    Inventory::invalidate();
                }
                AsyncEvent::Port { number, up: false } => {
                    LINK_LOSSES.fetch_add(1, Ordering::Relaxed);
                    log!(
                        FI_LOG_WARN,
                        FI_LOG_DOMAIN,
                        "{name} port {number} is down: check its link"
                    );
                }
                AsyncEvent::Readdressed => {
                    log!(FI_LOG_INFO, FI_LOG_DOMAIN, "a port of {name} has new addresses");
                    Inventory::invalidate();
                }
                AsyncEvent::Other => {}
            }
        }
    }

    /// Ends every connection, and wakes every sleeper to cancel what was outstanding.
    pub fn fail(&self) {
        if self.failed.swap(true, Ordering::SeqCst) {
            return;
        }
        let name = self.context.name();
        log!(FI_LOG_WARN, FI_LOG_DOMAIN, "{name} has failed or been removed: see the kernel log");
        let watchers: Vec<_> = self.qps.lock().values().filter_map(Weak::upgrade).collect();
        watchers.iter().for_each(|watcher| watcher.on_async_event(AsyncEvent::Fatal));
        for wait in self.waits.lock().values().filter_map(Weak::upgrade) {
            wait.retire(async_event::descriptor(&self.context));
            wait.ring();
        }
    }
}
