//! `FI_EP_DGRAM`: an endpoint for unreliable datagrams.

mod groups;
pub mod multicast;

use std::sync::Arc;

use self::groups::Groups;
use super::bindings::Bindings;
use super::queue_pair::{Endpoint, Service, Setup, unbound};
use crate::base::error::{Error, Result};
use crate::device::names;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::qp::Qp;
use crate::ffi::verbs::send::Verb;
use crate::info::EpType;
use crate::object::av::{self, Av, Lookup};
use crate::object::cq::sources::{Senders, Sources};
use crate::object::eq::Eq;
use crate::proto::addr::UdAddr;
use crate::transport::queue::transmit::Transmit;

pub type DgramEndpoint = Endpoint<Unreliable>;

/// The highest unicast QP number, which no device gets as far as handing out.
const NOBODY: u32 = UdAddr::MULTICAST_QPN - 1;

pub struct Unreliable {
    av: Arc<Av>,
    pub name: UdAddr,
    groups: Groups,
    _published: Option<names::Publication>,
}

impl Service for Unreliable {
    const KIND: EpType = EpType::Dgram;

    fn require_bindings(bindings: &Bindings, _: Option<&Arc<Eq>>) -> Result<()> {
        bindings.av.as_ref().map(drop).ok_or_else(|| unbound(Error::NOAV, "an AV"))
    }

    fn sources(endpoint: &DgramEndpoint, av: Lookup) -> Sources {
        let strict = endpoint.limits.caps & sys::FI_SOURCE_ERR != 0;
        Sources::Senders(Box::new(Senders { av, ethernet: endpoint.domain.port.ethernet, strict }))
    }

    /// Names the endpoint, and claims its service if it has one.
    fn start(endpoint: &DgramEndpoint, setup: &Setup, qp: &Qp) -> Result<Self> {
        let av = setup.bindings.av.clone().ok_or(Error::NOAV)?;
        let port = endpoint.domain.port.refreshed(endpoint.domain.pd.context());
        qp.start_datagram(port.number)?;
        let name = UdAddr { qpn: qp.number(), ..port.datagram_address(setup.service) };
        let _published = (setup.service != 0).then(|| names::claim(name)).transpose()?;
        qp.open_to_datagrams()?;
        Ok(Self { av, name, groups: Groups::default(), _published })
    }

    #[inline(always)]
    fn try_address(
        endpoint: &DgramEndpoint,
        transmit: Transmit,
        to: fi_addr_t,
    ) -> Option<Transmit> {
        let route = endpoint.if_enabled()?.service.av.route(to)?;
        Some(Transmit { verb: Verb::SendTo(route), ..transmit })
    }

    fn address(&self, transmit: Transmit, destination: fi_addr_t) -> Result<Transmit> {
        let to_peer = self.av.route(destination).map(|route| (route, transmit.class));
        let to_group =
            || Some((self.groups.route(destination)?, transmit.class | sys::FI_MULTICAST));
        let (route, class) = to_peer.or_else(to_group).ok_or_else(|| av::unknown(destination))?;
        Ok(Transmit { verb: Verb::SendTo(route), class, ..transmit })
    }

    fn marker(&self) -> Option<Verb> {
        Some(Verb::SendTo(self.av.lease(&UdAddr { qpn: NOBODY, ..self.name }).ok()?.route))
    }
}
