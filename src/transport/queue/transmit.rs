//! An operation for a send queue, and the work requests that stand for it.
//!
//! A device frees an unsignalled slot only when a later completion is polled. So every few
//! requests one is signalled regardless, and a full queue always has a completion on its way.

use super::sent::SendSlot;
use crate::ffi::sys;
use crate::ffi::verbs::send::{Verb, Work};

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
    pub injected: bool,
}

impl Transmit {
    /// Whether it uses up one of the peer's receives.
    #[inline(always)]
    pub fn takes_a_receive(self) -> bool {
        matches!(self.verb, Verb::Send) || self.data.is_some() && self.verb.is_outbound()
    }
}

/// Tells the flags of a usual operation, which is owed an entry and needs nothing else.
#[derive(Clone, Copy)]
pub struct UsualFlags {
    /// Those that make no difference.
    harmless: u32,
    /// `FI_COMPLETION` where that is selective.
    required: u32,
}

impl UsualFlags {
    /// `unproved_levels` are those that take a second request.
    pub(super) fn new(selective: bool, unproved_levels: u32) -> Self {
        let required = if selective { sys::FI_COMPLETION } else { 0 };
        let harmless = sys::FI_COMPLETION & !required
            | sys::FI_REMOTE_CQ_DATA
            | sys::FI_INJECT_COMPLETE
            | sys::FI_TRANSMIT_COMPLETE;
        Self { harmless: harmless as u32 & !unproved_levels, required: required as u32 }
    }

    /// The flags that are there or missing, and make `flags` unusual.
    #[inline(always)]
    pub fn deviations(self, flags: u64) -> u64 {
        flags & !u64::from(self.harmless) ^ u64::from(self.required)
    }
}

/// How much the fast path is to make of an operation's flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flags {
    /// The caller knows that they are usual.
    Vetted,
    /// It declines unless they are usual.
    Usual,
    /// It also takes `FI_INJECT`, and the lack of `FI_COMPLETION` where that is selective.
    Any,
}

/// Decides which requests are signalled, and numbers them.
#[derive(Clone, Copy)]
pub(super) struct Signalling {
    /// The `wr_id` of sequence number zero.
    pub id: u64,
    /// A request is signalled regardless when these bits of its sequence number are clear.
    pub mask: u32,
}

impl Signalling {
    /// The work request for an operation, and its slot. Its success is `wanted` if it is owed an entry.
    #[inline(always)]
    pub fn describe(
        &self,
        transmit: Transmit,
        wanted: bool,
        sequence: u32,
        flags: u32,
    ) -> (Work, SendSlot) {
        let kind = SendSlot::UNWANTED | if transmit.injected { SendSlot::INJECTED } else { 0 };
        let (marks, signal) = if wanted {
            (0, sys::IBV_SEND_SIGNALED)
        } else if sequence & self.mask == 0 {
            std::hint::cold_path();
            (kind, sys::IBV_SEND_SIGNALED)
        } else {
            (kind | SendSlot::UNSIGNALLED, 0)
        };
        let work = Work {
            id: self.id | u64::from(sequence),
            verb: transmit.verb,
            immediate: transmit.data.map(|data| data as u32),
            flags: flags | signal,
        };
        (work, SendSlot::new(transmit.context, transmit.class | marks))
    }

    /// [`Self::describe`] for a request that is not its operation's last, and concerns no program.
    pub fn describe_leading(
        &self,
        transmit: Transmit,
        sequence: u32,
        flags: u32,
    ) -> (Work, SendSlot) {
        let class = SendSlot::LEADING;
        self.describe(Transmit { class, context: 0, ..transmit }, false, sequence, flags)
    }
}
