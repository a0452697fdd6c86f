//! What an endpoint's `fi_info` says about its connections.

use crate::info::Info;
use crate::object::domain::Domain;
use crate::proto::addr::{Address, SockAddr};
use crate::transport::connection::Opening;

/// How an endpoint that was opened from `info` connects.
pub fn opening(domain: &Domain, info: &Info) -> Opening {
    let of_port = || domain.port.connection_addresses();
    let format = SockAddr::wildcard(domain.info.addr_format).format();
    let preferred = of_port().find(|address| address.format() == format);
    let first = info.src.and_then(Address::socket).or(preferred);
    Opening {
        sources: first.into_iter().chain(of_port()).collect(),
        destination: info.dest.and_then(Address::socket),
        type_of_service: info.type_of_service().or(domain.info.type_of_service()),
    }
}
