//! Memory that the device reads or writes: the program's buffers, and arenas of our own.

use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Descriptor, Pd, Region};
use crate::base::alloc::try_boxed_slice;
use crate::base::error::Result;
use crate::ffi::os::memory::page_size;
use crate::ffi::sys;

/// The most scatter-gather entries in one work request.
pub const MAX_SGES: usize = 32;

pub type Spans<'a> = arrayvec::ArrayVec<Span<'a>, MAX_SGES>;
pub type Buffers = Spans<'static>;

/// A range of memory with its descriptor, which is zero if it has none.
#[derive(Clone, Copy, Default)]
pub struct Span<'a> {
    address: usize,
    len: usize,
    descriptor: u64,
    memory: PhantomData<&'a ()>,
}

/// Memory of the program's, which it keeps valid until its operation completes.
pub type Buffer = Span<'static>;

impl Buffer {
    /// # Safety
    /// Unless `address` is zero, the range stays valid for the operation that it is passed to,
    /// until that operation completes.
    #[inline(always)]
    pub unsafe fn new(address: usize, len: usize, key: u32) -> Self {
        Self { address, len, descriptor: key.into(), memory: PhantomData }
    }

    /// Copies as much of `bytes` into it as fits.
    #[inline(always)]
    pub fn write(self, bytes: &[u8]) {
        // A call would cost more than the copy of a word or two.
        if (8..=16).contains(&bytes.len()) && self.len >= bytes.len() && !self.is_null() {
            for at in [0, bytes.len() - 8] {
                // SAFETY: it is valid, as `new` demands, and both have eight bytes from `at`.
                unsafe {
                    std::ptr::copy(bytes.as_ptr().add(at), (self.address + at) as *mut u8, 8)
                };
            }
        } else {
            std::hint::cold_path();
            self.copy_from(Span::of(bytes));
        }
    }

    /// Copies as much of it into `out` as fits.
    #[inline(always)]
    pub fn read(self, out: &mut [u8]) {
        Span { address: out.as_mut_ptr() as usize, ..Span::of(out) }.copy_from(self);
    }

    /// Has `change` work on a copy of it, stores the result, and leaves the old value in `before`,
    /// which is as long. An aligned word changes atomically, also against the program's own atomics.
    /// Nothing is stored if nothing changes, so the memory may then be read-only.
    pub fn update(self, before: &mut [u8], change: impl Fn(&mut [u8])) {
        macro_rules! exchange {
            ($($atomic:ident $word:ident),+) => {$(
                if self.len == size_of::<$word>() && self.address.is_multiple_of(self.len) && !self.is_null() {
                    // SAFETY: it is valid, as `new` demands, and has the size and alignment.
                    let word = unsafe { std::sync::atomic::$atomic::from_ptr(self.address as *mut _) };
                    let step = |old: $word| {
                        let mut bytes = old.to_ne_bytes();
                        change(&mut bytes);
                        Some($word::from_ne_bytes(bytes)).filter(|&new| new != old)
                    };
                    let (Ok(old) | Err(old)) = word.fetch_update(AcqRel, Relaxed, step);
                    return before.copy_from_slice(&old.to_ne_bytes());
                }
            )+};
        }
        exchange!(AtomicU8 u8, AtomicU16 u16, AtomicU32 u32, AtomicU64 u64);
        self.read(before);
        let mut after: arrayvec::ArrayVec<u8, 32> = before.iter().copied().collect();
        change(&mut after);
        if after[..] != *before {
            self.write(&after);
        }
    }
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        Self { address: bytes.as_ptr() as usize, len: bytes.len(), ..Self::default() }
    }

    #[inline(always)]
    pub fn with_descriptor(self, descriptor: Descriptor) -> Self {
        Self { descriptor: descriptor.bits(), ..self }
    }

    #[inline(always)]
    pub fn descriptor(self) -> Descriptor {
        Descriptor::from_bits(self.descriptor)
    }

    /// Whether it is on a GPU or the like, where the CPU must not touch it.
    #[inline(always)]
    pub fn is_device_memory(self) -> bool {
        self.descriptor().is_device_memory()
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.address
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
        self.descriptor().lkey() != 0
    }

    /// The part from `offset` on, of at most `len` bytes.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { address: self.address + offset, len: len.min(self.len - offset), ..self }
    }

    /// Copies as much of `source` as fits, and returns how much that was.
    pub fn copy_from(self, source: Span<'_>) -> usize {
        if self.is_null() || source.is_null() {
            return 0;
        }
        let len = self.len.min(source.len);
        // SAFETY: both ranges are valid, as `new` demands.
        unsafe { std::ptr::copy(source.address as *const u8, self.address as *mut u8, len) };
        len
    }

    /// Fills this buffer from `sources`, and returns the part that was filled.
    pub fn gather(self, sources: &[Span<'_>]) -> Self {
        let copy = |done, &source| done + self.part(done, usize::MAX).copy_from(source);
        self.part(0, sources.iter().fold(0, copy))
    }

    /// Spreads this buffer over `targets`, as far as they reach.
    pub fn scatter(self, targets: &[Span<'_>]) {
        targets.iter().fold(0, |done, target| done + target.copy_from(self.part(done, usize::MAX)));
    }

    /// The first `N` bytes, if there are so many.
    #[inline(always)]
    pub fn head<const N: usize>(self) -> Option<Head<'a, N>> {
        let address = NonZeroUsize::new(self.address).filter(|_| self.len >= N)?;
        Some(Head(address, PhantomData))
    }

    #[inline(always)]
    pub(super) fn sge(self) -> sys::ibv_sge {
        let lkey = self.descriptor().lkey();
        sys::ibv_sge { addr: self.address as u64, length: self.len as u32, lkey }
    }
}

/// The start of a buffer, small enough to keep in a slot.
#[derive(Clone, Copy)]
pub struct Head<'a, const N: usize>(NonZeroUsize, PhantomData<&'a ()>);

impl<'a, const N: usize> Head<'a, N> {
    /// What the device wrote there. Read it before the operation's completion is handed on.
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8; N] {
        // SAFETY: the buffer holds `N` bytes, and stays ours until its completion is handed on.
        unsafe { &*(self.0.get() as *const [u8; N]) }
    }
}

/// Registered memory of our own. Its owner keeps it until the work that uses it is over.
pub struct Arena {
    region: Region,
    all: Buffer,
    _bytes: Box<[AtomicU8]>,
}

impl Arena {
    pub fn new(pd: &Arc<Pd>, len: usize) -> Result<Self> {
        Self::with_access(pd, len, sys::IBV_ACCESS_LOCAL_WRITE)
    }

    /// `access` has `IBV_ACCESS_*` rights.
    pub fn with_access(pd: &Arc<Pd>, len: usize, access: u32) -> Result<Self> {
        // With fork protection on, a child loses every page that a region touches. Whole pages of
        // padding keep other heap data off ours.
        let page = page_size();
        let bytes = try_boxed_slice(len.saturating_add(2 * page), |_| AtomicU8::new(0))?;
        let start = bytes.as_ptr() as usize + page;
        // SAFETY: the range lies within `bytes`, which is dropped after the region, and which
        // `all` only lends out.
        unsafe {
            let region = Region::register(pd, start, len, access)?;
            Ok(Self { all: Buffer::new(start, len, region.lkey()), region, _bytes: bytes })
        }
    }

    pub fn remote_key(&self) -> u32 {
        self.region.rkey()
    }

    #[inline(always)]
    pub fn all(&self) -> Span<'_> {
        self.all
    }
}
