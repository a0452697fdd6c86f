//! An active endpoint's names, and its part in setting a connection up.

use super::Endpoint;
use crate::addr::{Address, SockAddr};
use crate::error::{Error, Result};
use crate::info::Kind;
use crate::log::refuse;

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
            Kind::Msg => self.link.local_address().map(Address::Sock),
            Kind::Dgram => {
                Ok(Address::Ud(self.live()?.datagram.as_ref().ok_or(Error::OPBADSTATE)?.name))
            }
        }
    }

    /// Without `peer`, this connects to the destination in the endpoint's `fi_info`.
    pub fn connect(&self, peer: Option<SockAddr>, data: &[u8]) -> Result<()> {
        let refusal = || refuse!(FI_LOG_EP_CTRL, Error::INVAL, "there is no address to connect to");
        let peer = peer.or_else(|| self.setup.lock().destination).ok_or_else(refusal)?;
        self.enable()?;
        self.link.connect(peer, data)
    }

    pub fn accept(&self, data: &[u8]) -> Result<()> {
        self.enable()?;
        self.link.accept(data)
    }
}
