//! rdma_cm identifiers by socket address, for active and passive endpoints alike.

use std::sync::Arc;

use crate::base::error::Result;
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::cm::{Channel, Id};
use crate::object::eq::Eq;
use crate::proto::addr::SockAddr;

/// A new identifier, bound to `address`. Without an EQ it gets a channel of its own for now.
pub fn bound(eq: Option<&Arc<Eq>>, address: &SockAddr) -> Result<Id> {
    let native = matches!(address, SockAddr::Ib(_));
    bound_in(eq, address, if native { sys::RDMA_PS_IB } else { sys::RDMA_PS_TCP })
}

pub fn bound_in(eq: Option<&Arc<Eq>>, address: &SockAddr, port_space: u32) -> Result<Id> {
    let id = Id::new(&eq.map_or_else(Channel::new, |eq| eq.channel())?, port_space)?;
    id.bind(*address)
        .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot bind to {address}: {error}"))?;
    Ok(id)
}

/// Replaces `id` with one that is bound to `address`. After a failure it stays, if it can.
pub fn rebind(id: &mut Option<Id>, eq: Option<&Arc<Eq>>, address: &SockAddr) -> Result<()> {
    let holds_port = |old: &Id| old.local_address().is_ok_and(|old| old.port() == address.port());
    id.take_if(|old| holds_port(old));
    *id = Some(bound(eq, address)?);
    Ok(())
}
