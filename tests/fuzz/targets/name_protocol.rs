//! Any run of requests leaves a listener's table answering truly, and any reply is safe to read.

#![no_main]

use parsers::proto::names::table::Table;
use parsers::proto::names::{ANY, Flaw, MAX_LEN, Name, NameRequest, Reply};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let mut table = Table::default();
    let mut added = Vec::new();
    for bytes in stream.chunks(MAX_LEN) {
        match Reply::decode(bytes) {
            Ok(reply) => assert_eq!(Reply::decode(&reply.encode()), Ok(reply)),
            Err(flaw) => assert!(flaw == Flaw::Malformed || bytes.len() < MAX_LEN),
        }
        let Ok(request) = NameRequest::decode(bytes) else { continue };
        assert_eq!(NameRequest::decode(&request.encode()), Ok(request));
        match request {
            NameRequest::Query(service) => {
                let answers =
                    |name: Name| added.contains(&name) && [ANY, name.service].contains(&service);
                assert!(table.find(service).is_none_or(answers));
            }
            NameRequest::Add(name) => {
                table.add(name);
                added.push(name);
            }
            NameRequest::Delete(name) => {
                table.delete(name);
                added.retain(|kept| *kept != name);
            }
        }
    }
});
