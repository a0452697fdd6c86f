//! A datagram's sender is the GRH's source GID or, on Ethernet only, the IPv4 header's source.

#![no_main]

use std::net::Ipv4Addr;

use parsers::proto::addr::sender::{GRH_LEN, source_gid};

libfuzzer_sys::fuzz_target!(|header: [u8; GRH_LEN]| {
    let ipv4 = Ipv4Addr::new(header[32], header[33], header[34], header[35]);
    assert_eq!(source_gid(&header, false).to_ne_bytes(), header[8..24]);
    let on_ethernet = source_gid(&header, true).to_ne_bytes();
    assert!(on_ethernet == header[8..24] || on_ethernet == ipv4.to_ipv6_mapped().octets());
});
