//! The one error type: a positive libfabric error number.

use std::num::NonZeroI32;
use std::{fmt, io};

/// An `FI_E*` code. Below 256 these are the system's own `errno` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(NonZeroI32);

pub type Result<T> = std::result::Result<T, Error>;

macro_rules! codes {
    ($($name:ident = $number:expr $(=> $text:literal)?,)+) => {
        #[allow(dead_code)]
        impl Error {
            $(pub const $name: Self = Self::new($number);)+

            /// The meaning of a code that is libfabric's own.
            fn text(self) -> Option<&'static str> {
                match self {
                    $($(Self::$name => Some($text),)?)+
                    _ => None,
                }
            }
        }
    };
}

codes! {
    ACCES = libc::EACCES,
    ADDRINUSE = libc::EADDRINUSE,
    ADDRNOTAVAIL = libc::EADDRNOTAVAIL,
    AGAIN = libc::EAGAIN,
    ALREADY = libc::EALREADY,
    BUSY = libc::EBUSY,
    CANCELED = libc::ECANCELED,
    CONNABORTED = libc::ECONNABORTED,
    CONNREFUSED = libc::ECONNREFUSED,
    CONNRESET = libc::ECONNRESET,
    FAULT = libc::EFAULT,
    HOSTUNREACH = libc::EHOSTUNREACH,
    INTR = libc::EINTR,
    INVAL = libc::EINVAL,
    IO = libc::EIO,
    MSGSIZE = libc::EMSGSIZE,
    NODATA = libc::ENODATA,
    NODEV = libc::ENODEV,
    NOENT = libc::ENOENT,
    NOMEM = libc::ENOMEM,
    NOMSG = libc::ENOMSG,
    NOPROTOOPT = libc::ENOPROTOOPT,
    NOSPC = libc::ENOSPC,
    NOSYS = libc::ENOSYS,
    NOTCONN = libc::ENOTCONN,
    OPNOTSUPP = libc::EOPNOTSUPP,
    PROTO = libc::EPROTO,
    REMOTEIO = libc::EREMOTEIO,
    SHUTDOWN = libc::ESHUTDOWN,
    TIMEDOUT = libc::ETIMEDOUT,

    OTHER = 256 => "Internal error",
    TOOSMALL = 257 => "The buffer is too small",
    OPBADSTATE = 258 => "The object is not in a state for this call",
    AVAIL = 259 => "An error entry is waiting",
    BADFLAGS = 260 => "Unsupported flags",
    NOEQ = 261 => "No event queue is bound",
    DOMAIN = 262 => "The object is of another domain",
    NOCQ = 263 => "No completion queue is bound",
    TRUNC = 265 => "The message was truncated",
    NOKEY = 266 => "No such key",
    NOAV = 267 => "No address vector is bound",
    OVERRUN = 268 => "The queue has overflowed",
}

impl Error {
    /// From an error number of either sign. A failure that left no number is `FI_EIO`.
    pub const fn new(number: i32) -> Self {
        match NonZeroI32::new(number.saturating_abs()) {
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
        let unnumbered =
            if error.kind() == io::ErrorKind::OutOfMemory { Self::NOMEM } else { Self::IO };
        error.raw_os_error().map_or(unnumbered, Self::new)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::new(errno.raw_os_error())
    }
}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::NOMEM
    }
}

impl From<hashbrown::TryReserveError> for Error {
    fn from(_: hashbrown::TryReserveError) -> Self {
        Self::NOMEM
    }
}

impl fmt::Display for Error {
    /// Allocates nothing, so that running out of memory can be logged.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text() {
            Some(text) => f.write_str(text),
            None => errno::Errno(self.number()).fmt(f),
        }
    }
}
