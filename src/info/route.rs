//! Turns a request's node, service and address hints into a source and a destination on each
//! port that can serve them.

use super::local::{is_localhost, is_this_host};
use super::mismatch::{Checked, mismatch};
use super::target::{Node, Target, format_name, is_sockaddr_format, suits};
use super::{EpType, Info, Port};
use crate::base::error::Error;
use crate::device::inventory::Inventory;
use crate::device::port::{PARTITION, Reach};
use crate::ffi::os::host;
use crate::ffi::sys;
use crate::proto::addr::{Address, Gid, SockAddr};

pub struct Route<'a> {
    pub port: &'a Port,
    pub src: Address,
    /// `src` stands for the loopback address.
    pub local_only: bool,
    pub dest: Option<Address>,
}

pub struct Router<'a> {
    pub inventory: &'a Inventory,
    pub hints: &'a Info,
    pub target: Target<'a>,
    /// `FI_SOURCE`: the target is the local end.
    pub passive: bool,
}

impl<'a> Router<'a> {
    pub fn routes(&self, kind: EpType) -> Checked<Vec<Route<'a>>> {
        let format = self.hints.addr_format;
        match kind {
            EpType::Msg | EpType::Rdm if is_sockaddr_format(format) => self.connections(kind),
            EpType::Msg | EpType::Rdm => {
                Err(mismatch("addr_format", format_name(format), "FI_SOCKADDR and its families"))
            }
            EpType::Dgram if [sys::FI_FORMAT_UNSPEC, sys::FI_ADDR_IB_UD].contains(&format) => {
                self.datagrams()
            }
            EpType::Dgram => Err(mismatch("addr_format", format_name(format), "FI_ADDR_IB_UD")),
        }
    }

    /// Whether `route` is for a listener on every device, of which stock gives one result.
    pub fn listens_anywhere(&self, route: &Route<'_>) -> bool {
        matches!(route.src, Address::Sock(src) if src.is_wildcard()
            && (src.port() != 0 || self.passive && self.target.port.is_some()))
    }

    fn connections(&self, kind: EpType) -> Checked<Vec<Route<'a>>> {
        let sock = |hint: Option<Address>| match hint {
            Some(Address::Ud(addr)) => Err(mismatch("address", addr, "socket addresses")),
            Some(Address::Sock(addr)) => Ok(Some(addr)),
            None => Ok(None),
        };
        let (src, dest) = (sock(self.hints.src)?, sock(self.hints.dest)?);
        if self.target.is_empty() {
            return self.connect(kind, src, dest);
        }
        // A service alone is a port to listen on, with or without FI_SOURCE.
        if let (None, Some(port), Some(src)) = (self.target.node, self.target.port, src) {
            return self.connect(kind, Some(src.with_port(port)), dest);
        }
        let format = src.or(dest).map_or(self.hints.addr_format, SockAddr::format);
        let attempts = self.target.socket_addresses(format)?.into_iter().map(|addr| {
            match self.passive || self.target.node.is_none() {
                true => self.connect(kind, Some(addr), dest),
                false => self.connect(kind, src, Some(addr)),
            }
        });
        attempts
            .reduce(|first, next| match (first, next) {
                (Ok(none), Ok(next)) if none.is_empty() => Ok(next),
                (first, next) => first.or_else(|reason| next.or(Err(reason))),
            })
            .unwrap_or(Ok(Vec::new()))
    }

    fn connect(
        &self,
        kind: EpType,
        src: Option<SockAddr>,
        dest: Option<SockAddr>,
    ) -> Checked<Vec<Route<'a>>> {
        let format = src.or(dest).map_or(self.hints.addr_format, SockAddr::format);
        if let Some(odd) = src
            .iter()
            .chain(&dest)
            .find(|&&addr| !suits(format, addr) || !suits(self.hints.addr_format, addr))
        {
            return Err(format!("{odd} is not of the family of addr_format or the other address"));
        }
        let local_only = src.is_some_and(|src| {
            self.hints.local_only || is_localhost(src) && !self.is_specific(src)
        });
        let route = |port, local: SockAddr| Route {
            port,
            local_only,
            src: Address::Sock(local.with_port(src.map_or(0, SockAddr::port))),
            dest: dest.map(|dest| match self.is_specific(dest) {
                true => Address::Sock(dest),
                false => Address::Sock(local.with_port(dest.port())),
            }),
        };
        let local = match (src, dest) {
            (Some(src), _) if self.is_specific(src) => Some(src),
            (_, Some(dest)) if self.is_specific(dest) => self.source_for(dest)?,
            _ => None,
        };
        if let Some(local) = local {
            let port = self.inventory.ports().find(|port| port.owns(local));
            let port = port.ok_or_else(|| format!("{local} is not on an RDMA port in use"))?;
            return Ok(vec![route(port, local)]);
        }
        // Peers know an RDM endpoint by its listener's address, so that is never the wildcard.
        let wildcard = src.filter(|src| src.is_wildcard() && dest.is_none() && kind == EpType::Msg);
        // The kernel takes a connection's partition from its source.
        let in_partition = move |own: SockAddr| match (own, dest) {
            (SockAddr::Ib(own), Some(SockAddr::Ib(dest))) => {
                [0, own.pkey & PARTITION].contains(&(dest.pkey & PARTITION))
            }
            _ => true,
        };
        // A listener on `::` takes IPv4 too, so there it is enough for a port to have that.
        let any_ip = wildcard.is_some_and(|any| any.format() == sys::FI_SOCKADDR_IN6);
        let fits = move |&own: &SockAddr| {
            suits(format, own) && in_partition(own) || any_ip && matches!(own, SockAddr::Ip(_))
        };
        let on_port = |port: &'a Port| {
            let own = port.connection_addresses().filter(fits);
            let count = if wildcard.is_some() { 1 } else { usize::MAX };
            own.take(count).map(move |own| route(port, wildcard.unwrap_or(own)))
        };
        Ok(self.inventory.ports().flat_map(on_port).collect())
    }

    fn is_own(&self, addr: SockAddr) -> bool {
        self.inventory.ports().any(|port| port.owns(addr))
    }

    /// Whether `addr` names one interface, and not just this host.
    fn is_specific(&self, addr: SockAddr) -> bool {
        !addr.is_wildcard() && (!is_this_host(addr) || self.is_own(addr))
    }

    /// The local address from which `dest` is reached. Any port may reach a GID.
    fn source_for(&self, dest: SockAddr) -> Checked<Option<SockAddr>> {
        match dest {
            _ if self.is_own(dest) => Ok(Some(dest)),
            SockAddr::Ip(ip) => host::route_source(ip)
                .map(Some)
                .map_err(|error| format!("no route to {dest}: {error}")),
            SockAddr::Ib(_) => Ok(None),
        }
    }

    fn datagrams(&self) -> Checked<Vec<Route<'a>>> {
        let ud = |hint: Option<Address>| match hint {
            Some(Address::Sock(addr)) => Err(mismatch("address", addr, "FI_ADDR_IB_UD")),
            Some(Address::Ud(addr)) => Ok(Some(addr)),
            None => Ok(None),
        };
        let (mut src, mut dest) = (ud(self.hints.src)?.unwrap_or_default(), ud(self.hints.dest)?);
        let mut ports: Vec<&Port> = self.inventory.ports().collect();
        // A GID to send from if the port has it.
        let mut preferred = None;
        match self.target.node {
            Some(Node::Address(Address::Ud(addr))) if self.passive => src = addr,
            Some(_) if self.passive => {
                let local = self.local_address()?;
                if let Some(&owner) = ports.iter().find(|port| port.owns(local)) {
                    (ports, preferred) = (vec![owner], Some(local.host()));
                }
                src.service = local.port();
            }
            Some(_) => dest = Some(self.target.datagram_address().map_err(unnamed)?),
            None => {}
        }
        if self.passive {
            src.service = self.target.port.unwrap_or(src.service);
        }
        let preferred = preferred.or_else(|| self.gid_towards(dest?.gid));
        // As with a connection, the routing table picks the port unless the program has.
        let leads_there = |port: &&Port| port.gids.iter().any(|entry| Some(entry.gid) == preferred);
        if src.gid.is_zero() && self.hints.domain.name.is_none() && ports.iter().any(leads_there) {
            ports.retain(leads_there);
        }
        let routes = ports.into_iter().filter_map(|port| {
            let sender = if src.gid.is_zero() {
                let reach = dest.filter(|_| port.ethernet).map(|dest| Reach::of(dest.gid));
                (port.sending_from(|gid| Some(gid) == preferred))
                    .or_else(|| port.sending_from(|gid| Some(Reach::of(gid)) == reach))
                    .or_else(|| port.sending_from(|_| true))
            } else {
                port.sending_from(|gid| gid == src.gid)
            };
            let src = Address::Ud(sender?.datagram_address(src.service));
            Some(Route { port, src, local_only: false, dest: dest.map(Address::Ud) })
        });
        Ok(routes.collect())
    }

    /// The target's address on this host, one on an RDMA port if there is a choice.
    fn local_address(&self) -> Checked<SockAddr> {
        let all = self.target.socket_addresses(sys::FI_SOCKADDR)?;
        let local = |addr: &&SockAddr| !self.is_specific(**addr) || self.inventory.knows(**addr);
        let first = all.iter().find(|&&addr| self.is_own(addr) && !is_this_host(addr));
        let first = first.or_else(|| all.iter().find(local));
        first.copied().ok_or_else(|| "with FI_SOURCE, the node must be this host".into())
    }

    /// The GID that a datagram for `dest` would leave from, if GIDs are IP addresses.
    fn gid_towards(&self, dest: Gid) -> Option<Gid> {
        self.inventory.ports().find(|port| port.ethernet && !dest.ip().is_multicast())?;
        self.source_for(dest.ip().into()).ok()?.map(SockAddr::host)
    }
}

pub fn unnamed(error: Error) -> String {
    format!("the node's name server gives no endpoint for this service: {error}")
}

/// Why `port` has no route, when the request as such was sound.
pub fn explain(kind: EpType, port: &Port) -> &'static str {
    match kind {
        EpType::Msg | EpType::Rdm if port.addresses.is_empty() => {
            "no IP address: give its interface one, and check FI_RUSTVERBS_IFACE and FI_VERBS_IFACE"
        }
        EpType::Dgram if port.abilities.iwarp => "iWARP has no datagrams",
        EpType::Dgram if !port.abilities.datagrams => "the driver gives programs no UD queue pairs",
        EpType::Dgram if port.gids.is_empty() => {
            "no GID: check FI_RUSTVERBS_GID_IDX and FI_VERBS_GID_IDX against ibv_devinfo -v"
        }
        _ => "no address of it fits the source, destination and addr_format asked for",
    }
}
