//! Descriptors to sleep on: eventfd, timerfd, epoll and poll.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::base::error::{Error, Result};

/// Lends a descriptor that a C library owns to one system call.
fn with_fd<T>(fd: RawFd, call: impl FnOnce(BorrowedFd<'_>) -> rustix::io::Result<T>) -> Result<T> {
    // SAFETY: its owner keeps it open during the call, and none of these calls moves any data.
    Ok(call(unsafe { BorrowedFd::borrow_raw(fd) })?)
}

/// An eventfd: readable from `ring` until `clear`.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn ring(&self) {
        // It fails only if the bell is ringing already.
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // It fails only if the bell is silent already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// A timerfd: readable from the time that it was set to until it is set again.
pub struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> Result<Self> {
        Ok(Self(time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Zero stops it.
    pub fn set(&self, after: Duration) {
        let it_value = after.try_into().unwrap_or_default();
        let setting = Itimerspec { it_interval: Default::default(), it_value };
        // It fails only for a time that is out of range.
        let _ = time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }
}

/// One descriptor that is readable whenever one of its members is.
pub struct Epoll(OwnedFd);

impl Epoll {
    pub fn new() -> Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn add(&self, fd: RawFd) -> Result<()> {
        with_fd(fd, |fd| {
            epoll::add(&self.0, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
        })
    }

    pub fn remove(&self, fd: RawFd) {
        // It fails only for a descriptor that is no member.
        let _ = with_fd(fd, |fd| epoll::delete(&self.0, fd));
    }
}

pub fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

/// Sleeps until a descriptor is ready or the time is up. A signal makes it fail with `EINTR`.
pub fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> Result<()> {
    // SAFETY: the thread cannot be cancelled.
    super::cancel::disabled(|| unsafe { cancellable_poll(fds, timeout) })
}

/// # Safety
/// As for [`super::cancel::point`].
pub unsafe fn cancellable_poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> Result<()> {
    unsafe extern "C-unwind" {
        fn poll(fds: *mut libc::pollfd, count: libc::nfds_t, milliseconds: i32) -> i32;
    }
    let milliseconds = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128);
    let timeout = timeout.map_or(-1, |time| milliseconds(time) as i32);
    // SAFETY: the caller's promise; the pointer and the length describe `fds`.
    let status = unsafe { poll(fds.as_mut_ptr(), fds.len() as libc::nfds_t, timeout) };
    if status < 0 { Err(Error::last()) } else { Ok(()) }
}

pub fn set_nonblocking(fd: RawFd) -> Result<()> {
    use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
    with_fd(fd, |fd| fcntl_setfl(fd, fcntl_getfl(fd)? | OFlags::NONBLOCK))
}
