//! An endpoint's hold on one of its work queues, which the CQ's poller keeps.

use std::sync::Arc;
use std::time::Instant;

use super::owner::Owner;
use super::state::State;
use super::{Cq, in_use};
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::base::stable::Shortcut;
use crate::ffi::sys;
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::cq::DeviceCq;
use crate::ffi::verbs::send::Verb;
use crate::object::progress::ProgressSource;
use crate::transport::completion::{Completion, Failure};
use crate::transport::poller::devices::CqReservation;
use crate::transport::poller::settle::{CompletionSink, Finished};
use crate::transport::poller::table::{Queue, SharedQueue};
use crate::transport::probe::Probe;
use crate::transport::queue::recv::{OwnReceives, Slots};
use crate::transport::queue::send::SendQueue;
use crate::transport::queue::transmit::Transmit;
use crate::transport::queue::{QueueIndex, WorkId};

/// A row in a CQ's table, and room on a device CQ. Drop it after the QP.
pub struct QueueHandle {
    pub(super) cq: Arc<Cq>,
    pub(super) installed: Installed,
    /// With its [`WorkId::INDIRECT`] mark, as the queue's `wr_id`s must give it.
    pub marked_index: QueueIndex,
    pub device_cq: Arc<DeviceCq>,
    reservation: CqReservation,
}

/// What was put in the row. A queue outlives its place there, for the sake of the lanes to it.
pub(super) enum Installed {
    Nothing,
    Sends(Shortcut<SendQueue>),
    Receives(Shortcut<OwnReceives>),
    /// A shared receive queue, for the QP of this number.
    Shared(u32),
}

/// How far a send queue has got with what is outstanding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Outstanding {
    pub oldest: u32,
    /// Since when that request is known to have waited for the peer.
    pub stalled_since: Option<Instant>,
}

impl QueueHandle {
    /// `indirect` says that successes need more than an entry.
    pub fn reserve(
        cq: &Arc<Cq>,
        reservation: CqReservation,
        owner: Owner,
        indirect: bool,
    ) -> Result<Self> {
        let mut state = cq.control();
        let State { poller, channel, .. } = &mut *state;
        let index = poller.table.add(owner)?;
        let device_cq = poller.reserve(channel.as_ref(), reservation);
        let device_cq = device_cq.inspect_err(|_| poller.table.close(index))?;
        state.refresh();
        drop(state);
        in_use::add(cq);
        let marked_index = if indirect { index | WorkId::INDIRECT } else { index };
        let installed = Installed::Nothing;
        Ok(Self { cq: Arc::clone(cq), installed, marked_index, device_cq, reservation })
    }

    fn index(&self) -> QueueIndex {
        self.marked_index & !WorkId::INDIRECT
    }

    fn queue<'a>(&self, state: &'a mut State) -> &'a mut Queue {
        &mut state.poller.table[self.index()].queue
    }

    fn sends<'a>(&self, state: &'a mut State) -> Option<&'a mut SendQueue> {
        if let Queue::Send(queue) = self.queue(state) { Some(queue) } else { None }
    }

    pub fn install(&mut self, queue: Queue) {
        self.installed = match &queue {
            Queue::Send(queue) => Installed::Sends(queue.shortcut()),
            Queue::Recv(queue) | Queue::Datagram(queue) => Installed::Receives(queue.shortcut()),
            Queue::Shared(_) | Queue::Vacant => Installed::Nothing,
        };
        *self.queue(&mut self.cq.control()) = queue;
    }

    /// Installs a shared queue, whose completions name only their QP.
    pub fn share(&mut self, queue: &Arc<SharedQueue>, qp_number: u32) -> Result<()> {
        let state = &mut *self.cq.control();
        state.poller.table.by_qp.insert(qp_number, self.marked_index)?;
        self.installed = Installed::Shared(qp_number);
        *self.queue(state) = Queue::Shared(Arc::clone(queue));
        Ok(())
    }

    /// Posts any send, or holds it if it has `FI_MORE`.
    pub fn send(
        &self,
        threading: Level,
        transmit: Transmit,
        buffers: &[Buffer],
        probe: Option<&Probe<'_>>,
    ) -> Result<()> {
        let more = transmit.flags & sys::FI_MORE != 0;
        if more {
            in_use::continue_batch(&self.cq, threading);
        }
        let state = &mut *self.cq.state.enter(threading);
        self.post(threading, state, |state| {
            self.sends(state).ok_or(Error::NOTCONN)?.post(transmit, buffers, probe)
        })?;
        let Some(queue) = self.sends(state).filter(|queue| queue.holds_chain()) else {
            return Ok(());
        };
        match more && !queue.chain_is_full() {
            true => state.poller.hold(self.index()),
            false => state.poller.ring_doorbell(threading, &mut state.backlog, self.index()),
        }
        state.refresh();
        Ok(())
    }

    /// `FI_EAGAIN` while an operation with `flags` would wait for a read or a fetching atomic.
    pub fn await_reads(&self, threading: Level, flags: u64, marker: Verb) -> Result<()> {
        let state = &mut *self.cq.state.enter(threading);
        self.post(threading, state, |state| {
            let Some(queue) = self.sends(state) else { return Ok(()) };
            if !queue.waits_for_read(flags) {
                return Ok(());
            }
            if !queue.holds_chain() {
                queue.post_marker(marker)?;
            }
            Err(Error::AGAIN)
        })
    }

    pub fn recv(
        &self,
        threading: Level,
        buffers: &[Buffer],
        context: usize,
        flags: u64,
    ) -> Result<()> {
        self.post(threading, &mut self.cq.state.enter(threading), |state| match self.queue(state) {
            Queue::Recv(queue) | Queue::Datagram(queue) => queue.post(buffers, context, flags),
            _ => Err(Error::OPBADSTATE),
        })
    }

    /// A post that finds its queue full reaps completions, and tries once more. It is held back
    /// while the program leaves too many entries unread.
    fn post(
        &self,
        threading: Level,
        state: &mut State,
        post: impl Fn(&mut State) -> Result<()>,
    ) -> Result<()> {
        let monitor = &self.cq.domain.monitor;
        monitor.require_working()?;
        if !state.backlog.admits() {
            return Err(Error::AGAIN);
        }
        match post(state) {
            Err(Error::AGAIN) => {
                state.collect(threading, usize::MAX)?;
                state.tick(threading, monitor);
                monitor.require_working()?;
                post(state)
            }
            result => result,
        }
    }

    /// Sends off what this thread has held for `FI_MORE`, and what any has held on this CQ.
    pub fn end_batch(&self, threading: Level) {
        in_use::end_batch(&self.cq.domain, threading);
        self.cq.ring_doorbells(threading);
    }

    /// How many more operations the queue takes, once what has completed is reaped.
    pub fn left(&self, threading: Level) -> usize {
        self.cq.reap(threading);
        match self.queue(&mut self.cq.state.enter(threading)) {
            Queue::Send(queue) => queue.ring.left() as usize,
            Queue::Recv(queue) | Queue::Datagram(queue) => Slots::left(&queue.slots),
            _ => 0,
        }
    }

    /// Takes in completions, and says what the device still owes this queue. If the last sends were
    /// unsignalled, a `marker` is posted behind them to find out what became of them.
    pub fn outstanding(&self, marker: impl FnOnce() -> Option<Verb>) -> Option<Outstanding> {
        let state = &mut *self.cq.control();
        // A device that cannot be polled owes no less.
        let _ = state.collect_all(self.cq.domain.threading);
        let stalled = state.stalled.get(&self.index()).copied();
        let oldest = match self.queue(state) {
            Queue::Send(queue) => {
                // A full queue gets room. With no marker at all, only a failure would be heard of.
                if queue.ring.ends_unsignalled()
                    && !matches!(
                        marker().map(|verb| queue.post_marker(verb)),
                        Some(Ok(()) | Err(Error::AGAIN))
                    )
                {
                    queue.ring.forget_unsignalled();
                }
                queue.ring.oldest()?.0
            }
            Queue::Recv(queue) | Queue::Datagram(queue) => queue.slots.oldest()?.0,
            _ => return None,
        };
        let stalled_since = stalled.filter(|&(at, _)| at == oldest).map(|(_, since)| since);
        Some(Outstanding { oldest, stalled_since })
    }

    /// Whether any receives are outstanding.
    pub fn is_waiting(&self, threading: Level) -> bool {
        let state = &mut *self.cq.state.enter(threading);
        matches!(self.queue(state), Queue::Recv(queue) | Queue::Datagram(queue) if queue.slots.len() > 0)
    }

    /// Cancels what is outstanding. The QP is in the error state, or the device has failed.
    pub fn cancel(&self, threading: Level) {
        let state = &mut *self.cq.state.enter(threading);
        // A device that cannot be polled leaves more to cancel, no less.
        let _ = state.collect_all(threading);
        state.check_device(threading, &self.cq.domain.monitor);
        state.salvage(|poller, backlog| {
            poller.table.cancel(threading, backlog, self.index(), false)
        });
    }

    /// Gives a receive that comes after the connection's end the entry that a flush would.
    pub fn cancel_late_receive(&self, threading: Level, context: usize) -> Result<()> {
        let state = &mut *self.cq.state.enter(threading);
        if !state.backlog.admits() {
            return Err(Error::AGAIN);
        }
        let finished = Finished {
            completion: Completion::of_message(context, 0),
            failure: Some(Failure::new(Error::CANCELED, sys::IBV_WC_WR_FLUSH_ERR)),
            ..Finished::default()
        };
        state.salvage(|poller, backlog| {
            backlog.finish(
                threading,
                self.index(),
                &mut poller.table[self.index()].owner,
                finished,
            );
        });
        Ok(())
    }

    /// Lets go of the QP. A shared queue stays, for buffers that the QP may yet give back.
    pub fn vacate(&mut self) {
        if !matches!(self.installed, Installed::Shared(_)) {
            self.install(Queue::Vacant);
        }
    }
}

impl Drop for QueueHandle {
    fn drop(&mut self) {
        in_use::remove(&self.cq);
        let state = &mut *self.cq.control();
        // Some devices keep a destroyed QP's completions. They must be gone before its row or its
        // room is used again; if that is not certain, both stay taken.
        let clean = state.collect_all(self.cq.domain.threading).is_ok();
        let table = &mut state.poller.table;
        if let Installed::Shared(number) = self.installed {
            table.by_qp.remove(number, self.marked_index);
        }
        let row = &mut table[self.index()];
        row.queue = Queue::Vacant;
        row.owner.unread += u32::from(!clean);
        table.close(self.index());
        if clean {
            state.poller.release(&self.device_cq, self.reservation);
        }
        state.stalled.remove(&self.index());
        state.backlog.shrink();
        state.refresh();
    }
}
