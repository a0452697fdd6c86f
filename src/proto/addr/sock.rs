//! Socket addresses of the three families that rdma_cm takes.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Bytes, Gid, Key, bytes_of, format};
use crate::base::error::{Error, Result};

const INET: u16 = libc::AF_INET as u16;
const INET6: u16 = libc::AF_INET6 as u16;
const IB: u16 = 27;
const RDMA_PS_IB: u64 = 0x13f;

/// `struct sockaddr_in`: family, port, address, zeros.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct InLayout(u16, U16, [u8; 4], [u8; 8]);

/// `struct sockaddr_in6`: family, port, flow, address, scope.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct In6Layout(u16, U16, u32, [u8; 16], u32);

/// `struct sockaddr_ib`: family, P_Key, flow, GID, then service ID, its mask and scope.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct IbLayout(u16, U16, U32, Gid, [U64; 3]);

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
            INET => Some(size_of::<InLayout>()),
            INET6 => Some(size_of::<In6Layout>()),
            IB => Some(size_of::<IbLayout>()),
            _ => None,
        }
    }

    /// Reads the address that `bytes` starts with. An unknown family or too few bytes for it
    /// is `FI_EINVAL`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        fn read<T: FromBytes>(bytes: &[u8]) -> Result<T> {
            Ok(T::read_from_prefix(bytes).map_err(|_| Error::INVAL)?.0)
        }
        match read(bytes)? {
            INET => read(bytes).map(|InLayout(_, port, ip, _)| Self::Ip((ip, port.get()).into())),
            INET6 => read(bytes).map(|In6Layout(_, port, flowinfo, ip, scope_id)| {
                Self::Ip(SocketAddrV6::new(ip.into(), port.get(), flowinfo, scope_id).into())
            }),
            IB => read(bytes).map(|IbLayout(_, pkey, flowinfo, gid, rest)| {
                let (pkey, flowinfo) = (pkey.get(), flowinfo.get());
                let [sid, sid_mask, scope_id] = rest.map(U64::get);
                Self::Ib(IbAddr { gid, pkey, flowinfo, sid, sid_mask, scope_id })
            }),
            _ => Err(Error::INVAL),
        }
    }

    pub fn to_bytes(self) -> Bytes {
        let (port, host) = (self.port().into(), self.host());
        match self {
            Self::Ip(SocketAddr::V4(v4)) => {
                bytes_of(&InLayout(INET, port, v4.ip().octets(), [0; 8]))
            }
            Self::Ip(SocketAddr::V6(v6)) => {
                bytes_of(&In6Layout(INET6, port, v6.flowinfo(), host.0, v6.scope_id()))
            }
            Self::Ib(IbAddr { gid, pkey, flowinfo, sid, sid_mask, scope_id }) => {
                let rest = [sid, sid_mask, scope_id].map(U64::new);
                bytes_of(&IbLayout(IB, pkey.into(), flowinfo.into(), gid, rest))
            }
        }
    }

    pub fn to_storage(self) -> Storage {
        let bytes = self.to_bytes();
        Storage(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
    }

    /// The address that stands for every local one of `format`'s family, IPv4 if it names none.
    pub fn wildcard(format: u32) -> Self {
        match format {
            format::SOCKADDR_IB => Self::Ib(IbAddr::default()).with_port(0),
            format::SOCKADDR_IN6 => IpAddr::from([0u8; 16]).into(),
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
                addr.sid = RDMA_PS_IB << 16 | u64::from(port);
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

    /// The host and the port, which is all that tells two peers apart.
    pub fn key(self) -> Key {
        Key::of_gid(self.host().bits(), self.port().into())
    }

    /// The `addr_format` that names this family.
    pub fn format(self) -> u32 {
        match self {
            Self::Ip(SocketAddr::V4(_)) => format::SOCKADDR_IN,
            Self::Ip(SocketAddr::V6(_)) => format::SOCKADDR_IN6,
            Self::Ib(_) => format::SOCKADDR_IB,
        }
    }
}

impl From<IpAddr> for SockAddr {
    fn from(ip: IpAddr) -> Self {
        Self::Ip((ip, 0).into())
    }
}
