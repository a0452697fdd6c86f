//! The commands of `fi_control` that several kinds of object take, each with its argument.

use std::ffi::{c_int, c_void};

use super::args::{Out, input};
use super::pointers::argument;
use crate::base::alloc::require_headroom;
use crate::base::error::{Error, Result};
use crate::ffi::os::poll::readable;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;

pub enum Control {
    Enable,
    /// An endpoint's caller says in `given` which direction it means.
    GetOpsFlag {
        given: u64,
        out: Out<u64>,
    },
    SetOpsFlag(u64),
    Alias {
        flags: u64,
        out: Out<*mut sys::fid>,
    },
    Backlog(c_int),
    GetWaitObj(Out<u32>),
    GetWait(WaitPlace),
    Other,
}

/// An `int`, or a `struct fi_wait_pollfd` if the object's wait object is of that kind.
pub struct WaitPlace(*mut c_void);

argument!([] Control = (command: c_int, argument: *mut c_void) => {
    const NAME: &str = "the argument";
    // SAFETY: `argument` is NULL or what `command` takes.
    unsafe {
        match command as u32 {
            sys::FI_ENABLE => Self::Enable,
            sys::FI_GETOPSFLAG => Self::GetOpsFlag {
                given: *input(argument.cast(), NAME)?,
                out: Out::new(argument.cast(), NAME)?,
            },
            sys::FI_SETOPSFLAG => Self::SetOpsFlag(*input(argument.cast(), NAME)?),
            sys::FI_ALIAS => {
                let sys::fi_alias { fid, flags } = *input(argument.cast(), NAME)?;
                require_headroom()?;
                Self::Alias { flags, out: Out::new(fid, "alias_ep")? }
            }
            sys::FI_BACKLOG => Self::Backlog(*input(argument.cast(), NAME)?),
            sys::FI_GETWAITOBJ => Self::GetWaitObj(Out::new(argument.cast(), NAME)?),
            sys::FI_GETWAIT => Self::GetWait(WaitPlace(argument)),
            _ => Self::Other,
        }
    }
});

impl Control {
    /// Carries it out for a CQ, an EQ or a counter.
    pub fn on_wait(self, wait: &Wait) -> Result<()> {
        match self {
            Self::GetWaitObj(out) => out.set(wait.kind()),
            // SAFETY: see `WaitPlace`.
            Self::GetWait(WaitPlace(place)) => unsafe {
                if wait.kind() != sys::FI_WAIT_POLLFD {
                    Out::new(place.cast(), "the argument")?.set(wait.export()?);
                    return Ok(());
                }
                let set = place.cast::<sys::fi_wait_pollfd>().as_mut().ok_or(Error::INVAL)?;
                // The one descriptor never changes, so neither does the index.
                set.change_index = 1;
                if std::mem::replace(&mut set.nfds, 1) == 0 {
                    return Err(Error::TOOSMALL);
                }
                Out::new(set.fd, "fd")?.set(readable(wait.export()?));
            },
            _ => return Err(Error::NOSYS),
        }
        Ok(())
    }
}
