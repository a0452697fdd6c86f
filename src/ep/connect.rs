//! An active endpoint's names, and its part in setting a connection up.

use super::Endpoint;
use crate::base::error::{Error, Result};
use crate::info::{EpType, Info};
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

impl Endpoint {
    /// For a datagram endpoint the device picks the address, so only the service is taken.
    pub fn set_name(&self, address: Address) -> Result<()> {
        match address {
            Address::Sock(address) => self.link.bind(address),
            Address::Ud(address) => {
                self.setup_to_change()?.service = address.service;
                Ok(())
            }
        }
    }

    pub fn name(&self) -> Result<Address> {
        match self.kind {
            EpType::Msg => self.link.local_address().map(Address::Sock),
            EpType::Dgram => {
                Ok(Address::Ud(self.live()?.datagram.as_ref().ok_or(Error::OPBADSTATE)?.name))
            }
        }
    }

    pub fn connect(&self, peer: Option<SockAddr>, data: &[u8]) -> Result<()> {
        self.enable()?;
        self.link.connect(peer, data)
    }

    pub fn accept(&self, data: &[u8]) -> Result<()> {
        self.enable()?;
        self.link.accept(data)
    }
}
