//! Memory that the device reads or writes: the program's buffers, and arenas of our own.

use std::cell::UnsafeCell;
use std::sync::Arc;

use super::{Pd, Region};
use crate::base::error::Result;
use crate::ffi::os::memory::page_size;
use crate::ffi::sys;

/// The most scatter-gather entries in one work request.
pub const MAX_SGES: usize = 32;

pub type Buffers = arrayvec::ArrayVec<Buffer, MAX_SGES>;

/// A range of memory with its local key. A key of zero stands for no descriptor.
#[derive(Clone, Copy, Default)]
pub struct Buffer {
    address: usize,
    len: usize,
    key: u32,
}

impl Buffer {
    /// # Safety
    /// Unless `address` is zero, the range stays valid for the operation that it is passed to,
    /// until that operation completes.
    #[inline(always)]
    pub unsafe fn new(address: usize, len: usize, key: u32) -> Self {
        Self { address, len, key }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.address == 0
    }

    #[inline(always)]
    pub fn has_key(self) -> bool {
        self.key != 0
    }

    /// The part from `offset` on, of at most `len` bytes.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { address: self.address + offset, len: len.min(self.len - offset), key: self.key }
    }

    /// Copies as much of `source` as fits, and returns how much that was.
    pub fn copy_from(self, source: Self) -> usize {
        if self.is_null() || source.is_null() {
            return 0;
        }
        let len = self.len.min(source.len);
        // SAFETY: both ranges are valid, as `new` demands.
        unsafe { std::ptr::copy(source.address as *const u8, self.address as *mut u8, len) };
        len
    }

    /// Fills this buffer from `sources`, and returns the part that was filled.
    pub fn gather(self, sources: &[Self]) -> Self {
        let copy = |done, &source| done + self.part(done, usize::MAX).copy_from(source);
        self.part(0, sources.iter().fold(0, copy))
    }

    /// Spreads this buffer over `targets`, as far as they reach.
    pub fn scatter(self, targets: &[Self]) {
        targets.iter().fold(0, |done, target| done + target.copy_from(self.part(done, usize::MAX)));
    }

    /// The first `N` bytes, if there are so many.
    #[inline(always)]
    pub fn head<const N: usize>(self) -> Option<Head<N>> {
        (self.len >= N && !self.is_null()).then_some(Head(self.address))
    }

    #[inline(always)]
    pub(super) fn sge(self) -> sys::ibv_sge {
        sys::ibv_sge { addr: self.address as u64, length: self.len as u32, lkey: self.key }
    }
}

/// The start of a buffer, small enough to keep in a slot.
#[derive(Clone, Copy)]
pub struct Head<const N: usize>(usize);

impl<const N: usize> Default for Head<N> {
    fn default() -> Self {
        Self(const { &[0_u8; N] }.as_ptr() as usize)
    }
}

impl<const N: usize> Head<N> {
    /// What the device wrote there. Read it before the operation's completion is handed on.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8; N] {
        // SAFETY: the buffer holds `N` bytes, and stays ours until its completion is handed on.
        unsafe { &*(self.0 as *const [u8; N]) }
    }
}

/// Registered memory of our own. Its owner keeps it until the work that uses it is over.
pub struct Arena {
    _region: Region,
    all: Buffer,
    _bytes: Box<[UnsafeCell<u8>]>,
}

impl Arena {
    pub fn new(pd: &Arc<Pd>, len: usize) -> Result<Self> {
        // With fork protection on, a child loses every page that a region touches. Whole pages of
        // padding keep other heap data off ours.
        let page = page_size();
        let bytes: Box<[_]> = (0..len + 2 * page).map(|_| UnsafeCell::new(0)).collect();
        let start = bytes.as_ptr() as usize + page;
        // SAFETY: the range lies within `bytes`, which is dropped after the region.
        let region = unsafe { Region::register(pd, start, len, sys::IBV_ACCESS_LOCAL_WRITE)? };
        let all = Buffer { address: start, len, key: region.lkey() };
        Ok(Self { _region: region, all, _bytes: bytes })
    }

    pub fn all(&self) -> Buffer {
        self.all
    }
}
