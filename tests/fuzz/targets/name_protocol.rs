//! Any run of requests leaves a listener's table answering truly, and any reply is safe to read.

#![no_main]

use parsers::device::names::table::Table;
use parsers::proto::names::{ANY, Flaw, MAX_LEN, NameRequest, Reply};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let mut table = Table::new(|service| service % 2 == 0);
    let mut added = Vec::new();
    for bytes in stream.chunks(MAX_LEN) {
        match Reply::decode(bytes) {
            Ok(reply) => assert_eq!(Reply::decode(&reply.encode()), Ok(reply)),
            Err(flaw) => assert!(flaw == Flaw::Malformed || bytes.len() < MAX_LEN),
        }
        let Ok(request) = NameRequest::decode(bytes) else { continue };
        assert_eq!(NameRequest::decode(&request.encode()), Ok(request));
        match (request, table.apply(request)) {
            (NameRequest::Query(service), Some(name)) => {
                assert!(added.contains(&name) && [ANY, name.service].contains(&service));
            }
            (_, Some(name)) => panic!("{request:?} was answered with {name:?}"),
            (NameRequest::Add(name), None) => added.push(name),
            (NameRequest::Delete(name), None) => added.retain(|kept| *kept != name),
            (NameRequest::Query(_), None) => {}
        }
    }
});
