//! Tests of the address codecs.

use proptest::prelude::*;

use super::*;
use crate::base::error::Error;

fn parse(text: &str) -> Address {
    text.parse().unwrap_or_else(|_| panic!("{text} does not parse"))
}

#[test]
fn datagram_address_has_stocks_layout() {
    let gid = Gid::from(IpAddr::from([192, 0, 2, 1]));
    let addr = UdAddr { gid, qpn: 0x12, lid: 3, pkey: 0xffff, service: 80, sl: 5, padding: [9; 5] };
    let bytes = addr.to_bytes();
    assert_eq!(bytes[10..16], [0xff, 0xff, 192, 0, 2, 1]);
    assert_eq!(bytes[16..20], 0x12u32.to_ne_bytes());
    assert_eq!(bytes[20..22], 3u16.to_ne_bytes());
    assert_eq!(bytes[24..26], 80u16.to_ne_bytes());
    assert_eq!(bytes[26..], [5, 9, 9, 9, 9, 9]);
    assert_eq!(addr.to_string(), "fi_addr_ib_ud://::ffff:192.0.2.1:12/3/ffff/5");
}

#[test]
fn socket_addresses_have_the_systems_layout() {
    let bytes = parse("fi_sockaddr_in://192.0.2.1:258").to_bytes();
    assert_eq!(bytes.len(), size_of::<libc::sockaddr_in>());
    assert_eq!(bytes[2..8], [1, 2, 192, 0, 2, 1]);
    let bytes = parse("fi_sockaddr_ib://[fe80::1]:0x8001:0x13f:0x1:258").to_bytes();
    assert_eq!(bytes.len(), 48);
    assert_eq!(bytes[2..4], [0x80, 1]);
    assert_eq!(bytes[24..32], [0, 0, 0, 0, 1, 0x3f, 1, 2]);
}

#[test]
fn strings_may_leave_out_the_host_or_the_port() {
    for (text, full) in [
        ("fi_sockaddr_in://:7", "fi_sockaddr_in://0.0.0.0:7"),
        ("fi_sockaddr_in6://:7", "fi_sockaddr_in6://[::]:7"),
        ("FI_SOCKADDR_IN://192.0.2.1", "fi_sockaddr_in://192.0.2.1:0"),
        ("fi_sockaddr://192.0.2.1:7?qos=3", "fi_sockaddr_in://192.0.2.1:7"),
        ("fi_sockaddr://[2001:db8::1]", "fi_sockaddr_in6://[2001:db8::1]:0"),
    ] {
        assert_eq!(parse(text).to_string(), full);
    }
}

#[test]
fn malformed_strings_are_refused() {
    for text in [
        "",
        "192.0.2.1",
        "fi_addr_efa://[::1]:1:1",
        "fi_sockaddr_in://[::1]:7",
        "fi_sockaddr_in://192.0.2.1:65536",
        "fi_sockaddr_ib://[fe80::1]:0xffff",
        "fi_addr_ib_ud://::1:1/10000/0/0",
        "fi_addr_ib_ud://::1:1/0/0/0/0",
    ] {
        assert_eq!(text.parse::<Address>(), Err(Error::INVAL), "{text}");
    }
}

fn sock_addr() -> impl Strategy<Value = SockAddr> {
    (prop::sample::select(&[2u16, 10, 27]), any::<[u8; 46]>()).prop_map(|(family, rest)| {
        SockAddr::from_bytes(&[&family.to_ne_bytes()[..], &rest].concat()).unwrap()
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn datagram_bytes_survive(bytes: [u8; 32]) {
        prop_assert_eq!(UdAddr::from_bytes(&bytes).to_bytes(), bytes);
    }

    #[test]
    fn datagram_strings_survive(bytes: [u8; 32]) {
        let addr = UdAddr { service: 0, padding: [0; 5], ..UdAddr::from_bytes(&bytes) };
        prop_assert_eq!(parse(&addr.to_string()), Address::Ud(addr));
    }

    #[test]
    fn socket_bytes_survive_and_none_is_spare(addr in sock_addr(), cut in 1..16usize) {
        let bytes = addr.to_bytes();
        prop_assert_eq!(SockAddr::from_bytes(&bytes), Ok(addr));
        prop_assert_eq!(SockAddr::from_bytes(&bytes[..bytes.len() - cut]), Err(Error::INVAL));
    }

    #[test]
    fn socket_strings_keep_host_and_port(addr in sock_addr(), port: u16) {
        let Address::Sock(read) = parse(&addr.with_port(port).to_string()) else { panic!() };
        prop_assert_eq!((read.format(), read.host(), read.port()), (addr.format(), addr.host(), port));
    }

    #[test]
    fn whatever_parses_prints_as_itself(
        text in r"fi_(sockaddr(_in6?|_ib)?|addr_ib_ud)://[\[\]:/.%?0-2fxé]{0,24}"
    ) {
        if let Ok(addr) = text.parse::<Address>() {
            prop_assert_eq!(parse(&addr.to_string()).to_string(), addr.to_string());
        }
    }
}
