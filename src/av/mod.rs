//! The address vector: indices to routes for sending, and source addresses back to indices.
//!
//! Both `FI_AV_MAP` and `FI_AV_TABLE` give table indices. The data path reads without a lock.

mod growing;
mod handles;
pub mod index;
pub mod sequence;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::growing::Growing;
use self::handles::Handles;
use self::index::{Index, Key};
use crate::addr::{Address, SockAddr, UdAddr};
use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::info::Kind;
use crate::lock::Threading;
use crate::log::refuse;
use crate::sys;
use crate::verbs::qp::Route;

pub struct Av {
    routes: Growing<RouteCell>,
    index: Index,
    /// The kind of its addresses. A domain serves both kinds, so the first use decides.
    kind: OnceLock<Kind>,
    book: Mutex<Book>,
    pub domain: Arc<Domain>,
}

#[derive(Default)]
struct RouteCell {
    /// Zero if there is no such entry.
    handle: AtomicUsize,
    qpn: AtomicU32,
}

impl RouteCell {
    #[inline(always)]
    fn load(&self) -> Option<Route> {
        let handle = self.handle.load(Ordering::Acquire);
        (handle != 0).then(|| Route { handle, qpn: self.qpn.load(Ordering::Relaxed) })
    }

    fn store(&self, route: Option<Route>) {
        route.inspect(|route| self.qpn.store(route.qpn, Ordering::Relaxed));
        self.handle.store(route.map_or(0, |route| route.handle), Ordering::Release);
    }
}

/// The writer's side.
#[derive(Default)]
struct Book {
    addresses: Vec<Option<Address>>,
    /// Removed entries. fi_av(3) has the lowest used first.
    free: BinaryHeap<Reverse<u32>>,
    handles: Handles,
    /// How many entries the program said that it would insert.
    expected: usize,
    /// How many keys the index holds. It is only kept once an endpoint has asked for sources.
    indexed: Option<usize>,
}

/// The key of a connected peer.
pub fn peer_key(peer: &SockAddr) -> Key {
    Key::of_gid(peer.host().0, peer.port().into())
}

impl Av {
    /// A larger `count` is still honoured, by growing.
    const MOST_RESERVED: usize = 1 << 20;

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
        let book = Book { expected: attr.count.min(Self::MOST_RESERVED), ..Book::default() };
        Ok(Self {
            routes: Growing::new(),
            index: Index::new(),
            kind: OnceLock::new(),
            book: Mutex::new(book),
            domain: Arc::clone(domain),
        })
    }

    pub fn kind(&self) -> Kind {
        *self.kind.get_or_init(|| self.domain.kind)
    }

    /// The length of an address in the domain's format.
    pub fn address_len(&self) -> usize {
        match self.kind() {
            Kind::Msg => SockAddr::wildcard(self.domain.info.addr_format).to_bytes().len(),
            Kind::Dgram => UdAddr::LEN,
        }
    }

    pub fn require_kind(&self, kind: Kind) -> Result<()> {
        if *self.kind.get_or_init(|| kind) != kind {
            return Err(refuse!(FI_LOG_AV, Error::INVAL, "the AV is for the other endpoint type"));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn route(&self, entry: sys::fi_addr_t) -> Option<Route> {
        self.routes.get().get(usize::try_from(entry).ok()?)?.load()
    }

    /// The entry of a source, or `FI_ADDR_NOTAVAIL`.
    #[inline(always)]
    pub fn find(&self, threading: impl Threading, key: Key) -> sys::fi_addr_t {
        self.index.find(threading, key).map_or(sys::FI_ADDR_NOTAVAIL, u64::from)
    }

    /// The keys under which packets from `address` can arrive. On InfiniBand that is up to the
    /// sender, which may or may not use a GRH.
    fn keys(&self, address: &Address) -> impl Iterator<Item = Key> + use<> {
        let keys = match address {
            Address::Sock(peer) => [Some(peer_key(peer)), None],
            Address::Ud(ud) => [
                (!ud.gid.is_zero()).then(|| Key::of_gid(ud.gid.0, ud.qpn)),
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
        let Book { addresses, indexed, .. } = &mut *self.book.lock();
        if indexed.is_none() {
            let total = indexed.insert(0);
            for (entry, address) in (0..).zip(addresses) {
                address.inspect(|address| self.add_keys(total, address, entry));
            }
        }
    }

    pub fn insert(&self, address: Address) -> Result<sys::fi_addr_t> {
        let book = &mut *self.book.lock();
        let route = match &address {
            Address::Ud(ud) if (1..1 << 24).contains(&ud.qpn) => {
                Some(book.handles.acquire(&self.domain, ud)?)
            }
            Address::Sock(peer) if !peer.is_wildcard() => None,
            _ => return Err(refuse!(FI_LOG_AV, Error::INVAL, "{address} names no endpoint")),
        };
        let entry = book.free.pop().map_or(book.addresses.len(), |Reverse(entry)| entry as usize);
        if entry == book.addresses.len() {
            book.addresses.reserve_exact(book.expected.saturating_sub(entry));
            book.addresses.push(None);
        }
        book.addresses[entry] = Some(address);
        if route.is_some() {
            self.routes.reserve(book.expected.max(entry + 1), |old, new| {
                old.iter().zip(new).for_each(|(old, new)| new.store(old.load()));
            });
            self.routes.get()[entry].store(route);
        }
        if let Some(total) = &mut book.indexed {
            self.add_keys(total, &address, entry as u32);
        }
        Ok(entry as u64)
    }

    /// Removes all of `entries`, or none if one is unknown.
    pub fn remove(&self, entries: &[sys::fi_addr_t]) -> Result<()> {
        let book = &mut *self.book.lock();
        entries.iter().try_for_each(|&entry| book.address(entry).map(drop))?;
        for &entry in entries {
            let Some(address) = book.addresses[entry as usize].take() else { continue };
            if let Some(total) = &mut book.indexed {
                for key in self.keys(&address) {
                    *total -= 1;
                    self.index.remove(key, entry as u32);
                }
            }
            if let Address::Ud(ud) = &address {
                self.routes.get()[entry as usize].store(None);
                book.handles.release(ud);
            }
            book.free.push(Reverse(entry as u32));
        }
        Ok(())
    }

    pub fn lookup(&self, entry: sys::fi_addr_t) -> Result<Address> {
        self.book.lock().address(entry)
    }

    /// A route that has no entry, such as a multicast group's. Give it back with [`Self::release`].
    pub fn acquire(&self, address: &UdAddr) -> Result<Route> {
        self.book.lock().handles.acquire(&self.domain, address)
    }

    pub fn release(&self, address: &UdAddr) {
        self.book.lock().handles.release(address);
    }
}

impl Book {
    fn address(&self, entry: sys::fi_addr_t) -> Result<Address> {
        let address = usize::try_from(entry).ok().and_then(|entry| *self.addresses.get(entry)?);
        address.ok_or_else(|| unknown(entry))
    }
}

#[cold]
pub fn unknown(entry: sys::fi_addr_t) -> Error {
    refuse!(FI_LOG_AV, Error::INVAL, "fi_addr {entry:#x} is not in the AV: insert it first")
}
