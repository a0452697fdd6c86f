//! Turning one operation into work requests: choosing a message's protocol, and cutting up RDMA.

use super::connection::Connection;
use super::operation::{Operation, Promise, Task};
use super::payload::{Buffers, parts};
use super::report::failure;
use super::sender::{Local, Posted, Role, Sender, Sent, Stall};
use super::supplies::Supplies;
use crate::base::error::Error;
use crate::base::log::refuse;
use crate::device::abilities::Abilities;
use crate::ffi::sys;
use crate::ffi::verbs::send::{Remote, Verb};
use crate::object::mr::{Registry, Temporary};
use crate::proto::rdm::transfer::{Circumstances, Protocol, Segments, copy_limit};
use crate::proto::rdm::wire::{Envelope, Packet, Position, RemoteIov, RemoteIovs, flag};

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
        if let Some(waiters) = waiters {
            waiters.push_back(waiter);
        }
        Ok(())
    }
}

/// Posts the work requests of one operation. After a stall it carries on where it stopped.
pub struct Issuer<'a> {
    pub connection: &'a mut Connection,
    pub operation: &'a mut Operation,
    pub supplies: &'a mut Supplies,
    pub registry: &'a Registry,
}

impl Issuer<'_> {
    pub fn issue(&mut self) -> Posted {
        match self.operation.task {
            Task::Message(envelope) => self.message(envelope),
            Task::Offered { .. } | Task::Fetching => Ok(()),
            Task::Segments(..) => self.segments(),
            Task::Rdma(_) => self.rdma(),
            Task::Atomic { code, ref targets, len, .. } => {
                let targets = &targets.clone();
                let packet = Packet::Atomic { id: self.operation.id, code, targets };
                self.send(&packet, 0..len, Confirmation::None)?;
                self.operation.expect_answer();
                Ok(())
            }
        }
    }

    #[inline(always)]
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
            let Some(key) = own.or_else(|| self.registry.readable_key(buffer)) else {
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
            copy_limit: copy_limit(self.supplies.abilities.software),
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
            Some(Protocol::Rendezvous) => sender
                .send_bare(supplies, &Packet::Rendezvous { envelope, id, buffers: &buffers })?,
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
        let worthwhile = len
            > if whole {
                self.supplies.eager_limit
            } else {
                copy_limit(self.supplies.abilities.software)
            };
        let access = if read { sys::FI_READ } else { sys::FI_WRITE };
        !buffers.is_empty()
            && (trusted && buffers.iter().all(|&buffer| self.registry.has_registered(buffer))
                || worthwhile && self.operation.register(self.registry, access).is_ok())
    }

    #[inline(never)]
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
        // Only a proof brings an iWARP write's error back. Without a probe it is an empty read,
        // which Soft-iWARP may fail, so then the write must have asked for a completion level.
        let unacknowledged = !abilities.acknowledges
            && (*promise >= Promise::Transmitted || self.connection.sender.has_probe());
        let proved = !read && (*promise >= Promise::Delivered || unacknowledged);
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
