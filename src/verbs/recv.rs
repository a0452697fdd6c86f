//! Building and posting receive work requests, to a QP or a shared receive queue.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::buffer::{Buffer, MAX_SGES};
use super::checked;
use super::qp::{Qp, Srq};
use crate::error::{Error, Result};
use crate::sys;

/// `post_recv` and `post_srq_recv` differ only in the type that their first argument points at.
type Post<Queue> =
    unsafe extern "C" fn(*mut Queue, *mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> i32;

/// The receive side of a QP, or a shared receive queue, with a prebuilt work request.
pub struct RecvPoster {
    raw: *mut c_void,
    post: Post<c_void>,
    request: sys::ibv_recv_wr,
    sges: [sys::ibv_sge; 3],
    refused: *mut sys::ibv_recv_wr,
    _owner: Arc<dyn Any + Send + Sync>,
}

thread_safe!(RecvPoster);

impl RecvPoster {
    pub fn of_qp(qp: &Arc<Qp>) -> Result<Self> {
        // SAFETY: the QP and its context are open.
        Self::new(qp.raw(), unsafe { (*(*qp.raw()).context).ops.post_recv }, qp.clone())
    }

    pub fn of_srq(srq: &Arc<Srq>) -> Result<Self> {
        // SAFETY: the queue and its context are open.
        Self::new(srq.raw(), unsafe { (*(*srq.raw()).context).ops.post_srq_recv }, srq.clone())
    }

    fn new<Queue>(
        raw: *mut Queue,
        post: Option<Post<Queue>>,
        _owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        // SAFETY: thin pointers share one ABI, and the function is only ever given `raw`.
        let post =
            unsafe { std::mem::transmute::<Post<Queue>, Post<c_void>>(post.ok_or(Error::NOSYS)?) };
        let (request, sges) = Default::default();
        Ok(Self { raw: raw.cast(), post, request, sges, refused: ptr::null_mut(), _owner })
    }

    /// Posts up to three buffers, none of them empty.
    #[inline(always)]
    pub fn post_few<const N: usize>(&mut self, id: u64, buffers: [Buffer; N]) -> Result<()> {
        for (sge, buffer) in self.sges[..N].iter_mut().zip(buffers) {
            *sge = buffer.sge();
        }
        self.request.wr_id = id;
        self.request.num_sge = N as i32;
        self.request.sg_list = self.sges.as_mut_ptr();
        // SAFETY: the queue is open, and `Buffer` vouches for the memory until the completion.
        checked(unsafe { (self.post)(self.raw, &mut self.request, &mut self.refused) })
    }

    /// Posts any number of buffers, none of them empty.
    pub fn post(&mut self, wr_id: u64, buffers: &[Buffer]) -> Result<()> {
        let mut sges: arrayvec::ArrayVec<_, MAX_SGES> = buffers.iter().map(|b| b.sge()).collect();
        let (sg_list, num_sge) = (sges.as_mut_ptr(), sges.len() as i32);
        let mut request = sys::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge };
        // SAFETY: as in `post_few`.
        checked(unsafe { (self.post)(self.raw, &mut request, &mut self.refused) })
    }
}
