//! `fi_join`: a datagram endpoint's membership of a multicast group.
//!
//! A group is named by an IP multicast address, in the GID of a datagram address. rdma_cm does the
//! joining, which is IGMP or MLD on RoCE and a request to the subnet manager on InfiniBand.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::groups::{GROUP, Group, Member};
use super::{DgramEndpoint, Unreliable};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::proto::addr::{SockAddr, UdAddr};
use crate::transport::channel::{self, Handler};

/// The program's hold on a group. Dropping it leaves the group.
pub struct Multicast {
    group: Arc<Group>,
    address: SockAddr,
    key: usize,
    endpoint: Arc<DgramEndpoint>,
}

impl Multicast {
    pub fn open(endpoint: &Arc<DgramEndpoint>, address: UdAddr, flags: u64) -> Result<Self> {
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
        let enabled = endpoint.enabled()?;
        let Unreliable { av, groups, .. } = &enabled.service;
        let refusal =
            || refuse!(FI_LOG_EP_CTRL, Error::NOEQ, "fi_join needs an EQ bound to the endpoint");
        let eq = enabled.eq.clone().ok_or_else(refusal)?;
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
        let group = Arc::new(Group(Mutex::new(Some(Member {
            fid: 0,
            receiver: receives.then(|| Arc::clone(&enabled.qp)),
            membership: None,
            joined: None,
            subscription: None,
            id: channel::bound_in(Some(&*eq.channel()?), *local, sys::RDMA_PS_UDP)?,
            av: Arc::clone(av),
            reporter: eq.reporter()?,
        }))));
        let key = groups.0.lock().insert(Arc::clone(&group));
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
        inner.subscription = Some(inner.reporter.channel()?.subscribe(&mut inner.id, handler)?);
        let address = self.address;
        inner
            .id
            .join(address)
            .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot join {address}: {error}"))
    }
}

impl Drop for Multicast {
    fn drop(&mut self) {
        if let Some(enabled) = self.endpoint.if_enabled() {
            enabled.service.groups.0.lock().try_remove(self.key);
        }
        self.group.0.lock().take();
    }
}
