//! Building and posting receive work requests, to a QP or a shared receive queue.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::Status;
use super::buffer::{MAX_SGES, Span};
use super::pool::Block;
use super::qp::{Qp, Srq};
use crate::base::error::{Error, Result};
use crate::base::stable::Stable;
use crate::ffi::sys;

/// `post_recv` and `post_srq_recv` differ only in the type that their first argument points at.
type Post<Queue> =
    unsafe extern "C" fn(*mut Queue, *mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> i32;

/// The receive side of a QP, or a shared receive queue.
pub struct RecvPoster {
    raw: *mut c_void,
    post: Post<c_void>,
    prebuilt: Stable<Prebuilt>,
    refused: *mut sys::ibv_recv_wr,
    _owner: Arc<dyn Any + Send + Sync>,
}

/// A work request whose list already points at the entries beside it.
#[repr(C)]
#[derive(Default)]
struct Prebuilt {
    request: sys::ibv_recv_wr,
    sges: [sys::ibv_sge; 3],
}

thread_safe!(RecvPoster, BlockReceives);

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
        let post = post.ok_or(Error::NOSYS)?;
        // SAFETY: thin pointers share one ABI, and the function is only ever given `raw`.
        let post = unsafe { std::mem::transmute::<Post<Queue>, Post<c_void>>(post) };
        let (prebuilt, refused) = (Stable::new(Prebuilt::default()), ptr::null_mut());
        Ok(Self { raw: raw.cast(), post, prebuilt, refused, _owner })
    }

    /// Sets the prebuilt request up for one or two `leading` buffers, and a fixed one behind them.
    pub fn prepare(&mut self, id: u64, leading: usize, trailing: Option<Span<'_>>) {
        let Prebuilt { request, sges } = &mut *self.prebuilt;
        sges[leading] = trailing.unwrap_or_default().sge();
        request.wr_id = id;
        request.num_sge = leading as i32 + i32::from(trailing.is_some());
        request.sg_list = sges.as_mut_ptr();
    }

    /// The id that the prebuilt request was last posted with.
    #[inline(always)]
    pub fn prepared_id(&self) -> u64 {
        self.prebuilt.request.wr_id
    }

    /// Posts the prebuilt request with its leading buffers, none of them empty, and perhaps a new id.
    #[inline(always)]
    pub fn post_prepared<const N: usize>(
        &mut self,
        id: Option<u64>,
        buffers: [Span<'_>; N],
    ) -> Status {
        let Prebuilt { request, sges } = &mut *self.prebuilt;
        for (sge, buffer) in sges.iter_mut().zip(buffers) {
            *sge = buffer.sge();
        }
        if let Some(id) = id {
            request.wr_id = id;
        }
        // SAFETY: the queue is open, and `Buffer` vouches for the memory until the completion.
        Status(unsafe { (self.post)(self.raw, request, &mut self.refused) })
    }

    /// Posts any number of buffers.
    pub fn post(&mut self, wr_id: u64, buffers: &[Span<'_>]) -> Status {
        let mut sges = arrayvec::ArrayVec::<_, MAX_SGES>::new();
        buffers.iter().for_each(|buffer| sges.push(buffer.sge()));
        let (sg_list, num_sge) = (sges.as_mut_ptr(), sges.len() as i32);
        let mut request = sys::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge };
        // SAFETY: as in `post_prepared`.
        Status(unsafe { (self.post)(self.raw, &mut request, &mut self.refused) })
    }
}

/// Blocks that stay on a receive queue. Each has its own request, and those that are to be posted
/// again are chained, so a batch of packets costs one call and one doorbell.
#[derive(Default)]
pub struct BlockReceives {
    /// `None` where there is no such queue, and so no block.
    poster: Option<RecvPoster>,
    slots: Vec<Stable<Slot>>,
    chain: Option<NonNull<sys::ibv_recv_wr>>,
}

#[repr(C)]
struct Slot {
    request: sys::ibv_recv_wr,
    sge: sys::ibv_sge,
    /// `None` while it is lent.
    block: Option<Block>,
}

impl Slot {
    #[inline(always)]
    fn join(&mut self, chain: &mut Option<NonNull<sys::ibv_recv_wr>>) {
        self.request.next = chain.map_or(ptr::null_mut(), NonNull::as_ptr);
        *chain = Some(NonNull::from(&mut self.request));
    }
}

impl BlockReceives {
    pub fn new(poster: RecvPoster) -> Self {
        Self { poster: Some(poster), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Adds a block to the chain. Its `wr_id` is `base` plus its index.
    pub fn add(&mut self, block: Block, base: u64) -> Result<()> {
        self.slots.try_reserve(1)?;
        let request =
            sys::ibv_recv_wr { wr_id: base + self.len() as u64, num_sge: 1, ..Default::default() };
        let mut slot = Stable::new(Slot { request, sge: block.span().sge(), block: Some(block) });
        slot.request.sg_list = &raw mut slot.sge;
        slot.join(&mut self.chain);
        self.slots.push(slot);
        Ok(())
    }

    /// A block that has completed.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.slots.get(index)?.block.as_deref()
    }

    /// Shows `read` a block that has completed, and chains it unless that gives `None`.
    #[inline(always)]
    pub fn recycle(&mut self, index: usize, read: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
        let slot = &mut **self.slots.get_mut(index)?;
        read(slot.block.as_ref()?)?;
        slot.join(&mut self.chain);
        Some(())
    }

    /// Lends a block that has completed.
    #[inline(always)]
    pub fn lend(&mut self, index: usize) -> Option<Block> {
        self.slots.get_mut(index)?.block.take()
    }

    /// Takes a lent block back, and chains it if it is to be posted `again`.
    #[inline(always)]
    pub fn take_back(&mut self, index: usize, block: Block, again: bool) {
        let slot = &mut *self.slots[index];
        assert!(slot.sge.addr == block.as_ptr() as u64, "the block is from this slot");
        slot.block.get_or_insert(block);
        if again {
            slot.join(&mut self.chain);
        }
    }

    #[inline(always)]
    pub fn post_chain(&mut self) -> Status {
        let (Some(first), Some(poster)) = (self.chain.take(), &mut self.poster) else {
            return Status(0);
        };
        // SAFETY: the queue is open, and the requests and their blocks are this value's.
        Status(unsafe { (poster.post)(poster.raw, first.as_ptr(), &mut poster.refused) })
    }
}

#[cfg(test)]
impl RecvPoster {
    /// A queue that takes every request, and completes none.
    pub fn accepting() -> Self {
        extern "C" fn post(
            _: *mut (),
            _: *mut sys::ibv_recv_wr,
            _: *mut *mut sys::ibv_recv_wr,
        ) -> i32 {
            0
        }
        Self::new(ptr::null_mut(), Some(post), Arc::new(())).unwrap()
    }
}
