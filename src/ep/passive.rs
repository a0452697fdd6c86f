//! Passive endpoints, and the connection requests that come to them.

use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::cm::{self, Id};
use crate::info::{self, EpType, Info};
use crate::object::eq::event::{Body, Failure};
use crate::object::eq::{Eq, Handler, Subscription};
use crate::object::fabric::Fabric;
use crate::proto::addr::{Address, SockAddr};
use crate::proto::private_data;
use crate::transport::socket;

/// `None` once it has closed; the EQ may hold on to it for a moment longer.
pub struct Listener(Mutex<Option<Inner>>);

struct Inner {
    /// The address of its handle.
    fid: usize,
    info: Info,
    /// The address to bind to when there is no identifier.
    source: SockAddr,
    backlog: i32,
    /// Present while it listens.
    subscription: Option<Subscription>,
    id: Option<Id>,
    eq: Option<Arc<Eq>>,
    fabric: Arc<Fabric>,
}

/// A connection request that has not been answered. Dropping it rejects it.
pub struct Request {
    pub id: Id,
    pub peer: SockAddr,
    pub info: Info,
    pub device: String,
    /// Tells the requests of a closing fabric from the rest.
    pub fabric: usize,
}

impl Request {
    pub fn reject(self, data: &[u8]) -> Result<()> {
        match self.id.reject(&private_data::frame(data)) {
            // The peer has given up already, which comes to the same.
            Err(Error::INVAL) => Ok(()),
            result => result,
        }
    }
}

impl Listener {
    pub fn open(fabric: &Arc<Fabric>, info: Info) -> Result<Arc<Self>> {
        let given = match (info.ep.kind, info.src) {
            (Some(EpType::Dgram), _) | (_, Some(Address::Ud(_))) => {
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    Error::INVAL,
                    "only FI_EP_MSG has passive endpoints"
                ));
            }
            (_, Some(Address::Sock(source))) => Some(source),
            (_, None) => None,
        };
        Ok(Arc::new(Self(Mutex::new(Some(Inner {
            fid: 0,
            source: given.unwrap_or(SockAddr::wildcard(info.addr_format)),
            info,
            // The kernel's own limit.
            backlog: 0,
            subscription: None,
            id: given.map(|source| socket::bound(None, &source)).transpose()?,
            eq: None,
            fabric: Arc::clone(fabric),
        })))))
    }

    fn inner(&self) -> Result<MappedMutexGuard<'_, Inner>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut).map_err(|_| Error::OPBADSTATE)
    }

    /// The state, for a change that is only allowed before `fi_listen`.
    fn idle(&self) -> Result<MappedMutexGuard<'_, Inner>> {
        let inner = self.inner()?;
        if inner.subscription.is_some() {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::OPBADSTATE,
                "the passive endpoint is listening already"
            ));
        }
        Ok(inner)
    }

    pub fn set_fid(&self, fid: usize) -> Result<()> {
        self.inner().map(|mut inner| inner.fid = fid)
    }

    pub fn bind_eq(&self, eq: &Arc<Eq>) -> Result<()> {
        super::bind_once(&mut self.idle()?.eq, eq, "EQ")
    }

    pub fn set_backlog(&self, backlog: i32) -> Result<()> {
        if backlog < 0 {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::INVAL, "a backlog cannot be negative"));
        }
        self.inner().map(|mut inner| inner.backlog = backlog)
    }

    pub fn set_name(&self, address: SockAddr) -> Result<()> {
        let mut inner = self.idle()?;
        socket::rebind(&mut inner.id, None, &address)?;
        inner.source = address;
        Ok(())
    }

    pub fn name(&self) -> Result<SockAddr> {
        self.inner()?.bound_id()?.local_address()
    }

    /// Gives its address up to an active endpoint, as `fi_info.handle` asks.
    pub fn surrender(&self) -> Result<Id> {
        let mut inner = self.idle()?;
        inner.bound_id()?;
        inner.id.take().ok_or(Error::OPBADSTATE)
    }

    pub fn listen(self: &Arc<Self>) -> Result<()> {
        let inner = &mut *self.idle()?;
        let refusal = || refuse!(FI_LOG_EP_CTRL, Error::NOEQ, "bind an EQ before fi_listen");
        let eq = inner.eq.clone().ok_or_else(refusal)?;
        let (tos, backlog) = (inner.info.type_of_service(), inner.backlog);
        let id = inner.bound_id()?;
        tos.map_or(Ok(()), |tos| id.set_type_of_service(tos))?;
        let subscription = eq.subscribe(id, Arc::downgrade(self) as Weak<dyn Handler>)?;
        id.listen(backlog)
            .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot listen: {error}"))?;
        inner.subscription = Some(subscription);
        Ok(())
    }

    /// Stops listening, and rejects the requests that have not been read.
    pub fn close(&self) {
        let inner = self.0.lock().take();
        if let Some(Inner { eq: Some(eq), fid, .. }) = &inner {
            eq.purge(*fid);
        }
    }
}

impl Inner {
    fn bound_id(&mut self) -> Result<&mut Id> {
        if self.id.is_none() {
            self.id = Some(socket::bound(self.eq.as_ref(), &self.source)?);
        }
        self.id.as_mut().ok_or(Error::OPBADSTATE)
    }

    fn request(&self, id: Id, private_data: &[u8]) -> Result<Body> {
        let (local, peer, device) = (id.local_address()?, id.peer_address()?, id.device()?);
        let info = info::for_request(&self.info, &device, local, peer)?;
        let data = match local {
            SockAddr::Ib(_) => private_data::unframe_ib_request(private_data),
            SockAddr::Ip(_) => private_data::unframe(private_data),
        };
        let request =
            Request { id, peer, info, device, fabric: Arc::as_ptr(&self.fabric) as usize };
        Ok(Body::Request { request: Box::new(request), data: data.to_vec() })
    }
}

impl Handler for Listener {
    fn on_cm_event(&self, event: cm::Event) {
        let Ok(inner) = self.inner() else { return };
        let body = match (event.kind, event.request) {
            (_, Some(id)) => inner.request(id, &event.private_data),
            (sys::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Err(Error::NODEV),
            _ => return,
        };
        let body = body.unwrap_or_else(|error| Body::Error(Failure::system(error)));
        inner.eq.as_ref().inspect(|eq| eq.post(inner.fid, body));
    }
}
