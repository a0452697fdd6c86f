//! Listeners that were asked for on this host's loopback address.
//!
//! No RDMA device has that address, so such a listener binds a port's own and turns other hosts
//! away. The wish is a mark in unused bytes of the result's `src_addr`, because that is the one
//! part of an info that rxm hands back and that programs copy whole.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Info;
use crate::proto::addr::{Address, SockAddr};

/// As an IPv6 `flowinfo` this has a version that does not exist, and no flow label.
const MARK: [u8; 4] = [0xf1, 0x70, 0, 0];

/// 127.0.0.1 or ::1.
pub fn is_localhost(addr: SockAddr) -> bool {
    let names: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    matches!(addr, SockAddr::Ip(_)) && names.contains(&addr.host().ip())
}

/// `localhost`, or what the host's own name resolves to on Debian. Each stands for every port.
pub fn is_this_host(addr: SockAddr) -> bool {
    is_localhost(addr) || addr.host().ip() == Ipv4Addr::new(127, 0, 1, 1)
}

/// The start of `sin_zero`, or `sin6_flowinfo`.
fn spare_bytes(sockaddr: &mut [u8]) -> Option<&mut [u8; MARK.len()]> {
    let offset = match u16::from_ne_bytes(*sockaddr.first_chunk()?).into() {
        libc::AF_INET => 8,
        libc::AF_INET6 => 4,
        _ => return None,
    };
    sockaddr.get_mut(offset..)?.first_chunk_mut()
}

pub fn mark(sockaddr: &mut [u8]) {
    if let Some(spare) = spare_bytes(sockaddr) {
        *spare = MARK;
    }
}

/// Clears the mark, and tells whether it was there.
pub fn unmark(sockaddr: &mut [u8]) -> bool {
    spare_bytes(sockaddr).filter(|spare| **spare == MARK).map(|spare| spare.fill(0)).is_some()
}

impl Info {
    /// Whether a listener opened with this info takes requests from this host alone.
    pub fn listens_locally(&self) -> bool {
        self.local_only || matches!(self.src, Some(Address::Sock(src)) if is_localhost(src))
    }
}
