//! How an endpoint's receives get their `fi_addr_t`.

use std::cell::Cell;
use std::sync::Arc;

use super::entry::Sender;
use crate::base::lock::Threading;
use crate::ffi::sys::{FI_ADDR_NOTAVAIL, IBV_WC_GRH, fi_addr_t};
use crate::ffi::verbs::cq::Wc;
use crate::object::av::Av;
use crate::object::av::index::Key;
use crate::proto::addr::sender::{GRH_LEN, plain_source_gid};
use crate::transport::connection::Connection;

pub enum Sources {
    Unasked,
    /// By the connection's peer.
    Peer(Box<Peer>),
    /// By each datagram's header.
    Senders(Senders),
}

pub struct Senders {
    pub av: Arc<Av>,
    pub ethernet: bool,
    /// An unknown sender is an error entry.
    pub strict: bool,
}

impl Senders {
    /// The source of a datagram, unless it is an error entry or its header is ambiguous.
    #[inline(always)]
    pub fn try_find(
        &self,
        threading: impl Threading,
        wc: &Wc,
        header: &[u8; GRH_LEN],
    ) -> Option<fi_addr_t> {
        let key = match wc.wc_flags & IBV_WC_GRH {
            0 => Key::of_lid(wc.slid, wc.src_qp),
            _ => Key::of_gid(plain_source_gid(header, self.ethernet)?, wc.src_qp),
        };
        match self.av.find(threading, key) {
            FI_ADDR_NOTAVAIL if self.strict => None,
            source => Some(source),
        }
    }
}

/// A connection has one source, so its lookup holds until the AV changes.
pub struct Peer {
    av: Arc<Av>,
    /// The AV's version at the last lookup, and the result.
    found: Cell<(u64, fi_addr_t)>,
}

impl Sources {
    pub fn of_peer(av: Arc<Av>) -> Self {
        Self::Peer(Box::new(Peer { av, found: Cell::new((u64::MAX, FI_ADDR_NOTAVAIL)) }))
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
    pub fn find(
        &self,
        threading: impl Threading,
        link: &Connection,
        sender: Option<Sender>,
    ) -> fi_addr_t {
        match (self, sender, link.peer()) {
            (Self::Senders(senders), Some(sender), _) => senders.av.find(threading, sender.key()),
            (Self::Peer(peer), _, Some(address)) => self.known_peer().unwrap_or_else(|| {
                // In this order, a change in between only costs another lookup.
                let version = peer.av.version();
                let entry = peer.av.find(threading, crate::object::av::peer_key(address));
                peer.found.set((version, entry));
                entry
            }),
            _ => FI_ADDR_NOTAVAIL,
        }
    }

    pub fn is_strict(&self) -> bool {
        matches!(self, Self::Senders(senders) if senders.strict)
    }
}
