//! The bytes of stock's name protocol: one request on a TCP connection, and for a query one reply.

pub mod table;

use arrayvec::ArrayVec;

use crate::proto::addr::UdAddr;

const VERSION: u8 = 0;
const ADD: u8 = 0;
const DELETE: u8 = 1;
const QUERY: u8 = 2;
const ACK: u8 = 3;

/// Version, operation, two reserved bytes, and a big-endian status.
const HEADER_LEN: usize = 8;
/// A header, a service and an address.
pub const MAX_LEN: usize = HEADER_LEN + size_of::<Service>() + UdAddr::LEN;

/// A C `int`, sent in the host's byte order.
pub type Service = i32;
/// In a query, matches any service.
pub const ANY: Service = 0;

pub type Bytes = ArrayVec<u8, MAX_LEN>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub service: Service,
    pub addr: UdAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameRequest {
    Add(Name),
    Delete(Name),
    Query(Service),
}

/// The answer to a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply(pub Option<Name>);

/// Why some bytes are not a message. Bytes after a whole message are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Incomplete,
    Malformed,
}

impl Name {
    pub fn of(addr: UdAddr) -> Self {
        Self { service: addr.service.into(), addr }
    }
}

impl NameRequest {
    pub fn encode(self) -> Bytes {
        match self {
            Self::Add(name) => with_name(header(ADD, 0), name),
            Self::Delete(name) => with_name(header(DELETE, 0), name),
            Self::Query(service) => {
                header(QUERY, 0).into_iter().chain(service.to_ne_bytes()).collect()
            }
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Flaw> {
        match take_header(&mut bytes)? {
            (ADD, _) => take_name(&mut bytes).map(Self::Add),
            (DELETE, _) => take_name(&mut bytes).map(Self::Delete),
            (QUERY, _) => take(&mut bytes).map(Service::from_ne_bytes).map(Self::Query),
            _ => Err(Flaw::Malformed),
        }
    }
}

impl Reply {
    pub fn encode(self) -> Bytes {
        match self.0 {
            Some(name) => with_name(header(ACK, 0), name),
            None => header(ACK, -libc::ENOENT),
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Flaw> {
        match take_header(&mut bytes)? {
            (ACK, 0) => Ok(Self(Some(take_name(&mut bytes)?))),
            (ACK, _) => Ok(Self(None)),
            _ => Err(Flaw::Malformed),
        }
    }
}

fn header(operation: u8, status: i32) -> Bytes {
    [VERSION, operation, 0, 0].into_iter().chain(status.to_be_bytes()).collect()
}

fn with_name(header: Bytes, name: Name) -> Bytes {
    header.into_iter().chain(name.service.to_ne_bytes()).chain(name.addr.to_bytes()).collect()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Flaw> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(Flaw::Incomplete)?;
    *bytes = rest;
    Ok(*taken)
}

/// The operation and the status.
fn take_header(bytes: &mut &[u8]) -> Result<(u8, i32), Flaw> {
    match take::<HEADER_LEN>(bytes)? {
        [VERSION, operation, _, _, status @ ..] => Ok((operation, i32::from_be_bytes(status))),
        _ => Err(Flaw::Malformed),
    }
}

fn take_name(bytes: &mut &[u8]) -> Result<Name, Flaw> {
    let service = Service::from_ne_bytes(take(bytes)?);
    Ok(Name { service, addr: UdAddr::from_bytes(&take(bytes)?) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn name() -> impl Strategy<Value = Name> {
        any::<(Service, [u8; UdAddr::LEN])>()
            .prop_map(|(service, bytes)| Name { service, addr: UdAddr::from_bytes(&bytes) })
    }

    #[test]
    fn the_bytes_are_stocks() {
        let query = NameRequest::Query(9228).encode();
        assert_eq!(query[..8], [0, 2, 0, 0, 0, 0, 0, 0]);
        assert_eq!(query[8..], 9228i32.to_ne_bytes());
        assert_eq!(Reply(None).encode()[..], [0, 3, 0, 0, 0xff, 0xff, 0xff, 0xfe]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_message_decodes_only_once_it_is_whole(name in name()) {
            for request in [NameRequest::Add(name), NameRequest::Delete(name), NameRequest::Query(name.service)] {
                let bytes = request.encode();
                prop_assert_eq!(NameRequest::decode(&bytes), Ok(request));
                for len in 0..bytes.len() {
                    prop_assert_eq!(NameRequest::decode(&bytes[..len]), Err(Flaw::Incomplete));
                }
            }
            for reply in [Reply(Some(name)), Reply(None)] {
                let bytes = reply.encode();
                prop_assert_eq!(Reply::decode(&bytes), Ok(reply));
                prop_assert_eq!(Reply::decode(&bytes[..bytes.len() - 1]), Err(Flaw::Incomplete));
            }
        }

        /// Otherwise a reader with a full buffer would wait for more.
        #[test]
        fn a_full_buffer_is_never_incomplete(
            version in 0..2u8,
            operation in 0..5u8,
            rest in any::<[u8; MAX_LEN - 2]>(),
        ) {
            let bytes = [&[version, operation][..], &rest].concat();
            let flaw = |valid: bool| (version != VERSION || !valid).then_some(Flaw::Malformed);
            prop_assert_eq!(NameRequest::decode(&bytes).err(), flaw(operation < ACK));
            prop_assert_eq!(Reply::decode(&bytes).err(), flaw(operation == ACK));
        }
    }
}
