//! An endpoint's hold on one of its work queues, which its CQ keeps.

use std::sync::Arc;

use super::Cq;
pub use super::devices::Claim;
use super::state::State;
use super::table::{Owner, Place, Queue};
use crate::error::{Error, Result};
use crate::lock::Threading;
use crate::queue::recv::Slots;
use crate::queue::send::Transmit;
use crate::sys;
use crate::verbs::buffer::Buffer;
use crate::verbs::cq::DeviceCq;
use crate::verbs::send::Verb;

/// A place in a CQ's table, and room on a device CQ. Drop it after the QP.
pub struct Lane {
    pub cq: Arc<Cq>,
    pub place: u32,
    device: usize,
    claim: Claim,
    /// The QP's number, if it is on a shared receive queue.
    shared_qp: Option<u32>,
}

impl Lane {
    /// Also gives the device CQ to create the QP on.
    pub fn reserve(cq: &Arc<Cq>, claim: Claim, owner: Owner) -> Result<(Self, Arc<DeviceCq>)> {
        let state = &mut *cq.enter();
        let channel = cq.channel(state)?;
        let device = state.devices.reserve(&channel, claim)?;
        state.refresh();
        state.table.last_serial += 1;
        let place =
            Place { queue: Queue::Vacant, plain: false, owner, serial: state.table.last_serial };
        let place = state.table.places.insert(place) as u32;
        let lane = Self { cq: Arc::clone(cq), place, device, claim, shared_qp: None };
        Ok((lane, Arc::clone(state.devices.get(device))))
    }

    pub fn install(&mut self, queue: Queue, qp_number: u32) {
        let table = &mut self.cq.enter().table;
        let bounces = match &queue {
            Queue::Recv(queue) => queue.bounces(),
            Queue::Shared(queue) => queue.enter(self.cq.domain.threading).bounces(),
            _ => false,
        };
        if matches!(queue, Queue::Shared(_)) {
            // A closing QP of the same number may not have left the table yet.
            table.by_qp.insert(qp_number, self.place);
            self.shared_qp = Some(qp_number);
        }
        let place = &mut table.places[self.place as usize];
        place.plain = !bounces && !place.owner.selective && place.owner.tallies.0.is_empty();
        place.queue = queue;
    }

    /// See [`crate::queue::send::SendQueue::try_post`].
    #[inline(always)]
    pub fn try_send(
        &self,
        threading: impl Threading,
        transmit: Transmit,
        buffer: Buffer,
    ) -> Option<Result<()>> {
        self.cq.state.enter(threading).table.sender(self.place)?.try_post(transmit, buffer)
    }

    /// Posts any send, and says whether a chain is held afterwards.
    pub fn send(&self, transmit: Transmit, buffers: &[Buffer]) -> Result<bool> {
        let state = &mut *self.cq.enter();
        self.post(state, |state| {
            state.table.sender(self.place).ok_or(Error::OPBADSTATE)?.post(transmit, buffers)
        })?;
        let Some(queue) = state.table.sender(self.place).filter(|queue| queue.holds_chain()) else {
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

    /// See [`crate::queue::recv::RecvQueue::try_post`].
    #[inline(always)]
    pub fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Result<()>> {
        match self.cq.state.enter(threading).table.queue(self.place)? {
            Queue::Recv(queue) => queue.try_post::<DGRAM>(buffer, context, flags),
            _ => None,
        }
    }

    pub fn recv(&self, buffers: &[Buffer], context: usize, flags: u64) -> Result<()> {
        self.post(&mut self.cq.enter(), |state| match state.table.queue(self.place) {
            Some(Queue::Recv(queue)) => queue.post(buffers, context, flags),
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
        match self.cq.enter().table.queue(self.place) {
            Some(Queue::Send(queue)) => queue.ring.left() as usize,
            Some(Queue::Recv(queue)) => Slots::left(&queue.slots),
            _ => 0,
        }
    }

    /// Takes in completions, and says whether all that the device owes this queue have come. If the
    /// last sends were unsignalled, `marker` is posted behind them to find out what became of them.
    pub fn is_drained(&self, marker: impl FnOnce() -> Option<Verb>) -> bool {
        self.cq.progress();
        match self.cq.enter().table.queue(self.place) {
            Some(Queue::Send(queue)) if queue.ends_unsignalled() => {
                // Without a marker nothing more will be heard of them. A full queue gets room.
                !matches!(
                    marker().map(|verb| queue.post_marker(verb)),
                    Some(Ok(()) | Err(Error::AGAIN))
                )
            }
            Some(Queue::Send(queue)) => queue.ring.len() == 0,
            Some(Queue::Recv(queue)) => queue.slots.len() == 0,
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
        if self.shared_qp.is_none()
            && let Some(queue) = self.cq.enter().table.queue(self.place)
        {
            *queue = Queue::Vacant;
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let state = &mut *self.cq.enter();
        // Some devices keep a destroyed QP's completions. They must be gone before its place or its
        // room is used again; if that is not certain, the place stays taken.
        let clean = state.collect(usize::MAX).is_ok();
        if let Some(number) =
            self.shared_qp.filter(|number| state.table.by_qp.get(number) == Some(&self.place))
        {
            state.table.by_qp.remove(&number);
        }
        if clean {
            state.table.places.remove(self.place as usize);
            state.devices.release(self.device, self.claim);
        } else {
            state.table.places[self.place as usize].orphan();
        }
    }
}
