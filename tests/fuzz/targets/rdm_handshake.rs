//! An RDM peer's connection data is refused, or gives values that are written back unchanged.

#![no_main]

use parsers::proto::private_data::MAX_DATA;
use parsers::proto::rdm::handshake::{Greeting, Rejection, Request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(request) = Request::parse(bytes) {
        assert!(request.encode().len() <= MAX_DATA.min(bytes.len()));
        assert_eq!(Request::parse(&request.encode()), Some(request));
    }
    if let Some(greeting) = Greeting::parse_accept(bytes) {
        assert!(greeting.encode_accept().len() <= MAX_DATA.min(bytes.len()));
        assert_eq!(Greeting::parse_accept(&greeting.encode_accept()), Some(greeting));
    }
    if let Some(rejection) = Rejection::parse(bytes) {
        assert!(bytes.starts_with(&rejection.encode()));
    }
});
