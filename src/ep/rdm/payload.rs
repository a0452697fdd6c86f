//! The bytes of an operation: the program's buffers, or a copy where it may reuse them at once.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::base::error::Result;
use crate::ffi::verbs::buffer::Buffer;
use crate::proto::rdm::wire::IOV_LIMIT;

pub type Buffers = ArrayVec<Buffer, IOV_LIMIT>;

/// Their lengths add up to a `usize`, which the C face has checked.
#[inline(always)]
pub fn total(buffers: &[Buffer]) -> usize {
    match buffers {
        [only] => only.len(),
        _ => buffers.iter().map(|buffer| buffer.len()).sum(),
    }
}

/// The parts of `buffers` that `range` covers, none of them empty.
#[inline(always)]
pub fn parts(buffers: &[Buffer], range: Range<usize>) -> impl Iterator<Item = Buffer> {
    let (mut skip, mut left) = (range.start, range.len());
    let cut = move |buffer: &Buffer| {
        let part = buffer.part(skip, left);
        (skip, left) = (skip.saturating_sub(buffer.len()), left - part.len());
        part
    };
    buffers.iter().map(cut).filter(|part| part.len() > 0)
}

/// Copies `bytes` to `offset` in `buffers`, as far as they reach.
pub fn scatter(buffers: &[Buffer], offset: usize, mut bytes: &[u8]) {
    if let [only] = buffers {
        return only.part(offset, bytes.len()).write(bytes);
    }
    for part in parts(buffers, offset..offset + bytes.len()) {
        part.write(bytes);
        bytes = &bytes[part.len()..];
    }
}

/// Bytes to send.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    Program(&'a [Buffer]),
    Held(&'a [u8]),
}

impl Bytes<'_> {
    pub const NONE: Self = Self::Held(&[]);

    /// Fills `out` from `offset` on. There must be so many bytes.
    #[inline(always)]
    pub fn read(self, offset: usize, out: &mut [u8]) {
        match self {
            Self::Held(bytes) => out.copy_from_slice(&bytes[offset..][..out.len()]),
            Self::Program([only]) => only.part(offset, out.len()).read(out),
            Self::Program(buffers) => gather(buffers, offset, out),
        }
    }
}

#[inline(never)]
fn gather(buffers: &[Buffer], offset: usize, mut out: &mut [u8]) {
    for part in parts(buffers, offset..offset + out.len()) {
        part.read(out);
        out = &mut out[part.len()..];
    }
}

pub enum Payload {
    /// An atomic has two vectors, of operands and of values to compare.
    Program(ArrayVec<Buffer, { 2 * IOV_LIMIT }>),
    Held(Vec<u8>),
}

impl Default for Payload {
    fn default() -> Self {
        Self::Program(ArrayVec::new())
    }
}

impl Payload {
    /// Empties it, and keeps a copy's allocation for the next.
    #[inline(never)]
    pub fn give_to(&mut self, spares: &mut Spares) {
        if let Self::Held(bytes) = std::mem::take(self) {
            spares.keep(bytes);
        }
    }

    /// Adds buffers of the program's.
    #[inline(always)]
    pub fn lend(&mut self, more: impl Iterator<Item = Buffer>) {
        if let Self::Program(buffers) = self {
            more.for_each(|buffer| buffers.push(buffer));
        }
    }

    pub fn bytes(&self) -> Bytes<'_> {
        match self {
            Self::Program(buffers) => Bytes::Program(buffers),
            Self::Held(bytes) => Bytes::Held(bytes),
        }
    }

    pub fn buffers(&self) -> &[Buffer] {
        match self {
            Self::Program(buffers) => buffers,
            Self::Held(_) => &[],
        }
    }
}

/// Vectors whose allocations wait for another copy, so that a steady flow allocates nothing.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    /// A longer one is not worth keeping.
    pub const LONGEST: usize = 1024;

    /// An empty vector.
    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub fn copy(&mut self, source: Bytes<'_>, len: usize) -> Result<Vec<u8>> {
        let mut bytes = self.take();
        bytes.try_reserve_exact(len)?;
        bytes.resize(len, 0);
        source.read(0, &mut bytes);
        Ok(bytes)
    }

    pub fn keep(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        if (1..=Self::LONGEST).contains(&bytes.capacity()) && self.0.try_reserve(1).is_ok() {
            self.0.push(bytes);
        }
    }
}
