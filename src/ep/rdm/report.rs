//! Telling the program how its operations went, in its CQs and counters.

use super::peers::{NO_ADDRESS, Peers};
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::ffi::sys::{self, fi_addr_t};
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
    fn completion(self) -> Completion {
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
    pub tx: Outbox,
    pub rx: Outbox,
    pub counters: BoundCounters,
    pub naming: Naming,
    /// That of the call that holds the endpoint's lock.
    pub threading: Level,
}

impl Reporter {
    /// Reports nothing from here on.
    pub fn silence(&mut self) {
        self.tx.close(self.threading);
        self.rx.close(self.threading);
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
            self.tx.write(self.threading, ticket.completion(), NO_ADDRESS);
        }
        self.count(ticket, Outcome::Success);
    }

    #[cold]
    pub fn transmit_failed(&mut self, ticket: Ticket, failure: Failure) {
        if ticket.flags != 0 {
            let injected = ticket.flags & Ticket::INJECTED != 0;
            let kind = if injected { ErrorKind::Inject } else { ErrorKind::Operation };
            self.tx.write_error(self.threading, ticket.completion(), failure, kind);
        }
        self.count(ticket, Outcome::Error);
    }

    /// The source of a receive's entry, if all there is to its report is to keep that entry.
    #[inline(always)]
    pub fn plain_source(&self, ticket: Ticket, peers: &Peers, peer: Source) -> Option<fi_addr_t> {
        if ticket.flags & (Ticket::ENTRY | Ticket::COUNTED) != Ticket::ENTRY || !self.rx.can_keep()
        {
            return None;
        }
        if self.naming == Naming::Nothing { Some(NO_ADDRESS) } else { peers.cached_source(peer) }
    }

    fn source(&self, peers: &mut Peers, peer: Source) -> fi_addr_t {
        if self.naming == Naming::Nothing { NO_ADDRESS } else { peers.source(peer) }
    }

    /// Reports what came from `peer`.
    #[inline]
    pub fn received(&mut self, ticket: Ticket, entry: Completion, peers: &mut Peers, peer: Source) {
        if ticket.has_entry() {
            let source = self.source(peers, peer);
            if self.naming == Naming::SourceOrError && !peers.is_in_av(peer) {
                let stranger = ErrorKind::Stranger(Address::Sock(peers.get(peer).name));
                let failure = Failure::new(Error::ADDRNOTAVAIL, UNKNOWN_SOURCE);
                self.rx.write_error(self.threading, entry, failure, stranger);
            } else {
                self.rx.write(self.threading, entry, source);
            }
        }
        self.count(ticket, Outcome::Success);
    }

    /// The answer to a peek or a discard, which is no receive, so no counter hears of it.
    pub fn found(&mut self, entry: Completion, peers: &mut Peers, peer: Source) {
        self.rx.write(self.threading, entry, self.source(peers, peer));
    }

    #[cold]
    pub fn receive_failed(&mut self, ticket: Ticket, entry: Completion, failure: Failure) {
        self.rx.write_error(self.threading, entry, failure, ErrorKind::Operation);
        self.count(ticket, Outcome::Error);
    }

    /// Counts a peer's atomic operation.
    pub fn served(&self, flags: u64) {
        self.counters.count(self.threading, flags, Outcome::Success);
    }
}
