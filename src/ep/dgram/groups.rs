//! The multicast groups that a datagram endpoint has joined, or is joining.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use crate::base::error::Result;
use crate::ffi::sys;
use crate::ffi::verbs::address_handle::Route;
use crate::ffi::verbs::cm::{self, Id};
use crate::ffi::verbs::qp::{Membership, Qp};
use crate::object::av::{Av, Lease};
use crate::object::eq::Reporter;
use crate::object::eq::event::Body;
use crate::proto::addr::UdAddr;
use crate::transport::channel::{Handler, Subscription};
use crate::transport::sink::Failure;

/// Sets the `fi_addr_t` of a group apart from the AV's indices.
pub const GROUP: sys::fi_addr_t = 1 << 62;

/// `None` once it has been left; the EQ may hold on to it for a moment longer.
pub struct Group(pub Mutex<Option<Member>>);

pub struct Member {
    /// The address of its handle.
    pub fid: usize,
    /// The QP to attach, unless the endpoint only sends to the group.
    pub receiver: Option<Arc<Qp>>,
    pub membership: Option<Membership>,
    pub joined: Option<Lease>,
    pub subscription: Option<Subscription>,
    pub id: Id,
    pub av: Arc<Av>,
    pub reporter: Reporter,
}

impl Member {
    fn complete(&mut self, address: UdAddr) -> Result<()> {
        self.membership =
            self.receiver.as_ref().map(|qp| Membership::new(qp, address)).transpose()?;
        self.joined = Some(self.av.lease(&address)?);
        Ok(())
    }
}

impl Handler for Group {
    fn on_cm_event(&self, event: cm::Event) {
        let mut guard = self.0.lock();
        let Some(inner) = guard.as_mut() else { return };
        let outcome = match (event.kind, event.group) {
            (_, Some(address)) if inner.joined.is_none() => {
                inner.complete(address).map_err(Failure::system)
            }
            (sys::RDMA_CM_EVENT_MULTICAST_ERROR, _) => Err(Failure::of_status(event.status)),
            _ => return,
        };
        let body =
            outcome.map_or_else(Body::Error, |()| Body::Complete { kind: sys::FI_JOIN_COMPLETE });
        inner.reporter.post(inner.fid, body);
    }
}

#[derive(Default)]
pub struct Groups(pub Mutex<Slab<Arc<Group>>>);

impl Groups {
    /// The route behind `fi_mc_addr`, once the join has completed.
    pub fn route(&self, address: sys::fi_addr_t) -> Option<Route> {
        let key = usize::try_from(address.checked_sub(GROUP)?).ok()?;
        Some(self.0.lock().get(key)?.0.lock().as_ref()?.joined.as_ref()?.route)
    }
}
