//! What the provider offers: discovery, `fi_getinfo`, and the checks of an info that comes back.

mod attr;
mod caps;
pub mod layers;
mod limits;
pub mod local;
mod mismatch;
mod offer;
mod route;
mod search;
mod target;
#[cfg(test)]
mod tests;

pub use crate::device::nic::{Nic, Pci};
pub use crate::device::port::Port;
pub use attr::{DomainAttr, EpAttr, EpType, FabricAttr, Info, RxAttr, TxAttr, version};
pub use mismatch::{Checked, at_most};
pub use search::{Query, search};
pub use target::is_sockaddr_format;

use crate::device::inventory::Inventory;
use attr::ANY_DOMAIN;
use offer::Offer;
use target::Target;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::base::settings;
use crate::proto::addr::{Address, SockAddr};

/// Frees what discovery remembers.
pub fn forget() {
    Inventory::forget();
}

/// The endpoint type and the port that an info's domain name and source address mean.
pub fn locate(info: &Info) -> Result<(EpType, Port)> {
    let inventory = Inventory::cached();
    let name = info.domain.name.as_deref().filter(|&name| name != ANY_DOMAIN);
    let named = |port: &Port, kind: EpType| {
        name.map(|name| name.eq_ignore_ascii_case(&kind.domain_name(port)))
    };
    let kind = info.ep.kind.unwrap_or_else(|| {
        let datagrams = matches!(info.src, Some(Address::Ud(_)))
            || inventory.known_ports().any(|port| named(port, EpType::Dgram) == Some(true));
        if datagrams { EpType::Dgram } else { EpType::Msg }
    });
    let mut ports = inventory.known_ports().filter(|port| named(port, kind) != Some(false));
    let port = match (kind, info.src) {
        // rdma_cm has the last word on a source address, when it is bound.
        (EpType::Msg | EpType::Rdm, Some(Address::Sock(src))) => {
            ports.clone().find(|port| port.owns(src)).or_else(|| ports.next()).cloned()
        }
        (EpType::Msg | EpType::Rdm, None) => ports.next().cloned(),
        (EpType::Dgram, Some(Address::Ud(src))) if !src.gid.is_zero() => {
            ports.find_map(|port| port.sending_from(|gid| gid == src.gid))
        }
        (EpType::Dgram, Some(Address::Ud(_)) | None) => {
            ports.find(|port| !port.gid.is_zero()).cloned()
        }
        _ => None,
    };
    port.map(|port| (kind, port)).ok_or_else(|| {
        let (name, src) = (name.unwrap_or("any"), info.src.map_or("any".into(), |src| src.to_string()));
        refuse!(
            FI_LOG_DOMAIN,
            Error::INVAL,
            "no active port has {kind} with domain {name} and source {src}: use a result of fi_getinfo"
        )
    })
}

/// The attributes of an endpoint or a shared context: `info`, with defaults for its zeroes.
pub fn complete(kind: EpType, port: &Port, info: &Info) -> Result<Info> {
    let offer = Offer { kind, port, settings: settings::get() };
    offer.endpoint(info).map_err(|reason| refuse!(FI_LOG_EP_CTRL, Error::INVAL, "{reason}"))
}

/// The info of an `FI_CONNREQ` that reached `listener` through `device`, but for its handle.
pub fn for_request(listener: &Info, device: &str, local: SockAddr, peer: SockAddr) -> Result<Info> {
    let mut inventory = Inventory::cached();
    // A listener on every device also hears of one that came up later.
    if !inventory.excludes(device) && !inventory.known_ports().any(|port| port.device == device) {
        inventory = Inventory::current(true);
    }
    let mut ports = inventory.known_ports().filter(|port| port.device == device);
    let port = ports.clone().find(|port| port.owns(local)).or_else(|| ports.next());
    let mut info = port
        .ok_or_else(|| "the device is left out by the settings, or has no active port".into())
        .and_then(|port| {
            Offer { kind: EpType::Msg, port, settings: settings::get() }.inherit(listener)
        })
        .map_err(|reason| {
            refuse!(FI_LOG_EQ, Error::NODATA, "cannot take a connection on {device}: {reason}")
        })?;
    (info.addr_format, info.local_only) = (local.format(), false);
    (info.src, info.dest) = (Some(Address::Sock(local)), Some(Address::Sock(peer)));
    info.fabric.prov_name = Some(settings::provider_name().to_string_lossy().into_owned());
    Ok(info)
}

/// The address of a peer's node and service, for `fi_av_insertsvc`.
pub fn resolve(
    kind: EpType,
    port: &Port,
    addr_format: u32,
    node: Option<&str>,
    service: Option<&str>,
) -> Result<Address> {
    let refused = |error: Error, reason: String| refuse!(FI_LOG_AV, error, "{reason}");
    let target = Target::parse(node, service, false).map_err(|why| refused(Error::INVAL, why))?;
    if target.is_empty() {
        return Err(refused(Error::INVAL, "give a node, a service or both".into()));
    }
    if kind == EpType::Dgram {
        let found = target.datagram_address();
        return found.map(Address::Ud).map_err(|error| refused(error, route::unnamed(error)));
    }
    let addr = target.socket_addresses(addr_format).map_err(|why| refused(Error::NODATA, why))?[0];
    // As in `fi_getinfo`, this host is reached at the port's own address.
    let here = (addr.is_wildcard() || local::is_this_host(addr)) && !port.owns(addr);
    let own = port.connection_addresses().find(|own| here && own.format() == addr.format());
    Ok(Address::Sock(own.map_or(addr, |own| own.with_port(addr.port()))))
}
