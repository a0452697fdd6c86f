//! How an endpoint's receives get their `fi_addr_t`. It is looked up in the AV as that is at the
//! time of the read.

use std::cell::Cell;
use std::sync::Arc;

use crate::ffi::sys::{FI_ADDR_NOTAVAIL, IBV_WC_GRH, fi_addr_t};
use crate::ffi::verbs::cq::Wc;
use crate::info::Port;
use crate::object::av::{IndexView, Lookup};
use crate::proto::addr::sender::{GRH_LEN, plain_source_gid, source_gid};
use crate::proto::addr::{Gid, Key, UdAddr};
use crate::transport::connection::Connection;

#[derive(Default)]
pub enum Sources {
    #[default]
    Unasked,
    /// By the connection's peer.
    Peer(Box<Peer>),
    /// By each datagram's header.
    Senders(Box<Senders>),
}

pub struct Senders {
    pub av: Lookup,
    pub ethernet: bool,
    /// An unknown sender is an error entry.
    pub strict: bool,
}

impl Senders {
    #[inline(always)]
    pub fn finder(&self) -> Option<Finder<'_>> {
        Some(Finder { index: self.av.sources()?, ethernet: self.ethernet, strict: self.strict })
    }
}

/// Names datagrams until the AV changes. It cannot panic.
#[derive(Clone, Copy)]
pub struct Finder<'a> {
    index: IndexView<'a>,
    ethernet: bool,
    strict: bool,
}

impl Finder<'_> {
    /// The source of a datagram, unless it is an error entry, its header is ambiguous or the AV has
    /// changed.
    #[inline(always)]
    pub fn find(self, wc: &Wc, header: &[u8; GRH_LEN]) -> Option<fi_addr_t> {
        let key = match wc.wc_flags & IBV_WC_GRH {
            0 => Key::of_lid(wc.slid, wc.src_qp),
            _ => Key::of_gid(plain_source_gid(header, self.ethernet)?, wc.src_qp),
        };
        let source = match self.index.find(key) {
            Some(entry) => entry.into(),
            None if self.strict => return None,
            None => FI_ADDR_NOTAVAIL,
        };
        self.index.is_current().then_some(source)
    }
}

/// A connection has one source, so its lookup holds until the AV changes.
pub struct Peer {
    av: Lookup,
    connection: Arc<Connection>,
    /// The AV's version at the last lookup, and the result.
    found: Cell<(u64, fi_addr_t)>,
}

impl Sources {
    pub fn of_peer(av: Lookup, connection: &Arc<Connection>) -> Self {
        let (connection, found) = (Arc::clone(connection), Cell::new((u64::MAX, FI_ADDR_NOTAVAIL)));
        Self::Peer(Box::new(Peer { av, connection, found }))
    }

    /// The source of a connection's receive, unless that takes a lookup.
    #[inline(always)]
    pub fn known_peer(&self) -> Option<fi_addr_t> {
        let Self::Peer(peer) = self else { return Some(FI_ADDR_NOTAVAIL) };
        let (version, entry) = peer.found.get();
        (version == peer.av.version()).then_some(entry)
    }

    /// The source of any receive that succeeded.
    #[inline(never)]
    pub fn find(&self, sender: Option<Sender>) -> fi_addr_t {
        match (self, sender) {
            (Self::Senders(senders), Some(sender)) => senders.av.source(sender.key()),
            (Self::Peer(peer), _) => self.known_peer().unwrap_or_else(|| {
                let Some(address) = peer.connection.peer() else { return FI_ADDR_NOTAVAIL };
                // In this order, a change in between only costs another lookup.
                let version = peer.av.version();
                let entry = peer.av.source(address.key());
                peer.found.set((version, entry));
                entry
            }),
            _ => FI_ADDR_NOTAVAIL,
        }
    }

    /// Whether `FI_SOURCE_ERR` makes an error of a datagram from `sender`.
    pub fn is_stranger(&self, sender: Sender) -> bool {
        matches!(self, Self::Senders(senders) if senders.strict)
            && self.find(Some(sender)) == FI_ADDR_NOTAVAIL
    }
}

/// Who sent a datagram.
#[derive(Clone, Copy)]
pub struct Sender {
    /// `None` on InfiniBand without a GRH.
    gid: Option<u128>,
    qpn: u32,
    lid: u16,
    sl: u8,
}

impl Sender {
    pub fn new(wc: &Wc, header: &[u8; GRH_LEN], ethernet: bool) -> Self {
        let gid = (wc.wc_flags & IBV_WC_GRH != 0).then(|| source_gid(header, ethernet));
        Self { gid, qpn: wc.src_qp, lid: wc.slid, sl: wc.sl }
    }

    pub fn key(&self) -> Key {
        self.gid.map_or(Key::of_lid(self.lid, self.qpn), |gid| Key::of_gid(gid, self.qpn))
    }

    /// The address that a reply through `port` goes to.
    pub fn address(&self, port: &Port) -> UdAddr {
        let (lid, sl) = if port.ethernet { (0, 0) } else { (self.lid, self.sl) };
        let gid = Gid(self.gid.unwrap_or_default().to_ne_bytes());
        UdAddr { gid, qpn: self.qpn, lid, pkey: port.pkey, sl, ..UdAddr::default() }
    }
}
