//! A mutex that `FI_THREAD_DOMAIN` skips, decided at compile time on the data path.
//!
//! Lock order, outermost first:
//!
//! 1. an endpoint's bindings, a counter's list of CQs, an EQ's pump;
//! 2. a CQ, which also guards the work queues that complete on it (never two CQs at once);
//! 3. a shared receive context;
//! 4. a link;
//! 5. leaves: an EQ's queue, an AV's writer side, the tables of handles and watchers, a `Wait`.
//!
//! Reading an AV takes no lock.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;

/// Says whether calls into a domain may overlap.
pub trait Threading: Copy {
    fn locks(self) -> bool;
}

/// A threading level that is fixed at compile time.
#[derive(Clone, Copy)]
pub struct Fixed<const LOCKS: bool>(());

impl<const LOCKS: bool> Fixed<LOCKS> {
    /// # Safety
    /// Unless `LOCKS`, the token is only used in a domain whose calls the program serialises.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(())
    }
}

impl<const LOCKS: bool> Threading for Fixed<LOCKS> {
    #[inline(always)]
    fn locks(self) -> bool {
        LOCKS
    }
}

/// A domain's threading level, for the paths that are not specialised.
#[derive(Clone, Copy)]
pub struct Level {
    locks: bool,
}

impl Level {
    /// # Safety
    /// As for [`Fixed::assume`].
    pub unsafe fn new(locks: bool) -> Self {
        Self { locks }
    }
}

impl Threading for Level {
    #[inline(always)]
    fn locks(self) -> bool {
        self.locks
    }
}

pub struct Lock<T> {
    mutex: RawMutex,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is exclusive, by the mutex or by the promise behind the threading token.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: RawMutex::INIT, value: UnsafeCell::new(value) }
    }

    /// Not re-entrant, at any threading level.
    #[inline(always)]
    pub fn enter<M: Threading>(&self, threading: M) -> Guard<'_, T, M> {
        if threading.locks() {
            self.mutex.lock();
        }
        Guard { lock: self, threading }
    }
}

pub struct Guard<'a, T, M: Threading> {
    lock: &'a Lock<T>,
    threading: M,
}

impl<T, M: Threading> Deref for Guard<'_, T, M> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, M: Threading> DerefMut for Guard<'_, T, M> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T, M: Threading> Drop for Guard<'_, T, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.threading.locks() {
            // SAFETY: `enter` locked the mutex under the same condition.
            unsafe { self.lock.mutex.unlock() }
        }
    }
}
