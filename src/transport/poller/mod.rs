//! The poller: device CQs, and the work queues that complete on them. It has no lock of its own.
//!
//! Its owner may poll [`Poller::device`] itself, and take plain successes straight from the table.
//! Everything else is *settled*: turned into finished operations for a [`CompletionSink`].

mod by_qp;
pub mod devices;
pub mod settle;
pub mod table;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use self::devices::{CqPlan, CqReservation, DeviceCqs};
use self::settle::{CompletionSink, Fault, Outlet};
use self::table::{Queue, Row, Table};
use super::completion::Failure;
use super::queue::{QueueIndex, WorkId};
use crate::base::error::Result;
use crate::base::lock::Level;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{CompletionChannel, CqPoll, DeviceCq, Wc};
use crate::ffi::verbs::send::Prebuilt;

/// The most completions that one poll takes.
pub const BATCH: usize = 64;

/// How many pollers hold a chain for `FI_MORE`.
static HOLDING: AtomicU32 = AtomicU32::new(0);

/// Not zero while a chain is held anywhere. A batch may end on any endpoint, so every post asks.
#[inline(always)]
pub fn held_chains() -> u32 {
    HOLDING.load(Relaxed)
}

#[inline(always)]
pub fn chains_are_held() -> bool {
    held_chains() != 0
}

/// How many completions the owner may poll itself.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Direct {
    Closed = 0,
    /// There is one device CQ, no chain is held, and nothing that was polled earlier is waiting.
    Open = BATCH,
}

pub struct Poller<O> {
    pub direct: Direct,
    /// The first device CQ.
    pub device: CqPoll,
    pub table: Table<O>,
    /// One for all its send queues, so that it stays in the cache.
    pub request: Prebuilt,
    /// Boxed, so that finding it again after a poll is a load and takes no saved register.
    pub batch: Box<[Wc; BATCH]>,
    /// The part of `batch` that the owner polled but did not get through. It comes before anything
    /// that is polled later.
    pub unsettled: Range<usize>,
    /// The send queues that hold a chain.
    held: Vec<QueueIndex>,
    pub devices: DeviceCqs,
    /// The device CQ to poll first, so that none starves.
    turn: usize,
    /// The device has failed, and everything outstanding has been cancelled.
    dead: bool,
}

impl<O: Default> Poller<O> {
    pub fn new(plan: CqPlan) -> Self {
        Self {
            direct: Direct::Closed,
            device: CqPoll::default(),
            table: Table::default(),
            request: Prebuilt::new(),
            batch: Box::new([Wc::default(); BATCH]),
            unsettled: 0..0,
            held: Vec::new(),
            devices: DeviceCqs::new(plan),
            turn: 0,
            dead: false,
        }
    }

    /// Opens the direct path if nothing stands in its way and it is `allowed`, and else closes it.
    pub fn refresh(&mut self, allowed: bool) {
        let open = allowed
            && self.unsettled.is_empty()
            && self.devices.len() == 1
            && self.held.is_empty()
            && !self.dead;
        self.direct = if open { Direct::Open } else { Direct::Closed };
    }

    /// Leaves the end of a batch to be settled, which closes the direct path.
    #[inline(always)]
    pub fn leave(&mut self, unsettled: Range<usize>) {
        (self.unsettled, self.direct) = (unsettled, Direct::Closed);
    }

    /// See [`DeviceCqs::reserve`].
    pub fn reserve(
        &mut self,
        channel: Option<&Arc<CompletionChannel>>,
        reservation: CqReservation,
    ) -> Result<Arc<DeviceCq>> {
        self.devices.reserve(channel, reservation).inspect(|_| self.device = self.devices.first())
    }

    /// See [`DeviceCqs::release`].
    pub fn release(&mut self, cq: &Arc<DeviceCq>, reservation: CqReservation) {
        self.devices.release(cq, reservation);
        self.device = self.devices.first();
    }

    /// Takes back the request that [`SendQueue::try_post`] has just failed to post.
    ///
    /// [`SendQueue::try_post`]: super::queue::send::SendQueue::try_post
    #[inline(always)]
    pub fn retract(&mut self) {
        let index = WorkId(self.request.id()).queue() & !WorkId::INDIRECT;
        if let Some(Row { queue: Queue::Send(queue), .. }) = self.table.get(index) {
            drop(queue.ring.take_back(1));
        }
    }

    /// What `sink` has no room for stays in `unsettled`.
    fn settle(&mut self, threading: Level, sink: &mut impl CompletionSink<O>) {
        while !self.unsettled.is_empty() && sink.make_room() {
            self.table.settle(threading, sink, &self.batch[self.unsettled.start]);
            self.unsettled.start += 1;
        }
    }

    /// Polls until `sink` holds `enough` entries or has no room, or the device has no more.
    pub fn collect(
        &mut self,
        threading: Level,
        sink: &mut impl CompletionSink<O>,
        enough: usize,
    ) -> Result<()> {
        self.settle(threading, sink);
        let count = if self.dead { 0 } else { self.devices.len() };
        let mut result = Ok(());
        for _ in 0..count {
            self.turn = if self.turn + 1 < count { self.turn + 1 } else { 0 };
            loop {
                if sink.len() >= enough || !self.unsettled.is_empty() {
                    return result;
                }
                let asked = (enough - sink.len()).min(BATCH);
                let polled = self.devices.get(self.turn).poll(&mut self.batch[..asked]);
                let polled = polled.inspect_err(|&error| result = Err(error)).map_or(0, <[_]>::len);
                self.unsettled = 0..polled;
                self.settle(threading, sink);
                if polled < asked {
                    break;
                }
            }
        }
        result
    }

    /// Notes that a send queue keeps its chain until [`Self::ring_doorbells`].
    pub fn hold(&mut self, index: QueueIndex) {
        if self.held.is_empty() {
            HOLDING.fetch_add(1, Relaxed);
        }
        if !self.held.contains(&index) {
            self.held.push(index);
        }
    }

    /// Posts every chain that is held.
    pub fn ring_doorbells(&mut self, threading: Level, sink: &mut impl CompletionSink<O>) {
        while let Some(index) = self.held.pop() {
            if self.held.is_empty() {
                HOLDING.fetch_sub(1, Relaxed);
            }
            self.ring_doorbell(threading, sink, index);
        }
    }

    /// Posts one queue's chain. Operations that the device refuses were accepted earlier, so they
    /// get error entries; a connection ends, as later ones must not overtake them.
    pub fn ring_doorbell(
        &mut self,
        threading: Level,
        sink: &mut impl CompletionSink<O>,
        index: QueueIndex,
    ) {
        let Some(Row { queue: Queue::Send(queue), .. }) = self.table.get(index) else { return };
        let Err((error, refused)) = queue.ring_doorbell() else { return };
        // What has completed comes first. The next read reports a poll that fails.
        let _ = self.collect(threading, sink, usize::MAX);
        let Some(Row { queue: Queue::Send(queue), owner }) = self.table.get(index) else { return };
        let failure = Some(Failure::new(error, sys::IBV_WC_LOC_QP_OP_ERR));
        let mut outlet = Outlet { threading, index, owner, sink };
        queue.ring.take_back(refused).for_each(|slot| outlet.finish_send(slot, failure));
        sink.fault(owner, Fault::Refused);
    }

    /// Cancels everything, since the device has failed and will complete nothing more.
    pub fn abandon(&mut self, threading: Level, sink: &mut impl CompletionSink<O>) {
        self.ring_doorbells(threading, sink);
        // Whatever did complete is still good; a poll that fails changes nothing.
        let _ = self.collect(threading, sink, usize::MAX);
        self.dead = true;
        (0..self.table.len()).for_each(|index| self.table.cancel(threading, sink, index, true));
    }

    /// Cancels the work of QPs that have `stopped`, and of shared receive queues that have failed,
    /// whose QPs it ends.
    pub fn abandon_stopped_queues(
        &mut self,
        threading: Level,
        sink: &mut impl CompletionSink<O>,
        stopped: impl Fn(&O) -> bool,
    ) {
        // Chosen before the poll, which then finds all that they did complete.
        let rows = 0..self.table.len();
        let abandoned: Vec<_> = rows
            .filter(|&index| match self.table.get(index) {
                None | Some(Row { queue: Queue::Vacant, .. }) => false,
                Some(Row { queue: Queue::Shared(shared), .. }) => shared.srq.has_failed(),
                Some(Row { owner, .. }) => stopped(owner),
            })
            .collect();
        self.ring_doorbells(threading, sink);
        // A poll that fails leaves more to cancel, no less.
        let _ = self.collect(threading, sink, usize::MAX);
        for index in abandoned {
            let Some(Row { queue, owner }) = self.table.get(index) else { continue };
            let broken = matches!(queue, Queue::Shared(_));
            sink.fault(owner, Fault::Receive);
            self.table.cancel(threading, sink, index, broken);
        }
    }
}
