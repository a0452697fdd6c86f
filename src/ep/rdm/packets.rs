//! What a receive buffer brings. A packet that breaks the protocol ends its connection.

use super::engine::Engine;
use super::operation::Task;
use super::payload::{Bytes, scatter, total};
use super::report::{Ticket, failure};
use super::transmit::QUESTION_ID;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{Wc, immediate};
use crate::ffi::verbs::recv::BlockReceives;
use crate::proto::rdm::dial::State;
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::{Envelope, Packet, Position, flag};

impl Engine {
    /// The receives of a connection, or else the shared ones.
    #[inline(always)]
    fn receives(&mut self, owner: Option<u32>) -> Option<&mut BlockReceives> {
        match owner {
            Some(index) => self.connections[index].sender.pair.as_mut()?.receives.as_mut(),
            None => Some(&mut self.queues.shared),
        }
    }

    /// Deals with a completed receive buffer of `owner`, and has it posted again.
    #[inline(always)]
    pub fn receive(&mut self, from: Option<u32>, owner: Option<u32>, buffer: usize, wc: &Wc) {
        let Some(block) = self.receives(owner).and_then(|all| all.place(buffer)?.take()) else {
            return;
        };
        let flushed = wc.status == sys::IBV_WC_WR_FLUSH_ERR;
        match from {
            Some(index) if wc.status == sys::IBV_WC_SUCCESS => self.take_packet(index, wc, &block),
            // An attempt that fails flushes its receives, and its report says what is to follow.
            Some(index) if !flushed || self.connections[index].is_open() => {
                _ = self.blame(index, wc)
            }
            _ => {}
        }
        let ended =
            owner.is_some_and(|index| flushed || self.connections[index].state == State::Ended);
        let Some(receives) = self.receives(owner) else { return };
        if let Some(place) = receives.place(buffer) {
            *place = Some(block);
        }
        if ended {
            return;
        }
        receives.recycle(buffer, |_| Some(()));
        // The shared ones are posted together, after the batch.
        let Some(index) = owner else { return };
        if !receives.post_chain().is_ok() {
            return self.end(index, Error::CONNRESET);
        }
        self.connections[index].sender.credits.iter_mut().for_each(|credits| credits.reposted());
        self.list(index);
    }

    fn take_packet(&mut self, index: u32, wc: &Wc, block: &[u8]) {
        let connection = &mut self.connections[index];
        connection.heard = true;
        if let State::Accepting(nonce) = connection.state {
            self.open(index, nonce);
        }
        let len = wc.byte_len as usize;
        if wc.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
            return self.written(index, len, immediate(wc));
        }
        if self.connections[index].ending.is_deaf {
            return;
        }
        let parsed = block.get(..len).and_then(Packet::parse).ok_or(Error::PROTO);
        if let Err(error) = parsed.and_then(|(packet, payload)| self.act_on(index, packet, payload))
        {
            let name = self.peers.get(self.connections[index].peer).name;
            let advice = if error == Error::PROTO {
                "; is FI_OFI_RXM_USE_RNDV_WRITE set there?"
            } else {
                ""
            };
            let error =
                refuse!(FI_LOG_EP_DATA, error, "cannot take a packet from {name}: {error}{advice}");
            // What follows a lost packet would be out of order.
            self.connections[index].ending.is_deaf = true;
            self.end(index, error);
        }
    }

    /// Reports a peer's write with data.
    fn written(&mut self, index: u32, len: usize, data: u32) {
        let flags = (sys::FI_RMA | sys::FI_REMOTE_WRITE) as u32 | Ticket::ENTRY | Ticket::COUNTED;
        let ticket = Ticket { context: 0, flags };
        let entry =
            ticket.arrival(&Envelope { flags: flag::DATA, tag: 0, data: data.into(), len }, 0);
        let peer = self.connections[index].peer;
        self.reporter.received(ticket, entry, &mut self.peers, peer);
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
            Packet::Atomic { .. } if self.passive => {
                self.unserved.try_reserve(1)?;
                let copy = self.spares.copy(Bytes::Held(payload), payload.len())?;
                self.unserved.push_back((index, packet, copy));
                self.postpone();
            }
            Packet::Atomic { .. } => self.serve_atomic(index, packet, payload),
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
