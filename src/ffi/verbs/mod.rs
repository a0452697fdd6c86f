//! Owning wrappers over libibverbs and librdmacm. Children keep their parents alive.

/// Declares wrappers safe to share between threads.
macro_rules! thread_safe {
    ($($wrapper:ty),+) => {$(
        // SAFETY: libibverbs and librdmacm may be called from any thread, and the wrapper's own
        // fields change only through `&mut self`.
        unsafe impl Send for $wrapper {}
        // SAFETY: as above.
        unsafe impl Sync for $wrapper {}
    )+};
}

pub mod address_handle;
pub mod async_event;
pub mod buffer;
pub mod cm;
pub mod cq;
mod device;
mod memory;
pub mod pool;
pub mod qp;
pub mod recv;
pub mod send;

use std::ptr::NonNull;

pub use device::{Context, Device, DeviceList, GidEntry, owner_of};
pub use memory::{Descriptor, Dmabuf, Pd, Region};

use crate::base::error::{Error, Result};
use crate::base::log::log;

/// Makes a call that returns NULL on failure. Some drivers then leave `errno` as it was, so it is
/// cleared first, and such a failure is `FI_EIO`.
fn created<T>(create: impl FnOnce() -> *mut T) -> Result<NonNull<T>> {
    errno::set_errno(errno::Errno(0));
    NonNull::new(create()).ok_or_else(Error::last)
}

/// The result of a call that returns an error number, or -1 and sets `errno`.
fn checked(status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(Error::last()),
        number => Err(Error::new(number)),
    }
}

/// What a driver returned from a post, left undecoded for the sake of the data path.
#[derive(Clone, Copy)]
#[repr(transparent)]
#[must_use]
pub struct Status(i32);

impl Status {
    pub const OK: Self = Self(0);

    #[inline(always)]
    pub fn is_ok(self) -> bool {
        self.0 == 0
    }

    pub fn result(self) -> Result<()> {
        checked(self.0)
    }
}

/// Runs a destructor. A passing failure would leak the object and all its parents, so there is
/// a second try; after that only a log line is left to give.
fn destroy(what: &str, mut call: impl FnMut() -> i32) {
    if let Err(error) = checked(call()).or_else(|_| checked(call())) {
        log!(FI_LOG_WARN, FI_LOG_DOMAIN, "cannot destroy a {what}: {error}");
    }
}
