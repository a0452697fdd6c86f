//! Address handles, one for each remote port however many endpoints it has.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::addr::{Gid, UdAddr};
use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::log::refuse;
use crate::sys;
use crate::verbs::qp::{AddressHandle, Route};

type Destination = (Gid, u16, u8);

fn destination(address: &UdAddr) -> Destination {
    (address.gid, address.lid, address.sl)
}

#[derive(Default)]
pub struct Handles {
    open: FxHashMap<Destination, Shared>,
    /// Handles that lost their last user, oldest first. An inject has no completion to wait for
    /// before `fi_av_remove`, and some devices look at the handle only when they send. So a handle
    /// is destroyed only after many more have come here.
    idle: VecDeque<Destination>,
}

struct Shared {
    handle: AddressHandle,
    users: u32,
    /// How often it stands in `idle`.
    idle: u32,
}

impl Handles {
    const MOST_IDLE: usize = 256;

    /// The route to `address`. It is valid until well after [`Self::release`].
    pub fn acquire(&mut self, domain: &Domain, address: &UdAddr) -> Result<Route> {
        let shared = match self.open.entry(destination(address)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Shared { handle: create(domain, address)?, users: 0, idle: 0 })
            }
        };
        shared.users += 1;
        Ok(shared.handle.route(address.qpn))
    }

    pub fn release(&mut self, address: &UdAddr) {
        let Some(shared) = self.open.get_mut(&destination(address)) else { return };
        shared.users -= 1;
        if shared.users == 0 {
            shared.idle += 1;
            self.idle.push_back(destination(address));
        }
        if self.idle.len() > Self::MOST_IDLE
            && let Some(oldest) = self.idle.pop_front()
            && let Entry::Occupied(mut entry) = self.open.entry(oldest)
        {
            entry.get_mut().idle -= 1;
            if (entry.get().users, entry.get().idle) == (0, 0) {
                entry.remove();
            }
        }
    }
}

fn family(gid: Gid) -> &'static str {
    if gid.ip().is_ipv4() { "IPv4" } else { "IPv6" }
}

fn create(domain: &Domain, address: &UdAddr) -> Result<AddressHandle> {
    let port = &domain.port;
    // As stock does, send a GRH whenever the peer has a GID.
    let global = address.gid.0[8..] != [0; 8];
    let missing = match port.ethernet || port.grh_required {
        true if !global => Some("GID"),
        _ => (!port.ethernet && address.lid == 0).then_some("LID"),
    };
    if let Some(part) = missing {
        return Err(refuse!(
            FI_LOG_AV,
            Error::INVAL,
            "the address has no {part}: is it of this fabric?"
        ));
    }
    if port.ethernet && family(port.gid) != family(address.gid) {
        return Err(refuse!(
            FI_LOG_AV,
            Error::ADDRNOTAVAIL,
            "GID family mismatch: the peer's GID {} is {} and ours, {} at index {}, is {}; set \
             FI_VERBS_GID_IDX so that both use GIDs of one family",
            address.gid,
            family(address.gid),
            port.gid,
            port.gid_index,
            family(port.gid)
        ));
    }
    let grh = sys::ibv_global_route {
        dgid: sys::ibv_gid { raw: address.gid.0 },
        flow_label: 0,
        sgid_index: port.gid_index,
        hop_limit: 64,
        traffic_class: domain.info.type_of_service().unwrap_or(0),
    };
    let attr = sys::ibv_ah_attr {
        grh,
        dlid: address.lid,
        sl: address.sl,
        is_global: global.into(),
        port_num: port.number,
        ..Default::default()
    };
    AddressHandle::new(&domain.pd, attr).map_err(|error| {
        let (gid, lid) = (address.gid, address.lid);
        refuse!(
            FI_LOG_AV,
            error,
            "no path to GID {gid}, LID {lid}: {error}; is the peer reachable?"
        )
    })
}
