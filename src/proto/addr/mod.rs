//! Addresses as programs and peers see them: the byte layouts and strings of stock verbs.

pub mod sender;
mod sock;
#[cfg(test)]
mod tests;
mod text;

use std::net::{IpAddr, Ipv6Addr};

use arrayvec::ArrayVec;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

pub use sock::{IbAddr, SockAddr};

/// libfabric's `addr_format` for each layout.
pub mod format {
    pub const SOCKADDR_IN: u32 = 2;
    pub const SOCKADDR_IN6: u32 = 3;
    pub const SOCKADDR_IB: u32 = 4;
    pub const IB_UD: u32 = 11;
}

/// The bytes of any address. `sockaddr_ib` is the longest.
pub type Bytes = ArrayVec<u8, 48>;

/// A port's global identifier. On RoCE it is one of the port's IP addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// The GID read as an IP address, with IPv4 unmapped.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    pub fn is_ipv4(self) -> bool {
        u128::from_be_bytes(self.0) >> 32 == 0xffff
    }

    pub fn is_multicast(self) -> bool {
        if self.is_ipv4() { self.0[12] >> 4 == 0xe } else { self.0[0] == 0xff }
    }

    /// The same bytes in memory, as one integer.
    pub fn bits(self) -> u128 {
        u128::from_ne_bytes(self.0)
    }

    pub fn subnet_prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self(ip.to_ipv6_mapped().octets()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

/// `FI_ADDR_IB_UD`. Its integers are in host byte order, but for `pkey`, which is as
/// `ibv_query_pkey` gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct UdAddr {
    pub gid: Gid,
    pub qpn: u32,
    pub lid: u16,
    pub pkey: u16,
    pub service: u16,
    pub sl: u8,
    /// Kept, because rxd compares the bytes of `fi_av_lookup` with those that it inserted.
    pub padding: [u8; 5],
}

impl UdAddr {
    pub const LEN: usize = 32;
    /// The queue pair number that stands for a multicast group.
    pub const MULTICAST_QPN: u32 = 0xff_ffff;

    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        transmute!(*bytes)
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        transmute!(self)
    }
}

/// What identifies a source: a host, and a QP number or port on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub host: [u64; 2],
    pub number: u32,
}

impl Key {
    #[inline(always)]
    pub fn of_gid(gid: u128, number: u32) -> Self {
        Self { host: [gid as u64, (gid >> 64) as u64], number }
    }

    /// No port has a GID with so many zeros, so these keys stay apart from the others.
    #[inline(always)]
    pub fn of_lid(lid: u16, qpn: u32) -> Self {
        Self { host: [0, u64::from(lid) << 32], number: qpn }
    }
}

/// The address of a connected or a datagram endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Sock(SockAddr),
    Ud(UdAddr),
}

impl Address {
    pub fn socket(self) -> Option<SockAddr> {
        if let Self::Sock(addr) = self { Some(addr) } else { None }
    }

    pub fn to_bytes(self) -> Bytes {
        match self {
            Self::Sock(addr) => addr.to_bytes(),
            Self::Ud(addr) => bytes_of(&addr),
        }
    }

    /// The `addr_format` that names this layout.
    pub fn format(self) -> u32 {
        match self {
            Self::Sock(addr) => addr.format(),
            Self::Ud(_) => format::IB_UD,
        }
    }
}

fn bytes_of(layout: &(impl IntoBytes + Immutable)) -> Bytes {
    layout.as_bytes().try_into().expect("no address is longer than `Bytes`")
}
