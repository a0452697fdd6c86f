//! An active endpoint's names, and its part in setting a connection up.

use super::Endpoint;
use crate::base::error::{Error, Result};
use crate::info::EpType;
use crate::proto::addr::{Address, SockAddr};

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
