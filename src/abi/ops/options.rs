//! What `fi_getopt` and `fi_setopt` have in common on every kind of endpoint.

use std::ffi::{c_int, c_void};

use crate::abi::convert::args::copy_all_out;
use crate::abi::convert::handle::status;
use crate::base::error::{Error, Result};
use crate::ffi::sys;

pub fn require_endpoint_level(level: c_int) -> Result<()> {
    if level as u32 == sys::FI_OPT_ENDPOINT { Ok(()) } else { Err(Error::NOPROTOOPT) }
}

/// # Safety
/// `len` is NULL or valid, and `value` is NULL or holds `*len` bytes.
pub unsafe fn get_size_option(
    level: c_int,
    option: impl FnOnce() -> Result<usize>,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    status(|| {
        require_endpoint_level(level)?;
        // SAFETY: the caller's promise.
        unsafe { copy_all_out(&option()?.to_ne_bytes(), value, len) }
    })
}

/// `fi_setopt` where there is nothing to set.
pub extern "C" fn no_option(
    _: sys::fid_t,
    _: c_int,
    _: c_int,
    _: *const c_void,
    _: usize,
) -> c_int {
    -Error::NOPROTOOPT.number()
}
