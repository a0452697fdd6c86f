//! Entries that have the same address. An index holds the oldest, and the rest wait here in a ring,
//! so that adding or removing one takes the same time however many there are.

use rustc_hash::FxHashMap;

use crate::base::error::Result;
use crate::proto::addr::Key;

#[derive(Clone, Copy)]
struct Neighbours {
    older: u32,
    newer: u32,
}

#[derive(Default)]
pub struct Duplicates(FxHashMap<(Key, u32), Neighbours>);

impl Duplicates {
    pub fn add(&mut self, key: Key, oldest: u32, entry: u32) -> Result<()> {
        self.0.try_reserve(2)?;
        let alone = Neighbours { older: oldest, newer: oldest };
        let newest = self.0.entry((key, oldest)).or_insert(alone).older;
        self.0.insert((key, entry), alone);
        self.link(key, newest, entry);
        self.link(key, entry, oldest);
        Ok(())
    }

    /// If `entry` had duplicates, the next in their ring.
    pub fn remove(&mut self, key: Key, entry: u32) -> Option<u32> {
        let Neighbours { older, newer } = self.0.remove(&(key, entry))?;
        if older == newer {
            self.0.remove(&(key, newer));
        } else {
            self.link(key, older, newer);
        }
        Some(newer)
    }

    fn link(&mut self, key: Key, older: u32, newer: u32) {
        if let [Some(first), Some(second)] = self.0.get_disjoint_mut([&(key, older), &(key, newer)])
        {
            (first.newer, second.older) = (newer, older);
        }
    }
}
