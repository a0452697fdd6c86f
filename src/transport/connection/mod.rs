//! A connection: an endpoint's QP and rdma_cm identifier, as its owner, its event channel, the
//! device and the data path share them. A datagram endpoint has one too, with only the QP.
//!
//! It carries out what [`crate::proto::connection`] decides, and never sleeps. The data path reads
//! one atomic word of it, and takes its lock only after a failure.

mod deadline;
mod events;
mod steps;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use self::deadline::Deadline;
use super::channel::{self, EventChannel, Handler, Subscription, Ticks};
use super::listener::{ConnectionRequest, Listener};
use super::sink::{ConnectionData, Failure, Sink, connection_data};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::events::{AsyncEvents, QpWatcher, link_losses};
use crate::ffi::sys;
use crate::ffi::verbs::buffer::Arena;
use crate::ffi::verbs::cm::Id;
use crate::ffi::verbs::qp::Qp;
use crate::ffi::verbs::send::Remote;
use crate::proto::addr::SockAddr;
use crate::proto::connection::{Input, State};
use crate::proto::private_data;
use crate::transport::probe::Probe;

const OPEN: u32 = 0;
const UNCONNECTED: u32 = 1;
const ENDED: u32 = 2;

pub struct Connection {
    phase: AtomicU32,
    context: AtomicUsize,
    last_wqe_reached: AtomicBool,
    peer: OnceLock<SockAddr>,
    /// Only on iWARP, and only if the peer is a rustverbs endpoint too.
    peer_probe: OnceLock<Remote>,
    /// `None` once it has closed.
    inner: Mutex<Option<Inner>>,
}

struct Inner {
    state: State,
    /// An iWARP request has been sent, and has had neither an answer nor a time-out.
    awaits_stream: bool,
    attached: Option<Attached>,
    id: Option<Id>,
    /// `None` once the connection is up.
    handshake: Option<Box<Handshake>>,
    device: Arc<AsyncEvents>,
}

/// What only setting a connection up needs.
#[derive(Default)]
pub struct Opening {
    /// Addresses of the device, the preferred one first. It binds to the first of the peer's family.
    pub sources: Vec<SockAddr>,
    /// Where to connect if no address is given.
    pub destination: Option<SockAddr>,
    pub type_of_service: Option<u8>,
}

struct Handshake {
    opening: Opening,
    /// Ours until the request is sent, then the peer's.
    data: ConnectionData,
    /// The address and key that the peer is offered for its probes.
    probe: Option<(u64, u32)>,
    /// Present while the state awaits an answer.
    deadline: Option<(Deadline, Ticks)>,
}

struct Attached {
    qp: Arc<Qp>,
    shared_receive: bool,
    subscription: Option<Subscription>,
    sink: Option<Arc<dyn Sink>>,
}

impl Connection {
    pub fn new(device: &Arc<AsyncEvents>, opening: Opening) -> Arc<Self> {
        let inner = Inner {
            state: State::Idle,
            awaits_stream: false,
            attached: None,
            id: None,
            handshake: Some(Box::new(Handshake {
                opening,
                data: ConnectionData::new(),
                probe: None,
                deadline: None,
            })),
            device: Arc::clone(device),
        };
        Arc::new(Self {
            phase: AtomicU32::new(UNCONNECTED),
            context: AtomicUsize::new(0),
            last_wqe_reached: AtomicBool::new(false),
            peer: OnceLock::new(),
            peer_probe: OnceLock::new(),
            inner: Mutex::new(Some(inner)),
        })
    }

    /// Sets the owner's name for it, which comes with each report.
    pub fn set_context(&self, context: usize) {
        self.context.store(context, Ordering::Release);
    }

    #[inline(always)]
    pub fn context(&self) -> usize {
        self.context.load(Ordering::Acquire)
    }

    /// Whether sends are accepted.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.phase.load(Ordering::Acquire) == OPEN
    }

    /// A word that is zero while it is open.
    #[inline(always)]
    pub fn veto(&self) -> &AtomicU32 {
        &self.phase
    }

    /// Whether the QP is in the error state, or about to be.
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.phase.load(Ordering::Acquire) == ENDED
    }

    pub fn last_wqe_reached(&self) -> bool {
        self.last_wqe_reached.load(Ordering::Acquire)
    }

    /// It is known before any data can arrive.
    pub fn peer(&self) -> Option<&SockAddr> {
        self.peer.get()
    }

    fn with<T>(&self, call: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        call(self.inner.lock().as_mut().ok_or(Error::OPBADSTATE)?)
    }

    /// Takes over a request, to accept it later.
    pub fn adopt(&self, request: ConnectionRequest) {
        if let Some(inner) = self.inner.lock().as_mut() {
            (inner.id, inner.state) = (Some(request.id), State::Requested);
            self.peer.get_or_init(|| request.peer);
            self.learn_probe(request.probe);
        }
    }

    fn learn_probe(&self, offered: Option<(u64, u32)>) {
        if let Some((address, key)) = offered {
            self.peer_probe.get_or_init(|| Remote { address, key });
        }
    }

    /// Offers the peer `memory` for its probes. The caller keeps it for as long as the QP.
    pub fn offer_probe(&self, memory: Option<&Arena>) -> Result<()> {
        let offer = memory.map(|memory| (memory.all().address() as u64, memory.remote_key()));
        self.with(|inner| inner.handshake().map(|handshake| handshake.probe = offer))
    }

    /// The read into our own `memory` that proves delivery, if the peer has offered one.
    pub fn probe<'a>(&self, memory: Option<&'a Arena>) -> Option<Probe<'a>> {
        Some(Probe { from: *self.peer_probe.get()?, into: memory?.all() })
    }

    /// Takes over the address of a listener that is not listening.
    pub fn take_address(&self, listener: &Listener) -> Result<()> {
        let id = listener.surrender()?;
        self.with(|inner| {
            inner.id = Some(id);
            Ok(())
        })
    }

    /// Gives the connection its QP. A datagram QP needs no handshake, and is `open` at once.
    pub fn attach(
        self: &Arc<Self>,
        qp: &Arc<Qp>,
        sink: Option<Arc<dyn Sink>>,
        shared_receive: bool,
        open: bool,
    ) -> Result<()> {
        self.with(|inner| {
            inner.device.add_qp(qp.number(), Arc::downgrade(self) as Weak<dyn QpWatcher>)?;
            let qp = Arc::clone(qp);
            inner.attached = Some(Attached { qp, shared_receive, subscription: None, sink });
            if open {
                self.phase.store(OPEN, Ordering::Release);
            }
            Ok(())
        })
    }

    pub fn bind(&self, address: SockAddr) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Idle, "take a new address")?;
            let channel = inner.channel()?;
            channel::rebind(&mut inner.id, channel.as_deref(), address)?;
            inner.handshake()?.opening.sources = vec![address];
            Ok(())
        })
    }

    /// Asking is what binds a connection that has not started.
    pub fn local_address(&self) -> Result<SockAddr> {
        self.with(|inner| inner.bound_id(None)?.local_address())
    }

    /// Starts to connect. Once this has succeeded, the sink gets the outcome.
    pub fn connect(self: &Arc<Self>, peer: Option<SockAddr>, data: &[u8]) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Idle, "connect")?;
            let Opening { destination, type_of_service: tos, .. } = inner.handshake()?.opening;
            let refusal =
                || refuse!(FI_LOG_EP_CTRL, Error::INVAL, "there is no address to connect to");
            let peer = peer.or(destination).ok_or_else(refusal)?;
            let id = inner.bound_id(Some(peer))?;
            tos.map_or(Ok(()), |tos| id.set_type_of_service(tos))?;
            self.subscribe(inner)?;
            inner.handshake()?.data = connection_data(data);
            inner.enter(State::ResolvingAddress);
            self.peer.get_or_init(|| peer);
            if let Err(error) = inner.id()?.resolve_address(peer) {
                self.feed(inner, Input::Failed, Failure::system(error));
            }
            Ok(())
        })
    }

    /// Sends may follow at once. After a failure, nothing is reported.
    pub fn accept(self: &Arc<Self>, data: &[u8]) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Requested, "accept")?;
            self.subscribe(inner)?;
            let data = inner.frame(data)?;
            let accept = || inner.id()?.accept(&inner.offer(&data)?);
            if let Err(error) = inner.ready_qp().and_then(|()| accept()) {
                self.feed(inner, Input::Shutdown, Failure::system(error));
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    Error::CONNABORTED,
                    "cannot accept: {error}; the peer may have given up"
                ));
            }
            inner.enter(State::Accepting);
            self.phase.store(OPEN, Ordering::Release);
            Ok(())
        })
    }

    /// Rejects the request that it has adopted. Receives are flushed, and nothing is reported.
    pub fn reject(&self, data: &[u8]) -> Result<()> {
        self.with(|inner| {
            inner.require_state(State::Requested, "reject its request")?;
            inner.id()?.reject(&private_data::frame(data))?;
            self.feed(inner, Input::Shutdown, Failure::system(Error::CONNREFUSED));
            Ok(())
        })
    }

    fn subscribe(self: &Arc<Self>, inner: &mut Inner) -> Result<()> {
        let channel = inner.channel()?.ok_or(Error::NOEQ)?;
        let (Some(id), Some(attached)) = (&mut inner.id, &mut inner.attached) else {
            return Err(Error::OPBADSTATE);
        };
        let handler = Arc::downgrade(self) as Weak<dyn Handler>;
        attached.subscription = Some(channel.subscribe(id, handler)?);
        Ok(())
    }

    /// Handles what is waiting on its event channel, such as the news that the peer has gone.
    pub fn dispatch(&self) {
        let channel =
            self.with(|inner| Ok(inner.subscription().map(|own| Arc::clone(&own.channel))));
        channel.iter().flatten().for_each(|channel| channel.dispatch());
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

    /// Starts to end it, at the owner's wish: the QP flushes, and the peer is told.
    pub fn shut_down(&self) {
        self.input(Input::Shutdown, Failure::system(Error::CANCELED));
    }

    /// Ends it because its QP has failed.
    pub fn fail(&self) {
        // Only the answer to an iWARP request tells whether the stream was up. A disconnection
        // then follows it.
        if !self.has_ended()
            && let Some(inner) = self.inner.lock().as_mut().filter(|inner| !inner.awaits_stream)
        {
            self.feed(inner, Input::TransferFailed, Failure::system(Error::IO));
        }
    }

    /// Ends it if its QP has failed. cxgb4 refuses posts from then on, before any event says why.
    pub fn check_qp(&self) {
        let state = || self.with(|inner| inner.attached()?.qp.query_state());
        if !self.has_ended() && state() == Ok(sys::IBV_QPS_ERR) {
            self.fail();
        }
    }

    /// After a failed send, a UD QP stops sending until it is told to go on.
    pub fn resume_sending(&self) {
        if self.with(|inner| inner.attached()?.qp.resume_sending()).is_err() {
            self.fail();
        }
    }

    /// Flushes receives that were posted after the end. Soft-RoCE does not by itself.
    pub fn flush_again(&self) -> Result<()> {
        self.with(|inner| inner.attached()?.qp.set_state(sys::IBV_QPS_ERR))
    }

    /// Lets go of the QP, the identifier and the sink. Nothing is reported after it returns.
    pub fn close(&self) {
        let mut guard = self.inner.lock();
        let Some(mut inner) = guard.take() else { return };
        if let Some(Attached { qp, subscription, .. }) = &inner.attached {
            inner.device.remove_qp(qp.number());
            // iWARP cannot take a request back, and destroying either would sleep until its answer.
            if let Some(subscription) = subscription.as_ref().filter(|_| inner.awaits_stream) {
                subscription.abandon(Box::new((inner.id.take(), Arc::clone(qp))));
            }
        }
        // The connection thread may need the lock in order to end.
        drop(guard);
    }
}

impl Inner {
    fn enter(&mut self, state: State) {
        self.state = state;
        let subscription = self.attached.as_ref().and_then(|it| it.subscription.as_ref());
        let Some(Handshake { deadline, .. }) = self.handshake.as_deref_mut() else { return };
        if !state.awaits_answer() {
            *deadline = None;
        } else if deadline.is_none() {
            *deadline = subscription.map(|it| (Deadline::new(link_losses()), it.ticks()));
        }
    }

    fn deadline(&mut self) -> Option<&mut Deadline> {
        self.handshake.as_mut()?.deadline.as_mut().map(|(deadline, _)| deadline)
    }

    fn subscription(&self) -> Option<&Subscription> {
        self.attached.as_ref()?.subscription.as_ref()
    }

    fn id(&self) -> Result<&Id> {
        self.id.as_ref().ok_or(Error::OPBADSTATE)
    }

    fn handshake(&mut self) -> Result<&mut Handshake> {
        self.handshake.as_deref_mut().ok_or(Error::OPBADSTATE)
    }

    fn attached(&self) -> Result<&Attached> {
        self.attached.as_ref().ok_or(Error::OPBADSTATE)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        self.attached.as_ref()?.sink.as_deref()
    }

    fn channel(&self) -> Result<Option<Arc<EventChannel>>> {
        self.sink().map(Sink::channel).transpose()
    }

    fn require_state(&self, state: State, verb: &str) -> Result<()> {
        let now = self.state;
        if now != state {
            let error = Error::OPBADSTATE;
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                error,
                "an endpoint cannot {verb} in state {now:?}"
            ));
        }
        Ok(())
    }
}
