//! The one error type: a positive libfabric error number.

use std::{fmt, io};

use crate::ffi::sys;

/// An `FI_E*` code. Below 256 these are the system's own `errno` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(std::num::NonZeroI32);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const ACCES: Self = Self::new(libc::EACCES);
    pub const ADDRINUSE: Self = Self::new(libc::EADDRINUSE);
    pub const ADDRNOTAVAIL: Self = Self::new(libc::EADDRNOTAVAIL);
    pub const AGAIN: Self = Self::new(libc::EAGAIN);
    pub const BUSY: Self = Self::new(libc::EBUSY);
    pub const CANCELED: Self = Self::new(libc::ECANCELED);
    pub const CONNABORTED: Self = Self::new(libc::ECONNABORTED);
    pub const CONNREFUSED: Self = Self::new(libc::ECONNREFUSED);
    pub const INTR: Self = Self::new(libc::EINTR);
    pub const INVAL: Self = Self::new(libc::EINVAL);
    pub const IO: Self = Self::new(libc::EIO);
    pub const MSGSIZE: Self = Self::new(libc::EMSGSIZE);
    pub const NODATA: Self = Self::new(libc::ENODATA);
    pub const NODEV: Self = Self::new(libc::ENODEV);
    pub const NOMEM: Self = Self::new(libc::ENOMEM);
    pub const NOPROTOOPT: Self = Self::new(libc::ENOPROTOOPT);
    pub const NOSPC: Self = Self::new(libc::ENOSPC);
    pub const NOSYS: Self = Self::new(libc::ENOSYS);
    pub const NOTCONN: Self = Self::new(libc::ENOTCONN);
    pub const OPNOTSUPP: Self = Self::new(libc::EOPNOTSUPP);
    pub const TIMEDOUT: Self = Self::new(libc::ETIMEDOUT);

    pub const AVAIL: Self = Self::new(sys::FI_EAVAIL as i32);
    pub const BADFLAGS: Self = Self::new(sys::FI_EBADFLAGS as i32);
    pub const DOMAIN: Self = Self::new(sys::FI_EDOMAIN as i32);
    pub const NOAV: Self = Self::new(sys::FI_ENOAV as i32);
    pub const NOCQ: Self = Self::new(sys::FI_ENOCQ as i32);
    pub const NOEQ: Self = Self::new(sys::FI_ENOEQ as i32);
    pub const OPBADSTATE: Self = Self::new(sys::FI_EOPBADSTATE as i32);
    pub const OTHER: Self = Self::new(sys::FI_EOTHER as i32);
    pub const TOOSMALL: Self = Self::new(sys::FI_ETOOSMALL as i32);
    pub const TRUNC: Self = Self::new(sys::FI_ETRUNC as i32);

    /// From an error number of either sign. A failure that left no number is `FI_EIO`.
    pub const fn new(number: i32) -> Self {
        match std::num::NonZeroI32::new(number.saturating_abs()) {
            Some(number) => Self(number),
            None => Self::new(libc::EIO),
        }
    }

    /// The calling thread's `errno`.
    pub fn last() -> Self {
        io::Error::last_os_error().into()
    }

    /// The positive number, as error entries carry it.
    pub const fn number(self) -> i32 {
        self.0.get()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: `fi_strerror` takes any number and returns a terminated string, never NULL.
        let text = unsafe { std::ffi::CStr::from_ptr(sys::fi_strerror(self.number())) };
        f.write_str(&text.to_string_lossy())
    }
}
