//! The kinds of pointer that a function behind an [`entry`](super::entry::entry) can take. Unless
//! it is an `Option`, a NULL one is refused before the function is called.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;

use super::args::{Out, array, copy_text, input, null};
use crate::base::alloc::require_headroom;
use crate::base::error::{Error, Result};

/// `argument!([generics] Type = (name: CType, ...) => value)`, where `value` may rely on what the
/// call's man page says of the C arguments, and may return an error.
macro_rules! argument {
    ([$($generics:tt)*] $type:ty = ($first:ident: $c:ty) => $value:expr) => {
        argument!(@ [$($generics)*] $type, ($first, rest): ($c, Rest), rest, $value);
    };
    ([$($generics:tt)*] $type:ty = ($first:ident: $c:ty, $second:ident: $d:ty) => $value:expr) => {
        argument!(@ [$($generics)*] $type, ($first, ($second, rest)): ($c, ($d, Rest)), rest, $value);
    };
    (@ [$($generics:tt)*] $type:ty, $pattern:tt: $list:ty, $rest:ident, $value:expr) => {
        impl<Rest, $($generics)*> $crate::abi::convert::entry::Argument<$list> for $type {
            type Rest = Rest;

            unsafe fn take($pattern: $list) -> $crate::base::error::Result<(Self, Rest)> {
                Ok(($value, $rest))
            }
        }
    };
}

pub(in crate::abi) use argument;

fn c_name<T>() -> &'static str {
    std::any::type_name::<T>().rsplit(':').next().unwrap_or_default()
}

argument!([T] Option<&T> = (pointer: *mut T) => {
    // SAFETY: it is NULL or valid.
    unsafe { pointer.as_ref() }
});
argument!([T] &mut T = (pointer: *mut T) => {
    // SAFETY: it is NULL or valid, and the program leaves it to the call.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(c_name::<T>()))?
});
argument!([T] Out<T> = (pointer: *mut T) => {
    // SAFETY: it is NULL or writable.
    unsafe { Out::new(pointer, "the place for the result") }?
});
argument!([] &CStr = (text: *const c_char) => {
    // SAFETY: it is NULL or terminated.
    unsafe { CStr::from_ptr(input(text, "the name").map(|_| text)?) }
});

/// The place for the handle of a new object. The call is refused if memory is short.
pub struct NewHandle<T>(Out<*mut T>);

argument!([T] NewHandle<T> = (pointer: *mut *mut T) => {
    // SAFETY: it is NULL or writable.
    let place = unsafe { Out::new(pointer, "the place for the result") }?;
    require_headroom().map(|()| NewHandle(place))?
});

impl<T> NewHandle<T> {
    pub fn set(self, handle: *mut T) {
        self.0.set(handle);
    }
}

/// A pointer and the count that follows it. Nothing is read or checked until it is asked for, so a
/// count can be refused first.
pub struct Array<'a, T>(*const T, usize, PhantomData<&'a [T]>);

pub type Bytes<'a> = Array<'a, u8>;

argument!([] Bytes<'_> = (start: *const c_void, len: usize) => Array(start.cast(), len, PhantomData));
argument!([] Bytes<'_> = (start: *mut c_void, len: usize) => Array(start.cast(), len, PhantomData));

argument!([] Array<'_, u64> = (start: *mut u64, len: usize) => Array(start, len, PhantomData));

impl<'a, T> Array<'a, T> {
    pub fn len(&self) -> usize {
        self.1
    }

    /// The elements, or the first `most` of them.
    pub fn first(&self, most: usize, name: &str) -> Result<&'a [T]> {
        // SAFETY: the pointer is NULL or holds that many.
        unsafe { array(self.0, self.1.min(most), name) }
    }
}

/// A buffer, and the place that has its length and gets the length of the answer.
pub struct Reply<'a>(*mut c_void, &'a mut usize);

argument!([B] Reply<'_> = (buffer: *mut B, len: *mut usize) => {
    // SAFETY: `len` is NULL or valid.
    Reply(buffer.cast(), unsafe { len.as_mut() }.ok_or_else(|| null("the length"))?)
});

impl Reply<'_> {
    /// Copies `text`, cut to fit and terminated, and gives the buffer back.
    pub fn set_text(self, text: &str) -> *const c_char {
        let Self(buffer, len) = self;
        TextBuffer(buffer.cast(), std::mem::replace(len, text.len() + 1)).fill(text)
    }

    pub fn room(&self) -> usize {
        *self.1
    }

    /// Copies as much of `bytes` as there is room for. Less than all is `FI_ETOOSMALL`.
    pub fn set(self, bytes: &[u8]) -> Result<()> {
        let Self(buffer, len) = self;
        if *len > 0 {
            if buffer.is_null() {
                return Err(null("the buffer"));
            }
            // SAFETY: the buffer holds `*len` bytes.
            unsafe { buffer.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len().min(*len)) };
        }
        let room = std::mem::replace(len, bytes.len());
        if room < bytes.len() { Err(Error::TOOSMALL) } else { Ok(()) }
    }
}

/// A buffer for text, which may be NULL, and its length.
pub struct TextBuffer(*mut c_char, usize);

argument!([] TextBuffer = (buffer: *mut c_char, len: usize) => TextBuffer(buffer, len));

impl TextBuffer {
    /// The result of a `strerror` call: this buffer if there is one, else a buffer of the thread's.
    pub fn explain(self, text: &str) -> *const c_char {
        thread_local!(static SPARE: std::cell::Cell<[c_char; 256]> = const { std::cell::Cell::new([0; _]) });
        match self {
            Self(buffer, 1..) if !buffer.is_null() => self.fill(text),
            _ => SPARE.with(|spare| Self(spare.as_ptr().cast(), size_of_val(spare)).fill(text)),
        }
    }

    /// Copies `text`, cut to fit and terminated, and gives the buffer back.
    pub fn fill(self, text: &str) -> *const c_char {
        // SAFETY: the buffer is NULL or holds that many bytes.
        unsafe { copy_text(text, self.0, self.1) };
        self.0
    }
}
