//! What a CQ's lock guards, and the slow paths over it: polling ahead, held chains, a dead device.

use std::ops::Range;
use std::sync::Arc;

use super::backlog::Backlog;
use super::devices::Devices;
use super::entry::Failure;
use super::table::{Queue, Table};
use crate::base::error::Result;
use crate::device::events::AsyncEvents;
use crate::ffi::os::wait::Watch;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{CompletionChannel, DeviceCq, Wc};
use crate::ffi::verbs::send::Prebuilt;

/// The most completions that one poll takes.
pub const BATCH: usize = 64;

pub struct State {
    /// The device CQ, while a read can go straight from it to the program: it is the only one, no
    /// chain is held, and nothing polled earlier is waiting.
    pub direct: Option<Arc<DeviceCq>>,
    /// Where `direct` is kept meanwhile, so that no reference count changes on the data path.
    parked: Option<Arc<DeviceCq>>,
    /// Counts reads that found nothing. Each time it wraps, the device's health is checked.
    pub idle: u8,
    pub table: Table,
    /// One for all its send queues, so that it stays in the cache.
    pub request: Prebuilt,
    pub batch: [Wc; BATCH],
    /// The part of `batch` that a read polled but did not get through. It comes before anything
    /// that is polled later, and nothing joins the backlog while it waits.
    pub unsettled: Range<usize>,
    pub backlog: Backlog,
    /// The places of send queues that hold a chain.
    pub held: Vec<u32>,
    pub devices: Devices,
    /// The device CQ to poll first, so that none starves.
    turn: usize,
    /// Opened with the first device CQ, even if this CQ cannot wait: a counter may.
    pub channel: Option<([Watch; 2], Arc<CompletionChannel>)>,
    /// The `err_data` that the last `fi_cq_readerr` lent out.
    pub lent: [u8; 32],
    /// The device has failed, and everything outstanding has been cancelled.
    pub dead: bool,
}

impl State {
    pub fn new(backlog: Backlog, devices: Devices) -> Self {
        Self {
            direct: None,
            parked: None,
            idle: 0,
            table: Table::default(),
            request: Prebuilt::new(),
            batch: [Wc::default(); BATCH],
            unsettled: 0..0,
            backlog,
            held: Vec::new(),
            devices,
            turn: 0,
            channel: None,
            lent: [0; _],
            dead: false,
        }
    }

    /// Opens or closes the direct path. Every slow path ends with this.
    pub fn refresh(&mut self) {
        let open = self.unsettled.is_empty()
            && self.devices.len() == 1
            && self.held.is_empty()
            && self.backlog.len() == 0
            && !self.dead;
        let device = self.direct.take().or_else(|| self.parked.take());
        if open {
            self.direct = device.or_else(|| Some(Arc::clone(self.devices.get(0))));
        } else {
            self.parked = device;
        }
    }

    /// Leaves the end of a batch to a slower path, which closes the direct one.
    #[inline(always)]
    pub fn leave(&mut self, unsettled: Range<usize>) {
        self.unsettled = unsettled;
        std::mem::swap(&mut self.direct, &mut self.parked);
    }

    fn settle(&mut self) {
        let batch = &self.batch[std::mem::take(&mut self.unsettled)];
        batch.iter().for_each(|wc| self.backlog.settle(&mut self.table, wc));
    }

    /// Polls into the backlog until it holds `enough` entries or the device has no more.
    pub fn collect(&mut self, enough: usize) -> Result<()> {
        self.settle();
        let count = if self.dead { 0 } else { self.devices.len() };
        let mut result = Ok(());
        for _ in 0..count {
            self.turn = if self.turn + 1 < count { self.turn + 1 } else { 0 };
            while self.backlog.len() < enough {
                let asked = (enough - self.backlog.len()).min(BATCH);
                let polled = self.devices.get(self.turn).poll(&mut self.batch[..asked]);
                let polled = polled.inspect_err(|&error| result = Err(error)).map_or(0, <[_]>::len);
                self.unsettled = 0..polled;
                self.settle();
                if polled < asked {
                    break;
                }
            }
            if self.backlog.len() >= enough {
                break;
            }
        }
        self.refresh();
        result
    }

    /// Posts one queue's held chain. Operations that the device refuses were accepted earlier, so
    /// they get error entries; a connection ends, as later ones must not overtake them.
    pub fn ring_doorbell(&mut self, place: u32) {
        self.settle();
        self.held.retain(|&other| other != place);
        if let Some((Queue::Send(queue), ..)) = self.table.get(place)
            && let Err((error, refused)) = queue.ring_doorbell()
        {
            // What has completed comes first. The next read reports a poll that fails.
            let _ = self.collect(usize::MAX);
            let Some((_, owner, origin)) = self.table.get(place) else { return };
            let failure = Some(Failure::new(error, sys::IBV_WC_LOC_QP_OP_ERR));
            for slot in refused {
                self.backlog.finish_send(owner, origin, &slot, failure);
            }
            if !owner.connectionless {
                owner.link.fail();
            }
        }
        self.refresh();
    }

    pub fn ring_all_doorbells(&mut self) {
        while let Some(&place) = self.held.last() {
            self.ring_doorbell(place);
        }
    }

    /// If the device has failed, cancels everything: it will complete nothing more.
    pub fn check_device(&mut self, monitor: &AsyncEvents) {
        if monitor.failed() {
            self.ring_all_doorbells();
            // Whatever did complete is still good; a poll that fails changes nothing.
            let _ = self.collect(usize::MAX);
            self.dead = true;
            (0..self.table.len())
                .for_each(|place| self.backlog.cancel(&mut self.table, place, true));
            self.refresh();
        }
    }

    /// Notes a poll that found nothing.
    #[inline(always)]
    pub fn tick(&mut self, monitor: &AsyncEvents) {
        self.idle = self.idle.wrapping_add(1);
        // A read's first tier counts too, and hands over at zero.
        if self.idle <= 1 {
            self.check_up(monitor);
        }
    }

    #[cold]
    fn check_up(&mut self, monitor: &AsyncEvents) {
        monitor.read_if_due();
        self.check_device(monitor);
    }
}
