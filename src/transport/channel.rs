//! An rdma_cm event channel, which takes each event to the owner of its identifier.
//!
//! An EQ has a channel of its own, which its reads dispatch. Those who need connections to advance
//! by themselves share one that a thread dispatches, for as long as any of them holds it.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::cancel;
use crate::ffi::os::fork::PerProcess;
use crate::ffi::os::poll::{Timer, poll, readable};
use crate::ffi::os::worker::Worker;
use crate::ffi::sys;
use crate::ffi::verbs::cm::{self, Channel, Id};
use crate::proto::addr::SockAddr;

/// The owner of an rdma_cm identifier.
pub trait Handler: Send + Sync {
    fn on_cm_event(&self, event: cm::Event);

    /// Called about once a [`TICK`], while anyone on the channel holds [`Ticks`].
    fn on_tick(&self) {}
}

pub const TICK: Duration = Duration::from_secs(3);

pub struct EventChannel {
    routes: Arc<Routes>,
    _thread: Option<Worker>,
}

struct Routes {
    channel: Arc<Channel>,
    /// Held while events are taken from the kernel and handled, to keep their order.
    order: Mutex<()>,
    handlers: Mutex<FxHashMap<usize, Weak<dyn Handler>>>,
    /// What is kept only until its identifier's next event.
    abandoned: Mutex<FxHashMap<usize, Box<dyn Send>>>,
    timer: Timer,
    /// How many [`Ticks`] there are, and when the timer runs out if there are any.
    ticking: Mutex<(usize, Option<Instant>)>,
}

/// Keeps a channel's timer running.
pub struct Ticks(Arc<Routes>);

impl Drop for Ticks {
    fn drop(&mut self) {
        let (holders, due) = &mut *self.0.ticking.lock();
        *holders -= 1;
        if *holders == 0 {
            *due = None;
            self.0.timer.set(Duration::ZERO);
        }
    }
}

/// Routes one identifier's events to its handler, until dropped.
pub struct Subscription {
    pub channel: Arc<EventChannel>,
    token: usize,
}

impl Subscription {
    pub fn ticks(&self) -> Ticks {
        let routes = &self.channel.routes;
        let (holders, due) = &mut *routes.ticking.lock();
        *holders += 1;
        due.get_or_insert_with(|| routes.start_timer());
        Ticks(Arc::clone(routes))
    }

    /// Keeps `parts` until the identifier's next event. Call it under the handler's lock.
    pub fn abandon(&self, parts: Box<dyn Send>) {
        self.channel.routes.abandoned.lock().insert(self.token, parts);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.channel.routes.handlers.lock().remove(&self.token);
    }
}

impl EventChannel {
    pub fn manual() -> Result<Arc<Self>> {
        Ok(Arc::new(Self { routes: Routes::new()?, _thread: None }))
    }

    /// The channel that the thread serves. A forked child gets a channel and a thread of its own.
    pub fn automatic() -> Result<Arc<Self>> {
        static SHARED: PerProcess<Mutex<Weak<EventChannel>>> = PerProcess::new();
        let mut shared = SHARED.get().lock();
        if let Some(channel) = shared.upgrade() {
            return Ok(channel);
        }
        let routes = Routes::new()?;
        let theirs = Arc::clone(&routes);
        let thread = Worker::start("rustverbs-cm", move |owner| theirs.serve(&owner));
        // Not the system's `EAGAIN`, which would promise that a retry helps.
        let thread = thread.map_err(|error| {
            refuse!(FI_LOG_EP_CTRL, Error::NOMEM, "cannot start the connection thread: {error}")
        })?;
        let channel = Arc::new(Self { routes, _thread: Some(thread) });
        *shared = Arc::downgrade(&channel);
        Ok(channel)
    }

    /// One of them is readable whenever there is something to dispatch.
    pub fn fds(&self) -> [RawFd; 2] {
        [self.routes.channel.fd(), self.routes.timer.fd()]
    }

    /// Handles every waiting event. It takes the handlers' locks, so hold none of those.
    pub fn dispatch(&self) {
        cancel::disabled(|| self.routes.dispatch());
    }

    pub fn subscribe(
        self: Arc<Self>,
        id: &mut Id,
        handler: Weak<dyn Handler>,
    ) -> Result<Subscription> {
        let mut handlers = self.routes.handlers.lock();
        handlers.try_reserve(1)?;
        handlers.insert(id.token(), handler);
        drop(handlers);
        let subscription = Subscription { channel: self, token: id.token() };
        id.migrate(&subscription.channel.routes.channel)?;
        Ok(subscription)
    }
}

impl Routes {
    fn new() -> Result<Arc<Self>> {
        let (order, handlers, abandoned, ticking) = Default::default();
        let (channel, timer) = (Channel::new()?, Timer::new()?);
        Ok(Arc::new(Self { channel, order, handlers, abandoned, timer, ticking }))
    }

    fn dispatch(&self) {
        let _order = self.order.lock();
        while let Some(event) = self.channel.next() {
            let token = event.token;
            let handler = self.handlers.lock().get(&token).and_then(Weak::upgrade);
            if let Some(handler) = handler {
                handler.on_cm_event(event);
            }
            let parts = self.abandoned.lock().remove(&token);
            drop(parts);
        }
        let mut ticking = self.ticking.lock();
        if ticking.1.is_some_and(|due| due <= Instant::now()) {
            ticking.1 = Some(self.start_timer());
            drop(ticking);
            self.tick();
        }
    }

    fn start_timer(&self) -> Instant {
        // In this order, the time has come once the timer is readable.
        let due = Instant::now() + TICK;
        self.timer.set(TICK);
        due
    }

    fn tick(&self) {
        let (handlers, mut all) = (self.handlers.lock(), Vec::new());
        // Without the memory, the next tick will do.
        if all.try_reserve(handlers.len()).is_ok() {
            all.extend(handlers.values().filter_map(Weak::upgrade));
        }
        drop(handlers);
        all.iter().for_each(|handler| handler.on_tick());
    }

    fn serve(&self, owner: &UnixStream) {
        let mut inputs = [owner.as_raw_fd(), self.channel.fd(), self.timer.fd()].map(readable);
        while poll(&mut inputs, None).is_err() || inputs[0].revents == 0 {
            // A fault in one connection must not stop the rest.
            let _ = catch_unwind(AssertUnwindSafe(|| self.dispatch()));
        }
    }
}

/// A new identifier for connections, bound to `address`.
pub fn bound(channel: Option<&EventChannel>, address: SockAddr) -> Result<Id> {
    let native = matches!(address, SockAddr::Ib(_));
    bound_in(channel, address, if native { sys::RDMA_PS_IB } else { sys::RDMA_PS_TCP })
}

/// Without a channel, the identifier has one of its own until it is subscribed.
pub fn bound_in(channel: Option<&EventChannel>, address: SockAddr, port_space: u32) -> Result<Id> {
    let channel = channel.map_or_else(Channel::new, |own| Ok(Arc::clone(&own.routes.channel)))?;
    let id = Id::new(&channel, port_space)?;
    id.bind(address)
        .map_err(|error| refuse!(FI_LOG_EP_CTRL, error, "cannot bind to {address}: {error}"))?;
    Ok(id)
}

/// Replaces `id` with one that is bound to `address`. After a failure it stays, if it can.
pub fn rebind(
    id: &mut Option<Id>,
    channel: Option<&EventChannel>,
    address: SockAddr,
) -> Result<()> {
    id.take_if(|old| old.local_address().is_ok_and(|old| old.port() == address.port()));
    *id = Some(bound(channel, address)?);
    Ok(())
}
