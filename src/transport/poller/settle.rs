//! Turning work completions into finished operations, and cancelling those that will get none.

use super::table::{Queue, Row, Table};
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::proto::addr::sender::GRH_LEN;
use crate::transport::completion::{Completion, Failure};
use crate::transport::queue::recv::{RecvQueue, Slots};
use crate::transport::queue::sent::SendSlot;
use crate::transport::queue::{QueueIndex, WorkId};

/// An operation that is over.
#[derive(Default)]
pub struct Finished<'a> {
    pub completion: Completion,
    pub failure: Option<Failure>,
    /// Its success was asked for: a send's in any way, a receive's with `FI_COMPLETION`.
    pub asked: bool,
    /// It came from one of the `fi_inject` calls.
    pub injected: bool,
    /// It was posted to a shared receive queue, and no QP took it.
    pub unclaimed: bool,
    /// A datagram's completion and header, which name its sender.
    pub datagram: Option<(&'a Wc, &'a [u8; GRH_LEN])>,
}

/// Takes the finished operations of a poller whose queues are owned by `O`.
pub trait CompletionSink<O> {
    /// How many entries it holds.
    fn len(&self) -> usize;
    /// Says whether it can take one more. If not, completions stay where they are.
    fn make_room(&mut self) -> bool;
    fn finish(
        &mut self,
        threading: Level,
        index: QueueIndex,
        owner: &mut O,
        finished: Finished<'_>,
    );
    fn fault(&mut self, owner: &O, fault: Fault);
}

/// What has gone wrong with a QP. Each ends a connection, but a UD QP can get over a send's.
#[derive(Clone, Copy)]
pub enum Fault {
    /// A send failed, and stopped the send queue.
    Send,
    SendFlushed,
    /// The device did not take a chain.
    Refused,
    Receive,
}

/// Where one work queue's operations go.
pub struct Outlet<'a, O, S> {
    pub threading: Level,
    pub index: QueueIndex,
    pub owner: &'a mut O,
    pub sink: &'a mut S,
}

impl<O, S: CompletionSink<O>> Outlet<'_, O, S> {
    fn finish(&mut self, finished: Finished<'_>) {
        self.sink.finish(self.threading, self.index, self.owner, finished);
    }

    /// `otherwise` is the failure of a request that the device has said nothing about.
    pub fn finish_send(&mut self, slot: SendSlot, otherwise: Option<Failure>) {
        let completion = slot.completion();
        if completion.flags != 0 {
            self.finish(Finished {
                completion,
                failure: slot.failure().or(otherwise.filter(|_| !slot.is_completed())),
                asked: !slot.has(SendSlot::UNWANTED),
                injected: slot.has(SendSlot::INJECTED),
                ..Finished::default()
            });
        }
    }

    fn finish_receive(&mut self, queue: &mut RecvQueue<impl Slots>, wc: &Wc) {
        let Some((key, &slot)) = queue.slots.find(WorkId(wc.wr_id)) else { return };
        queue.slots.release(key);
        let mut finished = Finished { asked: slot.is_asked(), ..Finished::default() };
        if wc.status != sys::IBV_WC_SUCCESS {
            finished.completion = Completion::of_message(slot.context, 0);
            finished.failure = Some(Failure::of_device(wc, queue.datagrams.is_none()));
            return self.finish(finished);
        }
        finished.completion = Completion::of_receive(slot.context, wc);
        if let Some(datagrams) = &queue.datagrams {
            // A prefixed receive with no buffer at all still takes an empty datagram.
            let hidden = if slot.len == 0 { GRH_LEN as u32 } else { queue.hidden };
            let len = wc.byte_len.saturating_sub(hidden);
            finished.completion.len = len.min(slot.len) as usize;
            datagrams.deliver(key, len.min(slot.len));
            finished.failure = (len > slot.len).then(|| Failure {
                overflow: (len - slot.len) as usize,
                ..Failure::new(Error::TRUNC, sys::IBV_WC_LOC_LEN_ERR)
            });
            finished.datagram = queue.header(key, &slot).map(|header| (wc, header));
        }
        self.finish(finished);
    }

    fn cancel_receives(&mut self, slots: &mut impl Slots, failure: Failure, unclaimed: bool) {
        slots.drain(|slot| {
            let completion = Completion::of_message(slot.context, 0);
            self.finish(Finished {
                completion,
                failure: Some(failure),
                unclaimed,
                ..Finished::default()
            });
        });
    }
}

impl<O: Default> Table<O> {
    /// Retires any completion. One for an operation that has been cancelled since is dropped.
    pub fn settle(&mut self, threading: Level, sink: &mut impl CompletionSink<O>, wc: &Wc) {
        let Some(index) = self.index_of(wc).map(|index| index & !WorkId::INDIRECT) else { return };
        let Some(Row { queue, owner }) = self.get(index) else { return };
        let mut outlet = Outlet { threading, index, owner, sink };
        match queue {
            Queue::Send(queue) => {
                let (sequence, ordered) = (WorkId(wc.wr_id).key(), queue.ordered);
                queue.ring.complete(sequence, wc.status, wc.vendor_err, ordered);
                while let Some(slot) = queue.ring.take_oldest(false) {
                    outlet.finish_send(slot, None);
                }
            }
            Queue::Recv(queue) | Queue::Datagram(queue) => outlet.finish_receive(&mut **queue, wc),
            Queue::Shared(shared) => {
                outlet.finish_receive(&mut shared.receives.enter(threading), wc)
            }
            Queue::Vacant => return,
        }
        if wc.status != sys::IBV_WC_SUCCESS {
            let fault = match (queue, wc.status) {
                (Queue::Send(_), sys::IBV_WC_WR_FLUSH_ERR) => Fault::SendFlushed,
                (Queue::Send(_), _) => Fault::Send,
                _ => Fault::Receive,
            };
            sink.fault(owner, fault);
        }
    }

    /// Cancels everything outstanding on a queue that the device will complete no more of. A shared
    /// queue's receives belong to no QP, and are cancelled only if something is `broken`.
    pub fn cancel(
        &mut self,
        threading: Level,
        sink: &mut impl CompletionSink<O>,
        index: QueueIndex,
        broken: bool,
    ) {
        let Some(Row { queue, owner }) = self.get(index) else { return };
        let mut outlet = Outlet { threading, index, owner, sink };
        let status = if broken { sys::IBV_WC_FATAL_ERR } else { sys::IBV_WC_WR_FLUSH_ERR };
        let failure = Failure::new(Error::CANCELED, status);
        match queue {
            Queue::Send(sends) => {
                sends.stop_fast_path();
                // Unsignalled requests too: nothing says that they arrived.
                while let Some(slot) = sends.ring.take_oldest(true) {
                    outlet.finish_send(slot, Some(failure));
                }
            }
            Queue::Recv(queue) | Queue::Datagram(queue) => {
                queue.stop_fast_path();
                outlet.cancel_receives(&mut queue.slots, failure, false);
            }
            Queue::Shared(shared) if broken => {
                let slots = &mut shared.receives.enter(threading).slots;
                return outlet.cancel_receives(slots, failure, true);
            }
            Queue::Shared(_) | Queue::Vacant => return,
        }
        // No more can be posted, and a completion that comes late must find no slot.
        *queue = Queue::Vacant;
    }
}

#[cfg(test)]
mod tests;
