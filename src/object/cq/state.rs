//! What a CQ's lock guards, and the slow paths over it. Each leaves the direct path open or closed
//! as it should be.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::backlog::Backlog;
use super::output::Parked;
use super::owner::Owner;
use crate::base::error::Result;
use crate::base::lock::Level;
use crate::device::events::AsyncEvents;
use crate::ffi::verbs::cq::CompletionChannel;
use crate::transport::poller::Poller;
use crate::transport::queue::QueueIndex;

/// The longest `err_data`, which is an address.
const ERROR_DATA: usize = 64;

pub struct State {
    /// Counts reads that found nothing. Each time it wraps, the device's health is checked.
    pub idle: u8,
    pub parked: Parked,
    pub poller: Poller<Owner>,
    pub backlog: Backlog,
    /// How many endpoints write entries in software.
    pub writers: usize,
    /// Only if someone can sleep: on this CQ, or on a counter that follows it.
    pub channel: Option<Arc<CompletionChannel>>,
    /// Send queues that waited for their peer during another's close: at which request, since when.
    pub stalled: FxHashMap<QueueIndex, (u32, Instant)>,
    /// The `err_data` that the last `fi_cq_readerr` lent out.
    pub lent: [u8; ERROR_DATA],
    /// [`AsyncEvents::stopped_queues`] when it was last looked at.
    stopped_queues: u32,
}

impl State {
    pub fn new(poller: Poller<Owner>, backlog: Backlog) -> Self {
        let (idle, parked, writers, channel, stalled, stopped_queues) = Default::default();
        Self {
            idle,
            parked,
            poller,
            backlog,
            writers,
            channel,
            stalled,
            lent: [0; _],
            stopped_queues,
        }
    }

    pub fn refresh(&mut self) {
        self.poller.refresh(self.backlog.is_empty() && self.writers == 0);
    }

    /// Rings every doorbell, and polls into the backlog until that holds `enough` entries.
    pub fn collect(&mut self, threading: Level, enough: usize) -> Result<()> {
        self.poller.ring_doorbells(threading, &mut self.backlog);
        let result = self.poller.collect(threading, &mut self.backlog, enough);
        self.refresh();
        result
    }

    /// Runs `step` on what will be lost unless it is taken now, however short memory is.
    pub fn salvage<T>(&mut self, step: impl FnOnce(&mut Poller<Owner>, &mut Backlog) -> T) -> T {
        self.backlog.last_chance = true;
        let result = step(&mut self.poller, &mut self.backlog);
        self.backlog.last_chance = false;
        self.refresh();
        result
    }

    /// Takes in all that the device has completed, for a queue that is about to go.
    pub fn collect_all(&mut self, threading: Level) -> Result<()> {
        self.salvage(|poller, backlog| {
            poller.ring_doorbells(threading, backlog);
            poller.collect(threading, backlog, usize::MAX)
        })
    }

    /// Cancels what a failed device or a stopped queue will never complete.
    pub fn check_device(&mut self, threading: Level, monitor: &AsyncEvents) {
        let stopped_queues = monitor.stopped_queues();
        if monitor.failed() {
            self.salvage(|poller, backlog| poller.abandon(threading, backlog));
        } else if std::mem::replace(&mut self.stopped_queues, stopped_queues) != stopped_queues {
            let iwarp = monitor.context().is_iwarp();
            let stopped = |owner: &Owner| {
                iwarp && owner.connection.as_ref().is_some_and(|it| it.last_wqe_reached())
            };
            self.salvage(|poller, backlog| {
                poller.abandon_stopped_queues(threading, backlog, stopped)
            });
        }
    }

    /// Notes a poll that found nothing.
    #[inline(always)]
    pub fn tick(&mut self, threading: Level, monitor: &AsyncEvents) {
        self.idle = self.idle.wrapping_add(1);
        // A read's first tier counts too, and hands over at zero.
        if self.idle <= 1 {
            self.check_up(threading, monitor);
        }
    }

    #[cold]
    fn check_up(&mut self, threading: Level, monitor: &AsyncEvents) {
        monitor.read_if_due();
        self.check_device(threading, monitor);
    }
}
