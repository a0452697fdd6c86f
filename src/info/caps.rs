//! Capabilities and registration modes, which depend on each other: fi_getinfo(3), fi_mr(3).

use super::mismatch::{Checked, FLAGS, MR_MODES, mismatch};
use super::{EpType, Info, version};
use crate::device::abilities::Abilities;
use crate::ffi::sys::*;

pub const COMM: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const PRIMARY: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
const MESSAGING: u64 = FI_SEND | FI_RECV;
const TARGET: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
const ONE_SIDED: u64 = FI_READ | FI_WRITE | TARGET;
const MODIFIED: u64 = PRIMARY | MESSAGING | ONE_SIDED;
pub const TX: u64 = PRIMARY | FI_SEND | FI_READ | FI_WRITE | FI_MULTICAST | FI_FENCE | FI_HMEM;
pub const RX: u64 = (PRIMARY | FI_RECV | TARGET | FI_HMEM)
    | (FI_SOURCE | FI_SOURCE_ERR | FI_DIRECTED_RECV | FI_MULTI_RECV);
/// What means nothing to the other context, and so is not held against a hint for that one.
const TX_ONLY: u64 = FI_READ | FI_WRITE | FI_FENCE | FI_MULTICAST | FI_NAMED_RX_CTX;
const RX_ONLY: u64 =
    (TARGET | FI_DIRECTED_RECV | FI_MULTI_RECV) | (FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT);

const MR_TARGET: u32 = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
/// Every registration mode that the provider may need.
pub const MR_MODE: u32 = FI_MR_LOCAL | MR_TARGET;
/// What a program offers that takes whatever modes there are.
pub const EVERY_MR_MODE: u32 = !(FI_MR_BASIC | FI_MR_SCALABLE);

pub fn supported(kind: EpType, limits: &Abilities) -> u64 {
    let only = |present: bool, bits: u64| if present { bits } else { 0 };
    let own = match kind {
        EpType::Msg => {
            FI_RMA
                | ONE_SIDED
                | FI_FENCE
                | only(limits.atomics, FI_ATOMIC)
                | only(limits.dmabuf || limits.peer_memory, FI_HMEM)
        }
        EpType::Dgram => FI_SOURCE_ERR | only(limits.multicast, FI_MULTICAST),
        EpType::Rdm => {
            (FI_TAGGED | FI_RMA | FI_ATOMIC | ONE_SIDED | FI_FENCE)
                | (FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE_ERR | FI_AV_USER_ID)
        }
    };
    FI_MSG | MESSAGING | FI_SOURCE | COMM | own
}

/// What no program gets unasked, because it costs time or changes what completions mean.
fn on_request(kind: EpType) -> u64 {
    // MPICH asks for whatever a query with no hints shows, and all its ranks must get the same.
    // So there RDM shows what rxm does.
    let beyond_rxm = if kind == EpType::Rdm { FI_ATOMIC | FI_FENCE } else { 0 };
    beyond_rxm
        | FI_SOURCE
        | FI_SOURCE_ERR
        | FI_MULTICAST
        | FI_HMEM
        | FI_DIRECTED_RECV
        | FI_AV_USER_ID
}

/// Every capability that `info` names or implies.
fn asked(info: &Info) -> u64 {
    with_modifiers(with_modifiers(info.caps) | info.tx.caps | info.rx.caps)
}

/// The capabilities of an endpoint opened with `info`.
pub fn grant(info: &Info, kind: EpType, device: &Abilities) -> Checked<u64> {
    let supported = supported(kind, device);
    let unasked = supported & !on_request(kind);
    // Programs copy `caps` whole into either context's, so a bit on the wrong side is no error.
    let contexts = info.tx.caps & (supported | !RX_ONLY) | info.rx.caps & (supported | !TX_ONLY);
    let named = FLAGS.within("caps", info.caps | contexts, supported)?;
    // With no primary capability, the modifiers say which are meant.
    let default = match (info.caps & PRIMARY, info.caps & MESSAGING, info.caps & ONE_SIDED) {
        (1.., _, _) => 0,
        (0, 1.., 0) => unasked & (FI_MSG | FI_TAGGED),
        (0, 0, 1..) => unasked & (FI_RMA | FI_ATOMIC),
        _ => unasked & PRIMARY,
    };
    let caps = with_modifiers(info.caps | default) | named;
    for (bit, partner) in [(FI_SOURCE_ERR, FI_SOURCE), (FI_MULTICAST, FI_MSG)] {
        if caps & bit != 0 && caps & partner == 0 {
            let (bit, partner) = (FLAGS.show(bit), FLAGS.show(partner));
            return Err(mismatch("caps", bit, format_args!("it only with {partner}")));
        }
    }
    Ok(with_modifiers(caps) | unasked & !MODIFIED)
}

/// A primary capability with no modifier has all of them.
fn with_modifiers(mut caps: u64) -> u64 {
    for (primary, modifiers) in [(FI_MSG | FI_TAGGED, MESSAGING), (FI_RMA | FI_ATOMIC, ONE_SIDED)] {
        if caps & primary != 0 && caps & modifiers == 0 {
            caps |= modifiers;
        }
    }
    caps
}

/// The part of the endpoint's `caps` that a context has: `side` is [`TX`] or [`RX`], and the
/// context's own request may narrow the primary capabilities.
pub fn of_context(caps: u64, asked: u64, side: u64) -> u64 {
    if asked & PRIMARY == 0 {
        return caps & side;
    }
    caps & side & (with_modifiers(asked & side) | !MODIFIED)
}

/// The outcome of matching registration modes.
pub struct Registration {
    pub mr_mode: u32,
    /// `FI_LOCAL_MR` where the program says in that way that it registers local buffers.
    pub mode: u64,
    /// Capabilities that the program, with its modes, cannot have.
    pub withheld: u64,
}

pub fn registration(hints: &Info, kind: EpType, api_version: u32) -> Checked<Registration> {
    let mut offered = hints.domain.mr_mode;
    // RDM works without descriptors, and faster with them. A program that has not named the mode
    // may pass a result back as its hints, and would be taken to have offered it.
    let optional = kind == EpType::Rdm;
    let blanket = offered == EVERY_MR_MODE;
    if optional && blanket {
        offered &= !FI_MR_LOCAL;
    }
    let lacks = |needed: &str| {
        let offered = MR_MODES.show(offered.into());
        Err(format!("domain_attr.mr_mode: the program offers {offered}, and {needed}"))
    };
    let basic = api_version < version(1, 5) || offered & FI_MR_BASIC != 0;
    if offered & FI_MR_SCALABLE != 0 {
        return lacks("FI_MR_SCALABLE is not supported");
    }
    if offered & FI_MR_BASIC != 0 && offered != FI_MR_BASIC {
        return lacks("FI_MR_BASIC must stand alone");
    }
    // Stock takes the old mode bit in place of the new one at any version, and programs rely on it.
    let mode = match (optional, basic) {
        (true, true) if !blanket => hints.mode & FI_LOCAL_MR,
        (false, _) if basic || offered & FI_MR_LOCAL == 0 => FI_LOCAL_MR,
        _ => 0,
    };
    if hints.mode & mode != mode {
        return lacks(if basic { "mode needs FI_LOCAL_MR" } else { "FI_MR_LOCAL is needed" });
    }
    if basic {
        return Ok(Registration { mr_mode: FI_MR_BASIC, mode, withheld: 0 });
    }
    let withheld = if offered & MR_TARGET == MR_TARGET { 0 } else { TARGET };
    // As on stock, a program that names no mode at all gets what is left, and may still initiate.
    if asked(hints) & withheld != 0 && (offered != 0 || kind == EpType::Rdm) {
        return lacks(&format!("a target of RMA needs {}", MR_MODES.show(MR_TARGET.into())));
    }
    // Only its descriptor tells device memory from the host's.
    let hmem = if asked(hints) & FI_HMEM == 0 { 0 } else { FI_MR_HMEM };
    if offered & hmem != hmem {
        return lacks("FI_HMEM needs FI_MR_HMEM");
    }
    Ok(Registration { mr_mode: offered & (MR_MODE | hmem), mode, withheld })
}
