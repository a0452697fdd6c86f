//! Telling the program how its operations went, in its CQs and counters.

use super::peers::{NO_ADDRESS, Peers};
use crate::base::error::Error;
use crate::base::lock::{Level, Threading};
use crate::ffi::sys;
use crate::object::cq::writer::{CqWriter, ErrorKind};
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
    pub tx: Option<CqWriter>,
    pub rx: Option<CqWriter>,
    pub counters: BoundCounters,
    pub naming: Naming,
    /// That of the call that holds the endpoint's lock.
    pub threading: Level,
}

impl Reporter {
    #[inline(always)]
    pub fn can_transmit(&self) -> bool {
        self.tx.as_ref().is_none_or(CqWriter::has_room)
    }

    #[inline(always)]
    pub fn can_receive(&self) -> bool {
        self.rx.as_ref().is_none_or(CqWriter::has_room)
    }

    /// Reports nothing from here on.
    pub fn silence(&mut self) {
        (self.tx, self.rx, self.counters) = (None, None, BoundCounters::default());
    }

    #[inline(always)]
    fn count(&self, threading: impl Threading, ticket: Ticket, outcome: Outcome) {
        if ticket.flags & Ticket::COUNTED != 0 {
            self.counters.count(threading, ticket.flags.into(), outcome);
        }
    }

    #[inline(always)]
    pub fn transmitted(&self, ticket: Ticket) {
        if let (true, Some(cq)) = (ticket.has_entry(), &self.tx) {
            cq.write(self.threading, ticket.completion(), NO_ADDRESS);
        }
        self.count(self.threading, ticket, Outcome::Success);
    }

    #[cold]
    pub fn transmit_failed(&self, ticket: Ticket, failure: Failure) {
        if let (1.., Some(cq)) = (ticket.flags, &self.tx) {
            let injected = ticket.flags & Ticket::INJECTED != 0;
            let kind = if injected { ErrorKind::Inject } else { ErrorKind::Operation };
            cq.write_error(self.threading, ticket.completion(), failure, kind);
        }
        self.count(self.threading, ticket, Outcome::Error);
    }

    /// Reports what came from `peer`.
    #[inline(always)]
    pub fn received(
        &self,
        threading: impl Threading,
        ticket: Ticket,
        completion: Completion,
        (peers, peer): (&mut Peers, Source),
    ) {
        if let (true, Some(cq)) = (ticket.has_entry(), &self.rx) {
            let source =
                if self.naming == Naming::Nothing { NO_ADDRESS } else { peers.source(peer) };
            if self.naming == Naming::SourceOrError && !peers.is_in_av(peer) {
                Self::introduce(cq, threading.level(), completion, peers, peer);
            } else {
                cq.write(threading, completion, source);
            }
        }
        self.count(threading, ticket, Outcome::Success);
    }

    #[cold]
    #[inline(never)]
    fn introduce(cq: &CqWriter, level: Level, entry: Completion, peers: &mut Peers, peer: Source) {
        let address = ErrorKind::Stranger(Address::Sock(peers.get(peer).name));
        cq.write_error(level, entry, Failure::new(Error::ADDRNOTAVAIL, UNKNOWN_SOURCE), address);
    }

    /// The answer to a peek or a discard, which is no receive, so no counter hears of it.
    pub fn found(&self, completion: Completion, peers: &mut Peers, peer: Source) {
        let source = if self.naming == Naming::Nothing { NO_ADDRESS } else { peers.source(peer) };
        self.rx.iter().for_each(|cq| cq.write(self.threading, completion, source));
    }

    #[cold]
    pub fn receive_failed(&self, ticket: Ticket, completion: Completion, failure: Failure) {
        if let Some(cq) = &self.rx {
            cq.write_error(self.threading, completion, failure, ErrorKind::Operation);
        }
        self.count(self.threading, ticket, Outcome::Error);
    }

    /// Counts a peer's atomic operation.
    pub fn served(&self, flags: u64) {
        self.counters.count(self.threading, flags, Outcome::Success);
    }
}
