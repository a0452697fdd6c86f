//! Packets. Each is one SEND: a header, a fixed part that depends on its type, then a payload.
//! Integers are in host order unless their type says otherwise, as peers must share a byte order.

use arrayvec::ArrayVec;
use zerocopy::byteorder::network_endian::{I32, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::atomic::Class;

pub const HEADER_LEN: usize = size_of::<Header>();
pub const SHORT_HEADER_LEN: usize = size_of::<ShortHeader>();
/// The most that comes before a payload.
pub const MAX_HEAD_LEN: usize = HEADER_LEN + size_of::<BufferList>();
/// What an atomic request spends on its targets, of the room that a packet has.
pub const TARGETS_LEN: usize = size_of::<[RemoteIov; IOV_LIMIT]>();
/// A segment's length has 16 bits.
pub const MAX_SEGMENT_LEN: usize = 0xffc0;
pub const IOV_LIMIT: usize = 4;

pub(super) const CONTROL_VERSION: u8 = 4;
const OP_VERSION: u8 = 2;

/// An envelope's flags. They have libfabric's values, so a completion takes them as they are.
pub mod flag {
    pub const MSG: u32 = 1 << 1;
    pub const TAGGED: u32 = 1 << 3;
    pub const DATA: u32 = 1 << 17;
    /// The sender waits for an acknowledgement of this message.
    pub const ACKNOWLEDGE: u32 = 1 << 28;
}

mod kind {
    pub const EAGER: u8 = 0;
    pub const SEGMENT: u8 = 1;
    pub const RENDEZVOUS: u8 = 2;
    pub const DONE: u8 = 3;
    pub const ATOMIC: u8 = 4;
    pub const ATOMIC_REPLY: u8 = 5;
    pub const CREDITS: u8 = 6;
    // Only rustverbs peers are sent the rest. The gap leaves rxm room to grow.
    pub const ANNOUNCE: u8 = 64;
    pub const GO_AHEAD: u8 = 65;
    pub const ACKNOWLEDGE: u8 = 66;
    pub const THROTTLE: u8 = 67;
    /// A rendezvous with no unused entries, so that the usual one goes inline.
    pub const SHORT_RENDEZVOUS: u8 = 68;
}

/// What a receiver needs to match a message and to report it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub flags: u32,
    /// Zero in an untagged message.
    pub tag: u64,
    pub data: u64,
    pub len: usize,
}

impl Envelope {
    #[inline(always)]
    pub fn is_tagged(&self) -> bool {
        self.flags & flag::TAGGED != 0
    }
}

/// A range of a peer's memory. An atomic counts its length in elements, and the rest in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct RemoteIov {
    pub address: u64,
    pub len: u64,
    pub key: u64,
}

pub type RemoteIovs = ArrayVec<RemoteIov, IOV_LIMIT>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First = 1,
    Middle = 2,
    Last = 3,
}

/// An atomic operation, with libfabric's numbers for its datatype and `fi_op`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomicCode {
    pub class: Class,
    pub datatype: u8,
    pub op: u8,
}

/// A packet, less its payload. An `id` is chosen by whoever starts the exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// A whole message.
    Eager(Envelope),
    Segment {
        envelope: Envelope,
        id: u64,
        position: Position,
    },
    /// A message for the receiver to read, and to answer with `Done`.
    Rendezvous {
        envelope: Envelope,
        id: u64,
        buffers: &'a [RemoteIov],
    },
    /// A message that follows in segments after `GoAhead`, or never after `Done`.
    Announce {
        envelope: Envelope,
        id: u64,
    },
    GoAhead {
        id: u64,
        len: usize,
    },
    Done {
        id: u64,
    },
    /// The payload is the operands, then the values to compare.
    Atomic {
        id: u64,
        code: AtomicCode,
        targets: &'a [RemoteIov],
    },
    /// `status` is zero or a negative error number. The payload is the fetched values.
    AtomicReply {
        id: u64,
        class: Class,
        status: i32,
    },
    /// So many receives have been posted.
    Credits(u64),
    /// So many more of the messages that asked for it have been delivered.
    Acknowledge(u64),
    /// Whether to announce every message, since the receiver holds too many unexpected ones.
    Throttle(bool),
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
struct Header {
    version: u8,
    kind: u8,
    segment_len: u16,
    _segment_number: u32,
    index: u64,
    id: u64,
    control: u64,
    op_version: u8,
    _rx_index: u8,
    op: u8,
    _op_data: u8,
    flags: u32,
    len: u64,
    data: u64,
    tag: [u8; 8],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct BufferList {
    buffers: [RemoteIov; IOV_LIMIT],
    count: u8,
    _padding: [u8; 7],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ReplyHead {
    status: I32,
    len: U32,
}

/// The header of a whole message between two rustverbs peers. The payload fills the packet.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct ShortHeader {
    flags: u32,
    /// The receiver's number for the connection.
    pub index: u32,
    tag: u64,
    data: u64,
}

impl ShortHeader {
    /// In either byte order it sets the top bit of the first byte, which rxm's version leaves clear.
    const MARK: u32 = 0x8000_0080;

    #[inline(always)]
    pub fn new(envelope: &Envelope, index: u32) -> Self {
        Self { flags: Self::MARK | envelope.flags, index, tag: envelope.tag, data: envelope.data }
    }

    /// `flag::TAGGED` or `flag::MSG`, if it is such a header.
    #[inline(always)]
    fn kind(&self) -> Option<u32> {
        let kind = (self.flags ^ Self::MARK) & !(flag::DATA | flag::ACKNOWLEDGE);
        matches!(kind, flag::TAGGED | flag::MSG).then_some(kind)
    }

    /// Whether it is of `kind`, and wants no acknowledgement.
    #[inline(always)]
    pub fn is_plain(&self, kind: u32) -> bool {
        self.flags & !flag::DATA == Self::MARK | kind
    }

    /// The envelope of a message of `len` bytes that is known to be of `kind`.
    #[inline(always)]
    pub fn envelope(&self, kind: u32, len: usize) -> Envelope {
        Envelope { flags: self.flags ^ Self::MARK, tag: self.tag_of(kind), data: self.data, len }
    }

    #[inline(always)]
    pub fn tag_of(&self, kind: u32) -> u64 {
        if kind == flag::TAGGED { self.tag } else { 0 }
    }
}

fn op_of(class: Class) -> u8 {
    match class {
        Class::Write => 6,
        Class::Fetch => 7,
        Class::Compare => 8,
    }
}

fn padded(buffers: &[RemoteIov]) -> [RemoteIov; IOV_LIMIT] {
    std::array::from_fn(|at| buffers.get(at).copied().unwrap_or_else(RemoteIov::new_zeroed))
}

impl Header {
    #[inline(always)]
    fn envelope(&self) -> Option<Envelope> {
        let (kind, tag) = match self.op {
            0 => (flag::MSG, 0),
            1 => (flag::TAGGED, u64::from_ne_bytes(self.tag)),
            _ => return None,
        };
        let flags = kind | self.flags & (flag::DATA | flag::ACKNOWLEDGE);
        // rxm leaves an earlier packet's data in place.
        let data = if flags & flag::DATA != 0 { self.data } else { 0 };
        Some(Envelope { flags, tag, data, len: self.len.try_into().ok()? })
    }

    fn class(&self) -> Option<Class> {
        [Class::Write, Class::Fetch, Class::Compare].into_iter().find(|&c| op_of(c) == self.op)
    }

    #[inline(always)]
    fn with(self, envelope: &Envelope) -> Self {
        Self {
            op: envelope.is_tagged().into(),
            flags: envelope.flags & (flag::DATA | flag::ACKNOWLEDGE),
            len: envelope.len as u64,
            data: envelope.data,
            tag: envelope.tag.to_ne_bytes(),
            ..self
        }
    }
}

/// The first `count` ranges in `bytes`.
#[inline(always)]
fn ranges(bytes: &[u8], count: u64) -> Option<&[RemoteIov]> {
    let count = usize::try_from(count).ok().filter(|&count| count <= IOV_LIMIT)?;
    Some(<[RemoteIov]>::ref_from_prefix_with_elems(bytes, count).ok()?.0)
}

/// The receiver's number for the connection, if `bytes` are a packet and its sender is honest.
#[inline(always)]
pub fn claimed_index(bytes: &[u8]) -> Option<u32> {
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    let short = || ShortHeader::read_from_prefix(bytes).ok().map(|(short, _)| short.index);
    if header.version == CONTROL_VERSION { Some(header.index as u32) } else { short() }
}

impl<'a> Packet<'a> {
    /// The packet in `bytes` and its payload, or `None` if they break the format.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        if *bytes.first()? != CONTROL_VERSION {
            let (header, payload) = ShortHeader::read_from_prefix(bytes).ok()?;
            let envelope = header.envelope(header.kind()?, payload.len());
            return Some((Self::Eager(envelope), payload));
        }
        let (header, body) = Header::ref_from_prefix(bytes).ok()?;
        let (id, len) = (header.id, usize::try_from(header.len).ok());
        let bare = |packet| Some((packet, &body[..0]));
        match header.kind {
            _ if header.op_version != OP_VERSION => None,
            kind::EAGER => Some((Self::Eager(header.envelope()?), body.get(..len?)?)),
            kind::SEGMENT => {
                let positions = [Position::First, Position::Middle, Position::Last];
                let position = positions.into_iter().find(|&p| p as u64 == header.control & 3)?;
                let segment = Self::Segment { envelope: header.envelope()?, id, position };
                Some((segment, body.get(..header.segment_len.into())?))
            }
            kind::RENDEZVOUS | kind::SHORT_RENDEZVOUS => {
                let count = match header.kind {
                    kind::RENDEZVOUS => BufferList::read_from_prefix(body).ok()?.0.count.into(),
                    _ => header.control,
                };
                let buffers = ranges(body, count)?;
                let total = buffers.iter().try_fold(0_u64, |sum, one| sum.checked_add(one.len))?;
                let envelope = header.envelope().filter(|_| total == header.len)?;
                bare(Self::Rendezvous { envelope, id, buffers })
            }
            kind::ATOMIC => {
                let [datatype, op, count, ..] = header.tag;
                let (all, operands) = body.get(..len?)?.split_at_checked(TARGETS_LEN)?;
                let targets = ranges(all, count.into())?;
                let code = AtomicCode { class: header.class()?, datatype, op };
                Some((Self::Atomic { id, code, targets }, operands))
            }
            kind::ATOMIC_REPLY => {
                let (head, results) = ReplyHead::read_from_prefix(body).ok()?;
                let (class, status) = (header.class()?, head.status.get());
                let results = results.get(..head.len.get() as usize)?;
                Some((Self::AtomicReply { id, class, status }, results))
            }
            kind::ANNOUNCE => bare(Self::Announce { envelope: header.envelope()?, id }),
            kind::GO_AHEAD => bare(Self::GoAhead { id, len: len? }),
            kind::DONE => bare(Self::Done { id }),
            kind::CREDITS => bare(Self::Credits(header.control)),
            kind::ACKNOWLEDGE => bare(Self::Acknowledge(header.control)),
            kind::THROTTLE => bare(Self::Throttle(header.control != 0)),
            _ => None,
        }
    }

    /// Writes what comes before a payload of `payload_len` bytes, and returns how long that is.
    #[inline(always)]
    pub fn encode(&self, to: Recipient, payload_len: usize, out: &mut [u8; MAX_HEAD_LEN]) -> usize {
        let (start, body) = out.split_at_mut(HEADER_LEN);
        let mut body_len = 0;
        let mut put = |bytes: &[u8]| {
            body_len = bytes.len();
            body[..body_len].copy_from_slice(bytes);
        };
        let of = |kind, id| Header {
            version: CONTROL_VERSION,
            op_version: OP_VERSION,
            index: to.index.into(),
            kind,
            id,
            ..Header::new_zeroed()
        };
        let header = match *self {
            Self::Eager(ref envelope) if to.native => {
                let header = ShortHeader::new(envelope, to.index);
                start[..SHORT_HEADER_LEN].copy_from_slice(header.as_bytes());
                return SHORT_HEADER_LEN;
            }
            Self::Eager(ref envelope) => of(kind::EAGER, 0).with(envelope),
            Self::Segment { ref envelope, id, position } => Header {
                segment_len: payload_len as u16,
                control: position as u64,
                ..of(kind::SEGMENT, id).with(envelope)
            },
            Self::Rendezvous { ref envelope, id, buffers } if to.native => {
                put(buffers.as_bytes());
                let control = buffers.len() as u64;
                Header { control, ..of(kind::SHORT_RENDEZVOUS, id).with(envelope) }
            }
            Self::Rendezvous { ref envelope, id, buffers } => {
                let count = buffers.len() as u8;
                put(BufferList { buffers: padded(buffers), count, _padding: [0; 7] }.as_bytes());
                of(kind::RENDEZVOUS, id).with(envelope)
            }
            Self::Atomic { id, code, targets } => {
                put(padded(targets).as_bytes());
                Header {
                    op: op_of(code.class),
                    len: (TARGETS_LEN + payload_len) as u64,
                    tag: [code.datatype, code.op, targets.len() as u8, 0, 0, 0, 0, 0],
                    ..of(kind::ATOMIC, id)
                }
            }
            Self::AtomicReply { id, class, status } => {
                put(ReplyHead { status: status.into(), len: (payload_len as u32).into() }
                    .as_bytes());
                let len = (size_of::<ReplyHead>() + payload_len) as u64;
                Header { op: op_of(class), len, ..of(kind::ATOMIC_REPLY, id) }
            }
            Self::Announce { ref envelope, id } => of(kind::ANNOUNCE, id).with(envelope),
            Self::GoAhead { id, len } => Header { len: len as u64, ..of(kind::GO_AHEAD, id) },
            Self::Done { id } => of(kind::DONE, id),
            Self::Credits(control) => Header { control, ..of(kind::CREDITS, 0) },
            Self::Acknowledge(control) => Header { control, ..of(kind::ACKNOWLEDGE, 0) },
            Self::Throttle(on) => Header { control: on.into(), ..of(kind::THROTTLE, 0) },
        };
        start.copy_from_slice(header.as_bytes());
        HEADER_LEN + body_len
    }
}

/// What the handshake says about writing to a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recipient {
    /// Its number for the connection.
    pub index: u32,
    /// It is a native endpoint, and not ofi_rxm.
    pub native: bool,
}

#[cfg(test)]
mod tests;
