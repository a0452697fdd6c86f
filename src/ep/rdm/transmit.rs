//! Moving what waits on a connection onto its send queue.

use std::time::Duration;

use super::connection::Connection;
use super::engine::Engine;
use super::operation::{Operation, Promise, Task};
use super::payload::{Buffers, Bytes, parts};
use super::report::failure;
use super::sender::{Local, Posted, Role, Sender, Sent, Stall, Supplies};
use crate::base::error::Error;
use crate::base::log::refuse;
use crate::device::abilities::Abilities;
use crate::ffi::sys;
use crate::ffi::verbs::send::{Remote, Verb};
use crate::object::mr::{Registry, Temporary};
use crate::proto::rdm::atomic::Class;
use crate::proto::rdm::dial::State;
use crate::proto::rdm::transfer::{COPY_LIMIT, Circumstances, Protocol, Segments};
use crate::proto::rdm::wire::{
    AtomicCode, Envelope, Packet, Position, RemoteIov, RemoteIovs, flag,
};

/// The id of the empty atomic that asks ofi_rxm whether it has dealt with every earlier packet.
pub const QUESTION_ID: u64 = 1 << 63;
const BUFFER_PAUSE: Duration = Duration::from_millis(1);

/// Who has to confirm a request before its operation completes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Confirmation {
    None,
    /// The peer's device, by answering an empty read.
    Device,
    /// The peer's software.
    Peer,
}

/// That of a message.
pub fn confirmation(promise: Promise, abilities: &Abilities) -> Confirmation {
    match promise {
        Promise::Delivered | Promise::Matched => Confirmation::Peer,
        Promise::Transmitted if !abilities.acknowledges => Confirmation::Device,
        Promise::Transmitted | Promise::Posted => Confirmation::None,
    }
}

impl Connection {
    /// The envelope of a message's last packet. A native peer acknowledges those that ask it to.
    pub fn marked(&self, envelope: Envelope, confirmation: Confirmation) -> Envelope {
        let asks = confirmation == Confirmation::Peer && self.sender.to.native;
        Envelope { flags: envelope.flags | if asks { flag::ACKNOWLEDGE } else { 0 }, ..envelope }
    }

    /// Has `post` post a request, and `waiter` wait for its confirmation.
    #[inline(always)]
    pub fn confirmed(
        &mut self,
        confirmation: Confirmation,
        waiter: Sent,
        post: impl FnOnce(&mut Sender) -> Posted,
    ) -> Posted {
        let mut waiters = match confirmation {
            Confirmation::None => None,
            Confirmation::Device => Some(&mut self.unproved.queue),
            Confirmation::Peer => Some(&mut self.undelivered.queue),
        };
        if let Some(waiters) = &mut waiters {
            waiters.try_reserve(1).map_err(|_| Stall::NoBuffer)?;
        }
        post(&mut self.sender)?;
        waiters.into_iter().for_each(|waiters| waiters.push_back(waiter));
        Ok(())
    }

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
            let question = Packet::Atomic { id: QUESTION_ID, code, targets: RemoteIovs::new() };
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
    pub fn reply(&mut self, index: u32, packet: Packet, payload: &[u8]) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        let whole = (Bytes::Held(payload), 0..payload.len());
        let first = connection.is_open() && connection.replies.is_empty() && !self.passive;
        if connection.state == State::Ended
            || first
                && connection
                    .sender
                    .send(&mut self.supplies, &packet, whole, Sent::default())
                    .is_ok()
        {
            return;
        }
        self.queue_reply(index, packet, payload);
    }

    #[cold]
    fn queue_reply(&mut self, index: u32, packet: Packet, payload: &[u8]) {
        let (connection, mut copy) = (&mut self.connections[index], Vec::new());
        if copy.try_reserve_exact(payload.len()).and(connection.replies.try_reserve(1)).is_err() {
            return self.end(index, Error::NOMEM);
        }
        copy.extend_from_slice(payload);
        connection.replies.push_back((packet, copy));
        self.list(index);
    }
}

/// Posts the work requests of one operation. After a stall it carries on where it stopped.
struct Issuer<'a> {
    connection: &'a mut Connection,
    operation: &'a mut Operation,
    supplies: &'a mut Supplies,
    registry: &'a Registry,
}

impl Issuer<'_> {
    fn issue(&mut self) -> Posted {
        match self.operation.task {
            Task::Message(envelope) => self.message(envelope),
            Task::Offered { .. } => Ok(()),
            Task::Segments(..) => self.segments(),
            Task::Rdma(_) => self.rdma(),
            Task::Atomic { code, ref targets, len, .. } => {
                let packet =
                    Packet::Atomic { id: self.operation.id, code, targets: targets.clone() };
                self.send(&packet, 0..len, Confirmation::None)?;
                self.operation.expect_answer();
                Ok(())
            }
        }
    }

    fn send(
        &mut self,
        packet: &Packet,
        range: std::ops::Range<usize>,
        confirmation: Confirmation,
    ) -> Posted {
        let step = Sent::of(Role::Step, self.operation.index());
        let payload = (self.operation.payload.bytes(), range);
        self.connection.confirmed(confirmation, step, |sender| {
            sender.send(self.supplies, packet, payload, step)
        })?;
        self.operation.pending += 1 + u32::from(confirmation != Confirmation::None);
        Ok(())
    }

    fn confirmation(&self) -> Confirmation {
        confirmation(self.operation.promise, &self.supplies.abilities)
    }

    /// Lists the message's buffers as the peer can read them, and says whether it can.
    #[inline(always)]
    fn list_readable(&self, list: &mut RemoteIovs) -> bool {
        let Operation { payload, temporaries, .. } = &*self.operation;
        list.clear();
        for (at, &buffer) in payload.buffers().iter().enumerate() {
            let own = temporaries.get(at).map(Temporary::key);
            let Some(key) = own.or_else(|| self.registry.readable_key(buffer.descriptor(), buffer))
            else {
                return false;
            };
            let (address, len) = (buffer.address() as u64, buffer.len() as u64);
            list.push(RemoteIov { address, len, key: key.into() });
        }
        !list.is_empty()
    }

    fn message(&mut self, envelope: Envelope) -> Posted {
        let circumstances = Circumstances {
            len: envelope.len,
            eager_limit: self.supplies.eager_limit,
            native: self.connection.sender.to.native,
            after_match: self.operation.promise == Promise::Matched || self.connection.throttled,
        };
        let (id, mut buffers) = (self.operation.id, RemoteIovs::new());
        let readable = envelope.len > circumstances.eager_limit && self.list_readable(&mut buffers);
        let mut protocol = Some(circumstances.protocol(readable));
        if protocol == Some(Protocol::Rendezvous) && !readable && !self.expose(&mut buffers) {
            protocol = circumstances.without_registration();
        }
        // An offer needs no completion of its own, since its answer shows that it arrived.
        let (sender, supplies) = (&mut self.connection.sender, &mut *self.supplies);
        match protocol {
            Some(Protocol::Rendezvous) => {
                sender.send_bare(supplies, &Packet::Rendezvous { envelope, id, buffers })?
            }
            Some(Protocol::Announce) => {
                sender.send_bare(supplies, &Packet::Announce { envelope, id })?
            }
            Some(Protocol::Eager) => {
                let packet = Packet::Eager(self.connection.marked(envelope, self.confirmation()));
                return self.send(&packet, 0..envelope.len, self.confirmation());
            }
            Some(Protocol::Segmented) => {
                self.operation.task = Task::Segments(envelope, Segments::new(envelope.len, false));
                return self.segments();
            }
            None => {
                self.operation.failure = Some(failure(refuse!(
                    FI_LOG_EP_DATA,
                    Error::OPNOTSUPP,
                    "ofi_rxm reports a match only by reading the message, so FI_MATCH_COMPLETE needs \
                     one that is not empty or injected, and can be registered"
                )));
                return Ok(());
            }
        }
        self.operation.task =
            Task::Offered { envelope, announced: protocol == Some(Protocol::Announce) };
        self.operation.expect_answer();
        Ok(())
    }

    /// Registers exactly the message for the peer to read, unless an earlier try has.
    #[cold]
    fn expose(&mut self, list: &mut RemoteIovs) -> bool {
        self.list_readable(list)
            || self.operation.register(self.registry, sys::FI_REMOTE_READ).is_ok()
                && self.list_readable(list)
    }

    fn segments(&mut self) -> Posted {
        while let Task::Segments(envelope, mut segments) = self.operation.task
            && !segments.is_complete()
        {
            let (range, position) = segments.next(self.supplies.eager_limit);
            segments.advance(range.len(), position);
            let confirmation =
                if position == Position::Last { self.confirmation() } else { Confirmation::None };
            let (marked, id) = (self.connection.marked(envelope, confirmation), self.operation.id);
            self.send(&Packet::Segment { envelope: marked, id, position }, range, confirmation)?;
            self.operation.task = Task::Segments(envelope, segments);
        }
        Ok(())
    }

    /// Whether a read or a write can use the program's buffers, which this registers if that pays.
    fn use_in_place(&mut self, read: bool, len: usize, whole: bool, is_receive: bool) -> bool {
        let buffers = self.operation.payload.buffers();
        // A region for receives lacks the right that iWARP wants of a read's buffer.
        let trusted = !(is_receive && self.supplies.abilities.read_needs_remote_write);
        let worthwhile = len > if whole { self.supplies.eager_limit } else { COPY_LIMIT };
        let access = if read { sys::FI_READ } else { sys::FI_WRITE };
        !buffers.is_empty()
            && (trusted && buffers.iter().all(|&buffer| self.registry.has_registered(buffer))
                || worthwhile && self.operation.register(self.registry, access).is_ok())
    }

    fn rdma(&mut self) -> Posted {
        let Task::Rdma(rdma) = &self.operation.task else { return Ok(()) };
        // The target's entry has the length of the request that carries the data, so that is whole.
        let (read, len, whole) = (rdma.read, rdma.len, rdma.immediate.is_some());
        let registered = match rdma.registered {
            Some(known) => known,
            None => self.use_in_place(read, len, whole, self.operation.rendezvous.is_some()),
        };
        let index = self.operation.index();
        let Operation { task: Task::Rdma(rdma), payload, pending, promise, .. } = self.operation
        else {
            return Ok(());
        };
        rdma.registered = Some(registered);
        let abilities = self.supplies.abilities;
        // Only a proof brings an iWARP write's error back.
        let proved = !read && (*promise >= Promise::Delivered || !abilities.acknowledges);
        loop {
            let (target, room) = locate(&rdma.remote, rdma.posted);
            let most =
                if registered { self.supplies.max_transfer } else { self.supplies.eager_limit };
            let mut range = rdma.posted..rdma.posted + room.min(len - rdma.posted).min(most);
            let sges = if read { abilities.read_sge } else { abilities.tx_sge };
            let mut buffers = Buffers::new();
            parts(payload.buffers(), range.clone()).take(sges).for_each(|part| buffers.push(part));
            let local = if registered {
                range.end = range.start + super::payload::total(&buffers);
                Local::Registered(&buffers)
            } else {
                Local::Bounced(payload.bytes(), range.clone())
            };
            let last = range.end == len;
            let (verb, role) = if read {
                (Verb::Read(target), Role::Read)
            } else {
                (Verb::Write(target), Role::Step)
            };
            let sent = Sent { flags: range.len() as u32, ..Sent::of(role, index) };
            let confirmation =
                if last && proved { Confirmation::Device } else { Confirmation::None };
            let immediate = rdma.immediate.filter(|_| last);
            self.connection.confirmed(confirmation, sent, |sender| {
                sender.transfer(self.supplies, verb, immediate, local, sent)
            })?;
            *pending += 1 + u32::from(last && proved);
            rdma.posted = range.end;
            if last {
                return Ok(());
            }
        }
    }
}

/// Where the byte at `offset` of a remote vector lies, and how many follow it in the same range.
fn locate(remote: &[RemoteIov], offset: usize) -> (Remote, usize) {
    let mut skip = offset as u64;
    for one in remote {
        if skip < one.len {
            let target = Remote { address: one.address.wrapping_add(skip), key: one.key as u32 };
            return (target, usize::try_from(one.len - skip).unwrap_or(usize::MAX));
        }
        skip -= one.len;
    }
    let empty = remote.first().map(|one| Remote { address: one.address, key: one.key as u32 });
    (empty.unwrap_or(Remote { address: 0, key: 0 }), 0)
}
