//! Values by index, for the data path: a look-up is two loads, and a value never moves.

use std::ops::{Index, IndexMut};

use crate::base::alloc::try_box;
use crate::base::error::Result;

/// A place that is vacated keeps its value, so the next user sets only what differs.
pub struct Table<T> {
    places: Vec<Box<Place<T>>>,
    /// It has room for every index.
    free: Vec<u32>,
}

#[derive(Default)]
struct Place<T> {
    used: bool,
    value: T,
}

impl<T: Default> Table<T> {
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
        self.places.push(try_box(Place::default())?);
        self.free.push(index);
        Ok(index)
    }

    /// Takes the place that [`Self::reserve`] has given.
    #[inline(always)]
    pub fn occupy(&mut self) -> &mut T {
        let place = &mut self.places[self.free.pop().expect("there is room") as usize];
        place.used = true;
        &mut place.value
    }

    /// Frees a place, and gives the value that stays in it.
    #[inline(always)]
    pub fn vacate(&mut self, index: u32) -> &mut T {
        let place = &mut self.places[index as usize];
        assert!(std::mem::take(&mut place.used), "the index is in use");
        self.free.push(index);
        &mut place.value
    }

    /// Every index is below this.
    pub fn end(&self) -> u32 {
        self.places.len() as u32
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.places.get(index as usize).filter(|place| place.used).map(|place| &place.value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.places.get_mut(index as usize).filter(|place| place.used).map(|place| &mut place.value)
    }

    /// The value in a place, even a vacant one, for a caller whose own check rules that out.
    #[inline(always)]
    pub fn any(&mut self, index: u32) -> Option<&mut T> {
        self.places.get_mut(index as usize).map(|place| &mut place.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.places.iter().filter(|place| place.used).map(|place| &place.value)
    }
}

impl<T: Default> Index<u32> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is in use")
    }
}

impl<T: Default> IndexMut<u32> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}
