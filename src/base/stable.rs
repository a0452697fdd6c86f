//! A heap value that never moves and has one owner, and a shortcut to it for a second party.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Like a `Box`, but without its claim to be the only pointer.
pub struct Stable<T>(Arc<UnsafeCell<T>>);

/// Reaches a [`Stable`] value without going through the collection that owns it, and keeps it alive.
pub struct Shortcut<T>(Arc<UnsafeCell<T>>);

// SAFETY: it has the value to itself, as a `Box` does, but for what `follow` is promised.
unsafe impl<T: Send> Send for Stable<T> {}
// SAFETY: it gives no access until `follow`, whose caller has the value to itself.
unsafe impl<T: Send> Send for Shortcut<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Shortcut<T> {}

impl<T> Stable<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(UnsafeCell::new(value)))
    }

    pub fn shortcut(&self) -> Shortcut<T> {
        Shortcut(Arc::clone(&self.0))
    }
}

impl<T> Shortcut<T> {
    /// # Safety
    /// Borrowing `_owner` shuts every other way to the value: its [`Stable`], and other shortcuts.
    #[inline(always)]
    pub unsafe fn follow<'a, Owner>(&'a self, _owner: &'a mut Owner) -> &'a mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.get() }
    }
}

impl<T> Deref for Stable<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no shortcut is followed while this is borrowed.
        unsafe { &*self.0.get() }
    }
}

impl<T> DerefMut for Stable<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.get() }
    }
}
