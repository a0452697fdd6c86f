//! `FI_EP_MSG`: an endpoint on a reliable connection.

pub mod atomic;
pub mod credits;
pub mod passive;

use std::sync::Arc;

use self::credits::Credits;
use super::bindings::Bindings;
use super::queue_pair::{Endpoint, Service, Setup, unbound};
use crate::base::error::{Error, Result};
use crate::ffi::sys::fi_addr_t;
use crate::ffi::verbs::qp::Qp;
use crate::ffi::verbs::send::Verb;
use crate::info::EpType;
use crate::object::av::Lookup;
use crate::object::cq::sources::Sources;
use crate::object::eq::Eq;
use crate::proto::addr::SockAddr;
use crate::transport::queue::send::NOWHERE;
use crate::transport::queue::transmit::Transmit;

pub type MsgEndpoint = Endpoint<Reliable>;

pub struct Reliable {
    /// Only under rxm, and only with receives of its own.
    pub credits: Option<Box<Credits>>,
}

impl Service for Reliable {
    const KIND: EpType = EpType::Msg;

    fn require_bindings(_: &Bindings, eq: Option<&Arc<Eq>>) -> Result<()> {
        eq.map(drop).ok_or_else(|| unbound(Error::NOEQ, "an EQ"))
    }

    fn sources(endpoint: &MsgEndpoint, av: Lookup) -> Sources {
        Sources::of_peer(av, &endpoint.connection)
    }

    fn start(endpoint: &MsgEndpoint, setup: &Setup, qp: &Qp) -> Result<Self> {
        qp.start_connected(endpoint.domain.port.number)?;
        let credited = endpoint.domain.under_rxm() && setup.bindings.srx.is_none();
        Ok(Self { credits: credited.then(Box::default) })
    }

    #[inline(always)]
    fn try_address(_: &MsgEndpoint, transmit: Transmit, _: fi_addr_t) -> Option<Transmit> {
        Some(transmit)
    }

    fn address(&self, transmit: Transmit, _: fi_addr_t) -> Result<Transmit> {
        Ok(transmit)
    }

    fn marker(&self) -> Option<Verb> {
        Some(Verb::Write(NOWHERE))
    }
}

impl MsgEndpoint {
    pub fn connect(&self, peer: Option<SockAddr>, data: &[u8]) -> Result<()> {
        self.enable()?;
        self.connection.connect(peer, data)
    }

    pub fn accept(&self, data: &[u8]) -> Result<()> {
        self.enable()?;
        self.connection.accept(data)
    }

    pub fn shut_down(&self) -> Result<()> {
        self.connection.require_started()?;
        self.quiesce();
        Ok(())
    }

    #[inline(always)]
    pub fn credits(&self) -> Option<&Credits> {
        self.if_enabled()?.service.credits.as_deref()
    }
}
