//! The writer's side of an AV of datagram addresses.
//!
//! An address is not kept whole. Its route has the QP number, and its handle the port.

use rustc_hash::FxHashMap;

use super::Av;
use super::handles::Handles;
use super::index;
use crate::base::error::Result;
use crate::base::slots::Indices;
use crate::object::domain::Domain;
use crate::proto::addr::{Key, UdAddr};

/// What else `fi_av_lookup` needs of an address.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Remainder {
    pkey: u16,
    service: u16,
    padding: [u8; 5],
}

pub struct Datagrams {
    indices: Indices,
    /// The remainders that are not `usual`.
    unusual: FxHashMap<u32, Remainder>,
    usual: Remainder,
    /// The index is only kept once an endpoint has asked for sources.
    index: Option<index::Writer>,
    pub handles: Handles,
}

/// The keys under which packets from `address` can arrive. On InfiniBand that is up to the sender,
/// which may or may not use a GRH.
fn keys(av: &Av, address: &UdAddr) -> impl Iterator<Item = Key> + use<> {
    let by_gid = (!address.gid.is_zero()).then(|| Key::of_gid(address.gid.bits(), address.qpn));
    let by_lid = (!av.domain.port.ethernet).then(|| Key::of_lid(address.lid, address.qpn));
    by_gid.into_iter().chain(by_lid)
}

impl Datagrams {
    pub fn new(domain: &Domain) -> Result<Self> {
        let mut indices = Indices::default();
        // Before libfabric 2.6, rxd takes an address of 0 for none.
        if domain.info.is_layered() {
            indices.take()?;
        }
        let usual = Remainder { pkey: domain.port.pkey, service: 0, padding: [0; _] };
        let handles = Handles::new(domain);
        Ok(Self { indices, unusual: FxHashMap::default(), usual, index: None, handles })
    }

    pub fn insert(&mut self, av: &Av, address: &UdAddr) -> Result<u32> {
        let entry = self.indices.take()?;
        self.fill(av, entry, address).inspect_err(|_| self.release(av, entry, address))?;
        Ok(entry)
    }

    /// The route comes first, so that a source that is found can be answered.
    fn fill(&mut self, av: &Av, entry: u32, address: &UdAddr) -> Result<()> {
        let cell = av.routes.reserve(entry as usize)?;
        let UdAddr { pkey, service, padding, .. } = *address;
        let remainder = Remainder { pkey, service, padding };
        if remainder != self.usual {
            self.unusual.try_reserve(1)?;
            self.unusual.insert(entry, remainder);
        }
        let (key, route) = self.handles.acquire(&av.domain, address)?;
        cell.set(key, route);
        let Some(writer) = &mut self.index else { return Ok(()) };
        keys(av, address).try_for_each(|key| av.index.insert(writer, key, entry))
    }

    /// Undoes as much of [`Self::fill`] as was done.
    fn release(&mut self, av: &Av, entry: u32, address: &UdAddr) {
        if let Some(writer) = &mut self.index {
            keys(av, address).for_each(|key| av.index.remove(writer, key, entry));
        }
        if let Some(cell) = av.routes.cell(entry as usize)
            && let Some((key, _)) = cell.parts()
        {
            cell.clear();
            self.handles.release(key);
        }
        self.unusual.remove(&entry);
        self.indices.give_back(entry);
    }

    pub fn get(&self, av: &Av, entry: u32) -> Option<UdAddr> {
        let (key, qpn) = av.routes.cell(entry as usize)?.parts()?;
        let (gid, lid, sl) = self.handles.destination(key).parts();
        let Remainder { pkey, service, padding } = *self.unusual.get(&entry).unwrap_or(&self.usual);
        Some(UdAddr { gid, qpn, lid, pkey, service, sl, padding })
    }

    pub fn remove(&mut self, av: &Av, entry: u32) {
        self.get(av, entry).inspect(|address| self.release(av, entry, address));
    }

    pub fn start_index(&mut self, av: &Av) -> Result<()> {
        if self.index.is_some() {
            return Ok(());
        }
        let mut writer = av.index.start()?;
        let all = || {
            let entries = (0..self.indices.end()).filter_map(|at| Some((at, self.get(av, at)?)));
            entries.flat_map(|(entry, address)| keys(av, &address).map(move |key| (key, entry)))
        };
        all().try_for_each(|(key, entry)| av.index.insert(&mut writer, key, entry)).inspect_err(
            |_| all().for_each(|(key, entry)| av.index.remove(&mut writer, key, entry)),
        )?;
        self.index = Some(writer);
        Ok(())
    }
}
