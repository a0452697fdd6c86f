//! An endpoint's send queue: selective signalling, inline data, and chains held for `FI_MORE`.
//!
//! A device frees an unsignalled slot only when a later completion is polled. So every few
//! requests one is signalled regardless, and a full queue always has a completion on its way.

use std::sync::Arc;

use super::WorkId;
use super::ring::Ring;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::buffer::{Arena, Buffer, Buffers};
use crate::ffi::verbs::qp::Qp;
use crate::ffi::verbs::send::{Chain, Loaded, Prebuilt, SendPoster, Verb, Work};
use crate::ffi::verbs::{Pd, Status};

/// One operation for the send queue, less its buffers.
#[derive(Clone, Copy)]
pub struct Transmit {
    pub verb: Verb,
    /// The flags of its completion, such as `FI_MSG | FI_SEND`.
    pub class: u64,
    pub context: usize,
    /// The program's operation flags.
    pub flags: u64,
    /// Remote CQ data, of which 32 bits travel.
    pub data: Option<u64>,
    /// The `fi_inject` calls never report success, whatever the CQ's binding says.
    pub silent: bool,
}

/// What is remembered of an operation until it completes.
#[derive(Clone, Copy, Default)]
pub struct SendSlot {
    pub context: usize,
    /// The flags of its completion in the low half and marks in the high, for one store to write.
    bits: u32,
}

impl SendSlot {
    const WANTED: u32 = 1 << 16;
    const SIGNALLED: u32 = 1 << 17;
    const SILENT: u32 = 1 << 18;

    /// The flags of its completion. The provider's own requests have none.
    #[inline(always)]
    pub fn class(&self) -> u32 {
        self.bits & 0xffff
    }

    /// Whether success is owed an entry.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.bits & Self::WANTED != 0
    }

    pub fn is_signalled(&self) -> bool {
        self.bits & Self::SIGNALLED != 0
    }

    /// Whether it came from one of the `fi_inject` calls.
    pub fn is_silent(&self) -> bool {
        self.bits & Self::SILENT != 0
    }
}

#[derive(Clone, Copy)]
pub struct SendLimits {
    pub depth: u32,
    /// How many slots to allocate at once; the rest come when they are first needed.
    pub room: u32,
    /// The most bytes that the device copies into a work request.
    pub inline: usize,
    pub inject_size: usize,
    pub max_msg_size: usize,
    /// Success is reported only with `FI_COMPLETION`.
    pub selective: bool,
    /// A counter needs every completion.
    pub signal_all: bool,
}

pub struct SendQueue {
    pub ring: Ring<SendSlot>,
    poster: SendPoster,
    /// The `wr_id` of sequence number zero.
    id: u64,
    /// A request is signalled regardless when these bits of its sequence number are clear.
    signal_mask: u32,
    /// `FI_COMPLETION`, unless completions are selective.
    implied_flags: u32,
    max_msg_size: u32,
    inject_size: u16,
    /// The most bytes that are sent inline.
    inline: u16,
    /// Only some programs and devices need these.
    extras: Option<Box<Extras>>,
    fast: Lengths,
}

#[derive(Default)]
struct Extras {
    /// A slot of `inject_size` bytes for each request, if the device cannot inline so many.
    bounce: Option<Arena>,
    chain: Option<Chain>,
}

/// The longest buffers that [`SendQueue::try_post`] takes. Both are zero while a chain is held,
/// since nothing may be posted past it.
#[derive(Default)]
struct Lengths {
    inline: usize,
    keyed: usize,
}

impl SendQueue {
    /// The longest run of requests with one completion.
    const SIGNAL_INTERVAL: u32 = 64;

    /// The flags that [`Self::try_post`] handles.
    pub const PLAIN_FLAGS: u64 = sys::FI_COMPLETION
        | sys::FI_INJECT
        | sys::FI_REMOTE_CQ_DATA
        | sys::FI_INJECT_COMPLETE
        | sys::FI_TRANSMIT_COMPLETE
        | sys::FI_DELIVERY_COMPLETE;

    pub fn new(pd: &Arc<Pd>, qp: &Arc<Qp>, place: u32, limits: SendLimits) -> Result<Self> {
        let interval = (limits.depth / 2).clamp(1, Self::SIGNAL_INTERVAL);
        let inline = limits.inline.min(limits.inject_size).min(limits.max_msg_size);
        let mut extras = None;
        if limits.inline < limits.inject_size {
            let slots = limits.depth.next_power_of_two() as usize;
            let bounce = Some(Arena::new(pd, slots * limits.inject_size)?);
            extras = Some(Box::new(Extras { bounce, chain: None }));
        }
        Ok(Self {
            ring: Ring::new(limits.depth, limits.room),
            poster: SendPoster::new(qp)?,
            id: WorkId::new(place, 0).0,
            signal_mask: if limits.signal_all { 0 } else { (1 << interval.ilog2()) - 1 },
            implied_flags: if limits.selective { 0 } else { sys::FI_COMPLETION as u32 },
            max_msg_size: limits.max_msg_size as u32,
            inject_size: limits.inject_size as u16,
            inline: inline as u16,
            extras,
            fast: Lengths { inline, keyed: limits.max_msg_size },
        })
    }

    /// The work request for an operation, and its slot.
    #[inline(always)]
    fn describe(&self, transmit: Transmit, sequence: u32, inline: bool) -> (Work, SendSlot) {
        let Transmit { verb, class, context, flags, data, silent } = transmit;
        let kind = if silent { SendSlot::SILENT } else { 0 };
        let asked = (flags as u32 | self.implied_flags) & sys::FI_COMPLETION as u32 != 0;
        let (marks, signal) = if !silent && asked {
            (SendSlot::WANTED | SendSlot::SIGNALLED, sys::IBV_SEND_SIGNALED)
        } else if sequence & self.signal_mask == 0 {
            std::hint::cold_path();
            (kind | SendSlot::SIGNALLED, sys::IBV_SEND_SIGNALED)
        } else {
            (kind, 0)
        };
        let work = Work {
            id: self.id | u64::from(sequence),
            verb,
            immediate: data.map(|data| data as u32),
            flags: if inline { signal | sys::IBV_SEND_INLINE } else { signal },
        };
        (work, SendSlot { context, bits: class as u32 | marks })
    }

    /// Posts the common case: one buffer that the device takes as it is, with plain flags. `None`
    /// leaves the operation, valid or not, to [`Self::post`].
    #[inline(always)]
    pub fn try_post(
        &mut self,
        request: &mut Prebuilt,
        transmit: Transmit,
        buffer: Buffer,
    ) -> Option<Status> {
        let last_byte = buffer.len().wrapping_sub(1);
        if buffer.is_null() {
            None
        } else if transmit.verb.is_outbound() && last_byte < self.fast.inline {
            self.post_one(request.load(buffer), transmit, true)
        } else if transmit.flags & sys::FI_INJECT == 0
            && buffer.has_key()
            && last_byte < self.fast.keyed
        {
            self.post_one(request.load(buffer), transmit, false)
        } else {
            None
        }
    }

    #[inline(always)]
    fn post_one(
        &mut self,
        request: Loaded<'_>,
        transmit: Transmit,
        inline: bool,
    ) -> Option<Status> {
        let (work, slot) = self.describe(transmit, self.ring.next()?, inline);
        *self.ring.vacant()?.1 = slot;
        let status = self.poster.post_one(request, work);
        if status.is_ok() {
            self.ring.advance();
        }
        Some(status)
    }

    /// Posts any operation, or adds it to the chain if it has `FI_MORE` or one is held. The caller
    /// rings the doorbell when [`Self::holds_chain`] and there is no more to come.
    pub fn post(&mut self, transmit: Transmit, buffers: &[Buffer]) -> Result<()> {
        let mut buffers: Buffers = buffers.iter().copied().filter(|b| b.len() > 0).collect();
        let len = buffers.iter().fold(0_usize, |len, buffer| len.saturating_add(buffer.len()));
        let copied = self.check(transmit, &buffers, len)?;
        let sequence = self.ring.make_room().ok_or(Error::AGAIN)?;

        let inline = transmit.verb.is_outbound() && (1..=self.inline.into()).contains(&len);
        let bounce = self.extras.as_ref().and_then(|extras| extras.bounce.as_ref());
        if let Some(slots) = bounce.filter(|_| copied && !inline && len > 0).map(Arena::all) {
            let size = usize::from(self.inject_size);
            let index = sequence as usize % (slots.len() / size);
            buffers = Buffers::from_iter([slots.part(index * size, size).gather(&buffers)]);
        }
        let (mut work, slot) = self.describe(transmit, sequence, inline);
        if transmit.flags & sys::FI_FENCE != 0 && !matches!(transmit.verb, Verb::SendTo(_)) {
            work.flags |= sys::IBV_SEND_FENCE;
        }

        if transmit.flags & sys::FI_MORE != 0 || self.holds_chain() {
            let chain = &mut self.extras.get_or_insert_default().chain;
            chain.get_or_insert_with(|| Chain::new(self.inline.into())).push(work, &buffers);
            self.fast = Lengths::default();
        } else {
            super::accepted(self.poster.post(work, &buffers))?;
        }
        self.ring.push(slot);
        Ok(())
    }

    /// Checks the buffers, and says whether their data must be copied before the call returns.
    fn check(&self, transmit: Transmit, buffers: &[Buffer], len: usize) -> Result<bool> {
        let (inject_size, max_msg_size) =
            (usize::from(self.inject_size), self.max_msg_size as usize);
        let outbound = transmit.verb.is_outbound();
        let injected = outbound && transmit.flags & sys::FI_INJECT != 0;
        let (name, limit) = match injected {
            true => ("inject_size", inject_size.min(max_msg_size)),
            false => ("max_msg_size", max_msg_size),
        };
        if len > limit {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::MSGSIZE,
                "{len} bytes exceed {name}, {limit}"
            ));
        }
        if buffers.iter().any(|buffer| buffer.is_null()) {
            return Err(refuse!(FI_LOG_EP_DATA, Error::INVAL, "a buffer of {len} bytes is NULL"));
        }
        let keyless = buffers.iter().any(|buffer| !buffer.has_key());
        if keyless && !(outbound && len <= inject_size) {
            return Err(super::unregistered(len));
        }
        Ok(injected || keyless)
    }

    pub fn holds_chain(&self) -> bool {
        self.fast.keyed == 0
    }

    pub fn chain_is_full(&self) -> bool {
        self.extras.as_ref().and_then(|extras| extras.chain.as_ref()).is_some_and(Chain::is_full)
    }

    /// Posts the held chain. On failure, gives the accepted operations that the device refused.
    pub fn ring_doorbell(&mut self) -> std::result::Result<(), (Error, Vec<SendSlot>)> {
        let Some(Extras { chain: Some(chain), .. }) = self.extras.as_deref_mut() else {
            return Ok(());
        };
        self.fast = Lengths { inline: self.inline.into(), keyed: self.max_msg_size as usize };
        let Err((status, count)) = self.poster.post_chain(chain) else { return Ok(()) };
        super::accepted(status)
            .map_err(|error| (error, self.ring.take_back(count as u32).collect()))
    }

    /// Whether only a further completion can tell what became of the newest operation.
    pub fn ends_unsignalled(&self) -> bool {
        self.ring.newest().is_some_and(|slot| !slot.is_signalled())
    }

    /// Posts an empty, signalled request of the provider's own, which retires all before it.
    pub fn post_marker(&mut self, verb: Verb) -> Result<()> {
        let id = self.id | u64::from(self.ring.make_room().ok_or(Error::AGAIN)?);
        self.poster
            .post(Work { id, verb, immediate: None, flags: sys::IBV_SEND_SIGNALED }, &[])
            .result()?;
        self.ring.push(SendSlot { context: 0, bits: SendSlot::SIGNALLED });
        Ok(())
    }
}
