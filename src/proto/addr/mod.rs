//! Addresses as programs and peers see them: the byte layouts and strings of stock verbs.

pub mod sender;
mod sock;
#[cfg(test)]
mod tests;
mod text;

use std::net::{IpAddr, Ipv6Addr};

use arrayvec::ArrayVec;

pub use sock::{IbAddr, SockAddr};
pub use text::integer;

use crate::ffi::sys;

/// The bytes of any address. `sockaddr_ib` is the longest.
pub type Bytes = ArrayVec<u8, 48>;

/// A port's global identifier. On RoCE it is one of the port's IP addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// The GID read as an IP address, with IPv4 unmapped.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// The same bytes in memory, as one integer.
    pub fn bits(self) -> u128 {
        u128::from_ne_bytes(self.0)
    }

    pub fn subnet_prefix(self) -> u64 {
        u64::from_be_bytes(field(&self.0, 0))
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
        Self {
            gid: Gid(field(bytes, 0)),
            qpn: u32::from_ne_bytes(field(bytes, 16)),
            lid: u16::from_ne_bytes(field(bytes, 20)),
            pkey: u16::from_ne_bytes(field(bytes, 22)),
            service: u16::from_ne_bytes(field(bytes, 24)),
            sl: bytes[26],
            padding: field(bytes, 27),
        }
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let bytes = join(&[
            &self.gid.0,
            &self.qpn.to_ne_bytes(),
            &self.lid.to_ne_bytes(),
            &self.pkey.to_ne_bytes(),
            &self.service.to_ne_bytes(),
            &[self.sl],
            &self.padding,
        ]);
        field(&bytes, 0)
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
            Self::Ud(addr) => join(&[&addr.to_bytes()]),
        }
    }

    /// The `addr_format` that names this layout.
    pub fn format(self) -> u32 {
        match self {
            Self::Sock(addr) => addr.format(),
            Self::Ud(_) => sys::FI_ADDR_IB_UD,
        }
    }
}

/// The `N` bytes at `offset`, which the caller knows to be there.
#[inline(always)]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[offset..offset + N]);
    field
}

fn join(fields: &[&[u8]]) -> Bytes {
    fields.iter().flat_map(|field| field.iter().copied()).collect()
}
