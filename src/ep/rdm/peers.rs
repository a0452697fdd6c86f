//! The peers that an endpoint has dealt with, and their places in the AV.
//!
//! A peer is known by its name, never by its `fi_addr_t`, so an entry of the AV that is removed
//! leaves nothing to its next owner. What the AV said is kept until the AV's version moves.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::alloc::try_boxed_slice;
use crate::base::error::Result;
use crate::base::slots::Slots;
use crate::ffi::sys::fi_addr_t;
use crate::object::av::Av;
use crate::proto::addr::{Key, SockAddr};
use crate::proto::rdm::matching::Source;

/// `FI_ADDR_NOTAVAIL`, which is also `FI_ADDR_UNSPEC`.
pub const NO_ADDRESS: fi_addr_t = fi_addr_t::MAX;

/// Sets the hint for an entry of the AV.
pub fn remember(hints: &mut Vec<u32>, entry: fi_addr_t, hint: u32) -> Result<()> {
    let index = entry as usize;
    if index >= hints.len() {
        hints.try_reserve(index + 1 - hints.len())?;
        hints.resize(index + 1, u32::MAX);
    }
    hints[index] = hint;
    Ok(())
}

pub struct Peer {
    pub name: SockAddr,
    /// The connection that new operations take, unless it has ended.
    pub connection: Option<u32>,
    entry: fi_addr_t,
    /// What a completion reports: the entry, or the program's own id for it.
    source: fi_addr_t,
    /// The version of the AV that gave those two.
    version: u64,
}

pub struct Peers {
    peers: Slots<Peer>,
    by_name: FxHashMap<Key, Source>,
    /// The peer that each entry of the AV last stood for. It is only a hint.
    by_entry: Vec<Source>,
    /// With this many peers it is time to forget the unused ones.
    crowd: usize,
    av: Arc<Av>,
}

impl Peers {
    const FIRST_CROWD: usize = 256;

    pub fn new(av: &Arc<Av>) -> Self {
        Self {
            peers: Slots::default(),
            by_name: FxHashMap::default(),
            by_entry: Vec::new(),
            crowd: Self::FIRST_CROWD,
            av: Arc::clone(av),
        }
    }

    pub fn get(&mut self, peer: Source) -> &mut Peer {
        &mut self.peers[peer]
    }

    pub fn named(&mut self, name: SockAddr) -> Result<Source> {
        if let Some(&peer) = self.by_name.get(&name.key()) {
            return Ok(peer);
        }
        self.by_name.try_reserve(1)?;
        let (entry, source, version) = (NO_ADDRESS, NO_ADDRESS, u64::MAX);
        let peer = self.peers.insert(Peer { name, connection: None, entry, source, version })?;
        self.by_name.insert(name.key(), peer);
        Ok(peer)
    }

    /// The peer of an entry, if that is known without asking the AV.
    #[inline(always)]
    pub fn cached(&self, entry: fi_addr_t) -> Option<(Source, &Peer)> {
        let index = *self.by_entry.get(usize::try_from(entry).ok()?)?;
        let peer = self.peers.get(index)?;
        (peer.entry == entry && peer.version == self.av.version()).then_some((index, peer))
    }

    pub fn resolve(&mut self, entry: fi_addr_t) -> Result<Source> {
        if let Some((peer, _)) = self.cached(entry) {
            return Ok(peer);
        }
        let peer = self.named(self.av.peer(entry)?)?;
        remember(&mut self.by_entry, entry, peer)?;
        self.refresh(peer);
        Ok(peer)
    }

    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.av.version()
    }

    /// What `fi_cq_readfrom` gives for a peer, if it is known to be in the AV.
    #[inline(always)]
    pub fn cached_source(&self, peer: Source) -> Option<fi_addr_t> {
        let known = self.peers.get(peer).filter(|known| known.version == self.av.version())?;
        (known.entry != NO_ADDRESS).then_some(known.source)
    }

    pub fn source(&mut self, peer: Source) -> fi_addr_t {
        let known = &self.peers[peer];
        if known.version == self.av.version() { known.source } else { self.refresh(peer) }
    }

    pub fn is_in_av(&mut self, peer: Source) -> bool {
        self.source(peer);
        self.peers[peer].entry != NO_ADDRESS
    }

    #[cold]
    fn refresh(&mut self, peer: Source) -> fi_addr_t {
        let peer = &mut self.peers[peer];
        // The version first, so that a change in between is noticed next time.
        peer.version = self.av.version();
        let found = self.av.find_peer(&peer.name);
        (peer.entry, peer.source) = found.map_or((NO_ADDRESS, NO_ADDRESS), |f| (f.entry, f.source));
        peer.source
    }

    /// Forgets every peer but those in `used`, once their number has doubled. So a server's memory
    /// follows the clients that it has, and no message pays for a reference count.
    pub fn forget_all_but(&mut self, used: impl Iterator<Item = Source>) {
        if self.by_name.len() < self.crowd {
            return;
        }
        let Ok(mut keep) = try_boxed_slice(self.peers.end() as usize, |_| false) else { return };
        used.for_each(|peer| keep.get_mut(peer as usize).into_iter().for_each(|keep| *keep = true));
        self.by_name
            .retain(|_, &mut peer| keep[peer as usize] || self.peers.remove(peer).is_none());
        self.crowd = Self::FIRST_CROWD.max(2 * self.by_name.len());
    }
}
