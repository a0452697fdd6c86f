//! Descriptors to sleep on: eventfd, epoll and poll.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use crate::base::error::{Error, Result};

fn checked(status: i32) -> Result<i32> {
    if status < 0 { Err(Error::last()) } else { Ok(status) }
}

/// An eventfd: readable from `ring` until `clear`.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> Result<Self> {
        // SAFETY: no pointers are passed, and nothing else owns the new descriptor.
        unsafe {
            let fd = checked(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?;
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn ring(&self) {
        // SAFETY: no pointers are passed. It fails only if the bell is ringing already.
        unsafe { libc::eventfd_write(self.fd(), 1) };
    }

    pub fn clear(&self) {
        let mut count = 0;
        // SAFETY: `count` is writable. It fails only if the bell is silent already.
        unsafe { libc::eventfd_read(self.fd(), &mut count) };
    }
}

/// One descriptor that is readable whenever one of its members is.
pub struct Epoll(OwnedFd);

impl Epoll {
    pub fn new() -> Result<Self> {
        // SAFETY: no pointers are passed, and nothing else owns the new descriptor.
        unsafe {
            Ok(Self(OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?)))
        }
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn add(&self, fd: RawFd) -> Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd)
    }

    pub fn remove(&self, fd: RawFd) {
        // It fails only for a descriptor that is no member.
        let _ = self.control(libc::EPOLL_CTL_DEL, fd);
    }

    fn control(&self, operation: i32, fd: RawFd) -> Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: `event` outlives the call.
        checked(unsafe { libc::epoll_ctl(self.fd(), operation, fd, &mut event) }).map(drop)
    }
}

pub fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

/// Sleeps until a descriptor is ready or the time is up. A signal makes it fail with `EINTR`.
pub fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> Result<()> {
    let milliseconds = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128);
    let timeout = timeout.map_or(-1, |time| milliseconds(time) as i32);
    // SAFETY: the pointer and the length describe `fds`.
    checked(unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as libc::nfds_t, timeout) }).map(drop)
}

pub fn set_nonblocking(fd: RawFd) -> Result<()> {
    // SAFETY: these commands pass no pointers.
    unsafe {
        let flags = checked(libc::fcntl(fd, libc::F_GETFL))?;
        checked(libc::fcntl(fd, libc::F_SETFL, flags | libc::O_NONBLOCK)).map(drop)
    }
}
