//! Any bytes are refused, or give an address that survives encoding and can be printed.

#![no_main]

use parsers::proto::addr::{SockAddr, UdAddr};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(addr) = SockAddr::from_bytes(bytes) {
        assert!(addr.to_bytes().len() <= bytes.len());
        assert_eq!(SockAddr::from_bytes(&addr.to_bytes()), Ok(addr));
        assert_eq!(addr.with_port(7).port(), 7);
        assert!(addr.to_string().starts_with("fi_sockaddr_"));
    }
    if let Some(bytes) = bytes.first_chunk() {
        let addr = UdAddr::from_bytes(bytes);
        assert_eq!(&addr.to_bytes(), bytes);
        assert!(addr.to_string().starts_with("fi_addr_ib_ud://"));
    }
});
