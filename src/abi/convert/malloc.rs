//! Values on the C heap, for structures that libfabric copies and frees itself.

use std::ffi::{c_char, c_void};
use std::ptr;

use crate::base::error::{Error, Result};

/// A copy of `bytes`, with a zero byte after it.
pub fn bytes(bytes: &[u8]) -> Result<*mut c_void> {
    // SAFETY: `calloc` takes any size.
    let copy = unsafe { libc::calloc(1, bytes.len() + 1) };
    if copy.is_null() {
        return Err(Error::NOMEM);
    }
    // SAFETY: the new block is longer than `bytes`.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), copy.cast(), bytes.len()) };
    Ok(copy)
}

pub fn text(text: &Option<String>) -> Result<*mut c_char> {
    text.as_ref().map_or(Ok(ptr::null_mut()), |text| Ok(bytes(text.as_bytes())?.cast()))
}

/// A C structure with every field zero.
pub fn zeroed<T: Copy + Default>() -> Result<*mut T> {
    Ok(bytes(&vec![0; size_of::<T>()])?.cast())
}
