//! What `fi_getopt` and `fi_setopt` have in common on every kind of endpoint.

use std::ffi::c_int;

use crate::abi::convert::pointers::{Bytes, argument};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;

/// The name of an option, whose level is `FI_OPT_ENDPOINT`.
pub struct OptionName(pub u32);

argument!([] OptionName = (level: c_int, name: c_int) => match level as u32 {
    sys::FI_OPT_ENDPOINT => OptionName(name as u32),
    _ => return Err(Error::NOPROTOOPT),
});

/// The value of an option that is a `size_t`.
pub fn size(value: Bytes<'_>) -> Result<usize> {
    let len = value.len();
    if len != size_of::<usize>() {
        return Err(refuse!(
            FI_LOG_EP_CTRL,
            Error::INVAL,
            "the option is a size_t, not {len} bytes"
        ));
    }
    Ok(usize::from_ne_bytes(*value.first(len, "optval")?.first_chunk().ok_or(Error::INVAL)?))
}

/// `fi_getopt` or `fi_setopt` where there is no option.
pub extern "C" fn no_option<V, L>(_: sys::fid_t, _: c_int, _: c_int, _: V, _: L) -> c_int {
    -Error::NOPROTOOPT.number()
}
