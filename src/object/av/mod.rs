//! The address vector: indices to addresses for sending, and source addresses back to indices.
//!
//! Both `FI_AV_MAP` and `FI_AV_TABLE` give table indices. Datagrams find their routes and sources
//! without a lock. Those who use socket addresses look each up once, and again when
//! [`Av::version`] has moved.

mod datagrams;
mod duplicates;
mod handles;
mod index;
mod routes;
pub mod sequence;
mod sockets;

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use self::datagrams::Datagrams;
use self::index::Index;
pub use self::index::IndexView;
use self::routes::Routes;
use self::sockets::Sockets;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys::{self, FI_ADDR_NOTAVAIL, fi_addr_t};
use crate::ffi::verbs::address_handle::Route;
use crate::info::EpType;
use crate::object::domain::Domain;
use crate::object::eq::Eq;
use crate::proto::addr::{Address, Key, SockAddr, UdAddr};

pub struct Av {
    routes: Routes,
    index: Index,
    /// A copy of the version in `sockets`.
    version: AtomicU64,
    /// Whose addresses it holds. A domain serves every endpoint type, so the first use decides.
    kind: OnceLock<EpType>,
    /// It was opened with `FI_AV_USER_ID`, so an address has no source until it is given one.
    has_user_ids: bool,
    /// If it was opened with `FI_EVENT`, the EQ that is bound to it.
    eq: Option<OnceLock<Arc<Eq>>>,
    datagrams: Mutex<Datagrams>,
    sockets: Mutex<Sockets>,
    pub domain: Arc<Domain>,
}

/// What an AV knows of a socket address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub entry: fi_addr_t,
    /// What completions report: the entry, or its `FI_AV_USER_ID`.
    pub source: fi_addr_t,
}

/// A route that has no entry, such as a multicast group's. It stays valid until well after the drop.
pub struct Lease {
    pub route: Route,
    key: u32,
    av: Arc<Av>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.av.datagrams.lock().handles.release(self.key);
    }
}

/// Names senders for entries, which may be read after the AV has been closed.
pub struct Lookup {
    av: Arc<Av>,
    /// Cancels `av` out in [`Av::in_use`].
    _discount: Weak<Av>,
}

impl Lookup {
    pub fn new(av: &Arc<Av>) -> Result<Self> {
        av.start_index()?;
        Ok(Self { av: Arc::clone(av), _discount: Arc::downgrade(av) })
    }
}

impl Deref for Lookup {
    type Target = Av;

    #[inline(always)]
    fn deref(&self) -> &Av {
        &self.av
    }
}

impl Av {
    /// `rx_ctx_bits` needs no care: an endpoint's one receive context is 0, which sets no bit.
    pub fn open(domain: &Arc<Domain>, attr: &sys::fi_av_attr) -> Result<Self> {
        if attr.type_ > sys::FI_AV_TABLE {
            return Err(refuse!(FI_LOG_AV, Error::INVAL, "{} is no type of AV", attr.type_));
        }
        if !attr.name.is_null() || attr.flags & sys::FI_READ != 0 {
            return Err(refuse!(FI_LOG_AV, Error::NOSYS, "an AV cannot be shared by name"));
        }
        let unknown = attr.flags & !(sys::FI_SYMMETRIC | sys::FI_EVENT | sys::FI_AV_USER_ID);
        if unknown != 0 {
            return Err(refuse!(FI_LOG_AV, Error::BADFLAGS, "an AV takes no flag {unknown:#x}"));
        }
        let av = Self {
            routes: Routes::new(),
            index: Index::default(),
            version: AtomicU64::new(0),
            kind: OnceLock::new(),
            has_user_ids: attr.flags & sys::FI_AV_USER_ID != 0,
            eq: (attr.flags & sys::FI_EVENT != 0).then(OnceLock::new),
            datagrams: Mutex::new(Datagrams::new(domain)?),
            sockets: Mutex::default(),
            domain: Arc::clone(domain),
        };
        if av.has_user_ids {
            av.require_sockets()?;
        }
        Ok(av)
    }

    /// Whether anything holds it but its handle and [`Lookup`]s.
    pub fn in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 + Arc::weak_count(self)
    }

    pub fn bind(&self, eq: &Arc<Eq>) -> Result<()> {
        let bound = self.eq.as_ref().and_then(|bound| bound.set(Arc::clone(eq)).ok());
        bound.ok_or_else(|| {
            refuse!(FI_LOG_AV, Error::INVAL, "an AV takes one EQ, if it has FI_EVENT")
        })
    }

    /// Where insertions are reported, unless they return their results.
    pub fn eq(&self) -> Result<Option<Arc<Eq>>> {
        let Some(bound) = &self.eq else { return Ok(None) };
        let eq = bound.get().cloned().or_else(|| Some(self.domain.eq()?.eq));
        eq.map(Some)
            .ok_or_else(|| refuse!(FI_LOG_AV, Error::NOEQ, "with FI_EVENT, bind an EQ first"))
    }

    pub fn kind(&self) -> EpType {
        *self.kind.get_or_init(|| self.domain.kind)
    }

    /// Refuses an endpoint whose addresses are not of the AV's format.
    pub fn require_kind(&self, kind: EpType) -> Result<()> {
        let own = *self.kind.get_or_init(|| kind);
        if (own == EpType::Dgram) != (kind == EpType::Dgram) {
            return Err(refuse!(FI_LOG_AV, Error::INVAL, "the AV is for {own}, not {kind}"));
        }
        Ok(())
    }

    fn require_sockets(&self) -> Result<()> {
        if self.kind() == EpType::Dgram {
            return Err(refuse!(FI_LOG_AV, Error::BADFLAGS, "datagrams have no FI_AV_USER_ID"));
        }
        Ok(())
    }

    /// Refuses `FI_AV_USER_ID` as a flag of an insertion, where fi_av(3) does not allow it.
    pub fn require_ids_on_insert(&self) -> Result<()> {
        if self.has_user_ids {
            return Err(refuse!(
                FI_LOG_AV,
                Error::INVAL,
                "this AV's IDs come by fi_av_set_user_id"
            ));
        }
        self.require_sockets()
    }

    #[inline(always)]
    pub fn route(&self, entry: fi_addr_t) -> Option<Route> {
        self.routes.cell(usize::try_from(entry).ok()?)?.get()
    }

    /// What a completion reports for a source, or `FI_ADDR_NOTAVAIL`.
    pub fn source(&self, key: Key) -> fi_addr_t {
        let source = match self.kind.get() {
            Some(EpType::Dgram) => self.index.find(key).map(u64::from),
            _ => self.sockets.lock().find(key).map(|found| found.source),
        };
        source.unwrap_or(FI_ADDR_NOTAVAIL)
    }

    /// The sources of datagrams as they are now, if there is a [`Lookup`].
    #[inline(always)]
    pub fn sources(&self) -> Option<IndexView<'_>> {
        self.index.view()
    }

    /// Makes [`Self::source`] work for datagrams from now on.
    fn start_index(&self) -> Result<()> {
        self.datagrams.lock().start_index(self).map_err(no_room)
    }

    pub fn peer(&self, entry: fi_addr_t) -> Result<SockAddr> {
        self.lookup(entry)?.socket().ok_or_else(|| unknown(entry))
    }

    pub fn find_peer(&self, peer: &SockAddr) -> Option<Found> {
        self.sockets.lock().find(peer.key())
    }

    /// How many times the answer for some socket address has changed.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    fn change_sockets<T>(&self, change: impl FnOnce(&mut Sockets) -> T) -> T {
        let mut sockets = self.sockets.lock();
        let result = change(&mut sockets);
        self.version.store(sockets.version, Release);
        result
    }

    pub fn insert(&self, address: &Address, user_id: Option<fi_addr_t>) -> Result<fi_addr_t> {
        let peer = match address {
            Address::Ud(address) => return self.insert_datagram(address),
            Address::Sock(peer) if peer.is_wildcard() => return Err(no_endpoint(peer)),
            Address::Sock(peer) => *peer,
        };
        // Programs written for ofi_rxm expect one `fi_addr_t` for each peer.
        let merge = self.kind().ep_type() == sys::FI_EP_RDM;
        self.change_sockets(|sockets| {
            let (entry, new) = sockets.insert(peer, merge).map_err(no_room)?;
            let source = user_id.or((new && self.has_user_ids).then_some(FI_ADDR_NOTAVAIL));
            source.inspect(|&source| sockets.set_source(entry, source));
            Ok(entry.into())
        })
    }

    pub fn insert_datagram(&self, address: &UdAddr) -> Result<fi_addr_t> {
        if !(1..=UdAddr::MULTICAST_QPN).contains(&address.qpn) {
            return Err(no_endpoint(address));
        }
        self.datagrams.lock().insert(self, address).map(u64::from).map_err(no_room)
    }

    pub fn set_user_id(&self, entry: fi_addr_t, user_id: fi_addr_t) -> Result<()> {
        self.require_sockets()?;
        self.change_sockets(|sockets| {
            known(entry, |entry| sockets.get(entry))?;
            sockets.set_source(entry as u32, user_id);
            Ok(())
        })
    }

    /// Removes all of `entries`, or none if one is unknown.
    pub fn remove(&self, entries: &[fi_addr_t]) -> Result<()> {
        entries.iter().try_for_each(|&entry| self.lookup(entry).map(drop))?;
        for entry in entries.iter().map(|&entry| entry as u32) {
            match self.kind() {
                EpType::Dgram => self.datagrams.lock().remove(self, entry),
                _ => self.change_sockets(|sockets| sockets.remove(entry)),
            }
        }
        Ok(())
    }

    pub fn lookup(&self, entry: fi_addr_t) -> Result<Address> {
        known(entry, |entry| match self.kind.get()? {
            EpType::Dgram => self.datagrams.lock().get(self, entry).map(Address::Ud),
            _ => self.sockets.lock().get(entry).map(Address::Sock),
        })
    }

    pub fn lease(self: &Arc<Self>, address: &UdAddr) -> Result<Lease> {
        let (key, route) = self.datagrams.lock().handles.acquire(&self.domain, address)?;
        Ok(Lease { route, key, av: Arc::clone(self) })
    }
}

fn known<T>(entry: fi_addr_t, get: impl FnOnce(u32) -> Option<T>) -> Result<T> {
    u32::try_from(entry).ok().and_then(get).ok_or_else(|| unknown(entry))
}

#[cold]
pub fn unknown(entry: fi_addr_t) -> Error {
    refuse!(FI_LOG_AV, Error::INVAL, "fi_addr {entry:#x} is not in the AV: insert it first")
}

#[cold]
fn no_endpoint(address: &dyn std::fmt::Display) -> Error {
    refuse!(FI_LOG_AV, Error::INVAL, "{address} names no endpoint")
}

/// Explains the failures of growing, which have not been logged.
#[cold]
fn no_room(error: Error) -> Error {
    match error {
        Error::NOMEM | Error::NOSPC => {
            refuse!(FI_LOG_AV, error, "the AV cannot grow: {error}; remove some addresses")
        }
        _ => error,
    }
}
