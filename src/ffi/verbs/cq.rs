//! Device completion queues and their completion channel.

use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{Context, checked, created, destroy};
use crate::base::error::{Error, Result};
use crate::ffi::os::cancel;
use crate::ffi::os::poll::set_nonblocking;
use crate::ffi::sys;

pub struct CompletionChannel {
    raw: NonNull<sys::ibv_comp_channel>,
    _context: Arc<Context>,
}

thread_safe!(CompletionChannel, DeviceCq, CqPoll);

impl CompletionChannel {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = created(|| unsafe { sys::ibv_create_comp_channel(context.raw()) })?;
        let channel = Self { raw, _context: Arc::clone(context) };
        set_nonblocking(channel.fd())?;
        Ok(Arc::new(channel))
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: the channel is open, and its descriptor never changes.
        unsafe { (*self.raw.as_ptr()).fd }
    }

    /// Consumes every waiting notification.
    pub fn drain(&self) {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is open, and a CQ cannot be destroyed before its event is acknowledged.
        cancel::disabled(|| unsafe {
            while sys::ibv_get_cq_event(self.raw.as_ptr(), &mut cq, &mut context) == 0 {
                sys::ibv_ack_cq_events(cq, 1);
            }
        });
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        // SAFETY: its CQs kept it alive, so none is left.
        destroy("completion channel", || unsafe {
            sys::ibv_destroy_comp_channel(self.raw.as_ptr())
        });
    }
}

pub struct DeviceCq {
    raw: NonNull<sys::ibv_cq>,
    poll: Poll,
    channel: Option<Arc<CompletionChannel>>,
    context: Arc<Context>,
}

impl DeviceCq {
    /// Without a channel it takes no descriptor, and nobody can sleep on it.
    pub fn new(
        context: &Arc<Context>,
        channel: Option<&Arc<CompletionChannel>>,
        entries: u32,
        vector: i32,
    ) -> Result<Arc<Self>> {
        let (device, events) = (context.raw(), channel.map_or(ptr::null_mut(), |c| c.raw.as_ptr()));
        // SAFETY: the context and the channel are open.
        unsafe {
            let poll = (*device).ops.poll_cq.ok_or(Error::NOSYS)?;
            let vector = vector.rem_euclid((*device).num_comp_vectors.max(1));
            let create =
                || sys::ibv_create_cq(device, entries as i32, ptr::null_mut(), events, vector);
            let (raw, channel) = (created(create)?, channel.cloned());
            Ok(Arc::new(Self { raw, poll, channel, context: Arc::clone(context) }))
        }
    }

    pub fn has_channel(&self) -> bool {
        self.channel.is_some()
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_cq {
        self.raw.as_ptr()
    }

    pub fn resize(&self, entries: u32) -> Result<()> {
        // SAFETY: the CQ is open.
        checked(unsafe { sys::ibv_resize_cq(self.raw(), entries as i32) })
    }

    /// Asks for one notification at the next completion.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the CQ and its context are open.
        unsafe {
            let notify = (*self.context.raw()).ops.req_notify_cq.ok_or(Error::NOSYS)?;
            checked(notify(self.raw(), 0))
        }
    }

    /// Fills the start of `batch` with completions.
    #[inline(always)]
    pub fn poll<'a>(&self, batch: &'a mut [Wc]) -> Result<&'a [Wc]> {
        CqPoll { raw: self.raw(), poll: self.poll, _cq: None }.poll(batch)
    }
}

type Poll = unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32;

/// What it takes to poll a device CQ, to keep one load nearer. By default it finds nothing.
pub struct CqPoll {
    raw: *mut sys::ibv_cq,
    poll: Poll,
    _cq: Option<Arc<DeviceCq>>,
}

impl Default for CqPoll {
    fn default() -> Self {
        extern "C" fn nothing(_: *mut sys::ibv_cq, _: i32, _: *mut sys::ibv_wc) -> i32 {
            0
        }
        Self { raw: ptr::null_mut(), poll: nothing, _cq: None }
    }
}

impl CqPoll {
    pub fn new(cq: &Arc<DeviceCq>) -> Self {
        Self { raw: cq.raw(), poll: cq.poll, _cq: Some(Arc::clone(cq)) }
    }

    /// Fills the start of `batch` with completions.
    #[inline(always)]
    pub fn poll<'a>(&self, batch: &'a mut [Wc]) -> Result<&'a [Wc]> {
        match self.fill(batch) {
            // SAFETY: the driver returns at most as many entries as were asked for.
            polled @ 1.. => Ok(unsafe { batch.get_unchecked(..polled as usize) }),
            0 => Ok(&[]),
            _ => Err(Error::IO),
        }
    }

    /// [`Self::poll`] that gives only the number of completions, which is negative if it fails.
    #[inline(always)]
    pub fn fill(&self, batch: &mut [Wc]) -> i32 {
        // SAFETY: the CQ is open, and `batch` has room for what is asked for.
        unsafe { (self.poll)(self.raw, batch.len() as i32, batch.as_mut_ptr()) }
    }
}

impl Drop for DeviceCq {
    fn drop(&mut self) {
        // SAFETY: its QPs kept it alive, so none is left.
        destroy("CQ", || unsafe { sys::ibv_destroy_cq(self.raw()) });
    }
}

/// A work completion. After an error only `wr_id`, `status`, `qp_num` and `vendor_err` are defined.
pub type Wc = sys::ibv_wc;

/// The immediate data of a completion that has `IBV_WC_WITH_IMM`.
#[inline(always)]
pub fn immediate(wc: &Wc) -> u32 {
    // SAFETY: both members of the union are plain 32-bit integers.
    u32::from_be(unsafe { wc.__bindgen_anon_1.imm_data })
}
