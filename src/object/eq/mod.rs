//! The event queue. Under manual progress, reading it is what advances connection set-up.
//!
//! It may be read by a second thread even under `FI_THREAD_DOMAIN`, so the handlers that it calls
//! touch no CQ and no work queue.

pub mod event;
mod list;
mod queue;
pub mod sink;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::event::{Body, Event};
use self::queue::{Queue, Room};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::events::AsyncEvents;
use crate::ffi::os::wait::{Wait, Watch};
use crate::ffi::sys;
use crate::object::fabric::Fabric;
use crate::proto::private_data::MAX_DATA;
use crate::transport::channel::EventChannel;

/// The most bytes that `fi_eq_write` takes.
const MAX_USER_EVENT: usize = 16 << 20;

pub struct Eq {
    pub wait: Arc<Wait>,
    pub api_version: u32,
    writable: bool,
    sources: Mutex<Sources>,
    queue: Mutex<Queue>,
    /// The `err_data` that the last `fi_eq_readerr` lent out.
    pub lent: Mutex<[u8; MAX_DATA]>,
    _fabric: Arc<Fabric>,
}

#[derive(Default)]
struct Sources {
    /// Opened for the first identifier.
    channel: Option<([Watch; 2], Arc<EventChannel>)>,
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
        // As on stock, a program can wait even if it said that it would not.
        let none = attr.wait_obj == sys::FI_WAIT_NONE;
        Ok(Self {
            wait: Wait::new(if none { sys::FI_WAIT_FD } else { attr.wait_obj })?,
            api_version,
            writable: attr.flags & sys::FI_WRITE != 0,
            sources: Mutex::default(),
            queue: Mutex::default(),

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
        let [events, timer] = channel.fds().map(|fd| self.wait.watch(fd));
        sources.channel = Some(([events?, timer?], Arc::clone(&channel)));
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

    /// Sets room aside for the events of one handle: no more than a beginning and an end.
    pub fn reporter(self: &Arc<Self>) -> Result<Reporter> {
        self.reporter_with(Room { shutdowns: 0, others: 2 })
    }

    fn reporter_with(self: &Arc<Self>, room: Room) -> Result<Reporter> {
        self.queue.lock().reserve(room)?;
        Ok(Reporter { eq: Arc::clone(self), room: Mutex::new(room), posted: Default::default() })
    }

    /// Posts an event whose reading does not touch its handle. `make` runs only if there is room.
    pub fn post(&self, fid: usize, make: impl FnOnce() -> Body) -> Result<()> {
        self.queue.lock().reserve(Room::ONE)?;
        let body = make();
        self.queue.lock().push(&mut { Room::ONE }, fid, body);
        self.wait.ring();
        Ok(())
    }

    /// `fi_eq_write`. It asks for the bytes only if `len` is within the limit.
    pub fn write<'a>(
        &self,
        kind: u32,
        len: usize,
        given: impl FnOnce() -> Result<&'a [u8]>,
    ) -> Result<()> {
        if !self.writable {
            let error = Error::INVAL;
            return Err(refuse!(FI_LOG_EQ, error, "to write events, open the EQ with FI_WRITE"));
        }
        if len > MAX_USER_EVENT {
            let error = Error::MSGSIZE;
            return Err(refuse!(FI_LOG_EQ, error, "an event has at most {MAX_USER_EVENT} bytes"));
        }
        let (given, mut bytes) = (given()?, Vec::new());
        bytes.try_reserve_exact(len)?;
        bytes.extend_from_slice(given);
        self.post(0, || Body::User { kind, bytes })
    }

    /// Keeps the exported descriptor readable just while there are events.
    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let result = change(&mut queue);
        if queue.is_empty() {
            self.wait.rearm();
        }
        result
    }

    /// Looks for events if none is waiting. One who may sleep next must not skip the device's.
    fn refill(&self, may_sleep: bool) {
        if !self.queue.lock().is_empty() {
            return;
        }
        let channel = self.sources.lock().channel.as_ref().map(|(_, channel)| Arc::clone(channel));
        channel.inspect(|channel| channel.dispatch());
        let monitor = |index| self.sources.lock().monitors.get(index).map(Weak::upgrade);
        for monitor in (0..).map_while(monitor).flatten() {
            if may_sleep { monitor.read() } else { monitor.read_if_due() }
        }
    }

    /// Shows the oldest event to `copy`, and removes it if that succeeds and `peek` is not set.
    /// The event's handle cannot finish closing meanwhile.
    pub fn read<T>(
        &self,
        peek: bool,
        may_sleep: bool,
        copy: impl FnOnce(&mut Event) -> Result<T>,
    ) -> Result<T> {
        self.refill(may_sleep);
        self.change(|queue| {
            let copied = queue.front(copy).ok_or(Error::AGAIN)??;
            if !peek {
                queue.pop();
            }
            Ok(copied)
        })
    }

    /// `fi_trywait`.
    pub fn prepare_to_sleep(&self) -> Result<()> {
        self.refill(true);
        if self.change(|queue| queue.is_empty()) { Ok(()) } else { Err(Error::AGAIN) }
    }
}

/// One handle's way to an EQ. Posting cannot fail, and dropping it withdraws what is unread, so no
/// event outlives its handle.
pub struct Reporter {
    eq: Arc<Eq>,
    /// What is left of it.
    room: Mutex<Room>,
    /// The serial numbers of its events, or zero, by how much room each left.
    posted: [AtomicU64; 2],
}

impl Reporter {
    pub fn channel(&self) -> Result<Arc<EventChannel>> {
        self.eq.channel()
    }

    pub fn post(&self, fid: usize, body: Body) {
        let mut room = self.room.lock();
        let Some(serial) = self.eq.queue.lock().push(&mut room, fid, body) else { return };
        self.posted[usize::from(room.shutdowns + room.others)].store(serial, Relaxed);
        self.eq.wait.ring();
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.eq.change(|queue| {
            self.posted.iter().for_each(|serial| queue.withdraw(serial.load(Relaxed)));
            queue.release(*self.room.get_mut());
        });
    }
}
