//! A lock that costs the data path no atomic read-modify-write under `FI_THREAD_DOMAIN`.
//!
//! At that level the program serialises its data calls, but control calls and the provider's own
//! threads may still come at any time. So a data call only marks the lock as busy, and checks that
//! nobody has taken it. The rare side pays: it takes the lock, has `membarrier` order the mark and
//! the check on every processor, and waits for the mark to go.
//!
//! docs/architecture.md gives the order of the locks.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Level {}
    impl<const LOCKS: bool> Sealed for super::Fixed<LOCKS> {}
}

/// Says how the caller enters the locks of a domain.
pub trait Threading: Copy + sealed::Sealed {
    fn level(self) -> Level;

    /// Whether the domain's data calls may overlap.
    #[inline(always)]
    fn locks(self) -> bool {
        self.level().0 == Access::Concurrent
    }

    /// Whether this is a data call that no other overlaps.
    #[inline(always)]
    fn is_serial(self) -> bool {
        self.level().0 == Access::Serial
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// Any call, in a domain whose data calls may overlap.
    Concurrent,
    /// A data call in a domain that serialises them.
    Serial,
    /// Any other call in such a domain.
    Control,
}

/// The threading level of a data call, fixed at compile time.
#[derive(Clone, Copy)]
pub struct Fixed<const LOCKS: bool>(());

impl<const LOCKS: bool> Fixed<LOCKS> {
    /// # Safety
    /// The token serves one data call, in a domain whose level [`Threading::locks`] if `LOCKS`.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(())
    }
}

impl<const LOCKS: bool> Threading for Fixed<LOCKS> {
    #[inline(always)]
    fn level(self) -> Level {
        Level(if LOCKS { Access::Concurrent } else { Access::Serial })
    }
}

/// A threading level that is known at run time. A domain's own suits any call on any thread.
#[derive(Clone, Copy)]
pub struct Level(Access);

impl Level {
    #[cfg(test)]
    pub const CONCURRENT: Self = Self(Access::Concurrent);

    /// A domain's level. Where a sandbox forbids `membarrier`, every domain locks.
    ///
    /// # Safety
    /// It is only used for the locks of that one domain.
    pub unsafe fn new(locks: bool) -> Self {
        let serial = !locks && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self(if serial { Access::Control } else { Access::Concurrent })
    }

    /// # Safety
    /// The result serves one data call.
    pub unsafe fn of_data_call(self) -> Self {
        if self.locks() { self } else { Self(Access::Serial) }
    }
}

impl Threading for Level {
    #[inline(always)]
    fn level(self) -> Level {
        self
    }
}

/// Holders make system calls, but wait for no other thread or host. So it has no queue of waiters,
/// and releasing it is a plain store, where a mutex pays a second atomic exchange on every call.
#[repr(C)]
pub struct Lock<T> {
    flags: Flags,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct Flags {
    taken: AtomicU32,
    /// A serial data call is inside, or about to look at `taken`.
    busy: AtomicU32,
}

impl Flags {
    #[inline(always)]
    fn try_take(&self, threading: impl Threading, veto: u32) -> bool {
        if threading.is_serial() {
            self.busy.store(1, Relaxed);
            compiler_fence(SeqCst);
            if self.taken.load(Acquire) | veto != 0 {
                self.release(threading);
                return false;
            }
        } else if veto != 0 || self.taken.swap(1, Acquire) != 0 {
            return false;
        } else if !threading.locks() {
            exclude_data_calls(&self.busy);
        }
        true
    }

    #[inline(always)]
    fn release(&self, threading: impl Threading) {
        if threading.is_serial() { &self.busy } else { &self.taken }.store(0, Release);
    }
}

// SAFETY: a guard is exclusive, by the flags and the promise behind the threading token.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { flags: Flags::default(), value: UnsafeCell::new(value) }
    }

    /// Not re-entrant, at any threading level.
    #[inline(always)]
    pub fn enter<M: Threading>(&self, threading: M) -> Guard<'_, T, M> {
        loop {
            match self.try_enter(threading) {
                Some(guard) => return guard,
                None => wait_until_clear(&self.flags.taken),
            }
        }
    }

    /// A data call never waits here, so a fast path has no call to make.
    #[inline(always)]
    pub fn try_enter<M: Threading>(&self, threading: M) -> Option<Guard<'_, T, M>> {
        self.try_enter_unless(threading, 0)
    }

    /// Also declines if `veto` is not zero. A fast path gathers its reasons to give up there, so
    /// that they all take one branch.
    #[inline(always)]
    pub fn try_enter_unless<M: Threading>(
        &self,
        threading: M,
        veto: u32,
    ) -> Option<Guard<'_, T, M>> {
        self.flags.try_take(threading, veto).then(|| Guard { lock: self, threading })
    }
}

/// A way to a lock that is not known at first. Until it is opened it leads to flags that are taken
/// for ever, so entering needs no test of its own for that.
pub struct Door<T>(AtomicPtr<Lock<T>>);

static SHUT: Flags = Flags { taken: AtomicU32::new(1), busy: AtomicU32::new(0) };

impl<T: Send> Door<T> {
    pub fn shut() -> Self {
        Self(AtomicPtr::new(std::ptr::from_ref(&SHUT).cast_mut().cast()))
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !std::ptr::addr_eq(self.0.load(Relaxed), &SHUT)
    }

    /// The address of the lock that it leads to.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.load(Relaxed).addr()
    }

    /// # Safety
    /// Every call gives the same lock, and that stays where it is for as long as the door is used.
    pub unsafe fn open(&self, lock: &Lock<T>) {
        self.0.store(std::ptr::from_ref(lock).cast_mut(), Release);
    }

    /// See [`Lock::try_enter_unless`].
    #[inline(always)]
    pub fn try_enter_unless<M: Threading>(
        &self,
        threading: M,
        veto: u32,
    ) -> Option<Guard<'_, T, M>> {
        let lock = self.0.load(Acquire);
        // SAFETY: a lock starts with its flags, and those that can be taken are a live lock's.
        unsafe {
            let taken = (*lock.cast::<Flags>()).try_take(threading, veto);
            taken.then(|| Guard { lock: &*lock, threading })
        }
    }

    /// Drops `guard`, but finds its lock anew, so that a caller need keep only the door in a register.
    ///
    /// # Safety
    /// The guard is from this door.
    #[inline(always)]
    pub unsafe fn leave<M: Threading>(&self, guard: Guard<'_, T, M>) {
        let threading = std::mem::ManuallyDrop::new(guard).threading;
        // SAFETY: the door is open, and still leads to the guard's lock.
        unsafe { &*self.0.load(Relaxed) }.flags.release(threading);
    }
}

#[cold]
#[inline(never)]
fn exclude_data_calls(busy: &AtomicU32) {
    // The process has registered, so the kernel can only be short of memory for a moment.
    while membarrier(MembarrierCommand::PrivateExpedited) == Err(rustix::io::Errno::NOMEM) {}
    wait_until_clear(busy);
}

/// Spins, then yields, then naps, so that a holder that has lost its core gets one back.
#[cold]
#[inline(never)]
fn wait_until_clear(flag: &AtomicU32) {
    let mut tries = 0_u32;
    while flag.load(Acquire) != 0 {
        tries = tries.saturating_add(1);
        match tries {
            ..100 => std::hint::spin_loop(),
            100..200 => rustix::thread::sched_yield(),
            _ => nap(Duration::from_micros(20)),
        }
    }
}

/// Sleeps for up to `time`. Unlike libc's sleep, this is no point for `pthread_cancel` to act.
pub fn nap(time: Duration) {
    let _ = time.try_into().map(|time| rustix::thread::nanosleep(&time));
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
        self.lock.flags.release(self.threading);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn control_calls_exclude_serial_data_calls() {
        // SAFETY: there is one lock, and one thread makes the data calls.
        let (control, data) = unsafe { (Level::new(false), Level::new(false).of_data_call()) };
        let (lock, done) = (Lock::new(0_u64), AtomicBool::new(false));
        let bump = |level| {
            let mut count = lock.enter(level);
            let before = std::hint::black_box(*count);
            (0..20).for_each(|_| std::hint::spin_loop());
            *count = before + 1;
        };
        let data_calls = std::thread::scope(|scope| {
            let busy = scope.spawn(|| {
                std::iter::repeat_with(|| bump(data)).take_while(|()| !done.load(Relaxed)).count()
            });
            (0..2000).for_each(|_| bump(control));
            done.store(true, Relaxed);
            busy.join().unwrap() as u64 + 1
        });
        assert_eq!(*lock.enter(control), data_calls + 2000);
    }
}
