//! The second argument of `fi_ep_bind`.

use super::ep_handle::ReceiveContext;
use super::{av, cntr, cq, eq, shared};
use crate::abi::convert::handle::downcast;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ffi::sys;

/// # Safety
/// `fid` is NULL or some provider's handle that stays open for `'a`.
pub unsafe fn read<'a>(fid: *mut sys::fid) -> Result<Binding<'a>> {
    // SAFETY: the caller's promise.
    let binding = unsafe {
        let receive_context = downcast::<ReceiveContext>(fid, &shared::RECEIVE_FID_OPS);
        (downcast(fid, &cq::FID_OPS).map(Binding::Cq))
            .or_else(|| downcast(fid, &cntr::FID_OPS).map(Binding::Counter))
            .or_else(|| downcast(fid, &eq::FID_OPS).map(Binding::Eq))
            .or_else(|| downcast(fid, &av::FID_OPS).map(Binding::Av))
            .or_else(|| downcast(fid, &shared::TRANSMIT_FID_OPS).map(Binding::SharedTransmit))
            .or_else(|| receive_context.map(|context| Binding::SharedReceive(&context.shared)))
    };
    binding.ok_or_else(|| {
        refuse!(FI_LOG_EP_CTRL, Error::INVAL, "an endpoint cannot be bound to that object")
    })
}
