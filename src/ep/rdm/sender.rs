//! A connection's send queue: putting packets and RDMA on it, and keeping what each request means.

use std::collections::VecDeque;
use std::ops::Range;

use zerocopy::IntoBytes;

use super::payload::Bytes;
use super::queues::{QueuePair, SEND_DEPTH, WorkId};
use super::report::Ticket;
use super::supplies::Supplies;
use crate::base::error::Error;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::{Buffer, Span};
use crate::ffi::verbs::pool::Block;
use crate::ffi::verbs::send::{PrebuiltInline, SendPoster, Verb, Work};
use crate::proto::rdm::credits::Credits;
use crate::proto::rdm::wire::{Envelope, Packet, Recipient, SHORT_HEADER_LEN, ShortHeader};
use crate::transport::probe::Probe;
use crate::transport::queue::send::NOWHERE;

const RING: usize = SEND_DEPTH as usize + 1;
/// A NIC frees unsignalled requests only when a later one is polled, so one in so many is signalled.
const SIGNAL_INTERVAL: u32 = 16;
/// Once a pool has lent this many bytes, a sender gets only [`OWN_BLOCKS`]. So a burst to many peers
/// pins little for each, and those that have stalled hold up no other.
const SHARED_BYTES: usize = 16 << 20;
const OWN_BLOCKS: usize = 2;

/// What a work request is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// All there is to its ticket, which may be nobody's.
    #[default]
    Whole,
    /// A message whose ticket waits elsewhere, for word of its delivery.
    Undelivered,
    /// A send or a write of the operation that `context` numbers.
    Step,
    /// A read of that operation, of `flags` bytes.
    Read,
    /// An empty read. Once it is done, so is everything before it.
    Proof,
}

/// A work request in flight. One that is not signalled has nothing to do when it succeeds.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub context: usize,
    pub flags: u32,
    pub role: Role,
    /// It uses the oldest of the sender's blocks.
    pub has_block: bool,
}

impl Sent {
    #[inline(always)]
    pub fn whole(Ticket { context, flags }: Ticket) -> Self {
        Self { context, flags, ..Self::default() }
    }

    pub fn of(role: Role, operation: u32) -> Self {
        Self { context: operation as usize, role, ..Self::default() }
    }

    #[inline(always)]
    pub fn ticket(self) -> Ticket {
        Ticket { context: self.context, flags: self.flags }
    }

    #[inline(always)]
    pub fn needs_signal(self) -> bool {
        self.role != Role::Whole || self.has_block || self.ticket().is_awaited()
    }

    pub fn is_read(self) -> bool {
        matches!(self.role, Role::Read | Role::Proof)
    }
}

/// Why a request was not posted.
#[derive(Clone, Copy)]
pub enum Stall {
    /// A completion or a credit will make room.
    Full,
    /// No buffer is free, and no more can be registered.
    NoBuffer,
    /// The device refused it.
    Broken(Error),
}

pub type Posted = std::result::Result<(), Stall>;

pub struct Sender {
    /// `None` between attempts. It comes first, so that the blocks outlive the QP.
    pub pair: Option<Box<QueuePair>>,
    pub to: Recipient,
    pub credits: Option<Credits>,
    ring: [Sent; RING],
    /// The sequence numbers of the next request, and of the oldest that is still in flight.
    head: u32,
    tail: u32,
    reads: u32,
    blocks: VecDeque<Block>,
    /// The `wr_id` of the request with sequence number zero.
    first_id: u64,
}

impl Sender {
    pub fn new() -> Self {
        Self {
            pair: None,
            to: Recipient::default(),
            credits: None,
            ring: [Sent::default(); _],
            head: 0,
            tail: 0,
            reads: 0,
            blocks: VecDeque::new(),
            first_id: 0,
        }
    }

    pub fn attach(&mut self, connection: u32, pair: Box<QueuePair>) -> &mut QueuePair {
        self.first_id = WorkId::Send { connection, sequence: 0 }.encode();
        self.pair.insert(pair)
    }

    #[inline(always)]
    pub fn has_qp(&self, number: u32) -> bool {
        self.pair.as_ref().is_some_and(|pair| pair.number == number)
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.head == self.tail.wrapping_add(SEND_DEPTH)
    }

    /// Whether nothing may be sent that takes one of the peer's receives.
    #[inline(always)]
    pub fn lacks_credits(&self) -> bool {
        self.credits.as_ref().is_some_and(|credits| !credits.can_send())
    }

    pub fn is_idle(&self) -> bool {
        self.head == self.tail
    }

    /// How many requests are over, which wraps.
    pub fn retired(&self) -> u32 {
        self.tail
    }

    pub fn in_flight(&self) -> impl DoubleEndedIterator<Item = Sent> {
        let count = self.head.wrapping_sub(self.tail);
        (0..count).map(|at| self.ring[self.tail.wrapping_add(at) as usize % RING])
    }

    /// Whether the newest request is one that a completion will tell of.
    pub fn ends_with_signal(&self) -> bool {
        self.in_flight().next_back().is_none_or(Sent::needs_signal)
    }

    /// Whether the newest request, if there ever was one, is a read.
    pub fn ends_with_read(&self) -> bool {
        self.head == 0 || self.ring[self.head.wrapping_sub(1) as usize % RING].is_read()
    }

    /// The ticket of a request that has nothing else to it.
    #[inline(always)]
    pub fn plain_ticket(&self, sequence: u32) -> Option<Ticket> {
        let sent = &self.ring[sequence as usize % RING];
        ([sent.role as u8, sent.has_block.into()] == [Role::Whole as u8, 0]).then(|| sent.ticket())
    }

    /// Retires a request of an open connection, and the unsignalled ones before it.
    #[inline(always)]
    pub fn retire_through(&mut self, sequence: u32) {
        self.tail = sequence.wrapping_add(1);
    }

    /// Retires a request, and the unsignalled ones before it. A driver that flushes out of order
    /// names some that are retired already.
    #[inline(always)]
    pub fn retire(&mut self, sequence: u32) -> Option<Sent> {
        (sequence.wrapping_sub(self.tail) < self.head.wrapping_sub(self.tail)).then(|| {
            self.tail = sequence.wrapping_add(1);
            self.ring[sequence as usize % RING]
        })
    }

    /// Retires the oldest request, if it is no later than `sequence`, or if that is `None`.
    pub fn retire_oldest(&mut self, sequence: Option<u32>) -> Option<(u32, Sent)> {
        let oldest = self.tail;
        let within = |last: u32| last.wrapping_sub(oldest) < self.head.wrapping_sub(oldest);
        sequence.is_none_or(within).then(|| self.retire(oldest))?.map(|sent| (oldest, sent))
    }

    /// Takes back what a retired request held.
    #[inline(always)]
    pub fn release(&mut self, sent: Sent) -> Option<Block> {
        self.reads -= u32::from(sent.is_read());
        sent.has_block.then(|| self.blocks.pop_front()).flatten()
    }

    /// The `wr_id` and the flags of the next request, which this records but does not count yet.
    #[inline(always)]
    fn prepare(&mut self, sent: Sent) -> (u64, u32) {
        self.ring[self.head as usize % RING] = sent;
        let signal = sent.needs_signal() || self.head.is_multiple_of(SIGNAL_INTERVAL);
        let id = self.first_id | u64::from(self.head);
        (id, if signal { sys::IBV_SEND_SIGNALED } else { 0 })
    }

    /// The fast path, for a sender with room that uses no credits. The device copies both parts.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        inline: &mut PrebuiltInline,
        header: ShortHeader,
        payload: Buffer,
        ticket: Ticket,
    ) -> bool {
        let (id, flags) = self.prepare(Sent::whole(ticket));
        let Some(pair) = &mut self.pair else { return false };
        let work = Work { id, flags, ..work(Verb::Send, None) };
        if !pair.sender.post_inline(inline, work, header.as_bytes(), payload).is_ok() {
            std::hint::cold_path();
            return false;
        }
        self.head = self.head.wrapping_add(1);
        true
    }

    #[inline(always)]
    fn require_room(&self, supplies: &Supplies, read: bool) -> Posted {
        // Where a send could overtake a read, it waits, and completions stay in order.
        let overtakes = !read && self.reads > 0 && !supplies.abilities.reads_complete_in_order;
        if self.is_full() || overtakes { Err(Stall::Full) } else { Ok(()) }
    }

    fn post(&mut self, work: Work, buffers: &[Span<'_>], sent: Sent) -> Posted {
        self.post_by(work, sent, |poster, work| poster.post(work, buffers))
    }

    #[inline(always)]
    fn post_by(
        &mut self,
        work: Work,
        sent: Sent,
        post: impl FnOnce(&mut SendPoster, Work) -> Status,
    ) -> Posted {
        let (id, flags) = self.prepare(sent);
        let pair = self.pair.as_mut().ok_or(Stall::Full)?;
        let status = post(&mut pair.sender, Work { id, flags, ..work });
        if !status.is_ok() {
            std::hint::cold_path();
            return status.result().map_err(Stall::Broken);
        }
        self.head = self.head.wrapping_add(1);
        self.reads += u32::from(sent.is_read());
        Ok(())
    }

    /// Posts a block of `len` bytes, after `fill` has had it.
    #[inline(always)]
    fn post_block(
        &mut self,
        supplies: &mut Supplies,
        work: Work,
        len: usize,
        sent: Sent,
        fill: impl FnOnce(&[u8], &mut [u8]),
    ) -> Posted {
        if self.blocks.len() == self.blocks.capacity() {
            std::hint::cold_path();
            self.blocks.try_reserve(1).map_err(|_| Stall::NoBuffer)?;
        }
        let pool = supplies.pool(len, sent.is_read());
        if self.blocks.len() >= OWN_BLOCKS && pool.lent() >= SHARED_BYTES {
            return Err(Stall::Full);
        }
        let mut block = pool.take().ok_or(Stall::NoBuffer)?;
        fill(&supplies.scratch, &mut block[..len]);
        let request = supplies.single.load(block.span().part(0, len));
        let posted = self.post_by(
            work,
            Sent { has_block: true, ..sent },
            #[inline(always)]
            |poster, work| poster.post_one(request, work),
        );
        match posted {
            Ok(()) => self.blocks.push_back(block),
            Err(_) => supplies.give_back(block, sent.is_read()),
        }
        posted
    }

    #[inline(always)]
    fn inlines(&self, len: usize) -> bool {
        self.pair.as_ref().is_some_and(|pair| (1..=pair.inline).contains(&len))
    }

    /// Posts a copy of the first `head` bytes of the scratch space and of a range of `bytes`.
    #[inline(always)]
    fn post_copy(
        &mut self,
        supplies: &mut Supplies,
        work: Work,
        head: usize,
        (bytes, range): (Bytes<'_>, Range<usize>),
        sent: Sent,
    ) -> Posted {
        let len = head + range.len();
        if self.inlines(len) {
            if !range.is_empty() {
                bytes.read(range.start, &mut supplies.scratch[head..len]);
            }
            let (inline, whole) = (&mut supplies.inline, &supplies.scratch[..len]);
            return self.post_by(
                work,
                sent,
                #[inline(always)]
                |poster, work| poster.post_inline(inline, work, whole, Span::default()),
            );
        }
        self.post_block(
            supplies,
            work,
            len,
            sent,
            #[inline(always)]
            |scratch, block| {
                block[..head].copy_from_slice(&scratch[..head]);
                bytes.read(range.start, &mut block[head..]);
            },
        )
    }

    /// Sends a packet that grants no credits.
    #[inline(always)]
    pub fn send(
        &mut self,
        supplies: &mut Supplies,
        packet: &Packet,
        payload: (Bytes<'_>, Range<usize>),
        sent: Sent,
    ) -> Posted {
        let head = packet.encode(self.to, payload.1.len(), &mut supplies.scratch);
        self.send_with_payload(supplies, head, payload, sent)
    }

    /// Sends a whole message from one buffer to a native peer.
    #[inline(always)]
    pub fn send_whole(
        &mut self,
        supplies: &mut Supplies,
        envelope: &Envelope,
        payload: Buffer,
        sent: Sent,
    ) -> Posted {
        let (header, send) = (ShortHeader::new(envelope, self.to.index), work(Verb::Send, None));
        let len = SHORT_HEADER_LEN + payload.len();
        self.require_packet_room(supplies, false)?;
        if self.inlines(len) && supplies.abilities.tx_sge > 1 {
            let (inline, header) = (&mut supplies.inline, header.as_bytes());
            self.post_by(
                send,
                sent,
                #[inline(always)]
                |poster, work| poster.post_inline(inline, work, header, payload),
            )?;
        } else {
            self.post_block(
                supplies,
                send,
                len,
                sent,
                #[inline(always)]
                |_, block| {
                    let (head, rest) = block.split_at_mut(SHORT_HEADER_LEN);
                    head.copy_from_slice(header.as_bytes());
                    payload.read(rest);
                },
            )?;
        }
        self.spend_credit();
        Ok(())
    }

    /// Sends a packet whose `head` is in the scratch space.
    #[inline(never)]
    fn send_with_payload(
        &mut self,
        supplies: &mut Supplies,
        head: usize,
        payload: (Bytes<'_>, Range<usize>),
        sent: Sent,
    ) -> Posted {
        self.require_packet_room(supplies, false)?;
        self.post_copy(supplies, work(Verb::Send, None), head, payload, sent)?;
        self.spend_credit();
        Ok(())
    }

    /// Sends a packet of the provider's own that has no payload.
    #[inline(always)]
    pub fn send_bare(&mut self, supplies: &mut Supplies, packet: &Packet) -> Posted {
        let head = packet.encode(self.to, 0, &mut supplies.scratch);
        self.send_head(supplies, head, matches!(packet, Packet::Credits(_)))
    }

    #[inline(never)]
    fn send_head(&mut self, supplies: &mut Supplies, head: usize, grants: bool) -> Posted {
        self.require_packet_room(supplies, grants)?;
        let nothing = (Bytes::NONE, 0..0);
        self.post_copy(supplies, work(Verb::Send, None), head, nothing, Sent::default())?;
        self.spend_credit();
        Ok(())
    }

    /// A packet needs room here and at the peer. One that `grants` credits may spend the last.
    #[inline(always)]
    fn require_packet_room(&self, supplies: &Supplies, grants: bool) -> Posted {
        self.require_room(supplies, false)?;
        if self.lacks_credits() && !grants { Err(Stall::Full) } else { Ok(()) }
    }

    #[inline(always)]
    fn spend_credit(&mut self) {
        self.credits.iter_mut().for_each(Credits::spend);
    }

    /// Reads or writes, with the program's registered buffers or through one of ours.
    #[inline(always)]
    pub fn transfer(
        &mut self,
        supplies: &mut Supplies,
        verb: Verb,
        immediate: Option<u32>,
        local: Local<'_>,
        sent: Sent,
    ) -> Posted {
        self.require_room(supplies, sent.is_read())?;
        // A write with data uses a receive up.
        if immediate.is_some() && self.lacks_credits() {
            return Err(Stall::Full);
        }
        let work = work(verb, immediate);
        match local {
            Local::Registered([]) | Local::Bounced(_, Range { end: 0, .. }) => {
                self.post(work, &[supplies.empty_span()], sent)
            }
            Local::Registered(&[buffer]) => self.post_by(
                work,
                sent,
                #[inline(always)]
                |poster, work| poster.post_one(supplies.single.load(buffer), work),
            ),
            Local::Registered(buffers) => self.post(work, buffers, sent),
            Local::Bounced(bytes, range) => self.bounce(supplies, work, (bytes, range), sent),
        }?;
        self.credits.iter_mut().filter(|_| immediate.is_some()).for_each(Credits::spend);
        Ok(())
    }

    #[inline(never)]
    fn bounce(
        &mut self,
        supplies: &mut Supplies,
        work: Work,
        local: (Bytes<'_>, Range<usize>),
        sent: Sent,
    ) -> Posted {
        match sent.is_read() {
            true => self.post_block(supplies, work, local.1.len(), sent, |_, _| {}),
            false => self.post_copy(supplies, work, 0, local, sent),
        }
    }

    /// Whether the peer has offered a byte for [`Self::prove`] to read.
    pub fn has_probe(&self) -> bool {
        self.pair.as_ref().is_some_and(|pair| pair.cm.probe(pair.probe_memory.as_deref()).is_some())
    }

    /// Posts the read that proves delivery, which needs no help from the peer's software.
    pub fn prove(&mut self, supplies: &mut Supplies, proved: usize) -> Posted {
        let sent = Sent { context: proved, role: Role::Proof, ..Sent::default() };
        let memory = self.pair.as_ref().and_then(|pair| pair.probe_memory.clone());
        match self.pair.as_ref().and_then(|pair| pair.cm.probe(memory.as_deref())) {
            Some(Probe { from, into }) => {
                self.require_room(supplies, true)?;
                self.post(work(Verb::Read(from), None), &[into], sent)
            }
            None => {
                self.transfer(supplies, Verb::Read(NOWHERE), None, Local::Registered(&[]), sent)
            }
        }
    }
}

/// The local side of one read or write.
pub enum Local<'a> {
    Registered(&'a [Buffer]),
    Bounced(Bytes<'a>, Range<usize>),
}

fn work(verb: Verb, immediate: Option<u32>) -> Work {
    Work { id: 0, verb, immediate, flags: 0 }
}
