//! What CQs, EQs and counters share: blocking calls.

use std::ffi::c_int;

use super::handle::guard;
use crate::base::error::{Error, Result};
use crate::ffi::os::cancel;
use crate::ffi::os::wait::Wait;

/// A step of a blocking call that does not sleep.
pub fn step<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    cancel::disabled(|| guard(call))
}

/// A blocking call: [`Wait::sleep_until`], with each attempt under the panic guard.
///
/// # Safety
/// The thread can be cancelled in here. So the entry point calls this outside its guard, and holds
/// no value that needs dropping.
pub unsafe fn block<T>(
    wait: &Wait,
    timeout: c_int,
    attempt: &dyn Fn() -> Result<Option<T>>,
) -> Result<Option<T>> {
    // SAFETY: the caller's promise, and the guard lets no panic out.
    unsafe { wait.sleep_until(timeout, &mut || guard(attempt)) }
}

/// Repeats a read for as long as it is `FI_EAGAIN`. So is the end of the time, or a signal.
///
/// # Safety
/// As for [`block`].
pub unsafe fn retry(
    wait: &Wait,
    timeout: c_int,
    read: &dyn Fn() -> Result<usize>,
) -> Result<usize> {
    let attempt = || match read() {
        Err(Error::AGAIN) => Ok(None),
        answer => answer.map(Some),
    };
    // SAFETY: the caller's promise.
    match unsafe { block(wait, timeout, &attempt) } {
        Err(Error::INTR) => Err(Error::AGAIN),
        answer => answer?.ok_or(Error::AGAIN),
    }
}
