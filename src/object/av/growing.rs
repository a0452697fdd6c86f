//! An array that one writer grows while readers take no lock.

use std::sync::atomic::{AtomicPtr, Ordering};

use crate::base::alloc::try_box;
use crate::base::error::Result;
use crate::base::wrapping::WrappingArray;

/// Each size is a new array of atomics. The old ones stay, since a reader may still be in one;
/// as sizes at least double, they take no more memory than the newest.
pub struct Growing<T: Send + Sync> {
    /// Never NULL.
    newest: AtomicPtr<Generation<T>>,
}

struct Generation<T> {
    array: WrappingArray<T>,
    /// NULL in the first.
    older: *mut Generation<T>,
}

impl<T: Send + Sync + Default> Growing<T> {
    pub fn new() -> Self {
        let first = Generation { array: WrappingArray::default(), older: std::ptr::null_mut() };
        Self { newest: AtomicPtr::new(Box::into_raw(Box::new(first))) }
    }

    #[inline(always)]
    pub fn get(&self) -> &WrappingArray<T> {
        // SAFETY: a generation is complete before it is published, and lives as long as `self`.
        unsafe { &(*self.newest.load(Ordering::Acquire)).array }
    }

    /// Makes the array at least `len` long. If it must grow, `carry` fills the new from the old.
    /// The caller is the only writer.
    pub fn reserve(&self, len: usize, carry: impl FnOnce(&[T], &WrappingArray<T>)) -> Result<()> {
        let old = self.get().as_slice();
        if len > old.len() {
            let array = WrappingArray::new(len.try_into().unwrap_or(u32::MAX))?;
            carry(old, &array);
            let newer = try_box(Generation { array, older: self.newest.load(Ordering::Relaxed) })?;
            self.newest.store(Box::into_raw(newer), Ordering::Release);
        }
        Ok(())
    }
}

impl<T: Send + Sync> Drop for Growing<T> {
    fn drop(&mut self) {
        let mut next = *self.newest.get_mut();
        while !next.is_null() {
            // SAFETY: each generation is a leaked box that the list holds once, and no reader is left.
            next = unsafe { Box::from_raw(next) }.older;
        }
    }
}
