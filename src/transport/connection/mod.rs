//! A link: an endpoint's QP and connection, as the EQ, the device and the data path share them.
//!
//! It carries out what [`crate::proto::connection`] decides. The data path reads one atomic word of it, and
//! takes its lock only after a failure.

mod events;
mod steps;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::events::QpWatcher;
use crate::ffi::os::wait::Watch;
use crate::ffi::sys;
use crate::ffi::verbs::cm::Id;
use crate::ffi::verbs::qp::Qp;
use crate::object::av;
use crate::object::av::index::Key;
use crate::object::domain::Domain;
use crate::object::eq::event::Failure;
use crate::object::eq::{Eq, Handler, Subscription};
use crate::proto::addr::SockAddr;
use crate::proto::connection::{Input, State};
use crate::proto::private_data;
use crate::transport::socket;

const UNCONNECTED: u8 = 0;
const OPEN: u8 = 1;
const ENDED: u8 = 2;

pub struct Link {
    phase: AtomicU8,
    /// The address of the endpoint's handle.
    fid: AtomicUsize,
    last_wqe_reached: AtomicBool,
    /// The peer, as an AV knows it. Set before any data can arrive.
    pub peer_key: OnceLock<Key>,
    /// `None` once the endpoint has closed.
    inner: Mutex<Option<Inner>>,
}

struct Inner {
    state: State,
    attached: Option<Attached>,
    id: Option<Id>,
    peer: Option<SockAddr>,
    /// `None` once the connection is up.
    opening: Option<Box<Opening>>,
    domain: Arc<Domain>,
}

/// What only setting a connection up needs.
#[derive(Default)]
pub struct Opening {
    /// The address to bind to, if the identifier is made later.
    pub source: Option<SockAddr>,
    /// Where `fi_connect` goes if it is given no address.
    pub destination: Option<SockAddr>,
    pub type_of_service: Option<u8>,
    /// Connection data on its way: ours until the request is sent, then the peer's.
    pub data: Vec<u8>,
}

/// What `fi_enable` adds.
struct Attached {
    qp: Arc<Qp>,
    shared_receive: bool,
    subscription: Option<Subscription>,
    _device_events: Option<Watch>,
    eq: Option<Arc<Eq>>,
}

impl Link {
    pub fn new(domain: &Arc<Domain>, opening: Opening) -> Arc<Self> {
        let inner = Inner {
            state: State::Idle,
            attached: None,
            id: None,
            peer: None,
            opening: Some(Box::new(opening)),
            domain: Arc::clone(domain),
        };
        Arc::new(Self {
            phase: AtomicU8::new(UNCONNECTED),
            fid: AtomicUsize::new(0),
            last_wqe_reached: AtomicBool::new(false),
            peer_key: OnceLock::new(),
            inner: Mutex::new(Some(inner)),
        })
    }

    pub fn set_fid(&self, fid: usize) {
        self.fid.store(fid, Ordering::Release);
    }

    #[inline(always)]
    pub fn fid(&self) -> usize {
        self.fid.load(Ordering::Acquire)
    }

    /// Whether sends are accepted.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.phase.load(Ordering::Acquire) == OPEN
    }

    /// Whether the QP is in the error state, or about to be.
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.phase.load(Ordering::Acquire) == ENDED
    }

    pub fn last_wqe_reached(&self) -> bool {
        self.last_wqe_reached.load(Ordering::Acquire)
    }

    fn with<T>(&self, call: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        call(self.inner.lock().as_mut().ok_or(Error::OPBADSTATE)?)
    }

    /// Takes over the identifier of a connection request, or of a passive endpoint.
    pub fn adopt(&self, id: Id, requester: Option<SockAddr>) {
        if let Some(inner) = self.inner.lock().as_mut() {
            inner.id = Some(id);
            if let Some(peer) = requester {
                inner.state = State::Requested;
                self.set_peer(inner, peer);
            }
        }
    }

    fn set_peer(&self, inner: &mut Inner, peer: SockAddr) {
        inner.peer = Some(peer);
        self.peer_key.get_or_init(|| av::peer_key(&peer));
    }

    /// Gives the link its QP. A datagram QP needs no connection, and is `open` at once.
    pub fn attach(
        self: &Arc<Self>,
        qp: &Arc<Qp>,
        eq: Option<Arc<Eq>>,
        shared_receive: bool,
        open: bool,
    ) -> Result<()> {
        self.with(|inner| {
            let monitor = &inner.domain.monitor;
            let _device_events = eq.as_ref().map(|eq| eq.follow(monitor)).transpose()?;
            monitor.add_qp(qp.number(), Arc::downgrade(self) as Weak<dyn QpWatcher>);
            let qp = Arc::clone(qp);
            inner.attached =
                Some(Attached { qp, shared_receive, subscription: None, _device_events, eq });
            self.phase.store(if open { OPEN } else { UNCONNECTED }, Ordering::Release);
            Ok(())
        })
    }

    /// `fi_setname`.
    pub fn bind(&self, address: SockAddr) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Idle, "take a new address")?;
            let eq = inner.eq().ok().cloned();
            socket::rebind(&mut inner.id, eq.as_ref(), &address)?;
            inner.opening()?.source = Some(address);
            Ok(())
        })
    }

    /// `fi_getname`. Asking is what binds an endpoint that has not connected yet.
    pub fn local_address(&self) -> Result<SockAddr> {
        self.with(|inner| {
            let format =
                inner.source().map_or(inner.domain.info.addr_format, |source| source.format());
            inner.bound_id(format)?.local_address()
        })
    }

    pub fn peer_address(&self) -> Result<SockAddr> {
        self.with(|inner| inner.peer.ok_or(Error::NOTCONN))
    }

    /// Starts to connect, by default to the destination in the endpoint's `fi_info`. From here on, a failure is an EQ error.
    pub fn connect(self: &Arc<Self>, peer: Option<SockAddr>, data: &[u8]) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Idle, "connect")?;
            let Opening { destination, type_of_service: tos, .. } = *inner.opening()?;
            let refusal =
                || refuse!(FI_LOG_EP_CTRL, Error::INVAL, "there is no address to connect to");
            let peer = peer.or(destination).ok_or_else(refusal)?;
            let id = inner.bound_id(peer.format())?;
            tos.map_or(Ok(()), |tos| id.set_type_of_service(tos))?;
            self.subscribe(inner)?;
            inner.opening()?.data = private_data::frame(data);
            inner.state = State::ResolvingAddress;
            self.set_peer(inner, peer);
            if let Err(error) = inner.id()?.resolve_address(peer) {
                self.feed(inner, Input::Failed, Failure::system(error));
            }
            Ok(())
        })
    }

    pub fn accept(self: &Arc<Self>, data: &[u8]) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Requested, "accept")?;
            self.subscribe(inner)?;
            let accept = || inner.id()?.accept(&inner.offer(&private_data::frame(data))?);
            if let Err(error) = inner.ready_qp().and_then(|()| accept()) {
                self.feed(inner, Input::Shutdown, Failure::system(error));
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    Error::CONNABORTED,
                    "cannot accept: {error}; the peer may have given up"
                ));
            }
            inner.state = State::Accepting;
            self.phase.store(OPEN, Ordering::Release);
            Ok(())
        })
    }

    fn subscribe(self: &Arc<Self>, inner: &mut Inner) -> Result<()> {
        let eq = Arc::clone(inner.eq()?);
        let (Some(id), Some(attached)) = (&mut inner.id, &mut inner.attached) else {
            return Err(Error::OPBADSTATE);
        };
        attached.subscription = Some(eq.subscribe(id, Arc::downgrade(self) as Weak<dyn Handler>)?);
        Ok(())
    }

    /// Refuses `fi_shutdown` where there is nothing to shut down.
    pub fn require_started(&self) -> Result<()> {
        self.with(|inner| match inner.state {
            State::Idle => {
                Err(refuse!(FI_LOG_EP_CTRL, Error::NOTCONN, "the endpoint never connected"))
            }
            _ => Ok(()),
        })
    }

    fn input(&self, input: Input, failure: Failure) {
        if let Some(inner) = self.inner.lock().as_mut() {
            self.feed(inner, input, failure);
        }
    }

    /// Ends the link at the program's wish.
    pub fn shut_down(&self) {
        self.input(Input::Shutdown, Failure::system(Error::CANCELED));
    }

    /// Ends the link because its QP has failed.
    pub fn fail(&self) {
        if !self.has_ended() {
            self.input(Input::TransferFailed, Failure::system(Error::IO));
        }
    }

    /// After a failed send, a UD QP stops sending until it is told to go on.
    pub fn resume_sending(&self) {
        if self.with(|inner| inner.attached()?.qp.resume_sending()).is_err() {
            self.fail();
        }
    }

    /// Flushes receives that were posted after the link ended. Soft-RoCE does not by itself.
    pub fn flush_again(&self) -> Result<()> {
        self.with(|inner| inner.attached()?.qp.set_state(sys::IBV_QPS_ERR))
    }

    /// Lets go of the QP, the identifier and the EQ, and drops the endpoint's unread events.
    pub fn close(&self) {
        let Some(inner) = self.inner.lock().take() else { return };
        if let Some(attached) = &inner.attached {
            inner.domain.monitor.remove_qp(attached.qp.number());
            attached.eq.as_ref().inspect(|eq| eq.purge(self.fid()));
        }
    }
}

impl Inner {
    fn id(&self) -> Result<&Id> {
        self.id.as_ref().ok_or(Error::OPBADSTATE)
    }

    fn opening(&mut self) -> Result<&mut Opening> {
        self.opening.as_deref_mut().ok_or(Error::OPBADSTATE)
    }

    fn source(&self) -> Option<SockAddr> {
        self.opening.as_ref()?.source
    }

    fn attached(&self) -> Result<&Attached> {
        self.attached.as_ref().ok_or(Error::OPBADSTATE)
    }

    fn eq(&self) -> Result<&Arc<Eq>> {
        self.attached()?.eq.as_ref().ok_or(Error::NOEQ)
    }

    fn require_state(&self, state: State, verb: &str) -> Result<()> {
        let now = self.state;
        if now != state {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::OPBADSTATE,
                "an endpoint cannot {verb} in state {now:?}"
            ));
        }
        Ok(())
    }
}
