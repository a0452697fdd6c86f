//! Which addresses a node, a service and address hints give.

use super::*;

fn two_ports() -> Inventory {
    host(vec![port(1, &["192.0.2.1", "2001:db8::1"]), port(2, &["198.51.100.1"])])
}

fn ask(hints: Info, node: &str, service: &str, flags: u64) -> Checked<Vec<Info>> {
    let given = |text| Some(text).filter(|text: &&str| !text.is_empty());
    getinfo(
        &two_ports(),
        &Query { node: given(node), service: given(service), flags, ..request(hints) },
    )
}

/// Each result as `source` or `source > destination`, without their schemes. RDM is left out
/// unless it is asked for.
fn routes(hints: Info, node: &str, service: &str, flags: u64) -> Vec<String> {
    let bare = |addr: Address| match addr {
        Address::Sock(addr) => addr.to_string().split_once("://").unwrap().1.to_string(),
        Address::Ud(addr) => format!("{}#{}", addr.gid.ip(), addr.service),
    };
    let route = |info: Info| {
        info.src.into_iter().chain(info.dest).map(bare).collect::<Vec<_>>().join(" > ")
    };
    let asked = hints.ep.kind;
    let found = ask(hints, node, service, flags).unwrap().into_iter();
    found.filter(|info| asked.is_some() || info.ep.kind != Some(EpType::Rdm)).map(route).collect()
}

#[test]
fn no_node_gives_every_address_of_the_format() {
    assert_eq!(
        routes(Info::no_hints(), "", "", 0),
        ["192.0.2.1:0", "[2001:db8::1]:0", "198.51.100.1:0", "192.0.2.1#0", "198.51.100.1#0"]
    );
    let ipv6 = Info { addr_format: FI_SOCKADDR_IN6, ..Info::no_hints() };
    assert_eq!(routes(ipv6, "", "", 0), ["[2001:db8::1]:0"]);
}

#[test]
fn a_source_picks_its_port_and_gid() {
    let source = |node| routes(Info::no_hints(), node, "80", FI_SOURCE);
    assert_eq!(source("198.51.100.1"), ["198.51.100.1:80", "198.51.100.1#80"]);
    assert_eq!(source("2001:db8::1"), ["[2001:db8::1]:80", "2001:db8::1#80"]);
    // Datagrams need no address on the fabric, so the name of another interface will do.
    assert_eq!(source("203.0.113.1"), ["192.0.2.1#80", "198.51.100.1#80"]);
}

#[test]
fn a_service_alone_is_one_listener_on_every_device() {
    let [info] = &ask(hints(EpType::Msg), "", "80", FI_SOURCE).unwrap()[..] else { panic!() };
    assert_eq!(info.src, "fi_sockaddr_in://:80".parse().ok());
    assert_eq!(info.domain.name.as_deref(), Some("verbs_any_domain"));
    assert_eq!(info.fabric.name.as_deref(), Some("verbs_any_fabric"));
    assert_eq!(ask(info.clone(), "", "", 0), Ok(vec![info.clone()]));
}

#[test]
fn loopback_stands_for_each_ports_own_address() {
    let at = |flags| routes(hints(EpType::Msg), "127.0.0.1", "80", flags);
    assert_eq!(at(FI_SOURCE), ["192.0.2.1:80", "198.51.100.1:80"]);
    assert_eq!(at(0), ["192.0.2.1:0 > 192.0.2.1:80", "198.51.100.1:0 > 198.51.100.1:80"]);
}

#[test]
fn rdm_has_the_addresses_of_connections_but_no_wildcard() {
    assert_eq!(routes(hints(EpType::Rdm), "", "", 0), routes(hints(EpType::Msg), "", "", 0));
    assert_eq!(
        routes(hints(EpType::Rdm), "*", "80", FI_SOURCE),
        ["192.0.2.1:80", "198.51.100.1:80"]
    );
}

#[test]
fn only_localhost_makes_a_listener_local() {
    let local = |node| ask(hints(EpType::Msg), node, "80", FI_SOURCE).unwrap()[0].listens_locally();
    assert_eq!(["127.0.0.1", "::1", "localhost"].map(local), [true; 3]);
    assert_eq!(["127.0.1.1", "192.0.2.1", "*"].map(local), [false; 3]);
    let first = ask(hints(EpType::Msg), "::1", "80", FI_SOURCE).unwrap().remove(0);
    assert_eq!(ask(first.clone(), "", "", 0), Ok(vec![first]));
}

#[test]
fn a_wildcard_needs_no_address_of_its_own_family() {
    let source = |address, node| {
        let query =
            Query { node, service: Some("80"), flags: FI_SOURCE, ..request(hints(EpType::Msg)) };
        getinfo(&host(vec![port(1, &[address])]), &query).unwrap()[0].src.unwrap().to_string()
    };
    assert_eq!(source("2001:db8::1", None), "fi_sockaddr_in6://[::]:80");
    assert_eq!(source("2001:db8::1", Some("*")), "fi_sockaddr_in6://[::]:80");
    assert_eq!(source("192.0.2.1", Some("::")), "fi_sockaddr_in6://[::]:80");
}

#[test]
fn the_source_is_in_the_destinations_partition() {
    let port =
        Port { ethernet: false, pkey: !0, other_pkeys: vec![0x0001], ..port(1, &["fe80::1"]) };
    let inventory = host(vec![Port { addresses: Vec::new(), ..port }]);
    let sources = |node| {
        let query = Query { node: Some(node), ..request(hints(EpType::Msg)) };
        let found = getinfo(&inventory, &query).unwrap_or_default();
        found.iter().map(|info| info.src.unwrap().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(sources("[fe80::2]:0x8001:0x13f:0x1"), ["fi_sockaddr_ib://[fe80::1]:0x1:0x13f:0x1"]);
    assert!(sources("[fe80::2]:0x8002:0x13f:0x1").is_empty());
}

#[test]
fn a_hinted_source_is_kept_and_must_be_of_the_destinations_family() {
    let from = Info { src: "fi_sockaddr_in://198.51.100.1:7".parse().ok(), ..hints(EpType::Msg) };
    let to = routes(from.clone(), "fi_sockaddr://192.0.2.9:80", "", 0);
    assert_eq!(to, ["198.51.100.1:7 > 192.0.2.9:80"]);
    assert!(ask(from, "2001:db8::9", "80", 0).unwrap_err().contains("addr_format"));
}

#[test]
fn datagrams_leave_from_a_gid_of_the_destinations_family() {
    let to = |node| routes(hints(EpType::Dgram), node, "", 0).remove(0);
    assert_eq!(to("fi_addr_ib_ud://2001:db8::1:12/0/ffff/0"), "2001:db8::1#0 > 2001:db8::1#0");
    assert_eq!(to("ff0e::1"), "2001:db8::1#0 > ff0e::1#0");
    let group = ask(hints(EpType::Dgram), "239.1.1.1", "80", 0).unwrap()[0].dest;
    assert!(matches!(group, Some(Address::Ud(addr)) if addr.qpn == 0xff_ffff));
}

#[test]
fn an_open_domain_keeps_results_on_its_port() {
    let second = port(2, &["198.51.100.1"]).sending_from(|_| true).unwrap();
    let mut hints = Info::no_hints();
    hints.restrict_to(EpType::Dgram, &second);
    assert_eq!(routes(hints, "", "80", FI_SOURCE), ["198.51.100.1#80"]);
}

#[test]
fn only_infiniband_has_native_socket_addresses() {
    let native = || request(Info { addr_format: FI_SOCKADDR_IB, ..hints(EpType::Msg) });
    assert!(getinfo(&two_ports(), &native()).is_err());
    let port = Port { ethernet: false, addresses: Vec::new(), pkey: !0, ..port(1, &["fe80::1"]) };
    let peer = Query { node: Some("[fe80::2]:0xffff:0x13f:0x1"), service: Some("80"), ..native() };
    let info = getinfo(&host(vec![port]), &peer).unwrap().remove(0);
    assert_eq!(info.src.unwrap().to_string(), "fi_sockaddr_ib://[fe80::1]:0xffff:0x13f:0x1");
    assert_eq!(info.dest.unwrap().to_string(), "fi_sockaddr_ib://[fe80::2]:0xffff:0x13f:0x1:80");
}

#[test]
fn bad_nodes_and_services_are_named() {
    for (node, service, flags, named) in [
        ("192.0.2.1", "65536", 0, "\"65536\""),
        ("192.0.2.1", "-1", 0, "\"-1\""),
        ("localhost", "80", FI_NUMERICHOST, "FI_NUMERICHOST"),
        ("fi_sockaddr_in://x", "", 0, "malformed"),
    ] {
        let reason = ask(Info::no_hints(), node, service, flags).unwrap_err();
        assert!(reason.contains(named), "{reason}");
    }
}
