//! Pointer arguments that many entry points share: checked once, then ordinary Rust values.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::info::version;

#[cold]
pub fn null(name: &str) -> Error {
    refuse!(FI_LOG_CORE, Error::INVAL, "{name} is NULL")
}

pub fn require_no_flags(flags: u64) -> Result<()> {
    match flags {
        0 => Ok(()),
        _ => Err(refuse!(FI_LOG_CORE, Error::BADFLAGS, "this call takes no flags, not {flags:#x}")),
    }
}

/// # Safety
/// `pointer` is NULL or valid for `'a`.
#[inline(always)]
pub unsafe fn input<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// A place for a result. It may be uninitialised, so it is only ever written.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is NULL or writable for as long as the result lives.
    pub unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| null(name))
    }

    pub fn set(self, value: T) {
        // SAFETY: `new` was promised that the place is writable.
        unsafe { self.0.write_unaligned(value) }
    }
}

/// # Safety
/// `pointer` is NULL or holds `count` elements for `'a`.
pub unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(refuse!(FI_LOG_CORE, Error::INVAL, "{name} cannot have {count} elements"));
    }
    // SAFETY: the caller's promise, and the size is one that an object can have.
    unsafe { Ok(std::slice::from_raw_parts(input(pointer, name).map(|_| pointer)?, count)) }
}

/// # Safety
/// `text` is NULL or terminated.
pub unsafe fn read_text(text: *const c_char) -> Option<String> {
    /// Longer than any name. Text that is cut ends in a character that no name has.
    const MOST: usize = 4096;
    // SAFETY: the caller's promise.
    let bytes = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_bytes();
    let kept = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST)]);
    Some(if bytes.len() > MOST { format!("{kept}\0") } else { kept.into_owned() })
}

/// Copies `text` into `buffer`, cut to fit and terminated.
///
/// # Safety
/// `buffer` is NULL or holds `len` bytes.
pub unsafe fn copy_text(text: &str, buffer: *mut c_char, len: usize) {
    if !buffer.is_null() && len > 0 {
        let kept = text.len().min(len - 1);
        // SAFETY: `kept` bytes and the terminator fit.
        unsafe {
            buffer.copy_from(text.as_ptr().cast(), kept);
            buffer.add(kept).write(0);
        }
    }
}

/// Fills an error entry's `err_data`: into the program's buffer if it gave one, else by lending
/// `data`. Before API 1.5 an entry has no `err_data_size`, and so no buffer.
///
/// # Safety
/// `pointer` and `size` are those two fields of an entry as long as `api_version` makes it.
pub unsafe fn error_data(
    data: &mut [u8],
    api_version: u32,
    pointer: *mut *mut c_void,
    size: *mut usize,
) {
    let sized = api_version >= version(1, 5);
    // SAFETY: the caller's promise; a non-zero size is the program's word for its buffer.
    unsafe {
        // An entry that is used again still points at what was lent to it.
        if sized && *size > 0 && !(*pointer).is_null() && *pointer != data.as_mut_ptr().cast() {
            *size = data.len().min(*size);
            (*pointer).cast::<u8>().copy_from(data.as_ptr(), *size);
            return;
        }
        *pointer = if data.is_empty() { std::ptr::null_mut() } else { data.as_mut_ptr().cast() };
        if sized {
            *size = data.len();
        }
    }
}
