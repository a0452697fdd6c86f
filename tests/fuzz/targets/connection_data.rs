//! A peer's private data yields no more than was sent or is allowed, and frames back unchanged.

#![no_main]

use parsers::proto::private_data::{MAX_DATA, frame, unframe, unframe_ib_request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for data in [unframe(bytes), unframe_ib_request(bytes)] {
        assert!(data.len() <= MAX_DATA.min(bytes.len().saturating_sub(1)));
        assert_eq!(unframe(&frame(data)), data);
    }
});
