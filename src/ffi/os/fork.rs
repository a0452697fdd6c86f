//! Keeps process-wide state and descriptors out of a forked child, which has none of the threads
//! that serve them.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use once_cell::race::OnceBox;

/// How many forks lie between this process and the one that loaded the provider.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// What a child must close. The lock is std's: parking_lot's shared table does not survive fork.
static PRIVATE: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// [`PRIVATE`], locked by the forking thread so that the child's copy is whole.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Vec<RawFd>>>>> =
        const { Cell::new(None) };
}

/// Locks a mutex whose data stays valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn generation() -> usize {
    extern "C" fn prepare() {
        FORKING.set(Some(ManuallyDrop::new(lock(&PRIVATE))));
    }
    extern "C" fn parent() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        if let Some(private) = FORKING.take() {
            for descriptor in ManuallyDrop::into_inner(private).drain(..) {
                // SAFETY: its owner is of an older generation now, and will not touch it again.
                unsafe { libc::close(descriptor) };
            }
        }
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the library is never unloaded, and the child's handler neither allocates nor waits.
        unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
    });
    GENERATION.load(Ordering::Relaxed)
}

/// The process in which something was made.
#[derive(Clone, Copy)]
pub struct Origin(usize);

impl Origin {
    pub fn here() -> Self {
        Self(generation())
    }

    /// False in a child of that process.
    pub fn is_here(self) -> bool {
        self.0 == GENERATION.load(Ordering::Relaxed)
    }
}

/// A descriptor that is closed in a forked child, where dropping it does nothing.
pub struct Private<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    origin: Origin,
}

impl<T: AsRawFd> Private<T> {
    /// No fork can come between `open` and the listing of its result, so `open` must not block.
    pub fn open(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let origin = Origin::here();
        let mut private = lock(&PRIVATE);
        private.try_reserve(1)?;
        let owner = open()?;
        private.push(owner.as_raw_fd());
        Ok(Self { owner: ManuallyDrop::new(owner), origin })
    }
}

impl<T: AsRawFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        assert!(self.origin.is_here(), "a descriptor of the parent was used after fork");
        &self.owner
    }
}

impl<T: AsRawFd> Drop for Private<T> {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut private = lock(&PRIVATE);
            private.retain(|&descriptor| descriptor != self.owner.as_raw_fd());
            // SAFETY: this is the owner's last use.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

/// A static that starts afresh in a forked child, where the parent's may be locked for ever. It is
/// a list with a value for each ancestor that used it.
pub struct PerProcess<T>(OnceBox<(Origin, T, PerProcess<T>)>);

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    pub fn get(&self) -> &T {
        let fresh = || Box::new((Origin::here(), T::default(), Self::new()));
        let (origin, value, later) = self.0.get_or_init(fresh);
        if origin.is_here() { value } else { later.get() }
    }
}
