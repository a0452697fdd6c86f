//! Where a datagram lands.
//!
//! The device writes 40 bytes of header in front of every datagram, and one that overflows its
//! buffers puts the QP in the error state. So a receive is posted as header space, the program's
//! buffers, and scratch that takes any excess. With `FI_MSG_PREFIX` the header space is the start
//! of the program's buffer. A device with too few SGEs for this receives into bounce slots.

use std::sync::Arc;

use crate::base::alloc::try_boxed_slice;
use crate::base::error::Result;
use crate::ffi::verbs::Pd;
use crate::ffi::verbs::buffer::{Arena, Buffer, Span, Spans};
use crate::proto::addr::sender::GRH_LEN;

/// The largest MTU that a port can have.
const MAX_DATAGRAM: usize = 4096;

pub struct DatagramBuffers {
    /// The program's buffers include the header.
    pub prefixed: bool,
    /// Scratch, then a piece for each receive: its header, or if bouncing its whole datagram.
    arena: Arena,
    piece_len: usize,
    /// Keys are folded onto a power of two of pieces.
    key_mask: u32,
    /// If bouncing, the program's buffers for each piece.
    targets: Box<[Vec<Buffer>]>,
}

impl DatagramBuffers {
    /// How many SGEs a receive of up to `iov_limit` buffers takes on a device that has `max_sge`.
    pub fn sges(iov_limit: usize, max_sge: usize) -> usize {
        if iov_limit + 2 <= max_sge { iov_limit + 2 } else { 1 }
    }

    pub fn bounces_with(sges: usize) -> bool {
        sges == 1
    }

    /// `sges` is what [`Self::sges`] gave.
    pub fn new(pd: &Arc<Pd>, depth: u32, sges: usize, prefixed: bool) -> Result<Self> {
        let count = depth.next_power_of_two() as usize;
        let bounces = Self::bounces_with(sges);
        let piece_len = if bounces { GRH_LEN + MAX_DATAGRAM } else { GRH_LEN };
        Ok(Self {
            prefixed,
            arena: Arena::new(pd, MAX_DATAGRAM + count * piece_len)?,
            piece_len,
            key_mask: count as u32 - 1,
            targets: try_boxed_slice(if bounces { count } else { 0 }, |_| Vec::new())?,
        })
    }

    /// Shared by all receives: nothing reads it.
    pub fn scratch(&self) -> Span<'_> {
        self.arena.all().part(0, MAX_DATAGRAM)
    }

    #[inline(always)]
    pub fn bounces(&self) -> bool {
        !self.targets.is_empty()
    }

    /// How many bytes of a completion's length the program does not see.
    #[inline(always)]
    pub fn hidden(&self) -> u32 {
        if self.prefixed { 0 } else { GRH_LEN as u32 }
    }

    #[inline(always)]
    pub fn piece(&self, key: u32) -> Span<'_> {
        let offset = MAX_DATAGRAM + (key & self.key_mask) as usize * self.piece_len;
        self.arena.all().part(offset, self.piece_len)
    }

    /// Whether the header of a receive into `buffers` lands in the first of them, not in its piece.
    pub fn lands_in_prefix(&self, buffers: &[Buffer]) -> bool {
        self.prefixed && !self.bounces() && !buffers.is_empty()
    }

    /// What to post for the program's `buffers`.
    pub fn arrange(&mut self, key: u32, buffers: &[Buffer]) -> Result<Spans<'_>> {
        if let Some(targets) = self.targets.get_mut((key & self.key_mask) as usize) {
            targets.clear();
            targets.try_reserve(buffers.len())?;
            targets.extend(buffers);
            return Ok(Spans::from_iter([self.piece(key)]));
        }
        let mut spans = Spans::from_iter((!self.lands_in_prefix(buffers)).then(|| self.piece(key)));
        spans.extend(buffers.iter().copied());
        spans.push(self.scratch());
        Ok(spans)
    }

    /// If bouncing, copies `len` bytes of the datagram under `key` to the program's buffers.
    pub fn deliver(&self, key: u32, len: u32) {
        if let Some(targets) = self.targets.get((key & self.key_mask) as usize) {
            self.piece(key).part(self.hidden() as usize, len as usize).scatter(targets);
        }
    }
}
