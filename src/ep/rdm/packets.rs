//! What a receive buffer brings. A packet that breaks the protocol ends its connection.

use zerocopy::FromBytes;

use super::engine::Engine;
use super::operation::Task;
use super::payload::{Bytes, scatter, total};
use super::report::{Ticket, failure};
use super::transmit::QUESTION_ID;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{Wc, immediate};
use crate::proto::rdm::dial::State;
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::{Envelope, Packet, Position, ShortHeader, claimed_index, flag};

impl Engine {
    /// Deals with the completion `at` of a shared receive, or with the run that starts there, and
    /// chains the buffers to be posted again. Says where the next completion is.
    #[inline(always)]
    pub fn receive_shared(&mut self, buffer: u32, at: usize, count: usize) -> usize {
        let buffer = buffer as usize;
        let Some(block) = self.queues.shared.get(buffer) else { return at + 1 };
        let (claimed, qp) = (claimed_index(block), self.batch[at].qp_num);
        if let Ok((header, _)) = ShortHeader::read_from_prefix(block)
            && let after = self.any_receive_run(header, at, count)
            && after > at
        {
            return after;
        }
        let is_own =
            |&index: &u32| self.connections.any(index).is_some_and(|own| own.open_qp == qp);
        let open = claimed.filter(is_own);
        let Some(block) = self.queues.shared.lend(buffer) else {
            return at + 1;
        };
        let Wc { status, opcode, byte_len, .. } = self.batch[at];
        match open {
            Some(index) if status == sys::IBV_WC_SUCCESS && opcode == sys::IBV_WC_RECV => {
                self.take_packet(index, &block, byte_len)
            }
            _ => self.receive_from(self.by_qp.get(&qp).copied(), &block, at),
        }
        self.queues.shared.take_back(buffer, block, true);
        at + 1
    }

    /// Deals with the completion `at` of a connection's own receive, and posts its buffer again.
    #[inline(never)]
    pub fn receive_own(&mut self, index: u32, buffer: u32, at: usize) {
        let (Wc { status, qp_num, .. }, buffer) = (self.batch[at], buffer as usize);
        let own = self.connections.get_mut(index).filter(|own| own.sender.has_qp(qp_num));
        let Some(block) = own.and_then(|own| own.receives()?.lend(buffer)) else { return };
        self.receive_from(Some(index), &block, at);
        let connection = &mut self.connections[index];
        let ended = status == sys::IBV_WC_WR_FLUSH_ERR || connection.state == State::Ended;
        let Some(receives) = connection.receives() else { return };
        receives.take_back(buffer, block, !ended);
        if ended {
            return;
        }
        if !receives.post_chain().is_ok() {
            return self.end(index, Error::CONNRESET);
        }
        connection.sender.credits.iter_mut().for_each(|credits| credits.reposted());
        self.list(index);
    }

    /// Deals with any completion of a receive, on a connection in any state.
    #[inline(never)]
    fn receive_from(&mut self, from: Option<u32>, block: &[u8], at: usize) {
        let (Some(index), wc) = (from, &{ self.batch[at] }) else { return };
        let connection = &mut self.connections[index];
        if wc.status != sys::IBV_WC_SUCCESS {
            // An attempt that fails flushes its receives, and its report says what is to follow.
            if wc.status != sys::IBV_WC_WR_FLUSH_ERR || connection.is_open() {
                self.blame(index, wc);
            }
            return;
        }
        connection.heard = true;
        if let State::Accepting(nonce) = connection.state {
            self.open(index, nonce);
        }
        if wc.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
            self.written(index, wc.byte_len as usize, immediate(wc));
        } else if !self.connections[index].ending.is_deaf {
            self.take_packet(index, block, wc.byte_len);
        }
    }

    #[inline(never)]
    fn take_packet(&mut self, index: u32, block: &[u8], len: u32) {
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
