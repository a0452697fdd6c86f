//! Receive queues: an endpoint's own completes in order and is a ring; a shared one completes in
//! any order and is a slab.

use super::datagram::DatagramBuffers;
use super::ring::Ring;
use super::{QueueIndex, WorkId};
use crate::base::alloc::try_boxed_slice;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::abilities::Abilities;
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
    /// For a datagram whose header lands in the program's buffer.
    prefix: Option<Head<'static, GRH_LEN>>,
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
    /// Frees the slot that was occupied last.
    fn retract(&mut self, key: u32) -> Option<RecvSlot>;
    /// The receive that a completion is for.
    fn find(&self, id: WorkId) -> Option<(u32, &RecvSlot)>;
    /// Frees a slot that `find` gave.
    fn release(&mut self, key: u32);
    /// Frees every slot, and shows each to `take`.
    fn drain(&mut self, take: impl FnMut(RecvSlot));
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
    fn retract(&mut self, _: u32) -> Option<RecvSlot> {
        self.take_back(1).next()
    }

    #[inline(always)]
    fn find(&self, _: WorkId) -> Option<(u32, &RecvSlot)> {
        self.oldest()
    }

    #[inline(always)]
    fn release(&mut self, _: u32) {
        self.retire_oldest();
    }

    fn drain(&mut self, take: impl FnMut(RecvSlot)) {
        std::iter::from_fn(|| self.pop()).for_each(take);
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

    pub fn new(depth: u32) -> Result<Self> {
        let slots = try_boxed_slice(depth as usize, |key| (RecvSlot::default(), key as u32 + 1))?;
        Ok(Self { slots, free: 0 })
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
    fn retract(&mut self, key: u32) -> Option<RecvSlot> {
        self.release(key);
        self.slots.get(key as usize).map(|&(slot, _)| slot)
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

    fn drain(&mut self, mut take: impl FnMut(RecvSlot)) {
        for key in 0..self.slots.len() {
            if let (slot, Self::TAKEN) = self.slots[key] {
                self.release(key as u32);
                take(slot);
            }
        }
    }

    fn left(&self) -> usize {
        self.slots.iter().filter(|(_, next)| *next != Self::TAKEN).count()
    }
}

/// On failure, what the driver said and the receive's context.
pub type Posted = std::result::Result<(), (Status, usize)>;

/// An endpoint's own receive queue.
pub type OwnReceives = RecvQueue<Ring<RecvSlot>>;

pub struct RecvQueue<S> {
    pub slots: S,
    /// Datagram queues have these.
    pub datagrams: Option<Box<DatagramBuffers>>,
    /// How many bytes of a completion's length the program does not see.
    pub hidden: u32,
    poster: RecvPoster,
    index: QueueIndex,
    /// The device refuses a receive that has no SGE.
    needs_sge: bool,
    /// The longest buffer that [`Self::try_post`] takes.
    fast_len: usize,
}

impl<S: Slots> RecvQueue<S> {
    pub fn new(
        slots: S,
        mut poster: RecvPoster,
        index: QueueIndex,
        datagrams: Option<DatagramBuffers>,
        abilities: &Abilities,
    ) -> Self {
        let leading =
            if datagrams.as_ref().is_some_and(|buffers| !buffers.prefixed) { 2 } else { 1 };
        let scratch = datagrams.as_ref().map(DatagramBuffers::scratch);
        poster.prepare(WorkId::new(index, 0).0, leading, scratch);
        let hidden = datagrams.as_ref().map_or(0, DatagramBuffers::hidden);
        let (datagrams, needs_sge) = (datagrams.map(Box::new), abilities.iwarp);
        let fast_len =
            if datagrams.as_ref().is_some_and(|buffers| buffers.bounces()) { 0 } else { MAX_LEN };
        Self { slots, hidden, datagrams, poster, index, needs_sge, fast_len }
    }

    /// Has [`Self::try_post`] decline from now on. It keeps a receive's flags only in a shared queue,
    /// which cannot know whether an endpoint will want them for selective completion.
    pub fn stop_fast_path(&mut self) {
        self.fast_len = 0;
    }

    /// Posts the common case: one registered buffer. `None` leaves the operation, valid or not, to
    /// [`Self::post`]. `DGRAM` says whether the queue is for datagrams.
    ///
    /// The receive is counted even if the device refuses it, so that nothing of the queue need be
    /// kept across the call. [`Self::retract`] takes it back.
    #[inline(always)]
    pub fn try_post<const DGRAM: bool>(
        &mut self,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Status> {
        if buffer.is_null() || buffer.len().wrapping_sub(1) >= self.fast_len || !buffer.has_key() {
            return None;
        }
        let (key, slot) = self.slots.vacancy()?;
        slot.context = context;
        if S::UNORDERED {
            slot.flags = flags as u32;
        }
        let id = S::UNORDERED.then_some(WorkId::new(self.index, key).0);
        let mut header = None;
        if DGRAM {
            slot.len = buffer.len() as u32;
            match self.hidden {
                0 => slot.prefix = Some(buffer.head()?),
                _ => header = Some(self.datagrams.as_deref()?.piece(key)),
            }
        }
        self.slots.occupy();
        Some(match header {
            Some(header) => self.poster.post_prepared(id, [header, buffer]),
            None => self.poster.post_prepared(id, [buffer]),
        })
    }

    /// Takes back the receive that [`Self::try_post`] has just failed to post, and gives its context.
    #[inline(always)]
    pub fn retract(&mut self) -> usize {
        self.slots.retract(WorkId(self.poster.prepared_id()).key()).map_or(0, |slot| slot.context)
    }

    /// Posts any receive.
    pub fn post(&mut self, buffers: &[Buffer], context: usize, flags: u64) -> Result<()> {
        let prefixed = self.datagrams.as_ref().is_some_and(|buffers| buffers.prefixed);
        let usable = usable(buffers, prefixed)?;
        let len = usable.iter().map(|buffer| buffer.len()).sum::<usize>() as u32;
        let (key, slot) = self.slots.vacancy().ok_or(Error::AGAIN)?;
        *slot = RecvSlot { context, prefix: None, len, flags: flags as u32 };
        let id = WorkId::new(self.index, key).0;
        super::accepted(match &mut self.datagrams {
            Some(datagrams) => {
                slot.prefix =
                    datagrams.lands_in_prefix(&usable).then(|| usable[0].head()).flatten();
                self.poster.post(id, &datagrams.arrange(key, &usable)?)
            }
            None if len == 0 && self.needs_sge => self.poster.post(id, &[Buffer::default()]),
            None => self.poster.post(id, &usable),
        })?;
        self.slots.occupy();
        Ok(())
    }

    /// The header of the datagram that a slot has received.
    #[inline(always)]
    pub fn header(&self, key: u32, slot: &RecvSlot) -> Option<&[u8; GRH_LEN]> {
        match slot.prefix {
            Some(prefix) => Some(prefix.bytes()),
            None => Some(self.datagrams.as_ref()?.piece(key).head()?.bytes()),
        }
    }
}

/// Checks a receive's buffers, and gives those that can hold anything. A NULL buffer is accepted
/// whatever its length.
pub fn usable(buffers: &[Buffer], prefixed: bool) -> Result<Buffers> {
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
    if prefixed && usable.first().is_some_and(|first| first.len() < GRH_LEN) {
        return Err(refuse!(
            FI_LOG_EP_DATA,
            Error::INVAL,
            "with FI_MSG_PREFIX, a receive's first buffer must hold the {GRH_LEN}-byte prefix"
        ));
    }
    Ok(usable)
}
