//! Tables whose indices are given out lowest first. Growing can fail, and removing cannot.

use std::ops::{Index, IndexMut};

use super::alloc::try_boxed_array;
use super::error::{Error, Result};

/// Which indices are free.
#[derive(Default)]
pub struct Indices {
    /// A bit for each index that was given back, then in each further level one for each word of
    /// the level before that is not zero.
    freed: [Vec<u64>; 6],
    freed_count: u32,
    /// The lowest index that was never given out.
    end: u32,
}

impl Indices {
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline(always)]
    pub fn take(&mut self) -> Result<u32> {
        if self.freed_count > 0 {
            return Ok(self.take_freed());
        }
        if self.end.is_multiple_of(64) {
            self.add_words()?;
        }
        self.end += 1;
        Ok(self.end - 1)
    }

    #[inline(never)]
    fn take_freed(&mut self) -> u32 {
        self.freed_count -= 1;
        let descend = |at, level: &Vec<u64>| at * 64 + u64::trailing_zeros(level[at]) as usize;
        let lowest = self.freed.iter().rev().fold(0, descend);
        let mut at = lowest;
        for level in &mut self.freed {
            level[at / 64] &= !(1 << (at % 64));
            at /= 64;
            if level[at] != 0 {
                break;
            }
        }
        lowest as u32
    }

    /// Makes room for the bits of the next 64 indices.
    #[cold]
    fn add_words(&mut self) -> Result<()> {
        self.end.checked_add(64).ok_or(Error::NOSPC)?;
        let mut word = self.end as usize;
        for level in &mut self.freed {
            word /= 64;
            level.try_reserve(word + 1 - level.len())?;
            level.resize(word + 1, 0);
        }
        Ok(())
    }

    pub fn give_back(&mut self, index: u32) {
        self.freed_count += 1;
        let mut at = index as usize;
        for level in &mut self.freed {
            level[at / 64] |= 1 << (at % 64);
            at /= 64;
        }
    }
}

const CHUNK: usize = 64;

/// Values by index, in chunks, so that growing copies none and leaves little unused.
pub struct Slots<T> {
    chunks: Vec<Box<[Option<T>; CHUNK]>>,
    indices: Indices,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), indices: Indices::default() }
    }
}

impl<T> Slots<T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Result<u32> {
        let index = self.indices.take()?;
        if index as usize == self.chunks.len() * CHUNK {
            let chunk =
                self.chunks.try_reserve(1).map_err(Error::from).and_then(|()| try_boxed_array());
            self.chunks.push(chunk.inspect_err(|_| self.indices.give_back(index))?);
        }
        self.chunks[index as usize / CHUNK][index as usize % CHUNK] = Some(value);
        Ok(index)
    }

    /// Every value's index is below this.
    pub fn end(&self) -> u32 {
        self.indices.end
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.chunks.get(index as usize / CHUNK)?[index as usize % CHUNK].as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.chunks.get_mut(index as usize / CHUNK)?[index as usize % CHUNK].as_mut()
    }

    pub fn remove(&mut self, index: u32) -> Option<T> {
        let value = self.chunks.get_mut(index as usize / CHUNK)?[index as usize % CHUNK].take()?;
        self.indices.give_back(index);
        Some(value)
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the slot is in use")
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the slot is in use")
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_lowest_free_index_comes_first(freed in proptest::collection::btree_set(0..5000_u32, 0..99)) {
        let mut indices = Indices::default();
        (0..5000).for_each(|index| assert_eq!(indices.take(), Ok(index)));
        freed.iter().rev().for_each(|&index| indices.give_back(index));
        freed.into_iter().chain([5000]).for_each(|index| assert_eq!(indices.take(), Ok(index)));
    }
}
