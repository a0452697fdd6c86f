//! A connection to one peer, and everything that waits on it.

use std::collections::VecDeque;
use std::time::Instant;

use super::peers::Peers;
use super::sender::{Sender, Sent};
use crate::base::error::Error;
use crate::device::abilities::Abilities;
use crate::ffi::sys::fi_addr_t;
use crate::ffi::verbs::recv::BlockReceives;
use crate::proto::rdm::dial::{Redial, State};
use crate::proto::rdm::matching::{ANY_SOURCE, Source};
use crate::proto::rdm::wire::{Packet, SHORT_HEADER_LEN};

pub struct Connection {
    pub sender: Sender,
    /// A message takes the fast path if it is shorter than this. [`Self::refresh`] keeps it.
    pub fast_limit: usize,
    /// Something waits for room on the send queue, or for the requests there to finish.
    pub backed_up: bool,
    /// The number of its QP while it is open, which the fast paths hold a completion to.
    pub open_qp: u32,
    /// The same, but only while it is not `backed_up`. [`Self::refresh`] keeps it.
    pub clear_qp: u32,
    pub peer: Source,
    /// The entry of the AV that last led here, and the version of the AV then.
    pub route: (fi_addr_t, u64),
    pub state: State,
    /// It tells this connection from the next with the same index, here and at the peer.
    pub nonce: u32,
    pub redial: Redial,
    /// When to dial again, to try for a buffer again, or to let go of an ended connection.
    pub deadline: Option<Instant>,
    /// A packet has come, so the peer takes the connection for open.
    pub heard: bool,
    /// It is in the engine's list of connections that may have something to send.
    pub listed: bool,

    // What waits to be sent, in the order of precedence. A fence holds only the last queue back.
    /// How many acknowledgements the peer is owed.
    pub owed: u64,
    /// An empty read is wanted, to learn whether the peer is there and has what it was sent.
    pub probe: bool,
    /// How many requests were over when a probe was last considered.
    pub retired_before: u32,
    pub replies: VecDeque<(Packet<'static>, Vec<u8>)>,
    /// The data of messages that have been matched, by operation.
    pub transfers: VecDeque<u32>,
    /// The program's operations, in its order.
    pub requests: VecDeque<u32>,

    /// The program's operations that have not finished, those in `requests` included.
    pub operations: usize,
    /// Messages that wait for the peer's software to say that it has them.
    pub undelivered: Waiters,
    /// Sends and writes that wait for an empty read.
    pub unproved: Waiters,

    /// The peer wants every message announced.
    pub throttled: bool,
    /// Whether it should announce its own, and what it was last told about that.
    pub throttling: bool,
    pub told_throttling: bool,
    pub ending: Ending,
    /// While the endpoint closes: how many requests must be over before this may be dropped.
    pub last_needed: Option<u32>,
}

/// How a connection ended.
#[derive(Clone, Copy)]
pub struct Ending {
    /// What its operations fail with.
    pub error: Error,
    /// A message was cut off on its way.
    pub lost_message: bool,
    /// A packet could not be taken, so no later one is.
    pub is_deaf: bool,
}

/// Requests that have gone out, oldest first. One question to the peer covers all that are here when
/// it is asked, and the next is asked only after the answer, so a stream is confirmed in batches.
#[derive(Default)]
pub struct Waiters {
    pub queue: VecDeque<Sent>,
    /// How many the outstanding question covers.
    pub asked: usize,
}

impl Waiters {
    pub fn needs_asking(&self) -> bool {
        self.asked == 0 && !self.queue.is_empty()
    }
}

/// No entry of the AV and no completion leads to it.
impl Default for Connection {
    fn default() -> Self {
        Self::new(ANY_SOURCE, 0)
    }
}

impl Connection {
    /// QP numbers have 24 bits.
    pub const NO_QP: u32 = u32::MAX;
    const NO_ROUTE: (fi_addr_t, u64) = (0, u64::MAX);

    pub fn new(peer: Source, nonce: u32) -> Self {
        Self {
            sender: Sender::new(),
            fast_limit: 0,
            open_qp: Self::NO_QP,
            clear_qp: Self::NO_QP,
            retired_before: 0,
            backed_up: false,
            peer,
            route: Self::NO_ROUTE,
            state: State::Waiting,
            nonce,
            redial: Redial::default(),
            deadline: None,
            heard: false,
            listed: false,
            owed: 0,
            probe: false,
            replies: VecDeque::new(),
            transfers: VecDeque::new(),
            requests: VecDeque::new(),
            operations: 0,
            undelivered: Waiters::default(),
            unproved: Waiters::default(),
            throttled: false,
            throttling: false,
            told_throttling: false,
            last_needed: None,
            ending: Ending { error: Error::CONNRESET, lost_message: false, is_deaf: false },
        }
    }

    /// Whether an entry of the AV is known to stand for its peer.
    #[inline(always)]
    pub fn leads_from(&self, entry: fi_addr_t, peers: &Peers) -> bool {
        self.route.0 == entry && self.route.1 == peers.version()
    }

    /// Says, once, that an entry of the AV led here and none has the peer any more.
    pub fn take_removal(&mut self, peers: &mut Peers) -> bool {
        let removed = self.route != Self::NO_ROUTE && !peers.is_in_av(self.peer);
        if removed {
            self.route = Self::NO_ROUTE;
        }
        removed
    }

    /// Its own receives, on a device where connections share none.
    pub fn receives(&mut self) -> Option<&mut BlockReceives> {
        self.sender.pair.as_mut()?.receives.as_mut()
    }

    /// Whether it takes another operation of a transmit queue of `size`, and has room to post it.
    #[inline(always)]
    pub fn is_ready(&self, size: usize) -> bool {
        self.state != State::Ended
            && self.load() < size
            && !self.sender.is_full()
            && !self.sender.lacks_credits()
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    /// Whether a new operation may go out at once.
    pub fn is_clear(&self) -> bool {
        self.is_open() && self.requests.is_empty()
    }

    pub fn has_unsent(&self) -> bool {
        self.owed > 0
            || !(self.replies.is_empty() && self.transfers.is_empty() && self.requests.is_empty())
    }

    /// How many of the program's operations count against the size of its transmit queue.
    pub fn load(&self) -> usize {
        self.operations + self.undelivered.queue.len() + self.unproved.queue.len()
    }

    /// Opens or shuts the fast path. Call it after a change to anything that it looks at.
    pub fn refresh(&mut self, abilities: &Abilities) {
        self.clear_qp = if self.backed_up { Self::NO_QP } else { self.open_qp };
        let plain = self.sender.to.native && self.sender.credits.is_none() && !self.throttled;
        let able = abilities.acknowledges && abilities.tx_sge > 1;
        let pair = self.sender.pair.as_ref().filter(|_| self.is_clear() && plain && able);
        self.fast_limit = pair.map_or(0, |pair| (pair.inline + 1).saturating_sub(SHORT_HEADER_LEN));
    }
}
