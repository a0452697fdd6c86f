//! Tests of `fi_getinfo` on a made-up host.

mod addresses;
mod hints;

use super::search::search_in;
use super::*;
use crate::base::settings::Settings;
use crate::device::abilities::Abilities;
use crate::device::inventory::{Device, Inventory};
use crate::device::{port, scan};
use crate::ffi::sys::*;
use crate::ffi::verbs::GidEntry;
use crate::proto::addr::Gid;

fn ip(text: &str) -> SockAddr {
    text.parse::<std::net::IpAddr>().unwrap().into()
}

/// A RoCE v2 port with a GID for each address.
fn port(number: u8, addresses: &[&str]) -> Port {
    let addresses: Vec<SockAddr> = addresses.iter().map(|text| ip(text)).collect();
    let entry =
        |(index, addr): (u8, &SockAddr)| GidEntry { gid: addr.host(), index, over_udp: true };
    Port {
        device: "nic0".into(),
        number,
        fabric: "IB-0xfe80000000000000".into(),
        ethernet: true,
        gids: (1..).zip(&addresses).map(entry).collect(),
        mtu: 1024,
        max_msg_size: 1 << 30,
        addresses,
        abilities: Abilities {
            atomics: true,
            multicast: true,
            queue_pairs: 2000,
            completion_queues: 100,
            shared_queues: 10,
            regions: 1000,
            tx_size: 4096,
            rx_size: 4096,
            tx_sge: 32,
            rx_sge: 8,
            ..Abilities::from_attr(&ibv_device_attr::default(), false)
        },
        ..Port::default()
    }
}

fn host(ports: Vec<Port>) -> Inventory {
    let mut inventory = Inventory::default();
    inventory.local = ports.iter().flat_map(|port| port.addresses.clone()).collect();
    inventory.local.push(ip("203.0.113.1"));
    inventory.devices.push(Device { name: "nic0".into(), excluded: false, ports: Ok(ports) });
    inventory
}

/// The hints of a program that offers no mode bits.
fn hints(kind: EpType) -> Info {
    let mut hints = Info { mode: 0, ..Info::no_hints() };
    hints.ep.kind = Some(kind);
    hints
}

fn request(hints: Info) -> Query<'static> {
    Query {
        api_version: version(1, 17),
        node: None,
        service: None,
        flags: 0,
        hints: Ok(hints),
        unhinted: false,
    }
}

fn getinfo(inventory: &Inventory, request: &Query<'_>) -> Checked<Vec<Info>> {
    search_in(inventory, &Settings::defaults(), request).map_err(|reasons| reasons.join("\n"))
}

#[test]
fn each_device_gives_one_line_of_reasons() {
    let mut inventory = host(vec![port(1, &[])]);
    inventory.devices.push(Device {
        name: "nic1".into(),
        excluded: false,
        ports: Err("port down".into()),
    });
    let reasons = getinfo(&inventory, &request(Info::no_hints())).unwrap_err();
    let [first, second] = reasons.lines().collect::<Vec<_>>()[..] else { panic!("{reasons}") };
    assert!(first.starts_with("nic0: FI_EP_MSG on port 1: no IP address"), "{first}");
    assert!(first.contains("FI_EP_DGRAM on port 1: no GID"), "{first}");
    assert_eq!(second, "nic1: port down");
    let reason = getinfo(&Inventory::default(), &request(Info::no_hints())).unwrap_err();
    assert!(reason.starts_with("no RDMA device"), "{reason}");
}

#[test]
fn a_whole_interface_name_is_no_prefix() {
    let all = [("lo", true), ("eth1", false), ("eth10", false), ("ib0", false)].map(
        |(name, loopback)| crate::ffi::os::host::Interface {
            name: name.into(),
            addr: ip("::"),
            loopback,
        },
    );
    let chosen = |wanted: &[&str]| -> Vec<&str> {
        let wanted: Vec<String> = wanted.iter().map(|&name| name.into()).collect();
        scan::chosen_interfaces(&all, &wanted).iter().map(|one| one.name.as_str()).collect()
    };
    assert_eq!(chosen(&[]), ["eth1", "eth10", "ib0"]);
    assert_eq!(chosen(&["ETH1"]), ["eth1"]);
    assert_eq!(chosen(&["ib", "eth", "lo"]), ["ib0", "eth1", "eth10"]);
    assert!(scan::device_is_chosen("mlx5_0", &["hfi".into(), "MLX5".into()]));
    assert!(!scan::device_is_chosen("mlx4_0", &["mlx5".into()]));
}

#[test]
fn a_hardware_address_tells_whose_an_interface_is() {
    let ipoib = "80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:0a:0b:0c\n";
    assert!(scan::has_hardware_address(ip("fe80::2:c903:a:b0c").host(), false, ipoib));
    assert!(!scan::has_hardware_address(ip("fe80::2:c903:a:b0d").host(), false, ipoib));
    assert!(scan::has_hardware_address(ip("7:4300:aabb::").host(), true, "00:07:43:00:aa:bb\n"));
    assert!(!scan::has_hardware_address(ip("7:4300:aabb::").host(), true, "00:07:43:00:aa:bc\n"));
}

#[test]
fn the_best_gid_is_routable_roce_v2_of_an_interface_in_use() {
    let best = |in_use: &[&str]| {
        let hosts = ["fe80::1", "2001:db8::1", "192.0.2.1", "198.51.100.1"];
        let both =
            hosts.iter().flat_map(|text| [(ip(text).host(), false), (ip(text).host(), true)]);
        let entry = |(index, (gid, over_udp)): (u8, (Gid, bool))| GidEntry { gid, index, over_udp };
        let mut gids: Vec<GidEntry> = (0..).zip(both).map(entry).collect();
        port::rank(&mut gids, &port(1, in_use).addresses);
        gids[0].index
    };
    assert_eq!(best(&[]), 5);
    assert_eq!(best(&["fe80::1", "2001:db8::1"]), 3);
    assert_eq!(best(&["198.51.100.1"]), 7);
}
