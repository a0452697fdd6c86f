//! The writer's side of an AV: which address each entry has.
//!
//! A datagram address is not kept whole. Its route has the QP number, and its handle the port.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::handles::{Destination, Handles};
use super::routes::Routes;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::object::domain::Domain;
use crate::proto::addr::{Address, SockAddr, UdAddr};

/// What else `fi_av_lookup` needs of a datagram address.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Remainder {
    pkey: u16,
    service: u16,
    padding: [u8; 5],
}

pub struct Entries {
    sockets: Vec<Option<SockAddr>>,
    /// The remainders that are not `usual`.
    unusual: FxHashMap<u32, Remainder>,
    usual: Remainder,
    /// One more than the highest entry ever used.
    pub end: usize,
    /// Removed entries. fi_av(3) has the lowest used first.
    free: BinaryHeap<Reverse<u32>>,
    pub handles: Handles,
}

impl Entries {
    pub fn new(domain: &Domain) -> Self {
        let handles = Handles::new(domain);
        let usual = Remainder { pkey: domain.port.pkey, service: 0, padding: [0; _] };
        let (sockets, unusual, free) = Default::default();
        // Before libfabric 2.6, rxd takes an address of 0 for none.
        let end = domain.info.is_layered().into();
        Self { sockets, unusual, usual, end, free, handles }
    }

    fn take_entry(&mut self) -> usize {
        let entry = self.free.pop().map_or(self.end, |Reverse(entry)| entry as usize);
        self.end = self.end.max(entry + 1);
        entry
    }

    pub fn insert(&mut self, routes: &Routes, domain: &Domain, address: Address) -> Result<usize> {
        match address {
            Address::Ud(ud @ UdAddr { qpn: 1..0x100_0000, pkey, service, padding, .. }) => {
                let route = self.handles.acquire(domain, &ud)?;
                let entry = self.take_entry();
                let remainder = Remainder { pkey, service, padding };
                self.unusual.extend((remainder != self.usual).then_some((entry as u32, remainder)));
                routes.set(entry, route);
                Ok(entry)
            }
            Address::Sock(peer) if !peer.is_wildcard() => {
                let entry = self.take_entry();
                self.sockets.resize(self.end, None);
                self.sockets[entry] = Some(peer);
                Ok(entry)
            }
            _ => Err(refuse!(FI_LOG_AV, Error::INVAL, "{address} names no endpoint")),
        }
    }

    pub fn get(&self, routes: &Routes, entry: usize) -> Option<Address> {
        let Some((key, route)) = routes.get_with_key(entry) else {
            return self.sockets.get(entry)?.map(Address::Sock);
        };
        let Destination { gid, lid, sl } = self.handles.destination(key);
        let Remainder { pkey, service, padding } =
            *self.unusual.get(&(entry as u32)).unwrap_or(&self.usual);
        Some(Address::Ud(UdAddr { gid, qpn: route.qpn, lid, pkey, service, sl, padding }))
    }

    pub fn remove(&mut self, routes: &Routes, entry: usize) -> Option<Address> {
        let address = self.get(routes, entry)?;
        match routes.get_with_key(entry) {
            Some((key, _)) => {
                routes.clear(entry);
                self.unusual.remove(&(entry as u32));
                self.handles.release(key);
            }
            None => self.sockets[entry] = None,
        }
        self.free.push(Reverse(entry as u32));
        Some(address)
    }
}
