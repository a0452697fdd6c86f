//! A node and a service, parsed and then looked up.

use std::net::{IpAddr, ToSocketAddrs};

use super::mismatch::Checked;
use crate::base::error::Result;
use crate::device::names;
use crate::ffi::os::host;
use crate::ffi::sys;
use crate::proto::addr::{Address, SockAddr, UdAddr};

/// `FI_SOCKADDR_IP`, from libfabric 2.3: IPv4 or IPv6.
const SOCKADDR_IP: u32 = 17;

/// Whether a program that asked for `format` can take `addr`.
pub fn suits(format: u32, addr: SockAddr) -> bool {
    match format {
        sys::FI_FORMAT_UNSPEC | sys::FI_SOCKADDR => true,
        SOCKADDR_IP => matches!(addr, SockAddr::Ip(_)),
        _ => format == addr.format(),
    }
}

/// An `addr_format` by name.
pub fn format_name(format: u32) -> String {
    match format {
        sys::FI_SOCKADDR => "FI_SOCKADDR".into(),
        sys::FI_SOCKADDR_IN => "FI_SOCKADDR_IN".into(),
        sys::FI_SOCKADDR_IN6 => "FI_SOCKADDR_IN6".into(),
        sys::FI_SOCKADDR_IB => "FI_SOCKADDR_IB".into(),
        sys::FI_ADDR_IB_UD => "FI_ADDR_IB_UD".into(),
        sys::FI_ADDR_STR => "FI_ADDR_STR".into(),
        SOCKADDR_IP => "FI_SOCKADDR_IP".into(),
        other => format!("another provider's format, {other}"),
    }
}

pub fn is_sockaddr_format(format: u32) -> bool {
    format <= sys::FI_SOCKADDR_IB || format == SOCKADDR_IP
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node<'a> {
    /// `*`.
    Any,
    /// A host name or a numeric IP address.
    Host(&'a str),
    Address(Address),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target<'a> {
    pub node: Option<Node<'a>>,
    pub port: Option<u16>,
}

impl<'a> Target<'a> {
    pub fn parse(node: Option<&'a str>, service: Option<&str>, numeric: bool) -> Checked<Self> {
        Ok(Self {
            node: given(node).map(|node| parse_node(node, numeric)).transpose()?,
            port: given(service)
                .filter(|&service| service != "*")
                .map(parse_service)
                .transpose()?,
        })
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// The node's socket addresses that suit `format`, with the service as port, IPv4 first.
    /// No node is the wildcard address of either family.
    pub fn socket_addresses(self, format: u32) -> Checked<Vec<SockAddr>> {
        let mut found = match self.node {
            None | Some(Node::Any) => [format, sys::FI_SOCKADDR_IN6].map(SockAddr::wildcard).into(),
            Some(Node::Address(Address::Sock(addr))) => vec![addr],
            Some(Node::Address(Address::Ud(_))) => Vec::new(),
            Some(Node::Host(host)) => (host, 0)
                .to_socket_addrs()
                .map_err(|error| format!("node {host:?}: {error}"))?
                .map(SockAddr::Ip)
                .collect(),
        };
        found.retain(|&addr| suits(format, addr));
        found.sort_by_key(|addr| addr.format());
        if found.is_empty() {
            return Err("the node has no socket address in the addr_format asked for".into());
        }
        Ok(found.into_iter().map(|addr| self.port.map_or(addr, |p| addr.with_port(p))).collect())
    }

    /// The datagram endpoint or multicast group that is meant. With no node, it is on this host.
    pub fn datagram_address(self) -> Result<UdAddr> {
        let (host, port) = match self.node {
            Some(Node::Address(Address::Ud(addr))) => return Ok(addr),
            Some(Node::Address(Address::Sock(addr))) => (addr.host().ip().to_string(), addr.port()),
            Some(Node::Host(host)) => (host.into(), 0),
            None | Some(Node::Any) => ("localhost".into(), 0),
        };
        match numeric_ip(&host).filter(IpAddr::is_multicast) {
            Some(ip) => {
                Ok(UdAddr { gid: ip.into(), qpn: UdAddr::MULTICAST_QPN, ..UdAddr::default() })
            }
            None => names::query(&host, self.port.unwrap_or(port)),
        }
    }
}

fn given(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

/// An IP address, less any `%zone`.
fn numeric_ip(host: &str) -> Option<IpAddr> {
    host.split('%').next()?.parse().ok()
}

fn parse_node(node: &str, numeric: bool) -> Checked<Node<'_>> {
    if node == "*" {
        return Ok(Node::Any);
    }
    let bracketed = node.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Some(ip) = bracketed.filter(|ip| numeric_ip(ip).is_some()) {
        return Ok(Node::Host(ip));
    }
    // Stock takes an InfiniBand socket address without its scheme too.
    let scheme = if node.starts_with('[') { "fi_sockaddr_ib://" } else { "" };
    if node.contains("://") || !scheme.is_empty() {
        let address = format!("{scheme}{node}").replacen("://*:", "://:", 1).parse();
        return address.map(Node::Address).map_err(|_| format!("node {node:?} is malformed"));
    }
    if numeric && numeric_ip(node).is_none() {
        return Err(format!("node {node:?} is not numeric, as FI_NUMERICHOST says it is"));
    }
    Ok(Node::Host(node))
}

/// Only a name goes to the C library, which would wrap a number that is too large.
fn parse_service(service: &str) -> Checked<u16> {
    let named = service.starts_with(|first: char| first.is_ascii_alphabetic());
    if named { host::service_port(service) } else { service.parse().ok() }
        .ok_or_else(|| format!("service {service:?} is neither a port number nor a known name"))
}
