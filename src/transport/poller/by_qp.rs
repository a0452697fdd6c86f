//! The row of each QP that is on a shared receive queue, which a completion's `wr_id` cannot give.

use rustc_hash::FxHashMap;

use crate::base::error::Result;
use crate::base::wrapping::WrappingArray;
use crate::transport::queue::QueueIndex;

#[derive(Clone, Copy)]
struct Entry {
    number: u32,
    index: QueueIndex,
}

impl Default for Entry {
    /// A QP number has 24 bits, so this is none's.
    fn default() -> Self {
        Self { number: u32::MAX, index: QueueIndex::MAX }
    }
}

#[derive(Default)]
pub struct ByQp {
    all: FxHashMap<u32, QueueIndex>,
    /// What was last found, by the number's low bits. Devices hand numbers out nearly in sequence,
    /// so few collide, and most lookups need no hashing.
    recent: WrappingArray<Entry>,
}

impl ByQp {
    #[inline(always)]
    pub fn get(&mut self, number: u32) -> Option<QueueIndex> {
        match self.recent[number] {
            entry if entry.number == number => Some(entry.index),
            _ => self.search(number),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, number: u32) -> Option<QueueIndex> {
        let index = *self.all.get(&number)?;
        self.recent[number] = Entry { number, index };
        Some(index)
    }

    /// This replaces any closing QP of the same number that has not been removed yet.
    pub fn insert(&mut self, number: u32, index: QueueIndex) -> Result<()> {
        self.all.try_reserve(1)?;
        let wanted = 2 * (self.all.len() + 1);
        if self.recent.as_slice().len() < wanted {
            self.recent = WrappingArray::new(wanted as u32)?;
        }
        self.all.insert(number, index);
        self.recent[number] = Entry { number, index };
        Ok(())
    }

    /// Does nothing if another QP has taken the number since.
    pub fn remove(&mut self, number: u32, index: QueueIndex) {
        if self.all.get(&number) == Some(&index) {
            self.all.remove(&number);
            self.recent[number] = Entry::default();
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn agrees_with_a_map(steps in proptest::collection::vec((0..3, 0..12_u32, 0..3_u32), 0..200)) {
        let (mut rows, mut model) = (ByQp::default(), std::collections::BTreeMap::new());
        for (step, number, index) in steps {
            // Most of them collide.
            let number = number * 16;
            match step {
                0 => {
                    rows.insert(number, index).unwrap();
                    model.insert(number, index);
                }
                1 => {
                    rows.remove(number, index);
                    model.retain(|&other, &mut its| (other, its) != (number, index));
                }
                _ => assert_eq!(rows.get(number), model.get(&number).copied()),
            }
        }
    }
}
