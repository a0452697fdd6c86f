//! Reading a device's asynchronous events.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Context;
use crate::ffi::os::cancel;
use crate::ffi::sys;

#[derive(Clone, Copy)]
pub enum AsyncEvent {
    /// The device is gone or broken, and will complete nothing more.
    Fatal,
    /// The QP of this number has moved to the error state.
    QpFailed(u32),
    /// The QP of this number will take no more buffers from its shared receive queue.
    LastWqeReached(u32),
    /// A shared receive queue has failed, and has been marked.
    SrqFailed,
    Port {
        number: i32,
        up: bool,
    },
    /// A port has other GIDs, another LID or other partitions than before.
    Readdressed,
    Other,
}

pub fn descriptor(context: &Context) -> RawFd {
    // SAFETY: the context is open, and its descriptor never changes.
    unsafe { (*context.raw()).async_fd }
}

/// The next event, already acknowledged. The descriptor must be non-blocking.
pub fn next(context: &Context) -> Option<AsyncEvent> {
    let mut event = sys::ibv_async_event::default();
    // SAFETY: the context is open.
    if cancel::disabled(|| unsafe { sys::ibv_get_async_event(context.raw(), &mut event) }) != 0 {
        let error = std::io::Error::last_os_error();
        // The kernel answers EIO once a device has been taken away.
        let gone = error.raw_os_error() == Some(libc::EIO);
        return gone.then_some(AsyncEvent::Fatal);
    }
    // SAFETY: the event's type says which member is set, and a queue cannot be destroyed before its
    // event is acknowledged.
    unsafe {
        let decoded = match event.event_type {
            sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR => AsyncEvent::Fatal,
            sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                AsyncEvent::QpFailed((*event.element.qp).qp_num)
            }
            sys::IBV_EVENT_SRQ_ERR => {
                let failed = (*event.element.srq).srq_context.cast::<AtomicBool>();
                (*failed).store(true, Ordering::Release);
                AsyncEvent::SrqFailed
            }
            sys::IBV_EVENT_QP_LAST_WQE_REACHED => {
                AsyncEvent::LastWqeReached((*event.element.qp).qp_num)
            }
            kind @ (sys::IBV_EVENT_PORT_ACTIVE | sys::IBV_EVENT_PORT_ERR) => AsyncEvent::Port {
                number: event.element.port_num,
                up: kind == sys::IBV_EVENT_PORT_ACTIVE,
            },
            sys::IBV_EVENT_GID_CHANGE
            | sys::IBV_EVENT_LID_CHANGE
            | sys::IBV_EVENT_PKEY_CHANGE
            | sys::IBV_EVENT_SM_CHANGE => AsyncEvent::Readdressed,
            _ => AsyncEvent::Other,
        };
        sys::ibv_ack_async_event(&mut event);
        Some(decoded)
    }
}
