//! Address handles, one for each remote port however many endpoints it has.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::address_handle::{AddressHandles, Route};
use crate::object::domain::Domain;
use crate::proto::addr::{Gid, Key, UdAddr};

/// The part of an address that a handle stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Destination {
    pub gid: Gid,
    pub lid: u16,
    pub sl: u8,
}

impl Destination {
    fn hash(&self) -> u64 {
        let key = Key::of_gid(self.gid.bits(), u32::from(self.lid) << 8 | u32::from(self.sl));
        super::index::hash(key)
    }
}

struct Shared {
    destination: Destination,
    users: u32,
}

pub struct Handles {
    all: AddressHandles<Shared>,
    /// The keys of those that have users, by destination.
    in_use: HashTable<u32>,
    /// Those that lost their last user, in a ring. An inject has no completion to wait for
    /// before `fi_av_remove`, and some devices look at the handle only when they send. So a handle
    /// is destroyed only after many more have come here. None is used again: on RoCE it holds the
    /// MAC address that the peer had when it was made.
    retired: [Option<u32>; Self::MOST_RETIRED],
    oldest_retired: usize,
    source: SourceGid,
}

impl Handles {
    const MOST_RETIRED: usize = 256;

    pub fn new(domain: &Domain) -> Self {
        // SAFETY: endpoints and leases keep the AV open, and fi_av(3) forbids sending to an address
        // that has been removed.
        let all = unsafe { AddressHandles::new(&domain.pd) };
        Self {
            all,
            in_use: HashTable::new(),
            retired: [None; _],
            oldest_retired: 0,
            source: SourceGid::default(),
        }
    }

    /// The key of a handle for `address`, and the route, which is valid until well after
    /// [`Self::release`].
    pub fn acquire(&mut self, domain: &Domain, address: &UdAddr) -> Result<(u32, Route)> {
        let UdAddr { gid, lid, sl, qpn, .. } = *address;
        let (Self { all, in_use, source, .. }, destination) = (self, Destination { gid, lid, sl });
        let rehash = |&key: &u32| all[key].destination.hash();
        in_use.try_reserve(1, rehash)?;
        match in_use.entry(destination.hash(), |&key| all[key].destination == destination, rehash) {
            Entry::Occupied(found) => {
                all[*found.get()].users += 1;
                Ok((*found.get(), all.route(*found.get(), qpn)))
            }
            Entry::Vacant(vacant) => {
                let created =
                    all.create(path(domain, address, source)?, Shared { destination, users: 1 });
                let key = created.map_err(|error| no_path(address, error))?;
                vacant.insert(key);
                Ok((key, all.route(key, qpn)))
            }
        }
    }

    pub fn destination(&self, key: u32) -> Destination {
        self.all[key].destination
    }

    pub fn release(&mut self, key: u32) {
        self.all[key].users -= 1;
        if self.all[key].users > 0 {
            return;
        }
        let hash = self.destination(key).hash();
        if let Ok(entry) = self.in_use.find_entry(hash, |&other| other == key) {
            entry.remove();
        }
        if let Some(oldest) = self.retired[self.oldest_retired].replace(key) {
            self.all.destroy(oldest);
        }
        self.oldest_retired = (self.oldest_retired + 1) % Self::MOST_RETIRED;
    }
}

/// Where the domain's GID is in the port's table, and when it was last seen there. It moves when
/// addresses come and go. Asking is a system call, so an answer serves for a tick of the clock.
#[derive(Default)]
struct SourceGid(Option<(Timespec, u8)>);

impl SourceGid {
    fn index(&mut self, Domain { port, pd, .. }: &Domain) -> Result<u8> {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        if self.0.is_none_or(|(seen, _)| seen != now) {
            self.0 = port.current_gid_index(pd.context()).map(|index| (now, index));
        }
        self.0.map(|(_, index)| index).ok_or_else(|| {
            let gid = port.gid;
            refuse!(
                FI_LOG_AV,
                Error::ADDRNOTAVAIL,
                "the port has lost GID {gid}: open a new domain"
            )
        })
    }
}

#[cold]
fn no_path(UdAddr { gid, lid, .. }: &UdAddr, error: Error) -> Error {
    let hint = if error == Error::NOMEM { "" } else { "; is the peer reachable?" };
    refuse!(FI_LOG_AV, error, "no path to GID {gid}, LID {lid}: {error}{hint}")
}

fn family(gid: Gid) -> &'static str {
    if gid.is_ipv4() { "IPv4" } else { "IPv6" }
}

fn path(domain: &Domain, address: &UdAddr, source: &mut SourceGid) -> Result<sys::ibv_ah_attr> {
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
    // On RoCE v1 an IPv4 group has an IPv6 multicast GID.
    if port.ethernet && port.gid.is_ipv4() != address.gid.is_ipv4() && !address.gid.is_multicast() {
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
        sgid_index: source.index(domain)?,
        hop_limit: 64,
        traffic_class: domain.info.type_of_service().unwrap_or(0),
    };
    Ok(sys::ibv_ah_attr {
        grh,
        dlid: address.lid,
        sl: address.sl,
        is_global: global.into(),
        port_num: port.number,
        ..Default::default()
    })
}
