//! A lock that `FI_THREAD_DOMAIN` skips, decided at compile time on the data path.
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
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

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

/// Nothing sleeps while holding it, and so it has no queue of waiters: releasing it is a plain store,
/// where a mutex pays a second atomic exchange on every call.
pub struct Lock<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is exclusive, by the flag or by the promise behind the threading token.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { taken: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Not re-entrant, at any threading level.
    #[inline(always)]
    pub fn enter<M: Threading>(&self, threading: M) -> Guard<'_, T, M> {
        if threading.locks() && self.taken.swap(true, Acquire) {
            self.contend();
        }
        Guard { lock: self, threading }
    }

    /// Never waits, so a fast path has no call to make here.
    #[inline(always)]
    pub fn try_enter<M: Threading>(&self, threading: M) -> Option<Guard<'_, T, M>> {
        (!threading.locks() || !self.taken.swap(true, Acquire))
            .then(|| Guard { lock: self, threading })
    }

    /// Spins, then yields, then naps, so that a holder that has lost its core gets one back.
    #[cold]
    fn contend(&self) {
        let mut tries = 0_u32;
        while self.taken.load(Relaxed) || self.taken.swap(true, Acquire) {
            tries = tries.saturating_add(1);
            match tries {
                ..100 => std::hint::spin_loop(),
                100..200 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(20)),
            }
        }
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
            self.lock.taken.store(false, Release);
        }
    }
}
