//! A listener, and the connection requests that come to it.

use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::channel::{self, Handler, Subscription};
use super::sink::{ConnectionData, Failure, Report, Sink, connection_data};
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::ffi::sys;
use crate::ffi::verbs::cm::{self, Id};
use crate::proto::addr::SockAddr;
use crate::proto::private_data;

/// `None` once it has closed; a dispatching thread may hold on to it for a moment longer.
pub struct Listener(Mutex<Option<Inner>>);

struct Inner {
    /// The address to bind to when there is no identifier.
    source: SockAddr,
    listening: Option<Listening>,
    id: Option<Id>,
}

struct Listening {
    _subscription: Subscription,
    sink: Arc<dyn Sink>,
    context: usize,
    local_only: bool,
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
}

impl ConnectionRequest {
    fn new(id: Id, private_data: &[u8]) -> Result<Self> {
        let (local, peer, device) = (id.local_address()?, id.peer_address()?, id.device()?);
        let data = connection_data(match local {
            SockAddr::Ib(_) => private_data::unframe_ib_request(private_data),
            SockAddr::Ip(_) => private_data::unframe(private_data),
        });
        Ok(Self { id, local, peer, device, data })
    }

    pub fn reject(self, data: &[u8]) -> Result<()> {
        self.id.reject(&private_data::frame(data))
    }

    fn is_from_this_host(&self) -> bool {
        self.peer.host() == self.local.host()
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
        let _subscription = channel.subscribe(id, Arc::downgrade(self) as Weak<dyn Handler>)?;
        id.listen(backlog)
            .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot listen: {error}"))?;
        inner.listening = Some(Listening { _subscription, sink, context, local_only });
        Ok(())
    }

    /// Stops listening. Nothing is reported after it returns.
    pub fn close(&self) {
        let inner = self.0.lock().take();
        if let Some(Inner { listening: Some(listening), .. }) = &inner {
            listening.sink.forget(listening.context);
        }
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

impl Handler for Listener {
    fn on_cm_event(&self, event: cm::Event) {
        let Ok(inner) = self.inner() else { return };
        let Some(Listening { sink, context, local_only, .. }) = &inner.listening else { return };
        let request = match (event.kind, event.request) {
            (_, Some(id)) => ConnectionRequest::new(id, &event.private_data),
            (sys::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Err(Error::NODEV),
            _ => return,
        };
        match request {
            Ok(request) if *local_only && !request.is_from_this_host() => {
                let peer = request.peer;
                log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "refusing {peer}: this listens on loopback");
            }
            Ok(request) => sink.report(*context, Report::Request(Box::new(request))),
            Err(error) => sink.report(*context, Report::Failed(Failure::system(error))),
        }
    }
}
