//! An array that any sequence number indexes, with no bounds check.

use std::ops::{Index, IndexMut};

use super::alloc::try_boxed_slice;
use super::error::Result;

/// A power of two of elements, so an index is a sequence number's low bits.
pub struct WrappingArray<T> {
    elements: Box<[T]>,
    mask: u32,
}

impl<T: Default> WrappingArray<T> {
    /// An array of at least `len` elements, and at least one.
    pub fn new(len: u32) -> Result<Self> {
        let len = len.checked_next_power_of_two().unwrap_or(1 << 31);
        Ok(Self { elements: try_boxed_slice(len as usize, |_| T::default())?, mask: len - 1 })
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[T] {
        &self.elements
    }
}

impl<T: Default> Default for WrappingArray<T> {
    fn default() -> Self {
        Self { elements: Box::new([T::default()]), mask: 0 }
    }
}

impl<T> Index<u32> for WrappingArray<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, sequence: u32) -> &T {
        // SAFETY: the mask is one less than the length.
        unsafe { self.elements.get_unchecked((sequence & self.mask) as usize) }
    }
}

impl<T> IndexMut<u32> for WrappingArray<T> {
    #[inline(always)]
    fn index_mut(&mut self, sequence: u32) -> &mut T {
        // SAFETY: the mask is one less than the length.
        unsafe { self.elements.get_unchecked_mut((sequence & self.mask) as usize) }
    }
}
