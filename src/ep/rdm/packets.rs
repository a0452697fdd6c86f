//! Acting on packets. One that breaks the protocol ends its connection.

use super::engine::Engine;
use super::operation::Task;
use super::payload::{Bytes, scatter, total};
use super::report::failure;
use super::transmit::QUESTION_ID;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::{Packet, Position, flag};

impl Engine {
    #[inline(never)]
    pub fn take_packet(&mut self, index: u32, block: &[u8], len: u32) {
        let bytes = block.get(..len as usize).unwrap_or_default();
        let taken = match Packet::parse(bytes) {
            Some((Packet::Atomic { .. }, _)) if self.passive => self.postpone_atomic(index, bytes),
            Some((packet, payload)) => self.act_on(index, packet, payload),
            None => Err(Error::PROTO),
        };
        if let Err(error) = taken {
            self.lose_packet(index, error);
        }
    }

    #[cold]
    fn lose_packet(&mut self, index: u32, error: Error) {
        let name = self.peers.get(self.connections[index].peer).name;
        let advice =
            if error == Error::PROTO { "; is FI_OFI_RXM_USE_RNDV_WRITE set there?" } else { "" };
        let error =
            refuse!(FI_LOG_EP_DATA, error, "cannot take a packet from {name}: {error}{advice}");
        // What follows a lost packet would be out of order.
        self.connections[index].ending.is_deaf = true;
        self.end(index, error);
    }

    #[cold]
    fn postpone_atomic(&mut self, index: u32, packet: &[u8]) -> Result<()> {
        self.unserved.try_reserve(1)?;
        let copy = self.spares.copy(Bytes::Held(packet), packet.len())?;
        self.unserved.push_back((index, copy));
        self.postpone();
        Ok(())
    }

    #[inline(always)]
    fn act_on(&mut self, index: u32, packet: Packet, payload: &[u8]) -> Result<()> {
        let mut delivered = None;
        match packet {
            Packet::Eager(envelope) => {
                self.deliver_whole(index, envelope, payload)?;
                delivered = Some(envelope);
            }
            Packet::Segment { envelope, id, position } => {
                self.deliver_segment((index, id), envelope, position, payload)?;
                delivered = (position == Position::Last).then_some(envelope);
            }
            Packet::Rendezvous { envelope, id, buffers } => {
                self.deliver_offer(index, envelope, id, Some(buffers))?
            }
            Packet::Announce { envelope, id } => self.deliver_offer(index, envelope, id, None)?,
            Packet::GoAhead { id, len } => self.go_ahead(index, id, len)?,
            Packet::Done { id } => self.take_answer(index, id, |task| {
                matches!(task, Task::Offered { .. }).then_some(None)
            })?,
            Packet::Atomic { id, code, targets } => {
                self.serve_atomic(index, (id, code, targets), payload)
            }
            Packet::AtomicReply { id: QUESTION_ID, .. } => {
                let asked = std::mem::take(&mut self.connections[index].undelivered.asked);
                self.acknowledged(index, asked as u64)?;
            }
            Packet::AtomicReply { id, status, .. } => {
                self.take_answer(index, id, |task| match task {
                    Task::Atomic { .. } if status != 0 => Some(Some(Error::new(status))),
                    Task::Atomic { results, .. } if total(results) == payload.len() => {
                        scatter(results, 0, payload);
                        Some(None)
                    }
                    _ => None,
                })?
            }
            Packet::Acknowledge(_) if self.connections[index].undelivered.asked > 0 => {
                return Err(Error::PROTO);
            }
            Packet::Acknowledge(count) => self.acknowledged(index, count)?,
            Packet::Credits(count) => {
                self.connections[index]
                    .sender
                    .credits
                    .iter_mut()
                    .for_each(|credits| credits.gain(count));
                self.list(index);
            }
            Packet::Throttle(on) => {
                self.connections[index].throttled = on;
                self.list(index);
            }
        }
        if delivered.is_some_and(|envelope| envelope.flags & flag::ACKNOWLEDGE != 0) {
            self.connections[index].owed += 1;
            self.list(index);
        }
        Ok(())
    }

    /// Ends an operation's wait for the peer. `outcome` gives its error, if the answer suits its task.
    #[inline(always)]
    fn take_answer(
        &mut self,
        index: u32,
        id: u64,
        outcome: impl FnOnce(&Task) -> Option<Option<Error>>,
    ) -> Result<()> {
        let operation = self.answered(index, id).ok_or(Error::PROTO)?;
        let error = outcome(&operation.task).ok_or(Error::PROTO)?;
        self.settle(id as u32, error.map(failure));
        if self.connections[index].backed_up {
            self.list(index);
        }
        Ok(())
    }

    #[inline(never)]
    fn go_ahead(&mut self, index: u32, id: u64, len: usize) -> Result<()> {
        self.connections[index].transfers.try_reserve(1)?;
        let operation = self.answered(index, id).ok_or(Error::PROTO)?;
        match operation.task {
            Task::Offered { envelope, announced: true } if (1..=envelope.len).contains(&len) => {
                operation.task = Task::Segments(envelope, Segments::new(len, true));
            }
            _ => return Err(Error::PROTO),
        }
        // Its wait for the answer becomes its place in the queue.
        self.connections[index].transfers.push_back(id as u32);
        self.list(index);
        Ok(())
    }

    #[inline(never)]
    fn acknowledged(&mut self, index: u32, count: u64) -> Result<()> {
        for _ in 0..count {
            let waiter =
                self.connections[index].undelivered.queue.pop_front().ok_or(Error::PROTO)?;
            self.release(waiter, None);
        }
        self.list(index);
        Ok(())
    }
}
