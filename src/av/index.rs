//! The way back from a source address to its AV entry: a hash table that is read without a lock.
//!
//! It uses linear probing, at most half full. One writer at a time brackets each change with an odd
//! version, and a reader that sees the version move tries again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::growing::Growing;
use crate::lock::Threading;

/// What identifies a source: a host, and a QP number or port on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    host: [u64; 2],
    number: u32,
}

impl Key {
    #[inline(always)]
    pub fn of_gid(gid: [u8; 16], number: u32) -> Self {
        let gid = u128::from_ne_bytes(gid);
        Self { host: [gid as u64, (gid >> 64) as u64], number }
    }

    /// QP numbers have 24 bits, so the top one keeps these keys apart from those of GIDs.
    #[inline(always)]
    pub fn of_lid(lid: u16, qpn: u32) -> Self {
        Self { host: [0, lid.into()], number: qpn | 1 << 31 }
    }

    #[inline(always)]
    fn hash(self) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let fold = |word: u64| {
            let product = u128::from(word) * u128::from(ODD);
            product as u64 ^ (product >> 64) as u64
        };
        fold(fold(self.host[0] ^ self.host[1]) ^ u64::from(self.number)) as usize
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
    #[inline(always)]
    fn load(&self) -> Option<(Key, u32)> {
        let entry = self.entry.load(Relaxed).checked_sub(1)?;
        let host = [self.host[0].load(Relaxed), self.host[1].load(Relaxed)];
        Some((Key { host, number: self.number.load(Relaxed) }, entry))
    }

    fn store(&self, (key, entry): (Key, u32)) {
        self.host[0].store(key.host[0], Relaxed);
        self.host[1].store(key.host[1], Relaxed);
        self.number.store(key.number, Relaxed);
        self.entry.store(entry + 1, Relaxed);
    }
}

/// The cell where `found` first holds, or else the empty one that ends `key`'s run.
#[inline(always)]
fn probe(cells: &[Cell], key: Key, found: impl Fn(Key, u32) -> bool) -> (usize, Option<u32>) {
    let mut position = key.hash();
    loop {
        position &= cells.len().wrapping_sub(1);
        match cells.get(position).and_then(Cell::load) {
            Some((key, entry)) if !found(key, entry) => position += 1,
            end => return (position, end.map(|(_, entry)| entry)),
        }
    }
}

fn place(cells: &[Cell], item: (Key, u32)) {
    cells[probe(cells, item.0, |_, _| false).0].store(item);
}

pub struct Index {
    cells: Growing<Cell>,
    version: AtomicU32,
}

impl Index {
    pub fn new() -> Self {
        Self { cells: Growing::new(), version: AtomicU32::new(0) }
    }

    /// The entry under `key`; of several, any one.
    #[inline(always)]
    pub fn find(&self, threading: impl Threading, key: Key) -> Option<u32> {
        let find = || probe(self.cells.get(), key, |other, _| other == key).1;
        if !threading.locks() {
            return find();
        }
        loop {
            let version = self.version.load(Acquire) & !1;
            let entry = find();
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                return entry;
            }
            std::hint::spin_loop();
        }
    }

    fn change(&self, change: impl FnOnce(&[Cell])) {
        self.version.fetch_add(1, Relaxed);
        fence(Release);
        change(self.cells.get());
        self.version.fetch_add(1, Release);
    }

    /// Adds a key. `total` is at least how many the table then holds.
    pub fn insert(&self, key: Key, entry: u32, total: usize) {
        self.cells.reserve((2 * total + 1).next_power_of_two(), |old, new| {
            old.iter().filter_map(Cell::load).for_each(|item| place(new, item));
        });
        self.change(|cells| place(cells, (key, entry)));
    }

    pub fn remove(&self, key: Key, entry: u32) {
        self.change(|cells| {
            let (mut hole, Some(_)) = probe(cells, key, |k, e| (k, e) == (key, entry)) else {
                return;
            };
            // Pull later items of the run back over the hole, unless that puts them before their home.
            let mask = cells.len() - 1;
            let mut position = (hole + 1) & mask;
            while let Some(item) = cells[position].load() {
                if position.wrapping_sub(item.0.hash()) & mask >= position.wrapping_sub(hole) & mask
                {
                    cells[hole].store(item);
                    hole = position;
                }
                position = (position + 1) & mask;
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
        Key::of_gid(Ipv4Addr::from(0x0a00_0000 + host).to_ipv6_mapped().octets(), qpn)
    }

    #[test]
    fn runs_stay_short_for_the_addresses_of_a_cluster() {
        for qps in [1, 64, 100_000] {
            let index = Index::new();
            let keys = || (0..100_000).map(|n| key(n / qps, 17 + n % qps));
            keys().zip(0..).for_each(|(key, entry)| index.insert(key, entry, entry as usize + 1));
            let cells = index.cells.get();
            let distance = |key: Key| {
                probe(cells, key, |other, _| other == key).0.wrapping_sub(key.hash()) % cells.len()
            };
            assert!(keys().map(distance).sum::<usize>() < 50_000, "{qps} QPs a host");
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
                assert_eq!(index.find(Concurrent, key(0, 0)), Some(7));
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
                    let expected = model.get(&(host, qpn)).copied();
                    prop_assert_eq!(index.find(Concurrent, key(host, qpn)), expected);
                }
            }
        }
    }
}
