//! The program's sends, reads, writes and atomics, as far as the connection's queue.

use super::connection::Connection;
use super::engine::{Engine, Limits};
use super::issue::{Confirmation, confirmation};
use super::operation::{Promise, Rdma, Task};
use super::payload::{Buffers, Bytes, Payload, total};
use super::peers::remember;
use super::report::{Reporter, Ticket, failure};
use super::sender::{Local, Role, Sent};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::send::{Remote, Verb};
use crate::proto::rdm::atomic::Class;
use crate::proto::rdm::dial::State;
use crate::proto::rdm::transfer::SEGMENTED_LIMIT;
use crate::proto::rdm::wire::{AtomicCode, Envelope, Packet, RemoteIovs, ShortHeader, flag};

/// Flags that ask for nothing that an inline send does not do.
const PLAIN_FLAGS: u64 = (sys::FI_COMPLETION | sys::FI_REMOTE_CQ_DATA | sys::FI_MORE)
    | (sys::FI_INJECT | sys::FI_INJECT_COMPLETE | sys::FI_TRANSMIT_COMPLETE);

/// What the calls that transmit have in common.
#[derive(Clone, Copy)]
pub struct Call {
    pub destination: fi_addr_t,
    pub context: usize,
    /// It is one of the calls named inject, whose success has no entry.
    pub injected: bool,
    pub flags: u64,
    /// It counts if `flags` has `FI_REMOTE_CQ_DATA`.
    pub data: u64,
}

impl Call {
    #[inline(always)]
    fn envelope(&self, tag: Option<u64>, len: usize) -> Envelope {
        let has_data = self.flags as u32 & flag::DATA;
        let flags = has_data | if tag.is_some() { flag::TAGGED } else { flag::MSG };
        Envelope {
            flags,
            tag: tag.unwrap_or(0),
            data: if has_data != 0 { self.data } else { 0 },
            len,
        }
    }
}

/// An atomic operation whose vectors agree with its datatype and with each other.
pub struct AtomicCall<'a> {
    pub code: AtomicCode,
    pub targets: RemoteIovs,
    /// The operands, then the values to compare.
    pub inputs: &'a [Buffer],
    pub results: Buffers,
}

impl Engine {
    #[inline(always)]
    fn ticket(&self, call: &Call, class: u64) -> Ticket {
        let flags = class as u32
            | if class & sys::FI_SEND != 0 { self.tickets.send } else { self.tickets.rma };
        let flags = match call.injected {
            true => flags & !Ticket::ENTRY | Ticket::INJECTED,
            false => flags | call.flags as u32 & Ticket::ENTRY,
        };
        Ticket { context: call.context, flags }
    }

    /// The connection that an entry of the AV last led to, if it still does. It may have ended.
    #[inline(always)]
    fn route(&mut self, entry: fi_addr_t) -> Option<(u32, &Connection)> {
        let index = *self.routes.get(usize::try_from(entry).ok()?)?;
        let connection = self.connections.any(index)?;
        connection.leads_from(entry, &self.peers).then_some((index, connection))
    }

    /// The fast path: a short message to a native peer, with nothing in its way. It cannot panic.
    /// Says whether the device took it; if not, the next try goes the general way and learns why.
    #[inline(always)]
    pub fn try_send(&mut self, call: Call, tag: Option<u64>, buffer: Buffer) -> Option<bool> {
        let envelope = call.envelope(tag, buffer.len());
        let kind = envelope.flags & (flag::MSG | flag::TAGGED);
        let ticket = self.ticket(&call, sys::FI_SEND | u64::from(kind));
        // A level means nothing to an operation whose success nobody sees.
        let unseen = call.injected && !ticket.is_awaited() && call.flags & sys::FI_FENCE == 0;
        if call.flags & !PLAIN_FLAGS != 0 && !unseen || !self.reporter.had_room {
            return None;
        }
        let connection =
            self.connections.any(*self.routes.get(usize::try_from(call.destination).ok()?)?)?;
        if !connection.leads_from(call.destination, &self.peers) {
            return None;
        }
        let sender = &mut connection.sender;
        if buffer.len() >= connection.fast_limit || sender.is_full() {
            return None;
        }
        let header = ShortHeader::new(&envelope, sender.to.index);
        let posted = sender.send_short(&mut self.supplies.inline, header, buffer, ticket);
        if !posted {
            connection.fast_limit = 0;
        }
        Some(posted)
    }

    /// The connection that operations to an entry of the AV take.
    fn connection_for(&mut self, entry: fi_addr_t) -> Result<u32> {
        match self.route(entry) {
            Some((index, connection)) if connection.state != State::Ended => Ok(index),
            _ => self.find_route(entry),
        }
    }

    #[cold]
    fn find_route(&mut self, entry: fi_addr_t) -> Result<u32> {
        self.require_working()?;
        // The version first, so that a change in between is noticed next time.
        let (version, peer) = (self.peers.version(), self.peers.resolve(entry)?);
        let index = self.connection_to(peer)?;
        self.connections[index].route = (entry, version);
        remember(&mut self.routes, entry, index).map(|()| index)
    }

    /// Checks what every operation must meet. Gives its connection, ticket and effective flags.
    #[inline(always)]
    fn begin(&mut self, call: &Call, class: u64, len: usize) -> Result<(u32, Ticket, u64)> {
        let Limits { inject_size, max_msg_size, tx_size, .. } = self.limits;
        match call.flags & sys::FI_INJECT {
            0 if len > max_msg_size => return Err(too_long(len, "max_msg_size", max_msg_size)),
            1.. if len > inject_size => return Err(too_long(len, "inject_size", inject_size)),
            _ => {}
        }
        let had_room = self.reporter.had_room;
        let index = match self.route(call.destination) {
            Some((index, connection)) if had_room && connection.is_ready(tx_size) => index,
            _ => self.make_ready(call.destination)?,
        };
        let ticket = self.ticket(call, class);
        // Without an entry or a count, success shows only in what follows, which order covers.
        let levels = sys::FI_TRANSMIT_COMPLETE | sys::FI_DELIVERY_COMPLETE | sys::FI_MATCH_COMPLETE;
        Ok((index, ticket, if ticket.is_awaited() { call.flags } else { call.flags & !levels }))
    }

    /// The connection for an operation to an entry of the AV, after any progress that may make room.
    #[cold]
    fn make_ready(&mut self, entry: fi_addr_t) -> Result<u32> {
        let mut index = self.connection_for(entry)?;
        if !self.connections[index].is_ready(self.limits.tx_size) {
            self.progress();
            index = self.connection_for(entry)?;
        }
        let crowded = self.connections[index].load() >= self.limits.tx_size;
        if crowded || !self.reporter.has_room(Reporter::tx) { Err(Error::AGAIN) } else { Ok(index) }
    }

    /// Queues an operation on `buffers`, or on a copy of them if the program may reuse them at once.
    #[inline(never)]
    fn enqueue(
        &mut self,
        (index, ticket, flags): (u32, Ticket, u64),
        buffers: &[Buffer],
        task: impl FnOnce() -> Task,
    ) -> Result<()> {
        self.connections[index].requests.try_reserve(1)?;
        let at = self.operations.reserve()?;
        let injects = flags & sys::FI_INJECT != 0;
        let copy = injects
            .then(|| self.spares.copy(Bytes::Program(buffers), total(buffers)))
            .transpose()?;
        let own = (index, self.id_for(at));
        let operation = self.operations.occupy().begin(own, ticket, flags);
        operation.task = task();
        match copy {
            Some(copy) => operation.payload = Payload::Held(copy),
            None => operation.payload.lend(buffers.iter().copied()),
        }
        let connection = &mut self.connections[index];
        connection.operations += 1;
        let idle = connection.state == State::Waiting && connection.deadline.is_none();
        self.start(index, at, false);
        if idle {
            self.dial(index);
        }
        Ok(())
    }

    /// None of `buffers` is empty.
    pub fn send(&mut self, call: Call, tag: Option<u64>, buffers: &[Buffer]) -> Result<()> {
        let envelope = call.envelope(tag, total(buffers));
        let kind = envelope.flags & (flag::MSG | flag::TAGGED);
        let (index, ticket, flags) =
            self.begin(&call, sys::FI_SEND | u64::from(kind), envelope.len)?;
        let gone = match *buffers {
            _ if flags & sys::FI_FENCE != 0 => false,
            [buffer] if buffer.len() > self.supplies.eager_limit.max(SEGMENTED_LIMIT) => {
                self.offer_at_once(index, ticket, envelope, buffer).is_some()
            }
            _ => self.send_eager(index, ticket, flags, envelope, buffers),
        };
        if gone {
            return Ok(());
        }
        self.enqueue((index, ticket, flags), buffers, move || Task::Message(envelope))
    }

    /// Sends a message that fits one packet, if it can go at once and so needs no operation.
    #[inline(always)]
    fn send_eager(
        &mut self,
        index: u32,
        ticket: Ticket,
        flags: u64,
        envelope: Envelope,
        buffers: &[Buffer],
    ) -> bool {
        let (connection, supplies) = (&mut self.connections[index], &mut self.supplies);
        let promise = Promise::of(flags);
        let waits = promise == Promise::Matched || connection.throttled;
        if envelope.len > supplies.eager_limit || waits || !connection.is_clear() {
            return false;
        }
        let confirmation = confirmation(promise, &supplies.abilities);
        let sent = match confirmation {
            Confirmation::None => Sent::whole(ticket),
            Confirmation::Peer if connection.sender.to.native => Sent::default(),
            Confirmation::Peer | Confirmation::Device => Sent::of(Role::Undelivered, 0),
        };
        let envelope = connection.marked(envelope, confirmation);
        let posted = connection.confirmed(
            confirmation,
            Sent::whole(ticket),
            #[inline(always)]
            |sender| match *buffers {
                [only] if sender.to.native => sender.send_whole(supplies, &envelope, only, sent),
                _ => {
                    let payload = (Bytes::Program(buffers), 0..envelope.len);
                    sender.send(supplies, &Packet::Eager(envelope), payload, sent)
                }
            },
        );
        if connection.has_questions() {
            self.pump(index);
        }
        posted.is_ok()
    }

    /// `local` has no empty buffer, and is as long as `remote`.
    pub fn rma(
        &mut self,
        call: Call,
        read: bool,
        local: &[Buffer],
        remote: RemoteIovs,
    ) -> Result<()> {
        let has_data = call.flags & sys::FI_REMOTE_CQ_DATA != 0 && !read;
        if has_data && !self.supplies.abilities.immediate_data {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::OPNOTSUPP,
                "iWARP has no writes with CQ data"
            ));
        }
        let (len, class) = (total(local), if read { sys::FI_READ } else { sys::FI_WRITE });
        let (index, ticket, flags) = self.begin(&call, sys::FI_RMA | class, len)?;
        // Cut to the 32 bits of the wire, such a key could pass for a real one.
        if remote.iter().any(|one| one.key > u32::MAX.into()) {
            self.reporter.transmit_failed(ticket, failure(Error::ACCES));
            return Ok(());
        }
        let immediate = has_data.then_some(call.data as u32);
        if let (false, [buffer], [target]) = (read, local, &remote[..])
            && self.write_at_once(
                index,
                (ticket, flags),
                *buffer,
                (Remote { address: target.address, key: target.key as u32 }, immediate),
            )
        {
            return Ok(());
        }
        let rdma = Rdma { immediate, ..Rdma::new(read, remote, len) };
        self.enqueue((index, ticket, flags), local, || Task::Rdma(rdma))
    }

    /// Posts a write that takes one work request and no proof, if it can go at once.
    fn write_at_once(
        &mut self,
        index: u32,
        (ticket, flags): (Ticket, u64),
        buffer: Buffer,
        (target, immediate): (Remote, Option<u32>),
    ) -> bool {
        let (connection, supplies) = (&mut self.connections[index], &mut self.supplies);
        let plain = flags & !PLAIN_FLAGS == 0 && supplies.abilities.acknowledges;
        let buffers = [buffer];
        let local = match buffer.len() {
            _ if !plain || !connection.is_clear() => return false,
            _ if flags & sys::FI_INJECT == 0 && self.domain.registry.has_registered(buffer) => {
                Local::Registered(&buffers)
            }
            len if len <= supplies.eager_limit => Local::Bounced(Bytes::Program(&buffers), 0..len),
            _ => return false,
        };
        let sent = Sent::whole(ticket);
        connection.sender.transfer(supplies, Verb::Write(target), immediate, local, sent).is_ok()
    }

    pub fn atomic(&mut self, call: Call, atomic: AtomicCall<'_>) -> Result<()> {
        let AtomicCall { code, targets, inputs, results } = atomic;
        let class = if code.class == Class::Write { sys::FI_WRITE } else { sys::FI_READ };
        let len = total(inputs);
        let operands = if code.class == Class::Compare { len / 2 } else { len };
        let (index, ticket, flags) = self.begin(&call, sys::FI_ATOMIC | class, operands)?;
        self.enqueue((index, ticket, flags), inputs, || Task::Atomic {
            code,
            targets,
            len,
            results,
        })
    }

    /// Cancels an operation of which the peer has heard nothing yet.
    pub fn cancel_transmit(&mut self, context: usize) {
        let is_wanted = |&at: &u32| {
            let operation = &self.operations[at];
            let Ticket { context: own, flags } = operation.ticket;
            own == context && flags & Ticket::INJECTED == 0 && !operation.has_begun()
        };
        let found = (0..self.connections.end()).find_map(|index| {
            Some((index, self.connections.get(index)?.requests.iter().position(is_wanted)?))
        });
        let Some((index, place)) = found else { return };
        let at = self.connections[index].requests.remove(place);
        at.into_iter().for_each(|at| self.settle(at, Some(failure(Error::CANCELED))));
        self.pump(index);
    }

    /// How many more operations any one peer is sure to take.
    pub fn tx_size_left(&self) -> usize {
        let loads = self.connections.iter().map(Connection::load);
        self.limits.tx_size.saturating_sub(loads.max().unwrap_or(0))
    }
}

#[cold]
fn too_long(len: usize, name: &str, limit: usize) -> Error {
    refuse!(FI_LOG_EP_DATA, Error::MSGSIZE, "{len} bytes exceed the {name} of {limit}")
}
