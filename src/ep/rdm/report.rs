//! Telling the program how its operations went, in its CQs and counters.

use std::sync::Arc;

use super::peers::Peers;
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::ep::bindings::Bindings;
use crate::ffi::sys;
use crate::object::cq::Cq;
use crate::object::cq::outbox::Outbox;
use crate::object::cq::writer::ErrorKind;
use crate::proto::addr::Address;
use crate::proto::rdm::matching::Source;
use crate::proto::rdm::wire::{Envelope, flag};
use crate::transport::completion::{Completion, Failure, UNKNOWN_SOURCE};
use crate::transport::counter::{BoundCounters, Outcome};

const _: () = assert!(
    flag::MSG as u64 == sys::FI_MSG
        && flag::TAGGED as u64 == sys::FI_TAGGED
        && flag::DATA as u64 == sys::FI_REMOTE_CQ_DATA
);

/// What the program is owed for an operation. A failure always gets an error entry.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    pub context: usize,
    /// The flags of its entry, and those below. Zero in work of the provider's own.
    pub flags: u32,
}

impl Ticket {
    /// Success gets an entry.
    pub const ENTRY: u32 = sys::FI_COMPLETION as u32;
    /// It came by a call that takes no context.
    pub const INJECTED: u32 = sys::FI_INJECT as u32;
    /// It may have a counter.
    pub const COUNTED: u32 = 1 << 30;

    /// Whether its success shows.
    #[inline(always)]
    pub fn is_awaited(self) -> bool {
        self.flags & (Self::ENTRY | Self::COUNTED) != 0
    }

    #[inline(always)]
    pub fn has_entry(self) -> bool {
        self.flags & Self::ENTRY != 0
    }

    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.flags & (Self::ENTRY | Self::COUNTED) == Self::ENTRY
    }

    #[inline(always)]
    pub fn completion(self) -> Completion {
        let flags = (self.flags & !(Self::ENTRY | Self::INJECTED | Self::COUNTED)).into();
        Completion { context: self.context, flags, len: 0, buf: 0, data: 0, tag: 0 }
    }

    /// The entry of a receive that took all of a message at `buf`.
    #[inline(always)]
    pub fn arrival(self, envelope: &Envelope, buf: usize) -> Completion {
        let Envelope { flags, tag, data, len } = *envelope;
        let own = self.completion();
        Completion { flags: own.flags | u64::from(flags & flag::DATA), len, buf, data, tag, ..own }
    }
}

/// The flags that every ticket of a kind starts with. MPI libraries count their RMA and not their
/// sends, which then stay on the fast paths.
#[derive(Clone, Copy)]
pub struct Tickets {
    pub send: u32,
    /// Atomics too.
    pub rma: u32,
    pub receive: u32,
}

/// A failure that the device did not report.
pub fn failure(error: Error) -> Failure {
    Failure::new(error, 0)
}

/// How much the program wants to know about senders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Nothing,
    Source,
    /// A sender that is not in the AV turns the entry into an error that has its address.
    SourceOrError,
}

pub struct Reporter {
    /// That of receives, then that of transmits unless they share a CQ and so the first.
    outboxes: [Outbox; 2],
    separate: bool,
    /// Both CQs had room when entries last went to their backlogs.
    pub had_room: bool,
    pub counters: BoundCounters,
    pub naming: Naming,
    /// That of the call that holds the endpoint's lock.
    pub threading: Level,
}

impl Reporter {
    /// `endpoint` is the address of the endpoint's handle.
    pub fn new(bindings: &Bindings, caps: u64, endpoint: usize, threading: Level) -> Result<Self> {
        let mut counters = BoundCounters::default();
        bindings.counters.iter().for_each(|(kinds, counter)| counters.add(*kinds, &counter.values));
        let naming = match caps {
            _ if caps & sys::FI_SOURCE_ERR != 0 => Naming::SourceOrError,
            _ if caps & sys::FI_SOURCE != 0 => Naming::Source,
            _ => Naming::Nothing,
        };
        let (rx, tx) = (bindings.rx.cq.as_ref(), bindings.tx.cq.as_ref());
        let separate = rx.map(Arc::as_ptr) != tx.map(Arc::as_ptr);
        let outboxes =
            [Outbox::new(rx, endpoint)?, Outbox::new(tx.filter(|_| separate), endpoint)?];
        Ok(Self { outboxes, separate, had_room: true, counters, naming, threading })
    }

    #[inline(always)]
    pub fn rx(&mut self) -> &mut Outbox {
        &mut self.outboxes[0]
    }

    #[inline(always)]
    pub fn tx(&mut self) -> &mut Outbox {
        &mut self.outboxes[usize::from(self.separate)]
    }

    /// Which outbox is that of one of its CQs.
    #[inline(always)]
    pub fn outbox_of(&self, cq: &Cq) -> bool {
        !self.outboxes[0].is_of(cq)
    }

    #[inline(always)]
    pub fn outbox(&mut self, second: bool) -> &mut Outbox {
        &mut self.outboxes[usize::from(second)]
    }

    /// Does something that may move entries to the CQs' backlogs.
    pub fn with_each(&mut self, step: impl Fn(&mut Outbox, Level)) {
        self.outboxes.iter_mut().for_each(|outbox| step(outbox, self.threading));
        self.note_room();
    }

    fn note_room(&mut self) {
        self.had_room = self.outboxes.iter().all(Outbox::has_room);
    }

    /// Whether a direction's CQ lets more operations be posted.
    #[inline(always)]
    pub fn has_room(&mut self, direction: fn(&mut Self) -> &mut Outbox) -> bool {
        self.had_room || {
            self.note_room();
            direction(self).has_room()
        }
    }

    #[inline(always)]
    fn write(&mut self, direction: fn(&mut Self) -> &mut Outbox, entry: Completion) {
        let (threading, outbox) = (self.threading, direction(self));
        if outbox.can_keep() {
            return outbox.keep(entry);
        }
        outbox.write_through(threading, entry);
        self.note_room();
    }

    #[cold]
    fn write_error(
        &mut self,
        direction: fn(&mut Self) -> &mut Outbox,
        entry: Completion,
        failure: Failure,
        kind: ErrorKind,
    ) {
        let threading = self.threading;
        direction(self).write_error(threading, entry, failure, kind);
        self.note_room();
    }

    /// Reports nothing from here on.
    pub fn silence(&mut self) {
        self.with_each(Outbox::close);
        self.counters = BoundCounters::default();
    }

    #[inline(always)]
    fn count(&self, ticket: Ticket, outcome: Outcome) {
        if ticket.flags & Ticket::COUNTED != 0 {
            self.counters.count(self.threading, ticket.flags.into(), outcome);
        }
    }

    #[inline(always)]
    pub fn transmitted(&mut self, ticket: Ticket) {
        if ticket.has_entry() {
            self.write(Self::tx, ticket.completion());
        }
        self.count(ticket, Outcome::Success);
    }

    #[cold]
    pub fn transmit_failed(&mut self, ticket: Ticket, failure: Failure) {
        if ticket.flags != 0 {
            let injected = ticket.flags & Ticket::INJECTED != 0;
            let kind = if injected { ErrorKind::Inject } else { ErrorKind::Operation };
            self.write_error(Self::tx, ticket.completion(), failure, kind);
        }
        self.count(ticket, Outcome::Error);
    }

    /// Gets ready for a receive's entry, if all there is to its report is to keep that entry.
    #[inline(always)]
    pub fn expects_plain(&mut self, ticket: Ticket, peers: &Peers, peer: Source) -> bool {
        if !ticket.is_plain() || !self.rx().can_keep() {
            return false;
        }
        if self.naming == Naming::Nothing {
            return true;
        }
        std::hint::cold_path();
        peers.cached_source(peer).map(|source| self.rx().name_next(source)).is_some()
    }

    /// Writes an entry with its source. No counter hears of it, as befits the answer to a peek.
    pub fn write_arrival(&mut self, entry: Completion, peers: &mut Peers, peer: Source) {
        if self.naming != Naming::Nothing {
            self.rx().name_next(peers.source(peer));
        }
        self.write(Self::rx, entry);
    }

    /// Reports what came from `peer`.
    #[inline(always)]
    pub fn received(&mut self, ticket: Ticket, entry: Completion, peers: &mut Peers, peer: Source) {
        match self.expects_plain(ticket, peers, peer) {
            true => self.rx().keep(entry),
            false => self.received_unusually(ticket, entry, peers, peer),
        }
    }

    #[inline(never)]
    fn received_unusually(
        &mut self,
        ticket: Ticket,
        entry: Completion,
        peers: &mut Peers,
        peer: Source,
    ) {
        if ticket.has_entry() {
            if self.naming == Naming::SourceOrError && !peers.is_in_av(peer) {
                let stranger = ErrorKind::Stranger(Address::Sock(peers.get(peer).name));
                let failure = Failure::new(Error::ADDRNOTAVAIL, UNKNOWN_SOURCE);
                self.write_error(Self::rx, entry, failure, stranger);
            } else {
                self.write_arrival(entry, peers, peer);
            }
        }
        self.count(ticket, Outcome::Success);
    }

    #[cold]
    pub fn receive_failed(&mut self, ticket: Ticket, entry: Completion, failure: Failure) {
        self.write_error(Self::rx, entry, failure, ErrorKind::Operation);
        self.count(ticket, Outcome::Error);
    }

    /// Counts a peer's atomic operation.
    pub fn served(&self, flags: u64) {
        self.counters.count(self.threading, flags, Outcome::Success);
    }
}
