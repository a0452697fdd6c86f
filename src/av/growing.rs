//! An array that one writer grows while readers take no lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Each size is a new array of atomics. The old ones stay, since a reader may still be in one;
/// as sizes at least double, they take no more memory than the newest.
pub struct Growing<T> {
    generations: [OnceLock<Box<[T]>>; 32],
    newest: AtomicUsize,
}

impl<T: Default> Growing<T> {
    pub fn new() -> Self {
        Self { generations: [const { OnceLock::new() }; _], newest: AtomicUsize::new(0) }
    }

    #[inline(always)]
    pub fn get(&self) -> &[T] {
        let newest = self.newest.load(Ordering::Acquire) % self.generations.len();
        self.generations[newest].get().map_or(&[], |array| array)
    }

    /// Makes the array at least `len` long. If it must grow, `carry` fills the new from the old.
    /// The caller is the only writer.
    pub fn reserve(&self, len: usize, carry: impl FnOnce(&[T], &[T])) {
        let old = self.get();
        if len > old.len() {
            let new: Box<[T]> = (0..len.max(2 * old.len())).map(|_| T::default()).collect();
            carry(old, &new);
            let next = self.newest.load(Ordering::Relaxed) + 1;
            self.generations[next].get_or_init(|| new);
            self.newest.store(next, Ordering::Release);
        }
    }
}
