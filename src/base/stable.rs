//! A heap value that has one owner, and a shortcut to it for a second party.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// Like a `Box`, but without its claim to be the only pointer.
pub struct Stable<T>(NonNull<T>);

/// Reaches a [`Stable`] value without going through the collection that owns it.
pub struct Shortcut<T>(NonNull<T>);

// SAFETY: it owns its value, as a `Box` does.
unsafe impl<T: Send> Send for Stable<T> {}
// SAFETY: it is only an address until `follow`, whose caller has the owner to itself.
unsafe impl<T: Send> Send for Shortcut<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Shortcut<T> {}

impl<T> Stable<T> {
    pub fn new(value: T) -> Self {
        Self(NonNull::from(Box::leak(Box::new(value))))
    }

    pub fn shortcut(&self) -> Shortcut<T> {
        Shortcut(self.0)
    }
}

impl<T> Shortcut<T> {
    /// # Safety
    /// `_owner` holds the [`Stable`] that this came from.
    #[inline(always)]
    pub unsafe fn follow<'a, Owner>(&self, _owner: &'a mut Owner) -> &'a mut T {
        // SAFETY: the value is alive, and borrowing its owner shuts every other way to it.
        unsafe { &mut *self.0.as_ptr() }
    }
}

impl<T> Deref for Stable<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value is alive, and a shortcut is only followed while the owner is borrowed.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Stable<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Stable<T> {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box, and nothing else frees it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
