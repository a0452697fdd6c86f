//! What waits on the receiving side: receives, unexpected messages, and messages that are half in.

use rustc_hash::FxHashMap;

use super::payload::{Buffers, Spares, scatter, total};
use super::report::Ticket;
use crate::base::error::Error;
use crate::base::slots::Slots;
use crate::ffi::verbs::buffer::Buffer;
use crate::proto::rdm::matching::{Matcher, Source};
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::Envelope;

/// A posted receive.
#[derive(Clone, Copy, Default)]
pub struct Receive {
    pub buffer: Buffer,
    pub context: usize,
    /// Those of its ticket.
    pub flags: u32,
    /// One more than the index of its [`Extra`], or zero if `buffer` is all there is to it.
    pub extra: u32,
}

impl Receive {
    #[inline(always)]
    pub fn ticket(&self) -> Ticket {
        Ticket { context: self.context, flags: self.flags }
    }
}

pub enum Extra {
    Vector(Buffers),
    Multi(MultiRecv),
}

/// A buffer that takes message after message.
pub struct MultiRecv {
    /// Its address, since a receipt has only the message's part.
    pub start: usize,
    pub used: usize,
    /// Messages that have their place in it, and have not all arrived.
    pub filling: usize,
    /// It takes no more, because it is full or because of this error.
    pub closed: Option<Option<Error>>,
}

/// A receive and the message that it has matched.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// Its buffer is the part that the message fills, or the first of a vector.
    pub receive: Receive,
    pub envelope: Envelope,
    /// How much of the message fits.
    pub len: usize,
    pub peer: Source,
}

impl Receipt {
    /// Where the message goes.
    #[inline(always)]
    pub fn buffers<'a>(&'a self, extras: &'a Slots<Extra>) -> &'a [Buffer] {
        match self.receive.extra.checked_sub(1).map(|index| &extras[index]) {
            Some(Extra::Vector(buffers)) => buffers,
            _ => std::slice::from_ref(&self.receive.buffer),
        }
    }
}

/// Everything on the receiving side that waits for something.
pub struct Inbox {
    /// The untagged one, then the tagged.
    pub matchers: [Matcher<Receive, Message>; 2],
    pub extras: Slots<Extra>,
    /// The tagged messages that peeks have claimed, by context.
    pub claims: FxHashMap<usize, usize>,
    /// Messages that are arriving in segments, by connection and id.
    pub incoming: FxHashMap<(u32, u64), Incoming>,
    pub hoard: Hoard,
    pub directed: bool,
    pub min_multi_recv: usize,
}

impl Inbox {
    pub fn new(directed: bool, min_multi_recv: usize) -> Self {
        Self {
            matchers: [Matcher::new(), Matcher::new()],
            extras: Slots::default(),
            claims: FxHashMap::default(),
            incoming: FxHashMap::default(),
            hoard: Hoard::default(),
            directed,
            min_multi_recv,
        }
    }

    /// Gives a message its place in a receive. Also says whether the receive takes more.
    #[inline(always)]
    pub fn pair(
        &mut self,
        mut receive: Receive,
        envelope: Envelope,
        peer: Source,
    ) -> (Receipt, bool) {
        let (mut room, mut stays) = (receive.buffer.len(), false);
        match receive.extra.checked_sub(1).map(|index| &mut self.extras[index]) {
            None => receive.buffer = receive.buffer.part(0, envelope.len),
            Some(Extra::Vector(buffers)) => room = total(buffers),
            Some(Extra::Multi(multi)) => {
                room -= multi.used;
                receive.buffer = receive.buffer.part(multi.used, envelope.len);
                multi.used += receive.buffer.len();
                multi.filling += 1;
                stays = room - receive.buffer.len() >= self.min_multi_recv.max(1);
                multi.closed = (!stays).then_some(None);
            }
        }
        (Receipt { receive, envelope, len: envelope.len.min(room), peer }, stays)
    }

    /// Copies the start of a message to its place.
    #[inline(always)]
    pub fn fill(&self, receipt: &Receipt, bytes: &[u8]) {
        scatter(receipt.buffers(&self.extras), 0, bytes);
    }
}

/// Up to this size, an unexpected message is copied with no call and no allocation.
pub const SHORT: usize = 32;

/// An unexpected message.
#[derive(Default)]
pub struct Message {
    pub envelope: Envelope,
    pub body: Body,
    /// What it holds, unless it is short.
    pub bytes: Vec<u8>,
    /// The data of a short one, and whatever followed it in its packet.
    pub short: [u8; SHORT],
}

#[derive(Clone, Copy, Default)]
pub enum Body {
    #[default]
    Whole,
    Short,
    /// More segments are to come, under this connection and id.
    Partial(u32, u64),
    /// The data is still at the sender.
    Offer {
        connection: u32,
        nonce: u32,
        id: u64,
        announced: bool,
    },
    /// Its connection ended before all of it had come.
    Lost(Error),
}

impl Message {
    /// Whether a receive needs only to copy its data, and its allocation is worth keeping.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        matches!(self.body, Body::Short) || {
            std::hint::cold_path();
            matches!(self.body, Body::Whole) && self.bytes.capacity() <= Spares::LONGEST
        }
    }

    /// What has come of its data, or an offer's buffer list.
    #[inline(always)]
    pub fn held(&self) -> &[u8] {
        match self.body {
            Body::Short => &self.short[..self.envelope.len.min(SHORT)],
            _ => &self.bytes,
        }
    }

    #[inline(always)]
    pub fn fill_short(&mut self, envelope: Envelope, bytes: &[u8; SHORT]) {
        self.short = *bytes;
        (self.envelope, self.body) = (envelope, Body::Short);
    }

    /// `None` for want of memory.
    #[inline(always)]
    pub fn fill(&mut self, envelope: Envelope, body: Body, bytes: &[u8]) -> Option<()> {
        (self.envelope, self.body) = (envelope, body);
        self.bytes.clear();
        self.bytes.try_reserve_exact(bytes.len()).ok()?;
        self.bytes.extend_from_slice(bytes);
        Some(())
    }
}

/// A message that is arriving in segments.
pub struct Incoming {
    pub segments: Segments,
    pub target: Target,
}

pub enum Target {
    Receipt(Receipt),
    /// The index of an unexpected message, in the matcher of that kind.
    Unexpected {
        kind: usize,
        index: usize,
    },
    Nowhere,
}

/// The memory that unexpected messages take. Receives are always posted again, or one peer's flood
/// would block another's message, so it is bounded by asking senders to keep their data.
#[derive(Default)]
pub struct Hoard {
    pub bytes: usize,
    /// The connections that have been asked.
    pub throttled: Vec<u32>,
}

impl Hoard {
    pub const LIMIT: usize = 64 << 20;
    /// About what a message takes besides its bytes.
    const OVERHEAD: usize = 192;

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.bytes > Self::LIMIT
    }

    #[inline(always)]
    pub fn is_throttling(&self) -> bool {
        !self.throttled.is_empty()
    }

    #[inline(always)]
    pub fn add(&mut self, allocated: usize) {
        self.bytes = self.bytes.wrapping_add(Self::OVERHEAD + allocated);
    }

    #[inline(always)]
    pub fn remove(&mut self, message: &Message) {
        let allocated = if let Body::Short = message.body { 0 } else { message.bytes.len() };
        self.bytes = self.bytes.wrapping_sub(Self::OVERHEAD.wrapping_add(allocated));
    }
}
