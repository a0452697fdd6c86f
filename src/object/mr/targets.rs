//! The open regions that have a remote right, by either of their keys.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;

#[derive(Clone)]
pub struct Target {
    pub range: Range<usize>,
    /// The program's `FI_*` access flags.
    pub access: u64,
    pub lkey: u32,
    pub key: u32,
}

impl Target {
    pub fn allows(&self, part: Range<usize>, access: u64) -> bool {
        self.access & access == access
            && self.range.start <= part.start
            && part.end <= self.range.end
    }
}

#[derive(Default)]
pub struct Targets {
    by_key: FxHashMap<u32, Target>,
    by_lkey: FxHashMap<u32, Target>,
}

impl Targets {
    pub fn insert(&mut self, target: Target) -> Result<()> {
        (self.by_key.try_reserve(1).and_then(|()| self.by_lkey.try_reserve(1)))
            .map_err(|_| refuse!(FI_LOG_MR, Error::NOMEM, "no memory to list another region"))?;
        self.by_lkey.insert(target.lkey, target.clone());
        self.by_key.insert(target.key, target);
        Ok(())
    }

    /// A close that failed half-way may come again after `lkey` has gone to another region.
    pub fn remove(&mut self, key: u32, lkey: u32) {
        if self.by_key.remove(&key).is_some() {
            self.by_lkey.remove(&lkey);
        }
    }

    pub fn by_key(&self, key: u64) -> Option<&Target> {
        self.by_key.get(&key.try_into().ok()?)
    }

    #[inline(always)]
    pub fn by_lkey(&self, lkey: u32) -> Option<&Target> {
        self.by_lkey.get(&lkey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::sys::{FI_REMOTE_READ, FI_REMOTE_WRITE};

    #[test]
    fn a_region_is_found_by_its_whole_key_until_it_is_removed() {
        let mut targets = Targets::default();
        targets
            .insert(Target { range: 100..200, access: FI_REMOTE_READ, lkey: 1, key: 2 })
            .unwrap();
        assert!(targets.by_key(1).is_none() && targets.by_key(1 << 32 | 2).is_none());
        let target = targets.by_lkey(1).unwrap();
        assert!(target.allows(100..200, FI_REMOTE_READ));
        assert!(
            !target.allows(99..101, FI_REMOTE_READ) && !target.allows(199..201, FI_REMOTE_READ)
        );
        assert!(!target.allows(100..108, FI_REMOTE_READ | FI_REMOTE_WRITE));
        targets.remove(2, 1);
        assert!(targets.by_key(2).is_none() && targets.by_lkey(1).is_none());
    }
}
