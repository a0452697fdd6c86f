//! The connection data of requests, accepts and rejections: ofi_rxm's, then a mark that rxm ignores.

use arrayvec::ArrayVec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::wire::{CONTROL_VERSION, Recipient};

const VERSION: u8 = 1;
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { 2 } else { 1 };
const VERSIONS: [u8; 4] = [VERSION, BYTE_ORDER, CONTROL_VERSION, 3];

/// It is followed by the newest version of the additions that the writer knows. Peers use the
/// lower of their two versions, so this one takes any.
const MARK: &[u8] = b"rvbs";
const ADDITIONS: u8 = 1;

const CREDITS_WANTED: u8 = 1;
const CREDITS_DECLINED: u8 = 2;

pub type Bytes = ArrayVec<u8, 32>;

/// What each end says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub recipient: Recipient,
    /// A second request with the same nonce is a duplicate, and one with another is a fresh start.
    /// rxm gives its process id.
    pub nonce: u32,
    /// Credits are used if both ends accept them.
    pub credits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub greeting: Greeting,
    /// Where the requester listens.
    pub port: u16,
    pub eager_limit: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The two endpoints cannot talk.
    Refused = 1,
    /// A connection exists, or is on its way.
    Duplicate = 2,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawRequest {
    versions: [u8; 4],
    port: u16,
    flow: u8,
    _unused: u8,
    eager_limit: u32,
    _receives: u32,
    id: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawAccept {
    id: u64,
    _receives: u32,
    flow: u8,
    _unused: [u8; 3],
}

impl Greeting {
    fn new(id: u64, flow: u8, spare: &[u8]) -> Self {
        let native = spare.strip_prefix(MARK).and_then(<[u8]>::first) >= Some(&ADDITIONS);
        let recipient = Recipient { index: id as u32, native };
        Self { recipient, nonce: (id >> 32) as u32, credits: flow != CREDITS_DECLINED }
    }

    fn id(self) -> u64 {
        u64::from(self.nonce) << 32 | u64::from(self.recipient.index)
    }

    fn flow(self) -> u8 {
        if self.credits { CREDITS_WANTED } else { CREDITS_DECLINED }
    }

    fn marked(self, raw: &[u8]) -> Bytes {
        let mark = MARK.iter().chain(&[ADDITIONS]).filter(|_| self.recipient.native);
        raw.iter().chain(mark).copied().collect()
    }

    pub fn parse_accept(bytes: &[u8]) -> Option<Self> {
        let (raw, spare) = RawAccept::read_from_prefix(bytes).ok()?;
        Some(Self::new(raw.id, raw.flow, spare))
    }

    pub fn encode_accept(self) -> Bytes {
        let raw = RawAccept { id: self.id(), _receives: 0, flow: self.flow(), _unused: [0; 3] };
        self.marked(raw.as_bytes())
    }
}

impl Request {
    /// `None` unless it is of this protocol, version and byte order.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (raw, spare) = RawRequest::read_from_prefix(bytes).ok()?;
        let greeting = Greeting::new(raw.id, raw.flow, spare);
        let request = Self { greeting, port: raw.port, eager_limit: raw.eager_limit };
        (raw.versions == VERSIONS).then_some(request)
    }

    pub fn encode(self) -> Bytes {
        let Self { greeting, port, eager_limit } = self;
        let (id, flow) = (greeting.id(), greeting.flow());
        let raw = RawRequest {
            versions: VERSIONS,
            port,
            flow,
            _unused: 0,
            eager_limit,
            _receives: 0,
            id,
        };
        greeting.marked(raw.as_bytes())
    }
}

impl Rejection {
    /// `None` if no endpoint wrote it, as when the kernel answers for a port without a listener.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        [Self::Refused, Self::Duplicate].into_iter().find(|one| bytes.starts_with(&one.encode()))
    }

    pub fn encode(self) -> [u8; 2] {
        [VERSION, self as u8]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn a_stock_request_is_read_and_ours_begins_like_it() {
        let stock =
            [1, 2, 4, 3, 0x34, 0x12, 2, 0, 0, 0x40, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 9, 0, 0, 0];
        let recipient = Recipient { index: 5, native: false };
        let greeting = Greeting { recipient, nonce: 9, credits: false };
        let mut request = Request { greeting, port: 0x1234, eager_limit: 16_384 };
        assert_eq!(Request::parse(&stock), Some(request));
        request.greeting.recipient.native = true;
        assert_eq!(request.encode()[..], [&stock[..], b"rvbs\x01"].concat());
        for at in 0..4 {
            let mut other = stock;
            other[at] ^= 3;
            assert_eq!(Request::parse(&other), None);
        }
        assert_eq!(Request::parse(&stock[..23]), None);
    }

    #[test]
    fn only_an_endpoint_gives_a_rejection_a_reason() {
        let reasons = [&[1, 1][..], &[1, 2, 0], &[], &[0, 0], &[2, 2]].map(Rejection::parse);
        assert_eq!(
            reasons,
            [Some(Rejection::Refused), Some(Rejection::Duplicate), None, None, None]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn greetings_read_back(index: u32, native: bool, nonce: u32, credits: bool, port: u16, eager_limit: u32) {
            let greeting = Greeting { recipient: Recipient { index, native }, nonce, credits };
            prop_assert_eq!(Greeting::parse_accept(&greeting.encode_accept()), Some(greeting));
            let request = Request { greeting, port, eager_limit };
            prop_assert_eq!(Request::parse(&request.encode()), Some(request));
        }
    }
}
