//! Address handles, which the endpoints of a remote port share.
//!
//! Only so many ports are listed, since a larger table would miss the processor's cache at every
//! insertion. The endpoints of any further port share a handle if they are inserted in a row, as
//! a job's ranks usually are.

use hashbrown::HashTable;
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::address_handle::{AddressHandles, Route};
use crate::object::domain::Domain;
use crate::proto::addr::{Gid, Key, UdAddr};

/// The part of an address that a handle stands for. It is whole words, as a copy of a value that was
/// just written in smaller parts stalls the processor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Destination {
    /// The GID, as a [`Key`] has it.
    host: [u64; 2],
    /// The service level, above the LID.
    link: u32,
}

impl Destination {
    #[inline(always)]
    fn of(address: &UdAddr) -> Self {
        let link = u32::from(address.sl) << 16 | u32::from(address.lid);
        Self { host: Key::of_gid(address.gid.bits(), 0).host, link }
    }

    /// The GID, the LID and the service level.
    pub fn parts(self) -> (Gid, u16, u8) {
        let gid = u128::from(self.host[1]) << 64 | u128::from(self.host[0]);
        (Gid(gid.to_ne_bytes()), self.link as u16, (self.link >> 16) as u8)
    }

    #[inline(always)]
    fn hash(self) -> u64 {
        super::index::hash(Key { host: self.host, number: self.link })
    }
}

struct Shared {
    host: [u64; 2],
    link: u32,
    users: u32,
}

impl Shared {
    fn destination(&self) -> Destination {
        Destination { host: self.host, link: self.link }
    }
}

pub struct Handles {
    all: AddressHandles<Shared>,
    /// Some that have users: the hash of the destination, and the key.
    listed: HashTable<(u64, u32)>,
    /// The key of the last one made, while it has users.
    newest: Option<u32>,
    /// Those that lost their last user, in a ring. An inject has no completion to wait for
    /// before `fi_av_remove`, and some devices look at the handle only when they send. So a handle
    /// is destroyed only after many more have come here. None is used again: on RoCE it holds the
    /// MAC address that the peer had when it was made.
    retired: [Option<u32>; Self::MOST_RETIRED],
    oldest_retired: usize,
    source: Source,
}

impl Handles {
    const MOST_LISTED: usize = 3000;
    const MOST_RETIRED: usize = 256;

    pub fn new(domain: &Domain) -> Self {
        // SAFETY: endpoints and leases keep the AV open, and fi_av(3) forbids sending to an address
        // that has been removed.
        let all = unsafe { AddressHandles::new(&domain.pd) };
        Self {
            all,
            listed: HashTable::new(),
            newest: None,
            retired: [None; _],
            oldest_retired: 0,
            source: Source { gid: None, traffic_class: domain.info.type_of_service().unwrap_or(0) },
        }
    }

    /// The key of a handle for `address`, and the route, which is valid until well after
    /// [`Self::release`].
    #[inline(always)]
    pub fn acquire(&mut self, domain: &Domain, address: &UdAddr) -> Result<(u32, Route)> {
        let (Self { all, listed, newest, source, .. }, qpn) = (self, address.qpn);
        let destination @ Destination { host, link } = Destination::of(address);
        let hash = destination.hash();
        let leads_there = |&key: &u32| all[key].destination() == destination;
        let find = || listed.find(hash, |(own, key)| *own == hash && leads_there(key));
        if let Some(key) = newest.filter(leads_there).or_else(|| Some(find()?.1)) {
            all[key].users += 1;
            return Ok((key, all.route(key, qpn)));
        }
        let lists = listed.len() < Self::MOST_LISTED;
        listed.try_reserve(lists.into(), |&(hash, _)| hash)?;
        let shared = Shared { host, link, users: 1 };
        let created = all.create(&mut path(domain, address, source)?, shared, qpn);
        let (key, route) = created.map_err(|error| no_path(address, error))?;
        if lists {
            listed.insert_unique(hash, (hash, key), |&(hash, _)| hash);
        }
        *newest = Some(key);
        Ok((key, route))
    }

    pub fn destination(&self, key: u32) -> Destination {
        self.all[key].destination()
    }

    pub fn release(&mut self, key: u32) {
        self.all[key].users -= 1;
        if self.all[key].users > 0 {
            return;
        }
        let hash = self.destination(key).hash();
        self.newest.take_if(|newest| *newest == key);
        if let Ok(entry) = self.listed.find_entry(hash, |&(_, other)| other == key) {
            entry.remove();
        }
        if let Some(oldest) = self.retired[self.oldest_retired].replace(key) {
            self.all.destroy(oldest);
        }
        self.oldest_retired = (self.oldest_retired + 1) % Self::MOST_RETIRED;
    }
}

/// Our end of every path.
struct Source {
    /// When the domain's GID was last seen in the port's table, and where. It moves when addresses
    /// come and go. Asking is a system call, so an answer serves for a tick of the clock.
    gid: Option<(Timespec, u8)>,
    traffic_class: u8,
}

impl Source {
    #[inline(always)]
    fn gid_index(&mut self, Domain { port, pd, .. }: &Domain) -> Result<u8> {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        if self.gid.is_none_or(|(seen, _)| seen != now) {
            self.gid = port.current_gid_index(pd.context()).map(|index| (now, index));
        }
        self.gid.map(|(_, index)| index).ok_or_else(|| {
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

#[inline(always)]
fn path(domain: &Domain, address: &UdAddr, source: &mut Source) -> Result<sys::ibv_ah_attr> {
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
        sgid_index: source.gid_index(domain)?,
        hop_limit: 64,
        traffic_class: source.traffic_class,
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
