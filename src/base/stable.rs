//! A heap value that never moves and has one owner, and a shortcut to it for a second party.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

/// Like a `Box`, but without its claim to be the only pointer. It holds a count of an `Arc`, by the
/// address of the value, which is what a driver is given.
pub struct Stable<T>(NonNull<UnsafeCell<T>>);

/// Keeps a [`Stable`] value alive, to be reached without going through the collection that owns it.
pub struct Shortcut<T>(Stable<T>);

// SAFETY: it has the value to itself, as a `Box` does, but for what `as_ptr` allows.
unsafe impl<T: Send> Send for Stable<T> {}
// SAFETY: it gives only a pointer, whose user has the value to itself.
unsafe impl<T: Send> Sync for Shortcut<T> {}

impl<T> Stable<T> {
    pub fn new(value: T) -> Self {
        let value = Arc::into_raw(Arc::new(UnsafeCell::new(value)));
        // SAFETY: an `Arc` is never null.
        Self(unsafe { NonNull::new_unchecked(value.cast_mut()) })
    }

    pub fn shortcut(&self) -> Shortcut<T> {
        // SAFETY: the pointer is an `Arc`'s, of which this holds a count.
        unsafe { Arc::increment_strong_count(self.0.as_ptr()) };
        Shortcut(Self(self.0))
    }

    #[inline(always)]
    fn as_ptr(&self) -> *mut T {
        UnsafeCell::raw_get(self.0.as_ptr())
    }
}

impl<T> Shortcut<T> {
    /// It may be followed while every other way to the value is shut, its [`Stable`] included.
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Stable<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is an `Arc`'s, of which this holds a count.
        unsafe { Arc::decrement_strong_count(self.0.as_ptr()) }
    }
}

impl<T> Deref for Stable<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no shortcut is followed while this is borrowed.
        unsafe { &*self.as_ptr() }
    }
}

impl<T> DerefMut for Stable<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.as_ptr() }
    }
}
