//! Messages whose data stays at the sender until they have matched.
//!
//! The usual one is a single registered buffer at each end, and nothing is ahead of it. That goes out
//! at once from here. Any other takes its turn in a connection's queues, and [`super::issue`] posts it.

use super::engine::Engine;
use super::inbox::{Incoming, Receipt, Target};
use super::operation::{Rdma, Task};
use super::payload::parts;
use super::report::{Ticket, failure};
use super::sender::{Local, Role, Sent};
use crate::base::error::Error;
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::send::{Remote, Verb};
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::{Envelope, Packet, RemoteIov};

impl Engine {
    /// Offers a buffer for the peer to read in place, if its region allows that and it can go at once.
    #[inline(always)]
    pub fn offer_at_once(
        &mut self,
        index: u32,
        ticket: Ticket,
        envelope: Envelope,
        buffer: Buffer,
    ) -> Option<()> {
        let key = self.domain.registry.readable_key(buffer)?.into();
        let at = self.operations.reserve().ok()?;
        let (id, connection) = (self.id_for(at), &mut self.connections[index]);
        if !connection.is_clear() {
            return None;
        }
        let buffers =
            &[RemoteIov { address: buffer.address() as u64, len: buffer.len() as u64, key }];
        let offer = Packet::Rendezvous { envelope, id, buffers };
        connection.sender.send_bare(&mut self.supplies, &offer).ok()?;
        connection.operations += 1;
        // It has no place in a queue, so its one wait is for the answer.
        let operation = self.operations.occupy().begin((index, id), ticket, 0);
        (operation.task, operation.awaits_answer) =
            (Task::Offered { envelope, announced: false }, true);
        Some(())
    }

    /// Gets the data of a matched message, by reading `remote` or else by asking for segments.
    #[inline(always)]
    pub fn fetch(&mut self, index: u32, id: u64, receipt: &Receipt, remote: Option<&[RemoteIov]>) {
        if !matches!(remote, Some(&[one]) if self.read_at_once(index, id, receipt, one).is_some()) {
            self.fetch_in_turn(index, id, *receipt, remote);
        }
    }

    #[inline(always)]
    fn read_at_once(
        &mut self,
        index: u32,
        id: u64,
        receipt: &Receipt,
        remote: RemoteIov,
    ) -> Option<()> {
        let (buffer, supplies) = (receipt.receive.buffer, &mut self.supplies);
        // A region for receives lacks the right that iWARP wants of a read's buffer.
        let in_place = buffer.len() == receipt.len
            && (1..=supplies.max_transfer).contains(&buffer.len())
            && !supplies.abilities.read_needs_remote_write
            && self.domain.registry.has_registered(buffer);
        let connection = &mut self.connections[index];
        if !in_place || !connection.is_open() || !connection.transfers.is_empty() || self.passive {
            return None;
        }
        let at = self.operations.reserve().ok()?;
        let read = Verb::Read(Remote { address: remote.address, key: remote.key as u32 });
        let (local, sent) = (Local::Registered(&[buffer]), Sent::of(Role::Read, at));
        connection.sender.transfer(supplies, read, None, local, sent).ok()?;
        let own = (index, self.id_for(at));
        let operation = self.operations.occupy().begin(own, Ticket::default(), 0);
        (operation.task, operation.rendezvous) = (Task::Fetching, Some((*receipt, id)));
        Some(())
    }

    #[inline(never)]
    fn fetch_in_turn(
        &mut self,
        index: u32,
        id: u64,
        receipt: Receipt,
        remote: Option<&[RemoteIov]>,
    ) {
        let len = receipt.len;
        if len == 0 {
            self.reply(index, Packet::Done { id }, &[]);
            return self.complete(&receipt, None);
        }
        let Some(remote) = remote else {
            if let Err(error) = self.expect_segments((index, id)) {
                return self.give_up(index, receipt, error);
            }
            let (segments, target) = (Segments::new(len, true), Target::Receipt(receipt));
            self.inbox.incoming.insert((index, id), Incoming { segments, target });
            return self.reply(index, Packet::GoAhead { id, len }, &[]);
        };
        let room = self.connections[index].transfers.try_reserve(1).map_err(Error::from);
        let at = match room.and_then(|()| self.operations.reserve()) {
            Ok(at) => at,
            Err(error) => return self.give_up(index, receipt, error),
        };
        let own = (index, self.id_for(at));
        let operation = self.operations.occupy().begin(own, Ticket::default(), 0);
        operation.task = Task::Rdma(Rdma::new(true, remote.iter().copied().collect(), len));
        // Only what the message fills is registered, which may be far less than the buffers.
        operation.payload.lend(parts(receipt.buffers(&self.inbox.extras), 0..len));
        operation.rendezvous = Some((receipt, id));
        self.start(index, at, true);
    }

    fn give_up(&mut self, index: u32, receipt: Receipt, error: Error) {
        self.end(index, error);
        self.complete(&receipt, Some(failure(error)));
    }
}
