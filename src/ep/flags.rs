//! The operation flags of MSG and DGRAM endpoints and shared contexts.

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;

/// Flags that only restate what the call is. Programs pass them, and they do no harm.
const RESTATING: u64 = sys::FI_MSG
    | sys::FI_RMA
    | sys::FI_ATOMIC
    | sys::FI_SEND
    | sys::FI_RECV
    | sys::FI_READ
    | sys::FI_WRITE
    | sys::FI_MULTICAST;

/// The flags that any post takes. Programs that keep one set for both directions pass the transmit
/// flags to receives too.
const FLAGS: u64 = sys::FI_COMPLETION
    | sys::FI_INJECT
    | sys::FI_REMOTE_CQ_DATA
    | sys::FI_INJECT_COMPLETE
    | sys::FI_TRANSMIT_COMPLETE
    | sys::FI_DELIVERY_COMPLETE
    | sys::FI_MORE
    | sys::FI_FENCE
    | RESTATING;

pub fn require_flags(flags: u64) -> Result<()> {
    match flags & !FLAGS {
        0 => Ok(()),
        extra => Err(refuse!(
            FI_LOG_EP_DATA,
            Error::BADFLAGS,
            "operation flags {extra:#x} are not supported"
        )),
    }
}
