//! An endpoint's hold on one of its work queues, which its CQ keeps.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::Cq;
pub use super::devices::Claim;
use super::state::State;
use super::table::{Owner, Place, Queue, SharedQueue, Table};
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::base::stable::Shortcut;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::cq::DeviceCq;
use crate::ffi::verbs::send::Verb;
use crate::transport::queue::WorkId;
use crate::transport::queue::recv::Slots;
use crate::transport::queue::send::{SendQueue, Transmit};

/// A place in a CQ's table, and room on a device CQ. Drop it after the QP.
pub struct Lane {
    cq: Arc<Cq>,
    shortcut: Shortcut<Place>,
    place: u32,
    /// The QP's number, if it is on a shared receive queue.
    shared_qp: Option<NonZeroU32>,
    /// Successes need more than an entry.
    fussy: bool,
    device: u16,
    claim: Claim,
}

impl Lane {
    /// `bounces` says that receives will be copied out when they complete. Also gives the device CQ
    /// to create the QP on.
    pub fn reserve(
        cq: &Arc<Cq>,
        claim: Claim,
        owner: Owner,
        bounces: bool,
    ) -> Result<(Self, Arc<DeviceCq>)> {
        let state = &mut *cq.enter();
        let channel = cq.channel(state)?;
        let device = state.devices.reserve(&channel, claim)?;
        state.refresh();
        let fussy = bounces || owner.selective || !owner.counters.is_empty();
        let (place, shortcut) = state.table.add(owner);
        let lane =
            Self { cq: Arc::clone(cq), shortcut, place, fussy, device, claim, shared_qp: None };
        Ok((lane, Arc::clone(state.devices.get(device.into()))))
    }

    /// The place, as the queue's `wr_id`s must give it.
    pub fn marked_place(&self) -> u32 {
        if self.fussy { self.place | WorkId::FUSSY } else { self.place }
    }

    /// `table` is this lane's CQ's.
    #[inline(always)]
    fn queue_in<'a>(&self, table: &'a mut Table) -> &'a mut Queue {
        // SAFETY: the lane keeps its CQ alive, whose table owns the place and never frees it.
        &mut unsafe { self.shortcut.follow(table) }.queue
    }

    #[inline(always)]
    fn queue<'a>(&self, state: &'a mut State) -> &'a mut Queue {
        self.queue_in(&mut state.table)
    }

    fn sender<'a>(&self, state: &'a mut State) -> Option<&'a mut SendQueue> {
        if let Queue::Send(queue) = self.queue(state) { Some(queue) } else { None }
    }

    pub fn install(&self, queue: Queue) {
        *self.queue(&mut self.cq.enter()) = queue;
    }

    /// Installs a shared queue, whose completions name only their QP.
    pub fn share(&mut self, queue: &Arc<SharedQueue>, qp_number: u32) {
        let state = &mut *self.cq.enter();
        // This replaces any closing QP of the same number that has not left the table yet.
        state.table.by_qp.insert(qp_number, self.marked_place());
        self.shared_qp = NonZeroU32::new(qp_number);
        *self.queue(state) = Queue::Shared(Arc::clone(queue));
    }

    /// See [`SendQueue::try_post`].
    #[inline(always)]
    pub fn try_send(
        &self,
        threading: impl Threading,
        transmit: Transmit,
        buffer: Buffer,
    ) -> Option<Status> {
        let State { table, request, .. } = &mut *self.cq.state.try_enter(threading)?;
        let Queue::Send(queue) = self.queue_in(table) else { return None };
        queue.try_post(request, transmit, buffer)
    }

    /// Posts any send, and says whether a chain is held afterwards.
    pub fn send(&self, transmit: Transmit, buffers: &[Buffer]) -> Result<bool> {
        let state = &mut *self.cq.enter();
        self.post(state, |state| {
            self.sender(state).ok_or(Error::OPBADSTATE)?.post(transmit, buffers)
        })?;
        let Some(queue) = self.sender(state).filter(|queue| queue.holds_chain()) else {
            return Ok(false);
        };
        if transmit.flags & sys::FI_MORE == 0 || queue.chain_is_full() {
            state.ring_doorbell(self.place);
            return Ok(false);
        }
        if !state.held.contains(&self.place) {
            state.held.push(self.place);
            state.refresh();
        }
        Ok(true)
    }

    /// See [`crate::transport::queue::recv::RecvQueue::try_post`].
    #[inline(always)]
    pub fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Status> {
        match self.queue(&mut *self.cq.state.try_enter(threading)?) {
            Queue::Recv(queue) if !DGRAM => queue.try_post::<false>(buffer, context, flags),
            Queue::Datagram(queue) if DGRAM => queue.try_post::<true>(buffer, context, flags),
            _ => None,
        }
    }

    pub fn recv(&self, buffers: &[Buffer], context: usize, flags: u64) -> Result<()> {
        self.post(&mut self.cq.enter(), |state| match self.queue(state) {
            Queue::Recv(queue) | Queue::Datagram(queue) => queue.post(buffers, context, flags),
            _ => Err(Error::OPBADSTATE),
        })
    }

    /// A post that finds its queue full reaps completions, and tries once more.
    fn post(&self, state: &mut State, post: impl Fn(&mut State) -> Result<()>) -> Result<()> {
        let monitor = &self.cq.domain.monitor;
        monitor.require_working()?;
        match post(state) {
            Err(Error::AGAIN) => {
                state.ring_doorbell(self.place);
                state.collect(usize::MAX)?;
                state.tick(monitor);
                monitor.require_working()?;
                post(state)
            }
            result => result,
        }
    }

    pub fn ring_doorbell(&self) {
        self.cq.enter().ring_doorbell(self.place);
    }

    /// How many more operations the queue takes, once what has completed is reaped.
    pub fn left(&self) -> usize {
        self.cq.progress();
        match self.queue(&mut self.cq.enter()) {
            Queue::Send(queue) => queue.ring.left() as usize,
            Queue::Recv(queue) | Queue::Datagram(queue) => Slots::left(&queue.slots),
            _ => 0,
        }
    }

    /// Whether only a marker can tell what became of the last sends.
    pub fn needs_marker(&self) -> bool {
        self.sender(&mut self.cq.enter()).is_some_and(|queue| queue.ends_unsignalled())
    }

    /// Takes in completions, and says whether all that the device owes this queue have come. If the
    /// last sends were unsignalled, `marker` is posted behind them to find out what became of them.
    pub fn is_drained(&self, marker: Option<Verb>) -> bool {
        self.cq.progress();
        let state = &mut *self.cq.enter();
        // Another thread may have begun a chain since, and the marker must not overtake it.
        state.ring_doorbell(self.place);
        match self.queue(state) {
            Queue::Send(queue) if queue.ends_unsignalled() => {
                // Without a marker nothing more will be heard of them. A full queue gets room.
                !matches!(
                    marker.map(|verb| queue.post_marker(verb)),
                    Some(Ok(()) | Err(Error::AGAIN))
                )
            }
            Queue::Send(queue) => queue.ring.len() == 0,
            Queue::Recv(queue) | Queue::Datagram(queue) => queue.slots.len() == 0,
            _ => true,
        }
    }

    /// Cancels what is outstanding. The QP is in the error state, or the device has failed.
    pub fn cancel(&self) {
        let state = &mut *self.cq.enter();
        state.ring_doorbell(self.place);
        // A device that cannot be polled leaves more to cancel, no less.
        let _ = state.collect(usize::MAX);
        state.backlog.cancel(&mut state.table, self.place, false);
        state.refresh();
    }

    /// Lets go of the QP. A shared queue stays, for buffers that the QP may yet give back.
    pub fn vacate(&self) {
        if self.shared_qp.is_none() {
            *self.queue(&mut self.cq.enter()) = Queue::Vacant;
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let state = &mut *self.cq.enter();
        // Some devices keep a destroyed QP's completions. They must be gone before its place or its
        // room is used again; if that is not certain, the place stays taken.
        let clean = state.collect(usize::MAX).is_ok();
        if let Some(number) = self
            .shared_qp
            .map(NonZeroU32::get)
            .filter(|number| state.table.by_qp.get(number) == Some(&self.marked_place()))
        {
            state.table.by_qp.remove(&number);
        }
        state.table.remove(self.place, clean);
        if clean {
            state.devices.release(self.device, self.claim);
        }
    }
}
