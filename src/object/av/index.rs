//! The way back from a source address to its AV entry: a hash table that is read without a lock.
//!
//! It uses linear probing, at most half full. One writer at a time counts each change as it
//! starts and as it ends, and a reader that any change overlapped tries again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::growing::Growing;
use crate::base::lock::Threading;
use crate::base::wrapping::WrappingArray;

const NONE: u64 = crate::ffi::sys::FI_ADDR_NOTAVAIL;

/// What identifies a source: a host, and a QP number or port on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    host: [u64; 2],
    number: u32,
}

impl Key {
    #[inline(always)]
    pub fn of_gid(gid: u128, number: u32) -> Self {
        Self { host: [gid as u64, (gid >> 64) as u64], number }
    }

    /// No port has a GID with so many zeros, so these keys stay apart from the others.
    #[inline(always)]
    pub fn of_lid(lid: u16, qpn: u32) -> Self {
        Self { host: [0, u64::from(lid) << 32], number: qpn }
    }

    #[inline(always)]
    fn hash(self) -> u32 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let word = self.host[0] ^ self.host[1] ^ u64::from(self.number);
        let product = u128::from(word) * u128::from(ODD);
        (product as u64 ^ (product >> 64) as u64) as u32
    }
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

/// The position and `entry` of the cell where `found` first holds, or else of the empty one that
/// ends `key`'s run.
fn probe(cells: &Cells, key: Key, found: impl Fn(&Cell) -> bool) -> (u32, u32) {
    let mut position = key.hash();
    loop {
        let entry = cells[position].entry.load(Relaxed);
        if entry == 0 || found(&cells[position]) {
            return (position, entry);
        }
        position = position.wrapping_add(1);
    }
}

fn place(cells: &Cells, item: (Key, u32)) {
    cells[probe(cells, item.0, |_| false).0].store(item);
}

pub struct Index {
    cells: Growing<Cell>,
    started: AtomicU64,
    ended: AtomicU64,
}

impl Index {
    /// So that a few senders rarely collide.
    const FEWEST_CELLS: usize = 256;

    pub fn new() -> Self {
        Self { cells: Growing::new(), started: AtomicU64::new(0), ended: AtomicU64::new(0) }
    }

    /// Moves with every change.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.ended.load(Acquire)
    }

    /// The entry under `key`; of several, any one. If there is none, [`NONE`].
    #[inline(always)]
    pub fn find(&self, threading: impl Threading, key: Key) -> u64 {
        let before = self.start_reading(threading);
        // Most keys are in their first cell.
        let cell = &self.cells.get()[key.hash()];
        if cell.has(key)
            && let entry @ 1.. = cell.entry.load(Relaxed)
            && self.is_unchanged(before)
        {
            return u64::from(entry) - 1;
        }
        self.search(threading, key.host[0], key.host[1], key.number)
    }

    /// Takes the key in parts, which travel in registers.
    #[cold]
    #[inline(never)]
    fn search(&self, threading: impl Threading, low: u64, high: u64, number: u32) -> u64 {
        let key = Key { host: [low, high], number };
        loop {
            let before = self.start_reading(threading);
            let (_, entry) = probe(self.cells.get(), key, |cell| cell.has(key));
            if self.is_unchanged(before) {
                return entry.checked_sub(1).map_or(NONE, u64::from);
            }
            std::hint::spin_loop();
        }
    }

    /// The version that a read must still find at its end, if another thread can change it.
    #[inline(always)]
    fn start_reading(&self, threading: impl Threading) -> Option<u64> {
        if threading.locks() { Some(self.version()) } else { None }
    }

    #[inline(always)]
    fn is_unchanged(&self, before: Option<u64>) -> bool {
        let Some(before) = before else { return true };
        fence(Acquire);
        before == self.started.load(Relaxed)
    }

    fn change(&self, change: impl FnOnce(&Cells)) {
        self.started.fetch_add(1, Relaxed);
        fence(Release);
        change(self.cells.get());
        self.ended.fetch_add(1, Release);
    }

    /// Adds a key. `total` is at least how many the table then holds.
    pub fn insert(&self, key: Key, entry: u32, total: usize) {
        self.cells.reserve((2 * total + 1).max(Self::FEWEST_CELLS), |old, new| {
            old.iter().filter_map(Cell::load).for_each(|item| place(new, item));
        });
        self.change(|cells| place(cells, (key, entry)));
    }

    pub fn remove(&self, key: Key, entry: u32) {
        self.change(|cells| {
            let (mut hole, 1..) = probe(cells, key, |cell| cell.load() == Some((key, entry)))
            else {
                return;
            };
            // Pull later items of the run back over the hole, unless that puts them before their home.
            let mask = cells.as_slice().len() as u32 - 1;
            let mut position = hole.wrapping_add(1);
            while let Some(item) = cells[position].load() {
                if position.wrapping_sub(item.0.hash()) & mask >= position.wrapping_sub(hole) {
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
    use std::collections::HashMap;
    use std::net::Ipv4Addr;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy)]
    struct Concurrent;

    impl Threading for Concurrent {
        fn locks(self) -> bool {
            true
        }
    }

    fn key(host: u32, qpn: u32) -> Key {
        Key::of_gid(Ipv4Addr::from(0x0a00_0000 + host).to_ipv6_mapped().to_bits().to_be(), qpn)
    }

    #[test]
    fn runs_stay_short_for_the_addresses_of_a_cluster() {
        for qps in [1, 64, 100_000] {
            let index = Index::new();
            let keys = || (0..100_000).map(|n| key(n / qps, 17 + n % qps));
            keys().zip(0..).for_each(|(key, entry)| index.insert(key, entry, entry as usize + 1));
            let cells = index.cells.get();
            let distance =
                |key: Key| probe(cells, key, |cell| cell.has(key)).0.wrapping_sub(key.hash());
            assert!(keys().map(distance).sum::<u32>() < 50_000, "{qps} QPs a host");
        }
    }

    #[test]
    fn a_reader_always_finds_a_key_that_stays() {
        let index = Index::new();
        index.insert(key(0, 0), 7, 1);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for total in 2..200 {
                    (1..total).for_each(|n| index.insert(key(n, 0), n, total as usize));
                    (1..total).for_each(|n| index.remove(key(n, 0), n));
                }
            });
            while !writer.is_finished() {
                assert_eq!(index.find(Concurrent, key(0, 0)), 7);
            }
        });
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn agrees_with_a_map(steps in vec((0..6_u32, 0..6_u32), 0..200)) {
            let (index, mut model) = (Index::new(), HashMap::new());
            for (entry, step @ (host, qpn)) in (0..).zip(steps) {
                if let Some(old) = model.remove(&step) {
                    index.remove(key(host, qpn), old);
                } else {
                    model.insert(step, entry);
                    index.insert(key(host, qpn), entry, model.len());
                }
                for (host, qpn) in (0..36).map(|n| (n / 6, n % 6)) {
                    let expected = model.get(&(host, qpn)).map_or(NONE, |&entry| entry.into());
                    prop_assert_eq!(index.find(Concurrent, key(host, qpn)), expected);
                }
            }
        }
    }
}
