//! The handles of MSG and DGRAM endpoints and of shared receive contexts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::requests::RequestFid;
use crate::abi::convert::control::Control;
use crate::abi::convert::handle::{Object, object};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::dgram::Unreliable;
use crate::ep::flags::require_flags;
use crate::ep::msg::Reliable;
use crate::ep::msg::credits::Credits;
use crate::ep::queue_pair::{Endpoint, Service};
use crate::ep::shared::SharedReceive;
use crate::ffi::sys;
use crate::object::cq::lanes::Lanes;

/// One handle on an endpoint: the first, or an alias with other default flags.
pub struct EndpointHandle<S: Service> {
    pub lanes: Lanes,
    pub endpoint: Arc<Endpoint<S>>,
    pub tx_flags: OpFlags,
    pub rx_flags: OpFlags,
    pub is_alias: bool,
    pub _request: Option<RequestFid>,
}

// SAFETY: `fid_ep` starts with a `struct fid`.
unsafe impl<S: Service> Object for EndpointHandle<S> {
    type Fid = sys::fid_ep;

    /// Entries and events name the first handle, so that must be the last to close.
    fn in_use(&self) -> bool {
        !self.is_alias && Arc::strong_count(&self.endpoint) > 1
    }
}

impl<S: Service> EndpointHandle<S> {
    /// The endpoint, for the general path. Any handle may have enabled it, so this is where each
    /// opens its own lanes.
    #[inline(always)]
    pub fn endpoint_for_post(&self) -> &Endpoint<S> {
        if !self.lanes.are_open() {
            self.open_lanes();
        }
        &self.endpoint
    }

    #[cold]
    fn open_lanes(&self) {
        let Some(enabled) = self.endpoint.if_enabled() else { return };
        self.vet_defaults();
        // SAFETY: this handle keeps the endpoint, whose queues' handles change only as it drops.
        unsafe { self.lanes.open([&enabled.rx, &enabled.tx]) };
    }

    /// Follows every change of `tx_flags`.
    pub fn vet_defaults(&self) {
        self.lanes.vet_defaults(|| {
            let enabled = self.endpoint.if_enabled();
            enabled.is_some_and(|enabled| enabled.usual.deviations(self.tx_flags.get()) == 0)
        });
    }

    pub fn flags_of(&self, direction: u64) -> Result<&OpFlags> {
        OpFlags::of_direction(direction, &self.tx_flags, &self.rx_flags)
    }
}

/// # Safety
/// `fid` is an endpoint of ours with this service, and stays open for `'a`.
pub unsafe fn endpoint<'a, S: Service>(fid: *mut impl Sized) -> &'a Arc<Endpoint<S>> {
    // SAFETY: the caller's promise.
    unsafe { &object::<EndpointHandle<S>>(fid.cast()).endpoint }
}

/// What the transfer calls are specialised for, beside the threading level.
pub trait Variant: 'static {
    type Service: Service;

    #[inline(always)]
    fn credits(_: &Endpoint<Self::Service>) -> Option<&Credits> {
        None
    }

    /// Follows each receive that is accepted, once no lock is held.
    #[inline(always)]
    fn receive_posted(_: &Endpoint<Self::Service>) {}
}

impl Variant for Reliable {
    type Service = Self;
}

impl Variant for Unreliable {
    type Service = Self;
}

pub struct ReceiveContext {
    pub shared: Arc<SharedReceive>,
    pub flags: OpFlags,
}

// SAFETY: `fid_ep` starts with a `struct fid`.
unsafe impl Object for ReceiveContext {
    type Fid = sys::fid_ep;

    fn in_use(&self) -> bool {
        Arc::strong_count(&self.shared) > 1
    }
}

/// The flags of calls that take none.
pub struct OpFlags {
    flags: AtomicU64,
    /// Those that its type of endpoint takes beside the common ones.
    allowed: u64,
}

impl OpFlags {
    /// These describe one operation, so they cannot be defaults.
    const NEVER: u64 = sys::FI_MORE | sys::FI_REMOTE_CQ_DATA | sys::FI_TRANSMIT | sys::FI_RECV;

    pub fn new(flags: u64) -> Self {
        Self { flags: AtomicU64::new(flags & !Self::NEVER), allowed: 0 }
    }

    pub fn allowing(self, allowed: u64) -> Self {
        Self { allowed, ..self }
    }

    pub fn of_direction<'a>(direction: u64, tx: &'a Self, rx: &'a Self) -> Result<&'a Self> {
        match direction & (sys::FI_TRANSMIT | sys::FI_RECV) {
            sys::FI_TRANSMIT => Ok(tx),
            sys::FI_RECV => Ok(rx),
            _ => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "give exactly one of FI_TRANSMIT and FI_RECV"
            )),
        }
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.flags.load(Relaxed)
    }

    pub fn set(&self, flags: u64) -> Result<()> {
        require_flags(flags & !self.allowed)?;
        self.flags.store(flags & !Self::NEVER, Relaxed);
        Ok(())
    }

    /// `FI_GETOPSFLAG` or `FI_SETOPSFLAG`, on the flags that `choose` picks by direction.
    pub fn control<'a>(
        control: Control,
        choose: impl FnOnce(u64) -> Result<&'a Self>,
    ) -> Result<()> {
        match control {
            Control::GetOpsFlag { given, out } => choose(given).map(|flags| out.set(flags.get())),
            Control::SetOpsFlag(given) => choose(given)?.set(given),
            _ => Err(Error::NOSYS),
        }
    }
}
