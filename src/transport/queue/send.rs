//! Posting to a send queue: inline data, fences, completion levels, and chains for `FI_MORE`.

use super::ring::Ring;
use super::sent::SendSlot;
use super::transmit::{Flags, Signalling, Transmit, UsualFlags};
use super::{QueueIndex, WorkId};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::abilities::Abilities;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::{Arena, Buffer, Span, Spans};
use crate::ffi::verbs::send::{Aimed, Chain, Remote, SendPoster, Verb, Work};
use crate::transport::probe::Probe;

#[derive(Clone, Copy, Default)]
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
    pub counted: bool,
    /// Buffers may be on a GPU or the like.
    pub device_memory: bool,
}

impl SendLimits {
    /// How many bytes of bounce slots the queue needs, because the device cannot inline an inject.
    pub fn bounce_len(&self) -> Option<usize> {
        let slots = self.depth.next_power_of_two() as usize;
        (self.inline < self.inject_size).then_some(slots * self.inject_size)
    }
}

pub struct SendQueue {
    pub ring: Ring<SendSlot>,
    /// Requests complete in the order in which they were posted.
    pub ordered: bool,
    poster: SendPoster,
    signalling: Signalling,
    /// The completion levels that a send's or a write's own completion does not prove.
    unproved_levels: u32,
    max_msg_size: u32,
    inject_size: u16,
    /// The most bytes that are sent inline.
    inline: u16,
    read_sge: u8,
    selective: bool,
    iwarp: bool,
    counted: bool,
    device_memory: bool,
    /// Only some programs and devices need these.
    extras: Option<Box<Extras>>,
    holds_chain: bool,
    /// The newest read that a fence waits for. By fi_endpoint(3) all later operations wait too.
    awaited_read: Option<u32>,
    /// For [`Self::try_post`]. It is shut while a chain is held, since nothing may be posted past that.
    fast: FastPath,
    pub usual: UsualFlags,
}

#[derive(Default)]
struct Extras {
    /// A slot of `inject_size` bytes for each request.
    bounce: Option<Arena>,
    chain: Option<Chain>,
}

/// The longest buffers that the fast path takes. They are zero while a fence waits.
#[derive(Clone, Copy, Default)]
struct FastPath {
    inline: usize,
    keyed: usize,
}

/// How the fast path is to post an operation.
struct Plan {
    wanted: bool,
    /// `IBV_SEND_*`.
    flags: u32,
}

/// An RMA operation of no bytes needs no key and no right.
pub const NOWHERE: Remote = Remote { address: 0, key: 0 };

impl SendQueue {
    /// The longest run of requests with one completion.
    const SIGNAL_INTERVAL: u32 = 64;

    /// The least depth at which any operation of up to `iov_limit` buffers fits.
    pub fn least_depth(iov_limit: usize, abilities: &Abilities) -> u32 {
        iov_limit.div_ceil(abilities.read_sge.max(1)).max(2) as u32
    }

    pub fn new(
        poster: SendPoster,
        index: QueueIndex,
        limits: SendLimits,
        bounce: Option<Arena>,
        abilities: &Abilities,
    ) -> Result<Self> {
        let interval = (limits.depth / 2).clamp(1, Self::SIGNAL_INTERVAL);
        let ordered = abilities.reads_complete_in_order;
        let signal_all = limits.counted || !ordered || abilities.flushes_delivered_sends;
        let untransmitted = if abilities.acknowledges { 0 } else { sys::FI_TRANSMIT_COMPLETE };
        let unproved_levels = (sys::FI_DELIVERY_COMPLETE | untransmitted) as u32;
        let mut queue = Self {
            ring: Ring::new(limits.depth, limits.room)?,
            ordered,
            poster,
            signalling: Signalling {
                id: WorkId::new(if ordered { index } else { index | WorkId::INDIRECT }, 0).0,
                mask: if signal_all { 0 } else { (1 << interval.ilog2()) - 1 },
            },
            unproved_levels,
            max_msg_size: limits.max_msg_size as u32,
            inject_size: limits.inject_size as u16,
            inline: limits.inline.min(limits.inject_size).min(limits.max_msg_size) as u16,
            read_sge: abilities.read_sge.clamp(1, u8::MAX.into()) as u8,
            selective: limits.selective,
            iwarp: abilities.iwarp,
            counted: limits.counted,
            device_memory: limits.device_memory,
            extras: bounce.map(|bounce| Box::new(Extras { bounce: Some(bounce), chain: None })),
            holds_chain: false,
            awaited_read: None,
            fast: FastPath::default(),
            usual: UsualFlags::new(limits.selective, unproved_levels),
        };
        queue.refresh_fast_path();
        Ok(queue)
    }

    #[inline(always)]
    fn fast_lengths(&self) -> FastPath {
        if self.awaited_read.is_some() {
            return FastPath::default();
        }
        let inline = if self.device_memory { 0 } else { self.inline.into() };
        FastPath { inline, keyed: self.max_msg_size as usize }
    }

    fn refresh_fast_path(&mut self) {
        self.fast = if self.holds_chain { FastPath::default() } else { self.fast_lengths() };
    }

    /// Has [`Self::try_post`] and [`Self::try_hold`] decline, as the queue leaves its poller.
    pub fn stop_fast_path(&mut self) {
        (self.fast, self.holds_chain) = Default::default();
    }

    /// `None` unless the operation is one buffer that the device takes as it is, with plain flags.
    #[inline(always)]
    fn plan(
        &self,
        most: &FastPath,
        transmit: Transmit,
        screen: Flags,
        buffer: Buffer,
    ) -> Option<Plan> {
        let (wanted, injected) = match self.usual.deviations(transmit.flags) {
            _ if transmit.injected => (false, true),
            _ if screen == Flags::Vetted => (true, false),
            0 => (true, false),
            _ if screen == Flags::Usual => return None,
            other if other & !(sys::FI_COMPLETION | sys::FI_INJECT) != 0 => return None,
            other => (other & sys::FI_COMPLETION == 0, other & sys::FI_INJECT != 0),
        };
        let last_byte = buffer.len().wrapping_sub(1);
        let flags = if buffer.is_null() || transmit.data.is_some() && self.iwarp {
            return None;
        } else if transmit.verb.is_outbound() && last_byte < most.inline {
            sys::IBV_SEND_INLINE
        } else if !injected && buffer.has_key() && last_byte < most.keyed {
            0
        } else {
            return None;
        };
        Some(Plan { wanted, flags })
    }

    /// Posts the common case. `None` leaves the operation, valid or not, to [`Self::post`].
    ///
    /// The request is counted even if the device refuses it, so that nothing of the queue need be
    /// kept across the call. The caller takes it back.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        request: Aimed<'_>,
        transmit: Transmit,
        screen: Flags,
        buffer: Buffer,
    ) -> Option<Status> {
        let Plan { wanted, flags } = self.plan(&self.fast, transmit, screen, buffer)?;
        let (sequence, vacant) = self.ring.vacant()?;
        let (work, slot) = self.signalling.describe(transmit, wanted, sequence, flags);
        *vacant = slot;
        self.ring.advance();
        Some(self.poster.post_aimed(request, buffer, work))
    }

    /// [`Self::try_post`] for an operation with `FI_MORE`, in the middle of a chain that is held.
    #[inline(always)]
    pub fn try_hold(&mut self, transmit: Transmit, buffer: Buffer) -> Option<()> {
        let transmit = Transmit { flags: transmit.flags & !sys::FI_MORE, ..transmit };
        let Plan { wanted, flags } =
            self.plan(&self.fast_lengths(), transmit, Flags::Any, buffer)?;
        let chain = self.extras.as_mut()?.chain.as_mut().filter(|_| self.holds_chain)?;
        let (sequence, vacant) = self.ring.vacant()?;
        let (work, slot) = self.signalling.describe(transmit, wanted, sequence, flags);
        chain.try_push(work, buffer)?;
        *vacant = slot;
        self.ring.advance();
        Some(())
    }

    /// Posts any operation, or adds it to the chain: if it has `FI_MORE`, takes several requests,
    /// or one is held. The caller rings the doorbell when there is no more to come.
    pub fn post(
        &mut self,
        transmit: Transmit,
        buffers: &[Buffer],
        probe: Option<&Probe<'_>>,
    ) -> Result<()> {
        let mut filled = Spans::new();
        let spans = match buffers.iter().all(|buffer| buffer.len() > 0) {
            true => buffers,
            false => {
                filled.extend(buffers.iter().copied().filter(|buffer| buffer.len() > 0));
                &filled
            }
        };
        let len = spans.iter().fold(0_usize, |len, span| len.saturating_add(span.len()));
        let copied = self.check(transmit, spans, len)?;
        let is_read = matches!(transmit.verb, Verb::Read(_));
        let connected = !matches!(transmit.verb, Verb::SendTo(_));

        // Reads are in order at the peer already, and Soft-iWARP refuses to fence one.
        let fenced = transmit.flags & sys::FI_FENCE != 0 && connected && !(is_read && self.iwarp);
        let waits = connected && self.waits_for_read(transmit.flags);
        // Inline data is taken at the post, which is too early for data that a fence waits for.
        let inline = transmit.verb.is_outbound()
            && (1..=self.inline.into()).contains(&len)
            && (copied || !waits && !spans.iter().any(|span| span.is_device_memory()));
        let wanted =
            !transmit.injected && (!self.selective || transmit.flags & sys::FI_COMPLETION != 0);
        // The peer answers a read only when all before it has been placed.
        let proved_by_read = transmit.flags as u32 & self.unproved_levels != 0
            && transmit.verb.is_outbound()
            && connected
            && (self.counted || wanted);
        let per_request = if is_read { self.read_sge.into() } else { spans.len().max(1) };
        let parts = if spans.len() > per_request { spans.len().div_ceil(per_request) } else { 1 };
        let requests = parts + usize::from(proved_by_read);
        let first = self.ring.make_room(requests as u32)?;

        let chained = transmit.flags & sys::FI_MORE != 0 || requests > 1 || self.holds_chain();
        if chained {
            self.hold_chain(requests, spans.len())?;
        }
        let (bounce, mut chain) = self.extras.as_deref_mut().map_or((None, None), |extras| {
            (extras.bounce.as_ref(), extras.chain.as_mut().filter(|_| chained))
        });
        let bounced = bounce.filter(|_| copied && !inline && len > 0).map(|slots| {
            let (slots, size) = (slots.all(), usize::from(self.inject_size));
            [slots.part(first as usize % (slots.len() / size) * size, size).gather(spans)]
        });

        let mut rest = bounced.as_ref().map_or(spans, |bounced| &bounced[..]);
        let mut transmit = transmit;
        let mut flags = if fenced { sys::IBV_SEND_FENCE } else { 0 };
        flags |= if inline { sys::IBV_SEND_INLINE } else { 0 };
        for later in (0..requests).rev() {
            let sequence = first.wrapping_add((requests - later - 1) as u32);
            let mut part = rest.split_off(..per_request.min(rest.len())).unwrap_or_default();
            // Soft-iWARP takes a read with no SGE for a read into the buffer of an earlier one.
            let empty = [Span::default()];
            if part.is_empty() && self.iwarp && !transmit.verb.is_outbound() {
                part = &empty;
            }
            let (work, slot) = match later {
                0 => self.signalling.describe(transmit, wanted, sequence, flags),
                _ => self.signalling.describe_leading(transmit, sequence, flags),
            };
            match &mut chain {
                Some(chain) => chain.push(work, part),
                None => super::accepted(self.poster.post(work, part))?,
            }
            self.ring.push(slot);
            if let Verb::Read(Remote { address, .. }) = &mut transmit.verb {
                *address =
                    part.iter().fold(*address, |at, span| at.wrapping_add(span.len() as u64));
            } else {
                let into = probe.map(|probe| &probe.into).map_or(&[][..], std::slice::from_ref);
                let read = Verb::Read(probe.map_or(NOWHERE, |probe| probe.from));
                (transmit.verb, transmit.data, flags, rest) = (read, None, 0, into);
            }
        }
        Ok(())
    }

    /// Whether an operation with `flags` would wait behind a fence, for a read that may bring its data.
    #[inline]
    pub fn waits_for_read(&mut self, flags: u64) -> bool {
        if flags & sys::FI_FENCE == 0 && self.awaited_read.is_none() {
            return false;
        }
        self.awaited_read = match flags & sys::FI_FENCE {
            0 => self.awaited_read.filter(|&read| self.ring.get(read).is_some()),
            _ => self.ring.newest_where(|slot| slot.has(sys::FI_READ)),
        };
        self.refresh_fast_path();
        self.awaited_read.is_some()
    }

    /// Makes room in the chain for one more operation.
    fn hold_chain(&mut self, requests: usize, buffers: usize) -> Result<()> {
        match &mut self.extras.get_or_insert_default().chain {
            Some(chain) => chain,
            none => none.insert(Chain::new(self.inline.into())?),
        }
        .reserve(requests, buffers)?;
        self.holds_chain = true;
        self.refresh_fast_path();
        Ok(())
    }

    /// Checks the buffers, and says whether their data must be copied before the call returns.
    fn check(&self, transmit: Transmit, buffers: &[Span<'_>], len: usize) -> Result<bool> {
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
        if transmit.data.is_some() && self.iwarp {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::OPNOTSUPP,
                "iWARP carries no remote CQ data (cq_data_size is 0): put it in the message"
            ));
        }
        let keyless = buffers.iter().any(|buffer| !buffer.has_key());
        if keyless && !(outbound && len <= inject_size) {
            return Err(super::unregistered(len));
        }
        if (injected || keyless) && buffers.iter().any(|buffer| buffer.is_device_memory()) {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::INVAL,
                "device memory cannot be copied: drop FI_INJECT, and give each buffer a descriptor"
            ));
        }
        Ok(injected || keyless)
    }

    pub fn holds_chain(&self) -> bool {
        self.holds_chain
    }

    pub fn chain_is_full(&self) -> bool {
        self.extras.as_ref().and_then(|extras| extras.chain.as_ref()).is_some_and(Chain::is_full)
    }

    /// Posts the held chain. On failure, says how many of the newest requests the device refused.
    pub fn ring_doorbell(&mut self) -> std::result::Result<(), (Error, u32)> {
        self.holds_chain = false;
        self.refresh_fast_path();
        let Some(Extras { chain: Some(chain), .. }) = self.extras.as_deref_mut() else {
            return Ok(());
        };
        let Err((status, count)) = self.poster.post_chain(chain) else { return Ok(()) };
        super::accepted(status).map_err(|error| (error, count as u32))
    }

    /// If the last requests were unsignalled, posts an empty, signalled one of the provider's own,
    /// whose completion retires them. No chain may be held.
    pub fn post_marker(&mut self, verb: Verb) -> Result<()> {
        if self.ring.ends_unsignalled() {
            let id = self.signalling.id | u64::from(self.ring.make_room(1)?);
            let work = Work { id, verb, immediate: None, flags: sys::IBV_SEND_SIGNALED };
            self.poster.post(work, &[]).result()?;
            self.ring.push(SendSlot::new(0, SendSlot::UNWANTED));
        }
        Ok(())
    }
}
