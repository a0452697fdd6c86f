//! Matching messages with receives, in the order of fi_tagged(3).
//!
//! A receive with an exact tag is matched in constant time, directed or not. So is one that ignores
//! a few bits: every MPI keeps protocol bits in the tag and ignores them in every receive, so the
//! hash learns to leave such bits out. Only a wider mask is searched for.

mod lists;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

use std::collections::TryReserveError;

pub use posted::Posted;
pub use unexpected::Unexpected;

/// The endpoint's number for a peer.
pub type Source = u32;

pub const ANY_SOURCE: Source = Source::MAX;

/// Tags that differ only in bits that are left out share a bucket, so there must be few such bits.
const MOST_UNHASHED_BITS: u32 = 8;

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selector {
    pub tag: u64,
    pub ignore: u64,
    pub source: Source,
}

impl Selector {
    #[inline(always)]
    fn matches_tag(&self, tag: u64) -> bool {
        (self.tag ^ tag) & !self.ignore == 0
    }

    #[inline(always)]
    fn matches(&self, tag: u64, source: Source) -> bool {
        self.matches_tag(tag) && (self.source == ANY_SOURCE || self.source == source)
    }
}

/// The receives `R` and the messages `M` of one kind, tagged or untagged.
pub struct Matcher<R, M> {
    pub posted: Posted<R>,
    pub unexpected: Unexpected<M>,
}

impl<R: Copy + Default, M: Default> Default for Matcher<R, M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: Copy + Default, M: Default> Matcher<R, M> {
    pub fn new() -> Self {
        Self { posted: Posted::new(u64::MAX), unexpected: Unexpected::new() }
    }

    /// Whether receives with this mask are found by their hash.
    #[inline(always)]
    pub fn hashes(&self, ignore: u64) -> bool {
        ignore & self.unexpected.hashed() == 0
    }

    /// Whether [`Self::learn`] has nothing to do.
    #[inline(always)]
    pub fn knows(&self, selector: Selector) -> bool {
        self.hashes(selector.ignore)
            && (selector.source == ANY_SOURCE || self.unexpected.serves(selector))
    }

    /// Gets ready for receives like `selector`.
    pub fn learn(&mut self, selector: Selector) -> Result<(), TryReserveError> {
        let hashed = self.unexpected.hashed() & !selector.ignore;
        if !self.hashes(selector.ignore) && hashed.count_zeros() <= MOST_UNHASHED_BITS {
            self.posted.rehash(hashed)?;
            self.unexpected.rehash(hashed, false)?;
        }
        if !self.unexpected.serves(selector) {
            self.unexpected.rehash(self.unexpected.hashed(), true)?;
        }
        Ok(())
    }
}
