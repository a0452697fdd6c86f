//! Any string is refused, or gives an address whose printed form reads back as itself.

#![no_main]

use parsers::proto::addr::Address;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The fuzzer would be slow to guess a scheme.
    for scheme in ["", "fi_sockaddr://", "fi_sockaddr_ib://", "fi_addr_ib_ud://"] {
        if let Ok(addr) = format!("{scheme}{text}").parse::<Address>() {
            let printed = addr.to_string();
            assert_eq!(printed.parse().map(|again: Address| again.to_string()), Ok(printed));
        }
    }
});
