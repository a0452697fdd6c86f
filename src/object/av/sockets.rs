//! The entries of an AV of socket addresses.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::Found;
use super::duplicates::Duplicates;
use crate::base::error::{Error, Result};
use crate::base::slots::Slots;
use crate::proto::addr::{Key, SockAddr};

struct Entry {
    address: SockAddr,
    /// What completions report as the source.
    source: u64,
    /// How many insertions it stands for.
    uses: u32,
}

#[derive(Default)]
pub struct Sockets {
    entries: Slots<Entry>,
    /// The oldest entry of each address.
    by_key: HashTable<u32>,
    duplicates: Duplicates,
    /// How many changes there have been.
    pub version: u64,
}

fn hash(key: Key) -> u64 {
    FxBuildHasher.hash_one(key)
}

impl Sockets {
    pub fn get(&self, entry: u32) -> Option<SockAddr> {
        Some(self.entries.get(entry)?.address)
    }

    fn oldest(&self, key: Key) -> Option<u32> {
        let has_key = |&entry: &u32| self.get(entry).is_some_and(|address| address.key() == key);
        self.by_key.find(hash(key), has_key).copied()
    }

    /// Cannot panic, since `fi_cq_readfrom` comes here outside the guard.
    pub fn find(&self, key: Key) -> Option<Found> {
        let entry = self.oldest(key)?;
        Some(Found { entry: entry.into(), source: self.entries.get(entry)?.source })
    }

    /// With `merge`, an address that is here already keeps its entry until it has been removed as
    /// often as it was inserted. Says whether the entry is new; it then reports itself as the source.
    pub fn insert(&mut self, address: SockAddr, merge: bool) -> Result<(u32, bool)> {
        let (key, oldest) = (address.key(), self.oldest(address.key()));
        if let Some(entry) = oldest.filter(|_| merge) {
            let uses = &mut self.entries[entry].uses;
            *uses = uses.checked_add(1).ok_or(Error::NOSPC)?;
            return Ok((entry, false));
        }
        let Self { entries, by_key, duplicates, .. } = self;
        by_key.try_reserve(1, |&entry| hash(entries[entry].address.key()))?;
        let entry = entries.insert(Entry { address, source: 0, uses: 1 })?;
        entries[entry].source = entry.into();
        match oldest {
            None => {
                _ = by_key.insert_unique(hash(key), entry, |&at| hash(entries[at].address.key()))
            }
            Some(oldest) => {
                duplicates.add(key, oldest, entry).inspect_err(|_| _ = entries.remove(entry))?;
            }
        }
        self.version += 1;
        Ok((entry, true))
    }

    pub fn set_source(&mut self, entry: u32, source: u64) {
        self.entries[entry].source = source;
        self.version += 1;
    }

    pub fn remove(&mut self, entry: u32) {
        let Some(Entry { address, uses, .. }) = self.entries.get_mut(entry) else { return };
        *uses -= 1;
        if *uses > 0 {
            return;
        }
        let address = *address;
        self.entries.remove(entry);
        let next = self.duplicates.remove(address.key(), entry);
        if let Ok(mut oldest) = self.by_key.find_entry(hash(address.key()), |&at| at == entry) {
            match next {
                Some(next) => *oldest.get_mut() = next,
                None => _ = oldest.remove(),
            }
        }
        self.version += 1;
    }
}
