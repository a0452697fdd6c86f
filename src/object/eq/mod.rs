//! The event queue. Under manual progress, reading it is what advances connection set-up.
//!
//! It may be read by a second thread even under `FI_THREAD_DOMAIN`, so the handlers that it calls
//! touch no CQ and no work queue.

pub mod event;
mod sink;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::event::{Body, Event};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::events::AsyncEvents;
use crate::ffi::os::wait::{Wait, Watch};
use crate::ffi::sys;
use crate::object::fabric::Fabric;
use crate::proto::private_data::MAX_DATA;
use crate::transport::channel::EventChannel;
use crate::transport::sink::Failure;

pub struct Eq {
    pub wait: Arc<Wait>,
    pub api_version: u32,
    writable: bool,
    sources: Mutex<Sources>,
    events: Mutex<VecDeque<Event>>,
    /// The `err_data` that the last `fi_eq_readerr` lent out.
    pub lent: Mutex<[u8; MAX_DATA]>,
    _fabric: Arc<Fabric>,
}

#[derive(Default)]
struct Sources {
    /// Opened for the first identifier.
    channel: Option<(Watch, Arc<EventChannel>)>,
    monitors: Vec<Weak<AsyncEvents>>,
}

impl Eq {
    pub fn open(fabric: &Arc<Fabric>, attr: &sys::fi_eq_attr, api_version: u32) -> Result<Self> {
        if attr.flags & !(sys::FI_READ | sys::FI_WRITE | sys::FI_AFFINITY) != 0 {
            return Err(refuse!(
                FI_LOG_EQ,
                Error::BADFLAGS,
                "an EQ takes FI_WRITE and FI_AFFINITY"
            ));
        }
        Ok(Self {
            wait: Wait::new(attr.wait_obj)?,
            api_version,
            writable: attr.flags & sys::FI_WRITE != 0,
            sources: Mutex::default(),
            events: Mutex::default(),
            lent: Mutex::new([0; _]),
            _fabric: Arc::clone(fabric),
        })
    }

    /// The channel that reads of this EQ dispatch.
    pub fn channel(&self) -> Result<Arc<EventChannel>> {
        let mut sources = self.sources.lock();
        if let Some((_, channel)) = &sources.channel {
            return Ok(Arc::clone(channel));
        }
        let channel = EventChannel::manual()?;
        sources.channel = Some((self.wait.watch(channel.fd())?, Arc::clone(&channel)));
        Ok(channel)
    }

    /// Has reads of this EQ attend to a domain's asynchronous events.
    fn follow(&self, monitor: &Arc<AsyncEvents>) -> Result<Watch> {
        let watch = monitor.watch(&self.wait)?;
        let monitors = &mut self.sources.lock().monitors;
        monitors.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(monitor));
        monitors.push(Arc::downgrade(monitor));
        Ok(watch)
    }

    pub fn post(&self, fid: usize, body: Body) {
        self.events.lock().push_back(Event { fid, body });
        self.wait.ring();
    }

    pub fn write(&self, kind: u32, bytes: &[u8]) -> Result<()> {
        if !self.writable {
            return Err(refuse!(
                FI_LOG_EQ,
                Error::INVAL,
                "to write events, open the EQ with FI_WRITE"
            ));
        }
        self.post(0, Body::User { kind, bytes: bytes.to_vec() });
        Ok(())
    }

    /// Drops the unread events of a handle that is closing.
    pub fn purge(&self, fid: usize) {
        let mut events = self.events.lock();
        events.retain(|event| event.fid != fid);
        self.settle(&events);
    }

    /// Keeps the exported descriptor readable just while there are events.
    fn settle(&self, events: &VecDeque<Event>) {
        if events.is_empty() {
            self.wait.rearm();
        }
    }

    /// Looks for events if none is waiting. `read_monitor` says how hard.
    fn refill(&self, read_monitor: fn(&AsyncEvents)) {
        if !self.events.lock().is_empty() {
            return;
        }
        let channel = self.sources.lock().channel.as_ref().map(|(_, channel)| Arc::clone(channel));
        channel.inspect(|channel| channel.dispatch());
        let monitor = |index| self.sources.lock().monitors.get(index).map(Weak::upgrade);
        (0..).map_while(monitor).flatten().for_each(|monitor| read_monitor(&monitor));
    }

    /// Shows the oldest event to `copy`, and removes it if that succeeds and `peek` is not set.
    /// The event's handle cannot finish closing meanwhile.
    fn take<T>(&self, peek: bool, copy: impl FnOnce(&mut Event) -> Result<T>) -> Result<T> {
        let mut events = self.events.lock();
        let copied = copy(events.front_mut().ok_or(Error::AGAIN)?)?;
        if !peek {
            events.pop_front();
            self.settle(&events);
        }
        Ok(copied)
    }

    pub fn read<T>(&self, peek: bool, copy: impl FnOnce(&mut Event) -> Result<T>) -> Result<T> {
        self.refill(AsyncEvents::read_if_due);
        self.take(peek, copy)
    }

    /// As [`Self::read`], if the oldest event is an error.
    pub fn read_error(&self, peek: bool, copy: impl FnOnce(usize, &Failure)) -> Result<()> {
        self.read(peek, |event| match &event.body {
            Body::Error(failure) => {
                copy(event.fid, failure);
                Ok(())
            }
            _ => Err(Error::AGAIN),
        })
    }

    /// As [`Self::read`], but waits. Like stock's, it does so even with `FI_WAIT_NONE`.
    pub fn read_blocking<T>(
        &self,
        peek: bool,
        timeout: i32,
        mut copy: impl FnMut(&mut Event) -> Result<T>,
    ) -> Result<T> {
        self.wait.retry(timeout, || {
            self.refill(AsyncEvents::read);
            self.take(peek, &mut copy)
        })
    }

    /// `fi_trywait`.
    pub fn prepare_to_sleep(&self) -> Result<()> {
        self.refill(AsyncEvents::read);
        let events = self.events.lock();
        self.settle(&events);
        if events.is_empty() { Ok(()) } else { Err(Error::AGAIN) }
    }
}
