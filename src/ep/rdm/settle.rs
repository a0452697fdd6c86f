//! The end of work requests, and of the operations that wait for them.

use super::engine::Engine;
use super::operation::Operation;
use super::report::{Ticket, failure};
use super::sender::{Role, Sent};
use crate::base::error::Error;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::proto::rdm::wire::Packet;
use crate::transport::completion::Failure;

impl Engine {
    /// Ends a connection because of a completion, and gives the failure of the request at fault.
    pub fn blame(&mut self, index: u32, wc: &Wc) -> Option<Failure> {
        let flushed = wc.status == sys::IBV_WC_WR_FLUSH_ERR;
        let own = (!flushed).then(|| Failure::of_device(wc, false));
        let error = own.map_or(Error::CONNRESET, |own| own.error);
        self.end(
            index,
            if flushed || error == Error::TIMEDOUT { error } else { Error::CONNABORTED },
        );
        own
    }

    /// Deals with the completion of a send, a read or a write. It is of the connection's present QP,
    /// unless that has been given up.
    #[inline(always)]
    pub fn sent(&mut self, index: u32, sequence: u32, at: usize) {
        let Wc { status, qp_num, .. } = self.batch[at];
        let own = self.connections.any(index).filter(|own| own.sender.has_qp(qp_num));
        let Some(connection) = own else { return };
        if status != sys::IBV_WC_SUCCESS {
            return self.send_failed(index, sequence, &{ self.batch[at] });
        }
        if let Some(sent) = connection.sender.retire(sequence) {
            self.conclude_inline(index, sent, None);
        }
    }

    #[cold]
    fn send_failed(&mut self, index: u32, sequence: u32, wc: &Wc) {
        let own = self.blame(index, wc);
        // Some devices flush unsignalled requests that they have delivered.
        let telling = own.is_some() || !self.supplies.abilities.flushes_delivered_sends;
        while let Some((at, sent)) = self.connections[index].sender.retire_oldest(Some(sequence)) {
            if sent.needs_signal() || at == sequence && telling {
                let collateral = failure(self.connections[index].ending.error);
                self.conclude(
                    index,
                    sent,
                    Some(own.filter(|_| at == sequence).unwrap_or(collateral)),
                );
            }
        }
    }

    /// Does what follows from the end of a work request.
    #[inline(never)]
    pub fn conclude(&mut self, index: u32, sent: Sent, failure: Option<Failure>) {
        self.conclude_inline(index, sent, failure);
    }

    #[inline(always)]
    fn conclude_inline(&mut self, index: u32, sent: Sent, failure: Option<Failure>) {
        let connection = &mut self.connections[index];
        if let Some(block) = connection.sender.release(sent) {
            if let (Role::Read, None) = (sent.role, failure) {
                self.operations[sent.context as u32].land(&block[..sent.flags as usize]);
            }
            self.supplies.give_back(block, sent.is_read());
        }
        connection.ending.lost_message |=
            failure.is_some() && matches!(sent.role, Role::Undelivered | Role::Step);
        if sent.role == Role::Proof {
            return self.proved(index, sent.context, failure);
        }
        if connection.backed_up || connection.has_questions() {
            self.list(index);
        }
        self.release(sent, failure);
    }

    /// Ends the wait of the `count` requests that a proof covers.
    #[inline(never)]
    fn proved(&mut self, index: u32, count: usize, failure: Option<Failure>) {
        self.connections[index].unproved.asked -= count;
        for _ in 0..count {
            let waiter = self.connections[index].unproved.queue.pop_front();
            waiter.into_iter().for_each(|waiter| self.release_unproved(waiter, failure));
        }
        self.list(index);
    }

    /// Ends a request's wait for its proof. A write that the peer's device has acknowledged lands
    /// even if the proof fails, as it does when the peer sees the data and closes.
    pub fn release_unproved(&mut self, waiter: Sent, failure: Option<Failure>) {
        self.release(waiter, failure.filter(|_| !self.supplies.abilities.acknowledges));
    }

    /// Lets the ticket or the operation that waited for something go on.
    #[inline(always)]
    pub fn release(&mut self, waiter: Sent, failure: Option<Failure>) {
        let ticket: Ticket = waiter.ticket();
        match (waiter.role, failure) {
            (Role::Step | Role::Read, _) => self.settle(waiter.context as u32, failure),
            (Role::Whole, None) => self.reporter.transmitted(ticket),
            (Role::Whole, Some(failure)) => self.reporter.transmit_failed(ticket, failure),
            (Role::Undelivered | Role::Proof, _) => {}
        }
    }

    /// The id of a new operation, for which the caller has reserved `index`.
    #[inline(always)]
    pub fn id_for(&mut self, index: u32) -> u64 {
        self.serial = self.serial.wrapping_add(1);
        // The top bit stays clear, as rxm gives an id of all ones a meaning.
        u64::from(self.serial & (u32::MAX >> 1)) << 32 | u64::from(index)
    }

    /// The operation that an answer on `connection` is for. It goes on waiting until it is settled.
    #[inline(always)]
    pub fn answered(&mut self, connection: u32, id: u64) -> Option<&mut Operation> {
        let operation = self.operations.get_mut(id as u32)?;
        let expected = operation.id == id && operation.connection == connection;
        (expected && std::mem::take(&mut operation.awaits_answer)).then_some(operation)
    }

    /// Ends one of the things that an operation waits for.
    #[inline(always)]
    pub fn settle(&mut self, index: u32, failure: Option<Failure>) {
        let operation = &mut self.operations[index];
        if failure.is_some() {
            operation.failure = operation.failure.or(failure);
        }
        operation.pending -= 1;
        if operation.pending == 0 {
            self.finish(index);
        }
    }

    /// Reports an operation that the device is done with.
    pub fn finish(&mut self, index: u32) {
        let operation = self.operations.vacate(index);
        // This comes first, so that no key outlives the completion.
        let failure = operation.end(&mut self.spares);
        let Operation { connection, ticket, .. } = *operation;
        if let Some((receipt, id)) = operation.rendezvous {
            operation.rendezvous = None;
            self.reply(connection, Packet::Done { id }, &[]);
            return self.complete(&receipt, failure);
        }
        self.connections[connection].operations -= 1;
        match failure {
            None => self.reporter.transmitted(ticket),
            Some(failure) => self.reporter.transmit_failed(ticket, failure),
        }
    }
}
