//! The address vector: indices to routes for sending, and source addresses back to indices.
//!
//! Both `FI_AV_MAP` and `FI_AV_TABLE` give table indices. The data path reads without a lock.

mod entries;
mod growing;
mod handles;
pub mod index;
mod routes;
pub mod sequence;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::entries::Entries;
use self::index::{Index, Key};
use self::routes::Routes;
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::address_handle::Route;
use crate::info::EpType;
use crate::object::domain::Domain;
use crate::proto::addr::{Address, SockAddr, UdAddr};

pub struct Av {
    routes: Routes,
    index: Index,
    /// The kind of its addresses. A domain serves both kinds, so the first use decides.
    kind: OnceLock<EpType>,
    writer: Mutex<Writer>,
    pub domain: Arc<Domain>,
}

struct Writer {
    table: Entries,
    /// How many keys the index holds. It is only kept once an endpoint has asked for sources.
    indexed: Option<usize>,
}

/// A route that has no entry, such as a multicast group's. It stays valid until well after the drop.
pub struct Lease {
    pub route: Route,
    key: u32,
    av: Arc<Av>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.av.writer.lock().table.handles.release(self.key);
    }
}

/// The key of a connected peer.
pub fn peer_key(peer: &SockAddr) -> Key {
    Key::of_gid(peer.host().bits(), peer.port().into())
}

impl Av {
    pub fn open(domain: &Arc<Domain>, attr: &sys::fi_av_attr) -> Result<Self> {
        if attr.type_ > sys::FI_AV_TABLE || attr.rx_ctx_bits != 0 {
            return Err(refuse!(FI_LOG_AV, Error::INVAL, "bad AV type, or rx_ctx_bits is not 0"));
        }
        if !attr.name.is_null() || attr.flags & (sys::FI_EVENT | sys::FI_READ) != 0 {
            return Err(refuse!(
                FI_LOG_AV,
                Error::NOSYS,
                "named and FI_EVENT AVs are not supported"
            ));
        }
        if attr.flags & !sys::FI_SYMMETRIC != 0 {
            return Err(refuse!(FI_LOG_AV, Error::BADFLAGS, "an AV takes only FI_SYMMETRIC"));
        }
        Ok(Self {
            routes: Routes::new(),
            index: Index::new(),
            kind: OnceLock::new(),
            writer: Mutex::new(Writer { table: Entries::new(domain), indexed: None }),
            domain: Arc::clone(domain),
        })
    }

    pub fn kind(&self) -> EpType {
        *self.kind.get_or_init(|| self.domain.kind)
    }

    /// The length of an address in the domain's format.
    pub fn address_len(&self) -> usize {
        match self.kind() {
            EpType::Msg => SockAddr::wildcard(self.domain.info.addr_format).to_bytes().len(),
            EpType::Dgram => UdAddr::LEN,
        }
    }

    pub fn require_kind(&self, kind: EpType) -> Result<()> {
        if *self.kind.get_or_init(|| kind) != kind {
            return Err(refuse!(FI_LOG_AV, Error::INVAL, "the AV is for the other endpoint type"));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn route(&self, entry: sys::fi_addr_t) -> Option<Route> {
        self.routes.get(usize::try_from(entry).ok()?)
    }

    /// The entry of a source, or `FI_ADDR_NOTAVAIL`.
    #[inline(always)]
    pub fn find(&self, threading: impl Threading, key: Key) -> sys::fi_addr_t {
        self.index.find(threading, key)
    }

    /// What [`Self::find`] gives stays the same while this does.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.index.version()
    }

    /// The keys under which packets from `address` can arrive. On InfiniBand that is up to the
    /// sender, which may or may not use a GRH.
    fn keys(&self, address: &Address) -> impl Iterator<Item = Key> + use<> {
        let keys = match address {
            Address::Sock(peer) => [Some(peer_key(peer)), None],
            Address::Ud(ud) => [
                (!ud.gid.is_zero()).then(|| Key::of_gid(ud.gid.bits(), ud.qpn)),
                (!self.domain.port.ethernet).then(|| Key::of_lid(ud.lid, ud.qpn)),
            ],
        };
        keys.into_iter().flatten()
    }

    fn add_keys(&self, total: &mut usize, address: &Address, entry: u32) {
        for key in self.keys(address) {
            *total += 1;
            self.index.insert(key, entry, *total);
        }
    }

    /// Makes [`Self::find`] work from now on.
    pub fn start_index(&self) {
        let Writer { table, indexed } = &mut *self.writer.lock();
        if indexed.is_none() {
            let total = indexed.insert(0);
            for entry in 0..table.end {
                table
                    .get(&self.routes, entry)
                    .inspect(|address| self.add_keys(total, address, entry as u32));
            }
        }
    }

    pub fn insert(&self, address: Address) -> Result<sys::fi_addr_t> {
        let Writer { table, indexed } = &mut *self.writer.lock();
        let entry = table.insert(&self.routes, &self.domain, address)?;
        if let Some(total) = indexed {
            self.add_keys(total, &address, entry as u32);
        }
        Ok(entry as u64)
    }

    /// Removes all of `entries`, or none if one is unknown.
    pub fn remove(&self, entries: &[sys::fi_addr_t]) -> Result<()> {
        let Writer { table, indexed } = &mut *self.writer.lock();
        entries.iter().try_for_each(|&entry| self.address(table, entry).map(drop))?;
        for &entry in entries {
            if let (Some(address), Some(total)) =
                (table.remove(&self.routes, entry as usize), &mut *indexed)
            {
                for key in self.keys(&address) {
                    *total -= 1;
                    self.index.remove(key, entry as u32);
                }
            }
        }
        Ok(())
    }

    fn address(&self, table: &Entries, entry: sys::fi_addr_t) -> Result<Address> {
        let address = usize::try_from(entry).ok().and_then(|entry| table.get(&self.routes, entry));
        address.ok_or_else(|| unknown(entry))
    }

    pub fn lookup(&self, entry: sys::fi_addr_t) -> Result<Address> {
        self.address(&self.writer.lock().table, entry)
    }

    pub fn lease(self: &Arc<Self>, address: &UdAddr) -> Result<Lease> {
        let (key, route) = self.writer.lock().table.handles.acquire(&self.domain, address)?;
        Ok(Lease { route, key, av: Arc::clone(self) })
    }
}

#[cold]
pub fn unknown(entry: sys::fi_addr_t) -> Error {
    refuse!(FI_LOG_AV, Error::INVAL, "fi_addr {entry:#x} is not in the AV: insert it first")
}
