//! The second argument of a bind call.

use super::ep_handle::{OpFlags, ReceiveContext};
use super::{av, cntr, cq, eq, shared};
use crate::abi::convert::handle::downcast;
use crate::abi::convert::pointers::argument;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ffi::sys;

// `None` if the handle is NULL, or nothing of ours that can be bound.
argument!([] Option<Binding<'_>> = (fid: *mut sys::fid) => {
    // SAFETY: it is NULL or some provider's open handle.
    unsafe {
        let receive_context = downcast::<ReceiveContext>(fid, &shared::RECEIVE_FID_OPS);
        (downcast(fid, &cq::FID_OPS).map(Binding::Cq))
            .or_else(|| downcast(fid, &cntr::FID_OPS).map(Binding::Counter))
            .or_else(|| downcast(fid, &eq::FID_OPS).map(Binding::Eq))
            .or_else(|| downcast(fid, &av::FID_OPS).map(Binding::Av))
            .or_else(|| downcast(fid, &shared::TRANSMIT_FID_OPS).map(Binding::SharedTransmit))
            .or_else(|| receive_context.map(|context| Binding::SharedReceive(&context.shared)))
    }
});

/// `fi_ep_bind`. A shared transmit context adds its default flags to the endpoint's.
pub fn bind_endpoint(
    other: Option<Binding<'_>>,
    tx_flags: &OpFlags,
    bind: impl FnOnce(Binding<'_>) -> Result<()>,
) -> Result<()> {
    let binding = other.ok_or_else(|| {
        refuse!(FI_LOG_EP_CTRL, Error::INVAL, "an endpoint cannot be bound to that object")
    })?;
    let inherited = if let Binding::SharedTransmit(stx) = binding { stx.op_flags } else { 0 };
    bind(binding)?;
    tx_flags.set(tx_flags.get() | inherited)
}
