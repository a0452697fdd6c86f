//! Any run of requests leaves a listener's table answering truly, and any reply is safe to read.

#![no_main]

use parsers::names::table::Table;
use parsers::names::wire::{ANY, Flaw, MAX_LEN, Reply, Request};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let mut table = Table::new(|service| service % 2 == 0);
    let mut added = Vec::new();
    for bytes in stream.chunks(MAX_LEN) {
        match Reply::decode(bytes) {
            Ok(reply) => assert_eq!(Reply::decode(&reply.encode()), Ok(reply)),
            Err(flaw) => assert!(flaw == Flaw::Malformed || bytes.len() < MAX_LEN),
        }
        let Ok(request) = Request::decode(bytes) else { continue };
        assert_eq!(Request::decode(&request.encode()), Ok(request));
        match (request, table.apply(request)) {
            (Request::Query(service), Some(name)) => {
                assert!(added.contains(&name) && [ANY, name.service].contains(&service));
            }
            (_, Some(name)) => panic!("{request:?} was answered with {name:?}"),
            (Request::Add(name), None) => added.push(name),
            (Request::Delete(name), None) => added.retain(|kept| *kept != name),
            (Request::Query(_), None) => {}
        }
    }
});
