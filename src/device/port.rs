//! An active port, and the choice of a GID for datagrams.

use std::net::IpAddr;
use std::sync::Arc;

use super::abilities::Abilities;
use super::nic::Nic;
use crate::ffi::verbs::{Context, GidEntry};
use crate::proto::addr::{Gid, IbAddr, SockAddr, UdAddr};

/// The bits of a partition key that name the partition. The last tells a full member.
pub const PARTITION: u16 = 0x7fff;

#[derive(Clone, Debug, Default)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub fabric: String,
    pub ethernet: bool,
    /// Whether every address handle needs a GRH, even on InfiniBand.
    pub grh_required: bool,
    pub lid: u16,
    pub sl: u8,
    /// What datagrams are sent from. Zero if the port cannot send any.
    pub gid: Gid,
    pub gid_index: u8,
    /// Every GID that datagrams may be sent from, the best first.
    pub gids: Vec<GidEntry>,
    /// Its GIDs whatever the settings, in the table's order.
    pub gid_table: Vec<Gid>,
    /// In network byte order, as [`UdAddr`] has it.
    pub pkey: u16,
    /// The rest of an InfiniBand port's partition table, in host byte order.
    pub other_pkeys: Vec<u16>,
    /// In bytes.
    pub mtu: usize,
    pub max_msg_size: usize,
    /// Its IP addresses, the best first.
    pub addresses: Vec<SockAddr>,
    pub abilities: Abilities,
    pub nic: Arc<Nic>,
}

impl Port {
    pub fn is(&self, device: &str, number: u8) -> bool {
        self.device == device && self.number == number
    }

    /// Whether this is `other`'s port, with every GID and address that it has.
    pub fn covers(&self, other: &Self) -> bool {
        self.is(&other.device, other.number)
            && other.gids.iter().all(|old| self.gids.iter().any(|new| new.gid == old.gid))
            && other.addresses.iter().all(|addr| self.addresses.contains(addr))
    }

    /// This port as the device has it now, which the subnet manager may have changed.
    pub fn refreshed(&self, context: &Context) -> Self {
        let (lid, sl) =
            context.port(self.number).map_or((self.lid, self.sl), |now| (now.lid, now.sm_sl));
        let pkey = context.pkey(self.number, 0).unwrap_or(self.pkey);
        Self { lid, sl, pkey, ..self.clone() }
    }

    /// Where `gid` is in the table now, if anywhere. An address that was removed and added again
    /// may have moved, and another may have its place.
    pub fn current_gid_index(&self, context: &Context) -> Option<u8> {
        let was = *self.gids.iter().find(|entry| entry.index == self.gid_index)?;
        let holds_it =
            |&index: &u8| context.gid(self.number, index) == Ok(Some(GidEntry { index, ..was }));
        Some(self.gid_index).filter(holds_it).or_else(|| {
            let len = context.port(self.number).ok()?.gid_tbl_len;
            (0..=u8::MAX).take_while(|&index| i32::from(index) < len).find(holds_it)
        })
    }

    /// The address of a datagram endpoint here that has no queue pair yet.
    pub fn datagram_address(&self, service: u16) -> UdAddr {
        let Self { gid, lid, pkey, sl, .. } = *self;
        UdAddr { gid, lid, pkey, sl, service, ..UdAddr::default() }
    }

    /// Every address that a connection may use. rdma_cm takes a GID only on InfiniBand.
    pub fn connection_addresses(&self) -> impl Iterator<Item = SockAddr> {
        let native = self.gids.iter().filter(|_| !self.ethernet).flat_map(move |entry| {
            let pkeys =
                [u16::from_be(self.pkey)].into_iter().chain(self.other_pkeys.iter().copied());
            let own = IbAddr { gid: entry.gid, scope_id: self.number.into(), ..IbAddr::default() };
            pkeys.map(move |pkey| SockAddr::Ib(IbAddr { pkey, ..own }).with_port(0))
        });
        self.addresses.iter().copied().chain(native)
    }

    pub fn owns(&self, addr: SockAddr) -> bool {
        self.connection_addresses()
            .any(|own| own.format() == addr.format() && own.host() == addr.host())
    }

    /// This port, sending datagrams from its best GID that `wanted` accepts.
    pub fn sending_from(&self, wanted: impl Fn(Gid) -> bool) -> Option<Self> {
        let entry = self.gids.iter().find(|entry| wanted(entry.gid))?;
        Some(Self { gid: entry.gid, gid_index: entry.index, ..self.clone() })
    }
}

/// How far an address reaches, the most useful first. RoCE peers must be of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Ipv4,
    Ipv6,
    LinkLocalIpv4,
    LinkLocalIpv6,
}

impl Reach {
    pub fn of(gid: Gid) -> Self {
        match gid.ip() {
            IpAddr::V4(ip) if ip.is_link_local() => Self::LinkLocalIpv4,
            IpAddr::V4(_) => Self::Ipv4,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => Self::LinkLocalIpv6,
            IpAddr::V6(_) => Self::Ipv6,
        }
    }
}

/// Puts a RoCE port's GIDs in order of preference: those of the interfaces in use, then the
/// routable ones, then RoCE v2. Index 0, which stock takes, is link-local.
pub fn rank(gids: &mut [GidEntry], addresses: &[SockAddr]) {
    gids.sort_by_key(|entry| {
        let in_use = addresses.iter().any(|addr| addr.host() == entry.gid);
        (!in_use, Reach::of(entry.gid), !entry.over_udp, entry.index)
    });
}
