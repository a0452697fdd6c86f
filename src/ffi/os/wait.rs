//! Sleeping on a CQ, an EQ or a counter without missing a wake-up.
//!
//! A waiter is woken in two ways. *Sources* are the kernel's descriptors, readable until some
//! thread consumes their event. Whoever does so turns the event into software state and then
//! calls [`Wait::ring`], which rings the *bell* of every waiter. A waiter listens first and
//! checks its condition second, so each change is either seen or rings.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::cancel;
use crate::ffi::os::poll::{self, Bell, Epoll};
use crate::ffi::sys;

pub struct Wait {
    /// The `fi_wait_obj` that the program chose.
    kind: u32,
    listening: AtomicBool,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// Each descriptor, with the number of watches on it.
    sources: Vec<(RawFd, usize)>,
    /// Bells to ring, once, at the next change.
    listeners: Vec<Arc<Bell>>,
    /// The bells of threads that have woken.
    spare: Vec<Arc<Bell>>,
    /// What `FI_GETWAIT` handed out: the sources and a bell.
    exported: Option<(Epoll, Arc<Bell>)>,
}

/// One blocked thread.
struct Sleeper<'a> {
    wait: &'a Wait,
    /// `None` if the process has no descriptor left, and then it looks again after each [`NAP`].
    bell: Option<Arc<Bell>>,
    fds: Vec<libc::pollfd>,
}

const NAP: Duration = Duration::from_millis(2);

impl Wait {
    pub fn new(kind: u32) -> Result<Arc<Self>> {
        let kind = match kind {
            sys::FI_WAIT_UNSPEC => sys::FI_WAIT_FD,
            sys::FI_WAIT_NONE | sys::FI_WAIT_FD | sys::FI_WAIT_YIELD | sys::FI_WAIT_POLLFD => kind,
            _ => {
                let known = matches!(kind, sys::FI_WAIT_SET | sys::FI_WAIT_MUTEX_COND);
                let error = if known { Error::NOSYS } else { Error::INVAL };
                return Err(refuse!(FI_LOG_CORE, error, "no wait object {kind}: use FI_WAIT_FD"));
            }
        };
        Ok(Arc::new(Self { kind, listening: AtomicBool::new(false), inner: Mutex::default() }))
    }

    pub fn kind(&self) -> u32 {
        self.kind
    }

    pub fn can_block(&self) -> bool {
        self.kind != sys::FI_WAIT_NONE
    }

    /// Refuses a blocking call on an object opened with `FI_WAIT_NONE`.
    pub fn require_blocking(&self) -> Result<()> {
        if !self.can_block() {
            return Err(refuse!(FI_LOG_CORE, Error::NOSYS, "to wait, open with FI_WAIT_UNSPEC"));
        }
        Ok(())
    }

    /// Adds a source. The caller keeps `fd` open for as long as it keeps the watch.
    pub fn watch(self: &Arc<Self>, fd: RawFd) -> Result<Watch> {
        let mut inner = self.inner.lock();
        if let Some((_, watches)) = inner.sources.iter_mut().find(|source| source.0 == fd) {
            *watches += 1;
        } else {
            if let Some((epoll, _)) = &inner.exported {
                epoll.add(fd)?;
            }
            inner.sources.push((fd, 1));
            inner.wake_sleepers();
        }
        Ok(Watch { wait: Arc::clone(self), fd })
    }

    /// Drops a source for good: a failed device leaves its descriptors readable for ever.
    pub fn retire(&self, fd: RawFd) {
        self.inner.lock().release(fd, usize::MAX);
    }

    /// Wakes every waiter. Call it after the change that they wait for.
    #[inline]
    pub fn ring(&self) {
        if self.listening.load(SeqCst) {
            self.ring_listeners();
        }
    }

    #[cold]
    fn ring_listeners(&self) {
        let mut inner = self.inner.lock();
        self.listening.store(false, SeqCst);
        inner.listeners.drain(..).for_each(|bell| bell.ring());
    }

    fn listen(&self, listeners: &mut Vec<Arc<Bell>>, bell: &Arc<Bell>) {
        if !listeners.iter().any(|other| Arc::ptr_eq(other, bell)) {
            bell.clear();
            listeners.push(Arc::clone(bell));
        }
        self.listening.store(true, SeqCst);
    }

    pub fn require_descriptor(&self) -> Result<()> {
        if !matches!(self.kind, sys::FI_WAIT_FD | sys::FI_WAIT_POLLFD) {
            return Err(refuse!(FI_LOG_CORE, Error::INVAL, "no descriptor: open with FI_WAIT_FD"));
        }
        Ok(())
    }

    /// The descriptor for `FI_GETWAIT`.
    pub fn export(&self) -> Result<RawFd> {
        self.require_descriptor().map_err(|_| Error::NODATA)?;
        let mut inner = self.inner.lock();
        if let Some((epoll, _)) = &inner.exported {
            return Ok(epoll.fd());
        }
        let (epoll, bell) = (Epoll::new()?, Arc::new(Bell::new()?));
        epoll.add(bell.fd())?;
        inner.sources.iter().try_for_each(|&(fd, _)| epoll.add(fd))?;
        self.listen(&mut inner.listeners, &bell);
        Ok(inner.exported.insert((epoll, bell)).0.fd())
    }

    /// Silences the exported descriptor until the next change. Check the condition afterwards.
    pub fn rearm(&self) {
        let Inner { exported, listeners, .. } = &mut *self.inner.lock();
        if let Some((_, bell)) = exported {
            self.listen(listeners, bell);
        }
    }

    /// Sleeps until `attempt` has an answer; `None` means that the time ran out. `attempt` must
    /// consume the events of the sources and arm them again. A signal ends the wait with `EINTR`.
    /// The thread can be cancelled before the first attempt and between attempts.
    ///
    /// # Safety
    /// As for [`cancel::point`], and `attempt` does not panic.
    pub unsafe fn sleep_until<T>(
        &self,
        milliseconds: i32,
        attempt: &mut dyn FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let timeout = u64::try_from(milliseconds).ok().map(Duration::from_millis);
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        // SAFETY: the caller's promise, and `holding` takes care of the sleeper.
        unsafe {
            cancel::point();
            cancel::holding(Sleeper { wait: self, bell: None, fds: Vec::new() }, |sleeper| {
                loop {
                    let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
                    let is_last = left == Some(Duration::ZERO);
                    let answer = cancel::disabled(|| {
                        if !is_last {
                            sleeper.prepare();
                        }
                        attempt()
                    });
                    if is_last || !matches!(answer, Ok(None)) {
                        return answer;
                    }
                    let nap = sleeper.bell.is_none().then_some(NAP);
                    poll::cancellable_poll(&mut sleeper.fds, left.into_iter().chain(nap).min())?;
                }
            })
        }
    }
}

impl Sleeper<'_> {
    fn prepare(&mut self) {
        let Inner { sources, listeners, spare, .. } = &mut *self.wait.inner.lock();
        if self.bell.is_none() {
            self.bell = spare.pop().or_else(|| Bell::new().ok().map(Arc::new));
        }
        self.bell.iter().for_each(|bell| self.wait.listen(listeners, bell));
        let fds = self.bell.iter().map(|bell| bell.fd()).chain(sources.iter().map(|&(fd, _)| fd));
        self.fds.clear();
        self.fds.extend(fds.map(poll::readable));
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        let Some(bell) = self.bell.take() else { return };
        let mut inner = self.wait.inner.lock();
        inner.listeners.retain(|other| !Arc::ptr_eq(other, &bell));
        self.wait.listening.store(!inner.listeners.is_empty(), SeqCst);
        inner.spare.push(bell);
    }
}

impl Inner {
    /// Makes blocked threads look at the list of sources again. The exported epoll follows the
    /// list by itself.
    fn wake_sleepers(&mut self) {
        let exported = self.exported.as_ref().map(|(_, bell)| bell);
        self.listeners.retain(|bell| {
            let keep = exported.is_some_and(|exported| Arc::ptr_eq(exported, bell));
            if !keep {
                bell.ring();
            }
            keep
        });
    }

    fn release(&mut self, fd: RawFd, watches: usize) {
        let Some(index) = self.sources.iter().position(|source| source.0 == fd) else { return };
        let left = &mut self.sources[index].1;
        *left = left.saturating_sub(watches);
        if *left == 0 {
            self.sources.swap_remove(index);
            if let Some((epoll, _)) = &self.exported {
                epoll.remove(fd);
            }
            self.wake_sleepers();
        }
    }
}

/// Keeps a descriptor among the sources of a [`Wait`].
pub struct Watch {
    wait: Arc<Wait>,
    fd: RawFd,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.wait.inner.lock().release(self.fd, 1);
    }
}
