//! A listener, and the connection requests that come to it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::channel::{self, Handler, Subscription};
use super::sink::{ConnectionData, Failure, Report, Sink, connection_data};
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::device::inventory::Inventory;
use crate::device::port::Port;
use crate::ffi::os::host;
use crate::ffi::sys;
use crate::ffi::verbs::cm::{self, Id};
use crate::proto::addr::{Gid, SockAddr};
use crate::proto::private_data;

/// Further requests are rejected.
const MAX_UNANSWERED: usize = 1 << 16;

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// `None` once it has closed; a dispatching thread may hold on to it for a moment longer.
pub struct Listener(Mutex<Option<Inner>>);

struct Inner {
    /// The address to bind to when there is no identifier.
    source: SockAddr,
    listening: Option<Listening>,
    id: Option<Id>,
}

struct Listening {
    subscription: Subscription,
    sink: Arc<dyn Sink>,
    context: usize,
    local_only: bool,
    /// Each request holds a reference until it is adopted or rejected.
    unanswered: Arc<()>,
}

#[derive(Clone, Copy, Default)]
pub struct ListenOptions {
    /// Zero stands for the kernel's own limit.
    pub backlog: i32,
    pub type_of_service: Option<u8>,
    /// Requests from other hosts are rejected, and never reported.
    pub local_only: bool,
}

/// A connection request that has not been answered. Dropping it rejects it.
pub struct ConnectionRequest {
    pub(super) id: Id,
    pub local: SockAddr,
    pub peer: SockAddr,
    /// The name of the device that it came through.
    pub device: String,
    pub data: ConnectionData,
    /// The address and key that the peer offers for probes.
    pub(super) probe: Option<(u64, u32)>,
    _counted: Arc<()>,
}

impl ConnectionRequest {
    fn new(id: Id, private_data: &[u8], _counted: Arc<()>) -> Result<Self> {
        let (local, mut peer, device) = (id.local_address()?, id.peer_address()?, id.device()?);
        let mut data = private_data::unframe(private_data);
        if let SockAddr::Ib(_) = local {
            // The kernel knows no port for such a peer, so the peer sends it.
            peer =
                private_data::ib_request_port(private_data).map_or(peer, |it| peer.with_port(it));
            data = private_data::unframe_ib_request(private_data);
        }
        let (data, probe) = (connection_data(data), private_data::probe(private_data));
        Ok(Self { id, local, peer, device, data, probe, _counted })
    }

    pub fn reject(self, data: &[u8]) -> Result<()> {
        self.id.reject(&private_data::frame(data))
    }

    /// The address in a request is only what the peer says. Replies follow its path, so that is
    /// checked too.
    fn is_from_this_host(&self) -> bool {
        let is_ours = |gid: Gid| {
            let of_port = |port: &Port| port.gids.iter().any(|entry| entry.gid == gid);
            host::interfaces().is_ok_and(|all| all.iter().any(|own| own.addr.host() == gid))
                || Inventory::cached().ports().any(of_port)
        };
        (self.peer.host() == self.local.host() || is_ours(self.peer.host()))
            && self.id.path().is_none_or(|(local, peer)| peer == local || is_ours(peer))
    }
}

impl Listener {
    /// It binds to `source` when it first needs an address.
    pub fn new(source: SockAddr) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Inner { source, listening: None, id: None }))))
    }

    fn inner(&self) -> Result<MappedMutexGuard<'_, Inner>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut).map_err(|_| Error::OPBADSTATE)
    }

    /// The state, for a change that is only allowed before it listens.
    fn idle(&self) -> Result<MappedMutexGuard<'_, Inner>> {
        let inner = self.inner()?;
        if inner.listening.is_some() {
            let error = Error::OPBADSTATE;
            return Err(refuse!(FI_LOG_EP_CTRL, error, "the endpoint is listening already"));
        }
        Ok(inner)
    }

    pub fn bind(&self, address: SockAddr) -> Result<()> {
        let mut inner = self.idle()?;
        channel::rebind(&mut inner.id, None, address)?;
        inner.source = address;
        Ok(())
    }

    pub fn local_address(&self) -> Result<SockAddr> {
        self.inner()?.bound_id()?.local_address()
    }

    /// Gives its address up, for a connection to take.
    pub(super) fn surrender(&self) -> Result<Id> {
        let mut inner = self.idle()?;
        inner.bound_id()?;
        inner.id.take().ok_or(Error::OPBADSTATE)
    }

    pub fn listen(
        self: &Arc<Self>,
        sink: Arc<dyn Sink>,
        context: usize,
        ListenOptions { backlog, type_of_service, local_only }: ListenOptions,
    ) -> Result<()> {
        let channel = sink.channel()?;
        let mut inner = self.idle()?;
        let id = inner.bound_id()?;
        type_of_service.map_or(Ok(()), |tos| id.set_type_of_service(tos))?;
        let subscription = channel.subscribe(id, Arc::downgrade(self) as Weak<dyn Handler>)?;
        id.listen(backlog)
            .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot listen: {error}"))?;
        // To rdma_cm, the loopback address is a wildcard.
        let local_only = local_only || LOCALHOST.contains(&inner.source.host().ip());
        let unanswered = Arc::default();
        inner.listening = Some(Listening { subscription, sink, context, local_only, unanswered });
        Ok(())
    }

    /// If it is listening, has it report to another sink from here on.
    pub fn redirect(self: &Arc<Self>, sink: Arc<dyn Sink>) -> Result<()> {
        let mut inner = self.inner()?;
        let Inner { listening: Some(listening), id: Some(id), .. } = &mut *inner else {
            return Ok(());
        };
        let (channel, mut old) = (sink.channel()?, None);
        if !Arc::ptr_eq(&channel, &listening.subscription.channel) {
            let new = channel.subscribe(id, Arc::downgrade(self) as Weak<dyn Handler>)?;
            old = Some(std::mem::replace(&mut listening.subscription, new));
        }
        listening.sink = sink;
        drop(inner);
        // Another thread may have taken a request from the old channel, and not handled it yet.
        old.inspect(|old| old.channel.dispatch());
        Ok(())
    }

    /// Stops listening. Nothing is reported after it returns.
    pub fn close(&self) {
        let inner = self.0.lock().take();
        // Not under the lock, which the connection thread needs in order to end.
        drop(inner);
    }
}

impl Inner {
    fn bound_id(&mut self) -> Result<&mut Id> {
        if self.id.is_none() {
            self.id = Some(channel::bound(None, self.source)?);
        }
        self.id.as_mut().ok_or(Error::OPBADSTATE)
    }
}

impl Listening {
    fn take(&self, id: Id, private_data: &[u8]) -> Result<()> {
        // The kernel's backlog counts only what has not been dispatched.
        if Arc::strong_count(&self.unanswered) > MAX_UNANSWERED || !has_memory_to_spare() {
            log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "no room for a request: accept or reject the others");
            return Ok(());
        }
        let request = ConnectionRequest::new(id, private_data, Arc::clone(&self.unanswered))?;
        if self.local_only && !request.is_from_this_host() {
            let peer = request.peer;
            log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "rejecting {peer}: this listens on the loopback");
        } else {
            self.sink.report(self.context, Report::Request(Box::new(request)));
        }
        Ok(())
    }
}

/// A request takes a dozen small allocations on its way to the program, and they cannot fail
/// gently. They fit in the block that this frees.
fn has_memory_to_spare() -> bool {
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve(32 << 10).is_ok()
}

impl Handler for Listener {
    fn on_cm_event(&self, event: cm::Event) {
        let Ok(inner) = self.inner() else { return };
        let Some(listening) = &inner.listening else { return };
        let result = match (event.kind, event.request) {
            (_, Some(id)) => listening.take(id, &event.private_data),
            (sys::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Err(Error::NODEV),
            (sys::RDMA_CM_EVENT_ADDR_CHANGE, _) => Err(Error::ADDRNOTAVAIL),
            _ => Ok(()),
        };
        if let Err(error) = result {
            listening.sink.report(listening.context, Report::Failed(Failure::system(error)));
        }
    }
}
