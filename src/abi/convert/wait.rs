//! The `fi_control` commands that CQs, EQs and counters share.

use std::ffi::{c_int, c_void};

use super::args::Out;
use crate::base::error::{Error, Result};
use crate::ffi::os::poll::readable;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;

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
