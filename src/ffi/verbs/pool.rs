//! Registered buffers of one size, for packets.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::buffer::Span;
use super::{Descriptor, Pd, Region};
use crate::base::error::{Error, Result};
use crate::ffi::os::memory::page_size;

const CACHE_LINE: usize = 64;

/// Whole pages, since with fork protection on a child loses every page that a region touches.
struct Pages {
    start: NonNull<u8>,
    layout: Layout,
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout, and their region has gone before them.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// One buffer. Its owner posts it, and leaves it alone until the device is done with it.
pub struct Block {
    bytes: NonNull<[u8]>,
    key: u32,
    _chunk: Arc<(Region, Pages)>,
}

thread_safe!(Pages, Block);

impl Block {
    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        Span::of(self).with_descriptor(Descriptor::from_bits(self.key.into()))
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the chunk keeps these bytes, which are initialised and are this block's alone.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Block {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

/// Makes `count` blocks of `size` bytes, under one registration with the rights in `access`.
pub fn blocks(
    pd: &Arc<Pd>,
    count: usize,
    size: usize,
    access: u32,
) -> Result<impl Iterator<Item = Block> + use<>> {
    let stride = size.next_multiple_of(CACHE_LINE);
    let len = stride.checked_mul(count).filter(|&len| len > 0).ok_or(Error::NOMEM)?;
    let layout =
        Layout::from_size_align(len, page_size()).map_err(|_| Error::NOMEM)?.pad_to_align();
    // SAFETY: the layout is not empty, and the pages outlive the region and every block of them.
    unsafe {
        let pages =
            Pages { start: NonNull::new(alloc_zeroed(layout)).ok_or(Error::NOMEM)?, layout };
        let start = pages.start;
        let chunk = Arc::new((Region::register(pd, start.addr().get(), len, access)?, pages));
        Ok((0..count).map(move |at| Block {
            bytes: NonNull::slice_from_raw_parts(start.add(at * stride), size),
            key: chunk.0.lkey(),
            _chunk: Arc::clone(&chunk),
        }))
    }
}

/// Blocks that are lent and given back. It grows by half when it runs out, and never shrinks.
pub struct Pool {
    /// It has room for all of them. The last to come back is the first to go, while it is cached.
    free: Vec<Block>,
    total: usize,
    size: usize,
    access: u32,
    /// Growing has failed, and is not tried again before [`Self::retry`].
    exhausted: bool,
    key: u32,
    pd: Arc<Pd>,
}

impl Pool {
    pub fn new(pd: &Arc<Pd>, size: usize, count: usize, access: u32) -> Result<Self> {
        let (free, pd) = (Vec::new(), Arc::clone(pd));
        let mut pool = Self { free, total: 0, size, access, exhausted: false, key: 0, pd };
        pool.grow(count)?;
        pool.key = pool.free[0].key;
        Ok(pool)
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<()> {
        self.free.try_reserve_exact(self.total + count)?;
        self.free.extend(blocks(&self.pd, count, self.size, self.access)?);
        self.total += count;
        Ok(())
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<Block> {
        if self.free.is_empty() && !self.exhausted {
            self.exhausted = self.grow(self.total.div_ceil(2)).is_err();
        }
        self.free.pop()
    }

    /// How many bytes are lent.
    #[inline(always)]
    pub fn lent(&self) -> usize {
        (self.total - self.free.len()) * self.size
    }

    #[inline(always)]
    pub fn give_back(&mut self, block: Block) {
        self.free.push(block);
    }

    pub fn retry(&mut self) {
        self.exhausted = false;
    }

    /// No bytes, under a real key. Soft-iWARP needs that of a request that moves nothing.
    pub fn empty_span(&self) -> Span<'static> {
        Span::default().with_descriptor(Descriptor::from_bits(self.key.into()))
    }
}
