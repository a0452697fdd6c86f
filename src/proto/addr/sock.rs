//! Socket addresses of the three families that rdma_cm takes.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use super::{Bytes, Gid, field, join};
use crate::base::error::{Error, Result};
use crate::ffi::sys;

const INET: u16 = libc::AF_INET as u16;
const INET6: u16 = libc::AF_INET6 as u16;
const IB: u16 = 27;

/// `struct sockaddr_ib`, in host byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IbAddr {
    pub gid: Gid,
    pub pkey: u16,
    pub flowinfo: u32,
    /// The port space, above a 16-bit port.
    pub sid: u64,
    pub sid_mask: u64,
    pub scope_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SockAddr {
    Ip(SocketAddr),
    Ib(IbAddr),
}

/// Bytes aligned as `struct sockaddr_storage` is, for calls that take a `struct sockaddr *`.
#[repr(C, align(8))]
pub struct Storage([u8; size_of::<libc::sockaddr_storage>()]);

impl SockAddr {
    pub fn len_of_family(family: u16) -> Option<usize> {
        match family {
            INET => Some(size_of::<libc::sockaddr_in>()),
            INET6 => Some(size_of::<libc::sockaddr_in6>()),
            IB => Some(size_of::<sys::sockaddr_ib>()),
            _ => None,
        }
    }

    /// Reads the address that `bytes` starts with. An unknown family or too few bytes for it
    /// is `FI_EINVAL`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let family = u16::from_ne_bytes(*bytes.first_chunk().ok_or(Error::INVAL)?);
        Self::len_of_family(family).filter(|&len| len <= bytes.len()).ok_or(Error::INVAL)?;
        let port = u16::from_be_bytes(field(bytes, 2));
        Ok(match family {
            INET => Self::Ip((field::<4>(bytes, 4), port).into()),
            INET6 => {
                let flowinfo = u32::from_ne_bytes(field(bytes, 4));
                let scope_id = u32::from_ne_bytes(field(bytes, 24));
                let ip = field::<16>(bytes, 8).into();
                Self::Ip(SocketAddrV6::new(ip, port, flowinfo, scope_id).into())
            }
            _ => Self::Ib(IbAddr {
                pkey: port,
                flowinfo: u32::from_be_bytes(field(bytes, 4)),
                gid: Gid(field(bytes, 8)),
                sid: u64::from_be_bytes(field(bytes, 24)),
                sid_mask: u64::from_be_bytes(field(bytes, 32)),
                scope_id: u64::from_be_bytes(field(bytes, 40)),
            }),
        })
    }

    pub fn to_bytes(self) -> Bytes {
        match self {
            Self::Ip(SocketAddr::V4(addr)) => join(&[
                &INET.to_ne_bytes(),
                &addr.port().to_be_bytes(),
                &addr.ip().octets(),
                &[0; 8],
            ]),
            Self::Ip(SocketAddr::V6(addr)) => join(&[
                &INET6.to_ne_bytes(),
                &addr.port().to_be_bytes(),
                &addr.flowinfo().to_ne_bytes(),
                &addr.ip().octets(),
                &addr.scope_id().to_ne_bytes(),
            ]),
            Self::Ib(addr) => join(&[
                &IB.to_ne_bytes(),
                &addr.pkey.to_be_bytes(),
                &addr.flowinfo.to_be_bytes(),
                &addr.gid.0,
                &addr.sid.to_be_bytes(),
                &addr.sid_mask.to_be_bytes(),
                &addr.scope_id.to_be_bytes(),
            ]),
        }
    }

    pub fn to_storage(self) -> Storage {
        let bytes = self.to_bytes();
        Storage(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
    }

    /// The address that stands for every local one of `format`'s family, IPv4 if it names none.
    pub fn wildcard(format: u32) -> Self {
        match format {
            sys::FI_SOCKADDR_IB => Self::Ib(IbAddr::default()).with_port(0),
            sys::FI_SOCKADDR_IN6 => IpAddr::from([0u8; 16]).into(),
            _ => IpAddr::from([0u8; 4]).into(),
        }
    }

    /// Out of line, or the compiler runs it on the payload of a `None`, which valgrind reports.
    #[inline(never)]
    pub fn port(self) -> u16 {
        match self {
            Self::Ip(addr) => addr.port(),
            Self::Ib(addr) => (addr.sid & addr.sid_mask) as u16,
        }
    }

    pub fn with_port(mut self, port: u16) -> Self {
        match &mut self {
            Self::Ip(addr) => addr.set_port(port),
            Self::Ib(addr) => {
                addr.sid = u64::from(sys::RDMA_PS_IB) << 16 | u64::from(port);
                addr.sid_mask = u64::MAX;
            }
        }
        self
    }

    pub fn is_wildcard(self) -> bool {
        self.host().ip().is_unspecified()
    }

    /// The host part, with IPv4 mapped into IPv6.
    pub fn host(self) -> Gid {
        match self {
            Self::Ip(addr) => addr.ip().into(),
            Self::Ib(addr) => addr.gid,
        }
    }

    /// The `addr_format` that names this family.
    pub fn format(self) -> u32 {
        match self {
            Self::Ip(SocketAddr::V4(_)) => sys::FI_SOCKADDR_IN,
            Self::Ip(SocketAddr::V6(_)) => sys::FI_SOCKADDR_IN6,
            Self::Ib(_) => sys::FI_SOCKADDR_IB,
        }
    }
}

impl From<IpAddr> for SockAddr {
    fn from(ip: IpAddr) -> Self {
        Self::Ip((ip, 0).into())
    }
}
