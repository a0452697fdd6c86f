//! Receive queues: an endpoint's own completes in order and is a ring; a shared one completes in
//! any order and is a slab.

use slab::Slab;

use super::WorkId;
use super::landing::Landing;
use super::ring::Ring;
use crate::addr::sender::GRH_LEN;
use crate::error::{Error, Result};
use crate::log::refuse;
use crate::sys;
use crate::verbs::buffer::{Buffer, Buffers, Head};
use crate::verbs::recv::RecvPoster;

/// No message is longer, and no SGE can be.
const MAX_LEN: usize = 1 << 31;

/// What is remembered of a receive until it completes.
#[derive(Clone, Copy, Default)]
pub struct RecvSlot {
    pub context: usize,
    /// Where a datagram's header lands.
    pub header: Head<GRH_LEN>,
    /// The size of the program's buffers.
    pub len: u32,
    /// It was posted with `FI_COMPLETION`.
    pub asked: bool,
}

/// The outstanding receives of a queue, by the key in their `wr_id`.
pub trait Slots {
    /// The key that `record` would use, unless the queue is full.
    fn vacancy(&self) -> Option<u32>;
    fn record(&mut self, slot: RecvSlot);
    /// Undoes the last `record`.
    fn forget(&mut self, key: u32);
    fn find(&self, key: u32) -> Option<RecvSlot>;
    /// Frees the slot of a receive that `find` knows.
    fn release(&mut self, key: u32);
    fn take_all(&mut self) -> Vec<RecvSlot>;
    fn left(&self) -> usize;
}

impl Slots for Ring<RecvSlot> {
    #[inline(always)]
    fn vacancy(&self) -> Option<u32> {
        self.next()
    }

    #[inline(always)]
    fn record(&mut self, slot: RecvSlot) {
        self.push(slot);
    }

    fn forget(&mut self, _: u32) {
        drop(self.take_back(1));
    }

    #[inline(always)]
    fn find(&self, key: u32) -> Option<RecvSlot> {
        self.get(key).copied()
    }

    #[inline(always)]
    fn release(&mut self, key: u32) {
        self.retire(key);
    }

    fn take_all(&mut self) -> Vec<RecvSlot> {
        std::iter::from_fn(|| self.pop()).collect()
    }

    fn left(&self) -> usize {
        Ring::left(self) as usize
    }
}

/// A slab that never grows.
pub struct Pool {
    slab: Slab<RecvSlot>,
    depth: usize,
}

impl Pool {
    pub fn new(depth: u32) -> Self {
        Self { slab: Slab::with_capacity(depth as usize), depth: depth as usize }
    }
}

impl Slots for Pool {
    #[inline(always)]
    fn vacancy(&self) -> Option<u32> {
        (self.slab.len() < self.depth).then(|| self.slab.vacant_key() as u32)
    }

    #[inline(always)]
    fn record(&mut self, slot: RecvSlot) {
        self.slab.insert(slot);
    }

    fn forget(&mut self, key: u32) {
        self.release(key);
    }

    #[inline(always)]
    fn find(&self, key: u32) -> Option<RecvSlot> {
        self.slab.get(key as usize).copied()
    }

    #[inline(always)]
    fn release(&mut self, key: u32) {
        self.slab.try_remove(key as usize);
    }

    fn take_all(&mut self) -> Vec<RecvSlot> {
        self.slab.drain().collect()
    }

    fn left(&self) -> usize {
        self.depth - self.slab.len()
    }
}

pub struct RecvQueue<S> {
    pub slots: S,
    /// Datagram queues have one.
    pub landing: Option<Box<Landing>>,
    poster: RecvPoster,
    place: u32,
}

impl<S: Slots> RecvQueue<S> {
    pub fn new(slots: S, poster: RecvPoster, place: u32, landing: Option<Landing>) -> Self {
        Self { slots, landing: landing.map(Box::new), poster, place }
    }

    /// Whether receives have to be copied out when they complete.
    pub fn bounces(&self) -> bool {
        self.landing.as_deref().is_some_and(Landing::bounces)
    }

    /// Posts the common case: one registered buffer. `None` leaves the operation, valid or not, to
    /// [`Self::post`]. `DGRAM` says whether the queue has a landing.
    #[inline(always)]
    pub fn try_post<const DGRAM: bool>(
        &mut self,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Result<()>> {
        if buffer.is_null() || !buffer.has_key() || buffer.len().wrapping_sub(1) >= MAX_LEN / 2 {
            return None;
        }
        let key = self.slots.vacancy()?;
        let id = WorkId::new(self.place, key).0;
        let slot = |header| RecvSlot {
            context,
            header,
            len: buffer.len() as u32,
            asked: flags & sys::FI_COMPLETION != 0,
        };
        // Recorded first, so that little has to be kept across the call into the driver.
        let posted = if DGRAM {
            let landing = self.landing.as_deref().filter(|landing| !landing.bounces())?;
            if landing.prefixed {
                self.slots.record(slot(buffer.head()?));
                self.poster.post_few(id, [buffer, landing.scratch])
            } else {
                let header = landing.piece(key);
                self.slots.record(slot(header.head()?));
                self.poster.post_few(id, [header, buffer, landing.scratch])
            }
        } else {
            self.slots.record(slot(Head::default()));
            self.poster.post_few(id, [buffer])
        };
        Some(posted.map_err(|error| self.refused(key, error)))
    }

    #[cold]
    fn refused(&mut self, key: u32, error: Error) -> Error {
        self.slots.forget(key);
        super::refused_by_device(error)
    }

    /// Posts any receive. A NULL buffer is accepted whatever its length, and holds nothing.
    pub fn post(&mut self, buffers: &[Buffer], context: usize, flags: u64) -> Result<()> {
        let mut len = 0;
        let mut usable = Buffers::new();
        for buffer in buffers.iter().filter(|buffer| !buffer.is_null()) {
            let part = buffer.part(0, MAX_LEN - len);
            if part.len() > 0 {
                len += part.len();
                usable.push(part);
            }
        }
        if usable.iter().any(|buffer| !buffer.has_key()) {
            return Err(super::unregistered(len));
        }
        let prefixed = self.landing.as_ref().is_some_and(|landing| landing.prefixed);
        if prefixed && usable.first().is_some_and(|first| first.len() < GRH_LEN) {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::INVAL,
                "with FI_MSG_PREFIX, a receive's first buffer must hold the {GRH_LEN}-byte prefix"
            ));
        }

        let key = self.slots.vacancy().ok_or(Error::AGAIN)?;
        let mut header = Head::default();
        if let Some(landing) = &mut self.landing {
            usable = landing.arrange(key, &usable);
            header = usable[0].head().unwrap_or_default();
        }
        let asked = flags & sys::FI_COMPLETION != 0;
        self.slots.record(RecvSlot { context, header, len: len as u32, asked });
        let id = WorkId::new(self.place, key).0;
        self.poster.post(id, &usable).map_err(|error| self.refused(key, error))
    }
}
