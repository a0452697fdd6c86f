//! Moving what waits on a connection onto its send queue.

use std::time::Duration;

use super::connection::Connection;
use super::engine::Engine;
use super::issue::Issuer;
use super::payload::Bytes;
use super::sender::{Posted, Sent, Stall};
use super::supplies::Supplies;
use crate::base::error::Error;
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::proto::rdm::atomic::Class;
use crate::proto::rdm::dial::State;
use crate::proto::rdm::wire::{AtomicCode, Packet};

/// The id of the empty atomic that asks ofi_rxm whether it has dealt with every earlier packet.
pub const QUESTION_ID: u64 = 1 << 63;
const BUFFER_PAUSE: Duration = Duration::from_millis(1);

impl Connection {
    #[inline(always)]
    pub fn has_questions(&self) -> bool {
        self.probe
            || self.unproved.needs_asking()
            || !self.sender.to.native && self.undelivered.needs_asking()
    }

    fn ask(&mut self, supplies: &mut Supplies) -> Posted {
        if !self.sender.to.native && self.undelivered.needs_asking() {
            let (datatype, op) = (sys::FI_UINT8 as u8, sys::FI_SUM as u8);
            let code = AtomicCode { class: Class::Write, datatype, op };
            let question = Packet::Atomic { id: QUESTION_ID, code, targets: &[] };
            self.sender.send_bare(supplies, &question)?;
            self.undelivered.asked = self.undelivered.queue.len();
        }
        if self.probe || self.unproved.needs_asking() {
            let covered = if self.unproved.needs_asking() { self.unproved.queue.len() } else { 0 };
            self.sender.prove(supplies, covered)?;
            self.unproved.asked += covered;
            self.probe = false;
        }
        Ok(())
    }

    /// Sends what the peer waits for: credits, acknowledgements and replies.
    fn answer(&mut self, supplies: &mut Supplies, passive: bool) -> Posted {
        if let Some(count) = self.sender.credits.and_then(|credits| credits.due()) {
            self.sender.send_bare(supplies, &Packet::Credits(count))?;
            self.sender.credits.iter_mut().for_each(|credits| credits.granted());
        }
        if self.throttling != self.told_throttling {
            self.sender.send_bare(supplies, &Packet::Throttle(self.throttling))?;
            self.told_throttling = self.throttling;
        }
        if passive {
            return Ok(());
        }
        if self.owed > 0 {
            self.sender.send_bare(supplies, &Packet::Acknowledge(self.owed))?;
            self.owed = 0;
        }
        while let Some((packet, bytes)) = self.replies.front() {
            self.sender.send(
                supplies,
                packet,
                (Bytes::Held(bytes), 0..bytes.len()),
                Sent::default(),
            )?;
            self.replies.pop_front();
        }
        Ok(())
    }

    /// Holds a fenced operation back until those before it have finished.
    fn pass_fence(&mut self, supplies: &mut Supplies) -> Posted {
        if !self.sender.ends_with_signal() {
            self.sender.prove(supplies, 0)?;
        }
        let alone = self.load() == self.requests.len();
        if alone && self.sender.is_idle() { Ok(()) } else { Err(Stall::Full) }
    }
}

impl Engine {
    /// Sends as much as a connection has waiting and has room for.
    pub fn pump(&mut self, index: u32) {
        let stall =
            if self.connections[index].is_open() { self.drain_queues(index).err() } else { None };
        let connection = &mut self.connections[index];
        connection.backed_up = stall.is_some();
        connection.refresh(&self.supplies.abilities);
        if self.passive && connection.has_unsent() {
            self.postpone();
        }
        match stall {
            None | Some(Stall::Full) => {}
            Some(Stall::NoBuffer) => self.schedule(index, BUFFER_PAUSE),
            Some(Stall::Broken(error)) => {
                let error = refuse!(FI_LOG_EP_DATA, error, "the device refuses a request: {error}");
                self.end(index, if error == Error::AGAIN { Error::IO } else { error });
            }
        }
    }

    fn drain_queues(&mut self, index: u32) -> Posted {
        self.connections[index].answer(&mut self.supplies, self.passive)?;
        self.connections[index].ask(&mut self.supplies)?;
        let issued = self.issue_all(index);
        // Even after a stall: a fence waits for these answers.
        let asked = self.connections[index].ask(&mut self.supplies);
        issued.and(asked)
    }

    fn issue_all(&mut self, index: u32) -> Posted {
        loop {
            let connection = &mut self.connections[index];
            let transfer = connection.transfers.front().filter(|_| !self.passive);
            let is_transfer = transfer.is_some();
            let Some(&next) = transfer.or(connection.requests.front()) else { return Ok(()) };
            let operation = &mut self.operations[next];
            if operation.fenced {
                connection.pass_fence(&mut self.supplies)?;
                operation.fenced = false;
            }
            let (supplies, registry) = (&mut self.supplies, &self.domain.registry);
            Issuer { connection, operation, supplies, registry }.issue()?;
            if is_transfer { &mut connection.transfers } else { &mut connection.requests }
                .pop_front();
            self.settle(next, None);
        }
    }

    /// Posts a new operation if nothing is ahead of it, or else leaves it in a queue that has room.
    pub fn start(&mut self, index: u32, at: u32, is_transfer: bool) {
        let (connection, operation) = (&mut self.connections[index], &mut self.operations[at]);
        let (supplies, registry) = (&mut self.supplies, &self.domain.registry);
        let first = connection.is_clear() && connection.transfers.is_empty() && !self.passive;
        if first
            && !operation.fenced
            && (Issuer { connection, operation, supplies, registry }).issue().is_ok()
        {
            let asks = connection.has_questions();
            self.settle(at, None);
            if !asks {
                return;
            }
        } else {
            if is_transfer { &mut connection.transfers } else { &mut connection.requests }
                .push_back(at);
        }
        self.pump(index);
    }

    /// Sends a packet of the provider's own, now or when there is room.
    #[inline(always)]
    pub fn reply(&mut self, index: u32, packet: Packet<'static>, payload: &[u8]) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        if connection.is_open() && connection.replies.is_empty() && !self.passive {
            let (sender, supplies) = (&mut connection.sender, &mut self.supplies);
            let whole = (Bytes::Held(payload), 0..payload.len());
            let posted = match payload {
                [] => sender.send_bare(supplies, &packet),
                _ => sender.send(supplies, &packet, whole, Sent::default()),
            };
            if posted.is_ok() {
                return;
            }
        }
        if connection.state != State::Ended {
            self.queue_reply(index, packet, payload);
        }
    }

    #[cold]
    fn queue_reply(&mut self, index: u32, packet: Packet<'static>, payload: &[u8]) {
        let (connection, mut copy) = (&mut self.connections[index], Vec::new());
        if copy.try_reserve_exact(payload.len()).and(connection.replies.try_reserve(1)).is_err() {
            return self.end(index, Error::NOMEM);
        }
        copy.extend_from_slice(payload);
        connection.replies.push_back((packet, copy));
        self.list(index);
    }
}
