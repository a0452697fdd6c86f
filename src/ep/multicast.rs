//! `fi_join`: a datagram endpoint's membership of a multicast group.
//!
//! A group is named by an IP multicast address, in the GID of a datagram address. rdma_cm does the
//! joining, which is IGMP or MLD on RoCE and a request to the subnet manager on InfiniBand.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Endpoint;
use super::enable::{Datagram, Live};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::address_handle::Route;
use crate::ffi::verbs::cm::{self, Id};
use crate::ffi::verbs::qp::{Membership, Qp};
use crate::object::av::{Av, Lease};
use crate::object::eq::Reporter;
use crate::object::eq::event::Body;
use crate::proto::addr::{SockAddr, UdAddr};
use crate::transport::channel::{self, Handler, Subscription};
use crate::transport::sink::Failure;

/// Sets the `fi_addr_t` of a group apart from the AV's indices.
const GROUP: sys::fi_addr_t = 1 << 62;

/// `None` once it has been left; the EQ may hold on to it for a moment longer.
pub struct Group(Mutex<Option<Inner>>);

struct Inner {
    /// The address of its handle.
    fid: usize,
    /// The QP to attach, unless the endpoint only sends to the group.
    receiver: Option<Arc<Qp>>,
    _membership: Option<Membership>,
    joined: Option<Lease>,
    _subscription: Option<Subscription>,
    id: Id,
    av: Arc<Av>,
    reporter: Reporter,
}

/// The program's hold on a group. Dropping it leaves the group.
pub struct Multicast {
    group: Arc<Group>,
    address: SockAddr,
    key: usize,
    endpoint: Arc<Endpoint>,
}

impl Multicast {
    pub fn open(endpoint: &Arc<Endpoint>, address: UdAddr, flags: u64) -> Result<Self> {
        if flags & !(sys::FI_SEND | sys::FI_RECV) != 0 {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::BADFLAGS,
                "fi_join takes FI_SEND and FI_RECV"
            ));
        }
        let directions = endpoint.limits.caps & (sys::FI_SEND | sys::FI_RECV);
        if flags & !directions != 0 {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the endpoint lacks the capability for that direction"
            ));
        }
        let receives = if flags == 0 { directions } else { flags } & sys::FI_RECV != 0;
        let live = endpoint.live()?;
        let Datagram { av, groups, .. } = live.datagram.as_deref().ok_or(Error::NOSYS)?;
        let refusal =
            || refuse!(FI_LOG_EP_CTRL, Error::NOEQ, "fi_join needs an EQ bound to the endpoint");
        let eq = live.eq.clone().ok_or_else(refusal)?;
        let ip = address.gid.ip();
        if !ip.is_multicast() {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::INVAL, "{ip} is not a multicast address"));
        }
        let address = SockAddr::from(ip);
        let mut local = endpoint.domain.port.addresses.iter();
        let local = local.find(|local| local.format() == address.format()).ok_or_else(|| {
            refuse!(
                FI_LOG_EP_CTRL,
                Error::ADDRNOTAVAIL,
                "the port has no IP address to join {ip} from"
            )
        })?;
        let group = Arc::new(Group(Mutex::new(Some(Inner {
            fid: 0,
            receiver: receives.then(|| Arc::clone(&live.qp)),
            _membership: None,
            joined: None,
            _subscription: None,
            id: channel::bound_in(Some(&*eq.channel()?), *local, sys::RDMA_PS_UDP)?,
            av: Arc::clone(av),
            reporter: eq.reporter()?,
        }))));
        let key = groups.lock().insert(Arc::clone(&group));
        Ok(Self { group, address, key, endpoint: Arc::clone(endpoint) })
    }

    pub fn fi_addr(&self) -> sys::fi_addr_t {
        GROUP | self.key as u64
    }

    /// Starts to join. The EQ reports the outcome under `fid`.
    pub fn join(&self, fid: usize) -> Result<()> {
        let mut guard = self.group.0.lock();
        let inner = guard.as_mut().ok_or(Error::OPBADSTATE)?;
        inner.fid = fid;
        let handler = Arc::downgrade(&self.group) as Weak<dyn Handler>;
        inner._subscription = Some(inner.reporter.channel()?.subscribe(&mut inner.id, handler)?);
        let address = self.address;
        inner
            .id
            .join(address)
            .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot join {address}: {error}"))
    }
}

impl Drop for Multicast {
    fn drop(&mut self) {
        if let Ok(Live { datagram: Some(datagram), .. }) = self.endpoint.live() {
            datagram.groups.lock().try_remove(self.key);
        }
        self.group.0.lock().take();
    }
}

impl Inner {
    fn complete(&mut self, address: UdAddr) -> Result<()> {
        self._membership =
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

impl Datagram {
    /// The route behind `fi_mc_addr`, once the join has completed.
    pub(super) fn group_route(&self, address: sys::fi_addr_t) -> Option<Route> {
        let key = usize::try_from(address.checked_sub(GROUP)?).ok()?;
        Some(self.groups.lock().get(key)?.0.lock().as_ref()?.joined.as_ref()?.route)
    }
}
