//! Values by index, for the data path: a look-up is two loads, and a value never moves.

use std::ops::{Index, IndexMut};

use crate::base::alloc::try_box;
use crate::base::error::Result;

/// The place of a value that is removed is kept for the next.
pub struct Table<T> {
    places: Vec<Box<Option<T>>>,
    /// It has room for every index.
    free: Vec<u32>,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Self { places: Vec::new(), free: Vec::new() }
    }

    /// Makes room for one value, and gives the index that it will have.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<u32> {
        self.free.last().copied().map_or_else(|| self.grow(), Ok)
    }

    #[cold]
    fn grow(&mut self) -> Result<u32> {
        let index = self.end();
        self.places.try_reserve(1)?;
        self.free.try_reserve(self.places.len() + 1)?;
        self.places.push(try_box(None)?);
        self.free.push(index);
        Ok(index)
    }

    /// Builds a value where it is to stay. There must be room.
    #[inline(always)]
    pub fn fill(&mut self, make: impl FnOnce() -> T) -> &mut T {
        let index = self.free.pop().expect("there is room");
        self.places[index as usize].get_or_insert_with(make)
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) {
        *self.places[index as usize] = None;
        self.free.push(index);
    }

    /// Every index is below this.
    pub fn end(&self) -> u32 {
        self.places.len() as u32
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        (**self.places.get(index as usize)?).as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        (**self.places.get_mut(index as usize)?).as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.places.iter().filter_map(|place| (**place).as_ref())
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is in use")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}
