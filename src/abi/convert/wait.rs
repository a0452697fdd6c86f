//! What CQs, EQs and counters share: blocking calls, and the `fi_control` commands of wait objects.

use std::ffi::{c_int, c_void};

use super::args::Out;
use super::handle::guard;
use crate::base::error::{Error, Result};
use crate::ffi::os::cancel;
use crate::ffi::os::poll::readable;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;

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

/// # Safety
/// `argument` is NULL or what `command` takes for this kind of wait object.
pub unsafe fn control(wait: &Wait, command: c_int, argument: *mut c_void) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match command as u32 {
            sys::FI_GETWAITOBJ => Out::new(argument.cast(), "the argument")?.set(wait.kind()),
            sys::FI_GETWAIT if wait.kind() == sys::FI_WAIT_POLLFD => {
                let set = argument.cast::<sys::fi_wait_pollfd>().as_mut().ok_or(Error::INVAL)?;
                // The one descriptor never changes, so neither does the index.
                set.change_index = 1;
                if std::mem::replace(&mut set.nfds, 1) == 0 {
                    return Err(Error::TOOSMALL);
                }
                Out::new(set.fd, "fd")?.set(readable(wait.export()?));
            }
            sys::FI_GETWAIT => Out::new(argument.cast(), "the argument")?.set(wait.export()?),
            _ => return Err(Error::NOSYS),
        }
    }
    Ok(())
}
