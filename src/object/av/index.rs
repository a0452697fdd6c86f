//! The way back from a datagram's source to its AV entry: a hash table that is read without a lock.
//!
//! It uses linear probing, at most half full. One writer at a time counts each change as it
//! starts and as it ends, and a reader that any change overlapped tries again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

use once_cell::race::OnceBox;

use super::duplicates::Duplicates;
use crate::base::alloc::try_box;
use crate::base::error::Result;
use crate::base::wrapping::WrappingArray;
use crate::proto::addr::Key;

#[inline(always)]
pub fn hash(key: Key) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let word = key.host[0] ^ key.host[1] ^ u64::from(key.number);
    let product = u128::from(word) * u128::from(ODD);
    product as u64 ^ (product >> 64) as u64
}

#[derive(Default)]
struct Cell {
    host: [AtomicU64; 2],
    number: AtomicU32,
    /// One more than the entry's index, or zero if the cell is empty.
    entry: AtomicU32,
}

impl Cell {
    fn load(&self) -> Option<(Key, u32)> {
        let entry = self.entry.load(Relaxed).checked_sub(1)?;
        let host = [self.host[0].load(Relaxed), self.host[1].load(Relaxed)];
        Some((Key { host, number: self.number.load(Relaxed) }, entry))
    }

    #[inline(always)]
    fn has(&self, key: Key) -> bool {
        self.number.load(Relaxed) == key.number
            && self.host[1].load(Relaxed) == key.host[1]
            && self.host[0].load(Relaxed) == key.host[0]
    }

    fn store(&self, (key, entry): (Key, u32)) {
        self.host[0].store(key.host[0], Relaxed);
        self.host[1].store(key.host[1], Relaxed);
        self.number.store(key.number, Relaxed);
        self.entry.store(entry + 1, Relaxed);
    }
}

type Cells = WrappingArray<Cell>;

/// The position of `key`'s cell and its entry, or else of the empty cell that ends its run.
#[inline(always)]
fn probe(cells: &Cells, key: Key) -> (u32, Option<u32>) {
    let mut position = hash(key) as u32;
    loop {
        let entry = cells[position].entry.load(Relaxed).checked_sub(1);
        if entry.is_none() || cells[position].has(key) {
            return (position, entry);
        }
        position = position.wrapping_add(1);
    }
}

#[derive(Default)]
pub struct Index {
    /// The table at each size that it has had. The old ones stay, since a reader may still be in
    /// one; as sizes double, they take no more memory than the newest.
    tables: [OnceBox<Cells>; 32],
    newest: AtomicUsize,
    started: AtomicU64,
    ended: AtomicU64,
}

/// An index at one moment. What it finds counts only if it [`Self::is_current`] afterwards.
#[derive(Clone, Copy)]
pub struct IndexView<'a> {
    cells: &'a Cells,
    ended: u64,
    started: &'a AtomicU64,
}

impl IndexView<'_> {
    /// The oldest entry under `key`.
    #[inline(always)]
    pub fn find(self, key: Key) -> Option<u32> {
        let cell = &self.cells[hash(key) as u32];
        if cell.has(key)
            && let Some(entry) = cell.entry.load(Relaxed).checked_sub(1)
        {
            return Some(entry);
        }
        std::hint::cold_path();
        probe(self.cells, key).1
    }

    #[inline(always)]
    pub fn is_current(self) -> bool {
        fence(Acquire);
        self.ended == self.started.load(Relaxed)
    }
}

/// The part of an index that only its writer sees.
#[derive(Default)]
pub struct Writer {
    keys: usize,
    duplicates: Duplicates,
}

impl Index {
    /// So that a few senders rarely collide.
    const FEWEST_BITS: usize = 8;

    #[inline(always)]
    fn cells(&self) -> Option<&Cells> {
        self.tables[self.newest.load(Acquire) % 32].get()
    }

    /// The table, with room for one more than `keys`.
    fn reserve(&self, keys: usize) -> Result<&Cells> {
        let old = self.cells();
        if let Some(cells) = old.filter(|cells| cells.as_slice().len() > 2 * keys + 2) {
            return Ok(cells);
        }
        let size = self.newest.load(Relaxed).max(Self::FEWEST_BITS - 1) + 1;
        let new = self.tables[size].get_or_try_init(|| try_box(Cells::new(1 << size)?))?;
        for item in old.iter().flat_map(|old| old.as_slice()).filter_map(Cell::load) {
            new[probe(new, item.0).0].store(item);
        }
        self.newest.store(size, Release);
        Ok(new)
    }

    /// Makes the first table.
    pub fn start(&self) -> Result<Writer> {
        self.reserve(0).map(|_| Writer::default())
    }

    #[inline(always)]
    pub fn view(&self) -> Option<IndexView<'_>> {
        let ended = self.ended.load(Acquire);
        Some(IndexView { cells: self.cells()?, ended, started: &self.started })
    }

    /// The oldest entry under `key`.
    pub fn find(&self, key: Key) -> Option<u32> {
        loop {
            let view = self.view()?;
            let entry = view.find(key);
            if view.is_current() {
                return entry;
            }
            std::hint::spin_loop();
        }
    }

    fn change(&self, change: impl FnOnce()) {
        let count = self.started.load(Relaxed) + 1;
        self.started.store(count, Relaxed);
        fence(Release);
        change();
        self.ended.store(count, Release);
    }

    pub fn insert(&self, writer: &mut Writer, key: Key, entry: u32) -> Result<()> {
        let cells = self.reserve(writer.keys)?;
        match probe(cells, key) {
            (_, Some(oldest)) => writer.duplicates.add(key, oldest, entry)?,
            (position, None) => {
                self.change(|| cells[position].store((key, entry)));
                writer.keys += 1;
            }
        }
        Ok(())
    }

    /// Does nothing if `entry` is not under `key`.
    pub fn remove(&self, writer: &mut Writer, key: Key, entry: u32) {
        let Some(cells) = self.cells() else { return };
        let next = writer.duplicates.remove(key, entry);
        let (mut hole, oldest) = probe(cells, key);
        if oldest != Some(entry) {
            return;
        }
        if let Some(next) = next {
            return self.change(|| cells[hole].store((key, next)));
        }
        writer.keys -= 1;
        self.change(|| {
            // Pull later items of the run back over the hole, unless that puts them before their home.
            let mask = cells.as_slice().len() as u32 - 1;
            let mut position = hole.wrapping_add(1);
            while let Some(item) = cells[position].load() {
                if position.wrapping_sub(hash(item.0) as u32) & mask >= position.wrapping_sub(hole)
                {
                    cells[hole].store(item);
                    hole = position;
                }
                position = position.wrapping_add(1);
            }
            cells[hole].entry.store(0, Relaxed);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn key(host: u32, qpn: u32) -> Key {
        Key::of_gid(Ipv4Addr::from(0x0a00_0000 + host).to_ipv6_mapped().to_bits().to_be(), qpn)
    }

    #[test]
    fn runs_stay_short_for_the_addresses_of_a_cluster() {
        for qps in [1, 64, 100_000] {
            let (index, writer) = (Index::default(), &mut Writer::default());
            let keys = || (0..100_000).map(|n| key(n / qps, 17 + n % qps));
            keys().zip(0..).for_each(|(key, entry)| index.insert(writer, key, entry).unwrap());
            let distance =
                |key| probe(index.cells().unwrap(), key).0.wrapping_sub(hash(key) as u32);
            assert!(keys().map(distance).sum::<u32>() < 50_000, "{qps} QPs a host");
        }
    }

    #[test]
    fn a_reader_always_finds_a_key_that_stays() {
        let (index, writer) = (Index::default(), &mut Writer::default());
        index.insert(writer, key(0, 0), 7).unwrap();
        std::thread::scope(|scope| {
            let changing = scope.spawn(|| {
                for total in 2..200 {
                    (1..total).for_each(|n| index.insert(writer, key(n, 0), n).unwrap());
                    (1..total).for_each(|n| index.remove(writer, key(n, 0), n));
                }
            });
            while !changing.is_finished() {
                assert_eq!(index.find(key(0, 0)), Some(7));
            }
        });
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each step removes its entry if that is there, and inserts it otherwise.
        #[test]
        fn agrees_with_a_list(steps in vec((0..40_u32, 0..24_u32), 0..200)) {
            let (index, writer, mut model) = (Index::default(), &mut Writer::default(), Vec::new());
            for (entry, host) in steps {
                if let Some(at) = model.iter().position(|&(other, _)| other == entry) {
                    index.remove(writer, key(model.remove(at).1, 1), entry);
                } else {
                    model.push((entry, host));
                    index.insert(writer, key(host, 1), entry).unwrap();
                }
                for host in 0..24 {
                    let oldest = model.iter().find(|item| item.1 == host).map(|item| item.0);
                    prop_assert_eq!(index.find(key(host, 1)), oldest);
                }
            }
        }
    }
}
