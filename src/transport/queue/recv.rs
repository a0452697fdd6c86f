//! Receive queues: an endpoint's own completes in order and is a ring; a shared one completes in
//! any order and is a slab.

use super::WorkId;
use super::datagram::DatagramBuffers;
use super::ring::Ring;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::{Buffer, Buffers, Head};
use crate::ffi::verbs::recv::RecvPoster;
use crate::proto::addr::sender::GRH_LEN;

/// No message is longer, and no SGE can be.
const MAX_LEN: usize = 1 << 31;

/// What is remembered of a receive until it completes.
#[derive(Clone, Copy, Default)]
pub struct RecvSlot {
    pub context: usize,
    /// For a datagram: where its header lands.
    pub header: Head<GRH_LEN>,
    /// For a datagram: the size of the program's buffers.
    pub len: u32,
    /// The low half of its operation flags.
    flags: u32,
}

impl RecvSlot {
    /// Whether it was posted with `FI_COMPLETION`.
    pub fn is_asked(&self) -> bool {
        u64::from(self.flags) & sys::FI_COMPLETION != 0
    }
}

/// The outstanding receives of a queue, each under a key.
pub trait Slots {
    /// Receives complete in any order, so the `wr_id` has to carry the key.
    const UNORDERED: bool;

    /// The next receive's key and slot, unless the queue is full.
    fn vacancy(&mut self) -> Option<(u32, &mut RecvSlot)>;
    /// Records the receive in the vacant slot.
    fn occupy(&mut self);
    /// The receive that a completion is for.
    fn find(&self, id: WorkId) -> Option<(u32, &RecvSlot)>;
    /// Frees a slot that `find` gave.
    fn release(&mut self, key: u32);
    fn take_all(&mut self) -> Vec<RecvSlot>;
    fn left(&self) -> usize;
}

impl Slots for Ring<RecvSlot> {
    const UNORDERED: bool = false;

    #[inline(always)]
    fn vacancy(&mut self) -> Option<(u32, &mut RecvSlot)> {
        self.vacant()
    }

    #[inline(always)]
    fn occupy(&mut self) {
        self.advance();
    }

    #[inline(always)]
    fn find(&self, _: WorkId) -> Option<(u32, &RecvSlot)> {
        self.oldest()
    }

    #[inline(always)]
    fn release(&mut self, _: u32) {
        self.retire_oldest();
    }

    fn take_all(&mut self) -> Vec<RecvSlot> {
        std::iter::from_fn(|| self.pop()).collect()
    }

    fn left(&self) -> usize {
        Ring::left(self) as usize
    }
}

/// A slab that never grows, and so can neither allocate nor panic on the data path.
pub struct Pool {
    /// Each slot with the key of the next free one, or [`Self::TAKEN`].
    slots: Box<[(RecvSlot, u32)]>,
    /// The first free slot; out of range if there is none.
    free: u32,
}

impl Pool {
    const TAKEN: u32 = u32::MAX;

    pub fn new(depth: u32) -> Self {
        Self { slots: (1..=depth).map(|next| (RecvSlot::default(), next)).collect(), free: 0 }
    }
}

impl Slots for Pool {
    const UNORDERED: bool = true;

    #[inline(always)]
    fn vacancy(&mut self) -> Option<(u32, &mut RecvSlot)> {
        Some((self.free, &mut self.slots.get_mut(self.free as usize)?.0))
    }

    #[inline(always)]
    fn occupy(&mut self) {
        if let Some((_, next)) = self.slots.get_mut(self.free as usize) {
            self.free = std::mem::replace(next, Self::TAKEN);
        }
    }

    #[inline(always)]
    fn find(&self, id: WorkId) -> Option<(u32, &RecvSlot)> {
        let (slot, next) = self.slots.get(id.key() as usize)?;
        (*next == Self::TAKEN).then_some((id.key(), slot))
    }

    #[inline(always)]
    fn release(&mut self, key: u32) {
        if let Some((_, next)) = self.slots.get_mut(key as usize) {
            *next = std::mem::replace(&mut self.free, key);
        }
    }

    fn take_all(&mut self) -> Vec<RecvSlot> {
        let all = std::mem::replace(self, Self::new(self.slots.len() as u32)).slots;
        all.iter().filter(|(_, next)| *next == Self::TAKEN).map(|(slot, _)| *slot).collect()
    }

    fn left(&self) -> usize {
        self.slots.iter().filter(|(_, next)| *next != Self::TAKEN).count()
    }
}

pub struct RecvQueue<S> {
    pub slots: S,
    /// Datagram queues have one.
    pub landing: Option<Box<DatagramBuffers>>,
    /// How many bytes of a completion's length the program does not see.
    pub hidden: u32,
    poster: RecvPoster,
    place: u32,
}

impl<S: Slots> RecvQueue<S> {
    pub fn new(
        slots: S,
        mut poster: RecvPoster,
        place: u32,
        landing: Option<DatagramBuffers>,
    ) -> Self {
        let leading = if landing.as_ref().is_some_and(|landing| !landing.prefixed) { 2 } else { 1 };
        poster.prepare(
            WorkId::new(place, 0).0,
            leading,
            landing.as_ref().map(|landing| landing.scratch),
        );
        let hidden = landing.as_ref().map_or(0, DatagramBuffers::hidden);
        Self { slots, hidden, landing: landing.map(Box::new), poster, place }
    }

    /// Posts the common case: one registered buffer. `None` leaves the operation, valid or not, to
    /// [`Self::post`]. `DGRAM` says whether the queue has a landing.
    #[inline(always)]
    pub fn try_post<const DGRAM: bool>(
        &mut self,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Status> {
        if buffer.is_null() || !buffer.has_key() || !(1..MAX_LEN).contains(&buffer.len()) {
            return None;
        }
        let (key, slot) = self.slots.vacancy()?;
        (slot.context, slot.flags) = (context, flags as u32);
        let id = S::UNORDERED.then_some(WorkId::new(self.place, key).0);
        let status = if DGRAM {
            let landing = self.landing.as_deref().filter(|landing| !landing.bounces())?;
            slot.len = buffer.len() as u32;
            if landing.prefixed {
                slot.header = buffer.head()?;
                self.poster.post_prepared(id, [buffer])
            } else {
                let header = landing.piece(key);
                slot.header = header.head()?;
                self.poster.post_prepared(id, [header, buffer])
            }
        } else {
            self.poster.post_prepared(id, [buffer])
        };
        if status.is_ok() {
            self.slots.occupy();
        }
        Some(status)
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

        let (key, slot) = self.slots.vacancy().ok_or(Error::AGAIN)?;
        let mut header = Head::default();
        if let Some(landing) = &mut self.landing {
            usable = landing.arrange(key, &usable);
            header = usable[0].head().unwrap_or_default();
        }
        *slot = RecvSlot { context, header, len: len as u32, flags: flags as u32 };
        super::accepted(self.poster.post(WorkId::new(self.place, key).0, &usable))?;
        self.slots.occupy();
        Ok(())
    }
}
