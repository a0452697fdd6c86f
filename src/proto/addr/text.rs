//! The `FI_ADDR_STR` form of each address: what `fi_av_straddr` prints and a node may be.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::{Address, Gid, IbAddr, SockAddr, UdAddr};
use crate::base::error::Error;
use crate::base::number::{digits, integer};

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Display for SockAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host(), self.port());
        match self {
            Self::Ip(SocketAddr::V4(addr)) => write!(f, "fi_sockaddr_in://{addr}"),
            Self::Ip(SocketAddr::V6(_)) => write!(f, "fi_sockaddr_in6://[{host}]:{port}"),
            Self::Ib(IbAddr { pkey, sid, scope_id, .. }) => {
                let (space, scope) = (sid >> 16 & 0xfff, scope_id & 0xff);
                write!(f, "fi_sockaddr_ib://[{host}]:{pkey:#x}:{space:#x}:{scope:#x}")?;
                if port == 0 { Ok(()) } else { write!(f, ":{port}") }
            }
        }
    }
}

impl fmt::Display for UdAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gid, qpn, lid, pkey, sl, .. } = self;
        write!(f, "fi_addr_ib_ud://{gid}:{qpn:x}/{lid:x}/{pkey:x}/{sl:x}")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sock(addr) => addr.fmt(f),
            Self::Ud(addr) => addr.fmt(f),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (scheme, rest) = text.split_once("://").ok_or(Error::INVAL)?;
        // No key after the question mark means anything to this provider.
        let rest = rest.split_once('?').map_or(rest, |(address, _)| address);
        let ipv4 = || ip(rest, Ipv4Addr::UNSPECIFIED.into());
        let ipv6 = || ip(rest, Ipv6Addr::UNSPECIFIED.into());
        match scheme.to_ascii_lowercase().as_str() {
            "fi_sockaddr" | "fi_sockaddr_ip" => ipv4().or_else(ipv6).map(Self::Sock),
            "fi_sockaddr_in" => ipv4().map(Self::Sock),
            "fi_sockaddr_in6" => ipv6().map(Self::Sock),
            "fi_sockaddr_ib" => ib(rest).map(Self::Sock),
            "fi_addr_ib_ud" => ud(rest).map(Self::Ud),
            _ => None,
        }
        .ok_or(Error::INVAL)
    }
}

/// `host:port` in the family of `any`, where either part may be left out.
fn ip(text: &str, any: IpAddr) -> Option<SockAddr> {
    let text = text.split_once('/').map_or(text, |(address, _)| address);
    let addr: SocketAddr = match text.strip_prefix(':') {
        Some(port) => (any, port.parse().ok()?).into(),
        None => text.parse().or_else(|_| format!("{text}:0").parse()).ok()?,
    };
    (addr.is_ipv4() == any.is_ipv4()).then_some(SockAddr::Ip(addr))
}

/// `[gid]:pkey:port space:scope`, then perhaps `:port`.
fn ib(text: &str) -> Option<SockAddr> {
    let (host, rest) = text.strip_prefix('[')?.split_once("]:")?;
    let numbers: Vec<u16> = rest.split(':').map(integer).collect::<Option<_>>()?;
    let (pkey, space, scope, port) = match numbers[..] {
        [pkey, space, scope] => (pkey, space, scope, 0),
        [pkey, space, scope, port] => (pkey, space, scope, port),
        _ => return None,
    };
    Some(SockAddr::Ib(IbAddr {
        gid: gid(host)?,
        pkey,
        flowinfo: 0,
        sid: u64::from(space) << 16 | u64::from(port),
        sid_mask: if space == 0 { 0xffff } else { u64::MAX },
        scope_id: scope.into(),
    }))
}

/// `gid:qpn/lid/pkey/sl`, in hexadecimal.
fn ud(text: &str) -> Option<UdAddr> {
    let (host, rest) = text.rsplit_once(':')?;
    let [qpn, lid, pkey, sl] = rest.split('/').collect::<Vec<_>>()[..] else { return None };
    Some(UdAddr {
        gid: gid(host)?,
        qpn: digits(qpn, 16)?,
        lid: digits(lid, 16)?,
        pkey: digits(pkey, 16)?,
        sl: digits(sl, 16)?,
        ..UdAddr::default()
    })
}

fn gid(text: &str) -> Option<Gid> {
    text.parse().ok().map(|ip: Ipv6Addr| Gid(ip.octets()))
}
