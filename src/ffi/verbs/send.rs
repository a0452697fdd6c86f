//! Building and posting send work requests, one at a time or chained.

use std::ptr;
use std::sync::Arc;

use super::Status;
use super::address_handle::Route;
use super::buffer::{Buffer, MAX_SGES, Span};
use super::qp::{QKEY, Qp};
use crate::base::alloc::try_boxed_slice;
use crate::base::error::{Error, Result};
use crate::base::stable::Stable;
use crate::ffi::sys;

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
pub enum Verb {
    Send,
    SendTo(Route),
    Write(Remote),
    Read(Remote),
    FetchAdd { target: Remote, add: u64 },
    CompareSwap { target: Remote, compare: u64, swap: u64 },
}

impl Verb {
    /// Whether the local buffers are read, as opposed to written.
    #[inline(always)]
    pub fn is_outbound(self) -> bool {
        matches!(self, Self::Send | Self::SendTo(_) | Self::Write(_))
    }

    #[inline(always)]
    fn fill_target(self, request: &mut sys::ibv_send_wr) {
        let mut atomic = |target: Remote, compare_add, swap| {
            request.wr.atomic.remote_addr = target.address;
            request.wr.atomic.rkey = target.key;
            request.wr.atomic.compare_add = compare_add;
            request.wr.atomic.swap = swap;
        };
        match self {
            Self::Send => {}
            Self::FetchAdd { target, add } => atomic(target, add, 0),
            Self::CompareSwap { target, compare, swap } => atomic(target, compare, swap),
            Self::SendTo(route) => {
                request.wr.ud.ah = route.handle as *mut _;
                request.wr.ud.remote_qpn = route.qpn;
                request.wr.ud.remote_qkey = QKEY;
            }
            Self::Write(remote) | Self::Read(remote) => {
                request.wr.rdma.remote_addr = remote.address;
                request.wr.rdma.rkey = remote.key;
            }
        }
    }
}

/// A work request, less its buffers.
#[derive(Clone, Copy)]
pub struct Work {
    pub id: u64,
    pub verb: Verb,
    pub immediate: Option<u32>,
    /// `IBV_SEND_*`.
    pub flags: u32,
}

impl Work {
    /// Writes just the fields that the driver reads for this verb.
    #[inline(always)]
    fn fill(self, request: &mut sys::ibv_send_wr) {
        self.fill_header(request);
        self.verb.fill_target(request);
    }

    #[inline(always)]
    fn fill_header(self, request: &mut sys::ibv_send_wr) {
        let with = |plain, immediate| if self.immediate.is_some() { immediate } else { plain };
        request.wr_id = self.id;
        request.send_flags = self.flags;
        if let Some(immediate) = self.immediate {
            request.__bindgen_anon_1.imm_data = immediate.to_be();
        }
        request.opcode = match self.verb {
            Verb::Send | Verb::SendTo(_) => with(sys::IBV_WR_SEND, sys::IBV_WR_SEND_WITH_IMM),
            Verb::Write(_) => with(sys::IBV_WR_RDMA_WRITE, sys::IBV_WR_RDMA_WRITE_WITH_IMM),
            Verb::Read(_) => sys::IBV_WR_RDMA_READ,
            Verb::FetchAdd { .. } => sys::IBV_WR_ATOMIC_FETCH_AND_ADD,
            Verb::CompareSwap { .. } => sys::IBV_WR_ATOMIC_CMP_AND_SWP,
        };
    }
}

type PostSend = unsafe extern "C" fn(
    *mut sys::ibv_qp,
    *mut sys::ibv_send_wr,
    *mut *mut sys::ibv_send_wr,
) -> i32;

/// The send side of a QP.
pub struct SendPoster {
    raw: *mut sys::ibv_qp,
    post: PostSend,
    refused: *mut sys::ibv_send_wr,
    _qp: Option<Arc<Qp>>,
}

/// A work request whose list already points at its one entry. Any number of QPs can share it.
pub struct Prebuilt(Stable<SendWr>);

impl Prebuilt {
    pub fn new() -> Self {
        let mut whole = Stable::new(SendWr::default());
        let SendWr { request, sge } = &mut *whole;
        (request.sg_list, request.num_sge) = (sge, 1);
        Self(whole)
    }

    /// The `wr_id` that it was last posted with.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.0.request.wr_id
    }

    /// Takes the target of a post that may yet be declined, so that no register need hold that.
    #[inline(always)]
    pub fn aim(&mut self, verb: Verb) -> Aimed<'_> {
        verb.fill_target(&mut self.0.request);
        Aimed(self, verb)
    }

    /// Takes a buffer, which is not empty.
    #[inline(always)]
    pub fn load(&mut self, buffer: Span<'_>) -> Loaded<'_> {
        self.0.sge = buffer.sge();
        Loaded(&mut self.0)
    }
}

/// A prebuilt request that has the target of its verb.
pub struct Aimed<'a>(&'a mut Prebuilt, Verb);

/// A prebuilt request that has its buffer.
pub struct Loaded<'a>(&'a mut SendWr);

#[repr(C)]
#[derive(Default)]
struct SendWr {
    request: sys::ibv_send_wr,
    sge: sys::ibv_sge,
}

/// A send of inline data in two parts. Any number of QPs can share it.
pub struct PrebuiltInline(Stable<InlineWr>);

#[repr(C)]
#[derive(Default)]
struct InlineWr {
    request: sys::ibv_send_wr,
    sges: [sys::ibv_sge; 2],
    refused: *mut sys::ibv_send_wr,
}

impl PrebuiltInline {
    pub fn new() -> Self {
        let mut whole = Stable::new(InlineWr::default());
        whole.request.sg_list = whole.sges.as_mut_ptr();
        Self(whole)
    }
}

thread_safe!(SendPoster, Prebuilt, PrebuiltInline, Chain);

impl SendPoster {
    pub fn new(qp: &Arc<Qp>) -> Result<Self> {
        // SAFETY: the QP and its context are open.
        let post = unsafe { (*(*qp.raw()).context).ops.post_send }.ok_or(Error::NOSYS)?;
        Ok(Self { raw: qp.raw(), post, refused: ptr::null_mut(), _qp: Some(Arc::clone(qp)) })
    }

    /// A queue that takes every request, and completes none.
    #[cfg(test)]
    pub fn accepting() -> Self {
        extern "C" fn post(
            _: *mut sys::ibv_qp,
            _: *mut sys::ibv_send_wr,
            _: *mut *mut sys::ibv_send_wr,
        ) -> i32 {
            0
        }
        Self { raw: ptr::null_mut(), post, refused: ptr::null_mut(), _qp: None }
    }

    #[inline(always)]
    pub fn post_one(&mut self, Loaded(whole): Loaded<'_>, work: Work) -> Status {
        let request = &mut whole.request;
        work.fill(request);
        // SAFETY: the QP is open, and `Buffer` vouches for the memory until the completion.
        Status(unsafe { (self.post)(self.raw, request, &mut self.refused) })
    }

    /// [`Self::post_one`] with the verb that the request was aimed for.
    #[inline(always)]
    pub fn post_aimed(
        &mut self,
        Aimed(prebuilt, verb): Aimed<'_>,
        buffer: Buffer,
        work: Work,
    ) -> Status {
        let request = &mut prebuilt.load(buffer).0.request;
        Work { verb, ..work }.fill_header(request);
        // SAFETY: as in `post_one`.
        Status(unsafe { (self.post)(self.raw, request, &mut self.refused) })
    }

    /// Has the driver copy `head`, which is not empty, and then `tail`.
    #[inline(always)]
    pub fn post_inline(
        &mut self,
        prebuilt: &mut PrebuiltInline,
        work: Work,
        head: &[u8],
        tail: Span<'_>,
    ) -> Status {
        let InlineWr { request, sges, refused } = &mut *prebuilt.0;
        *sges = [Span::of(head).sge(), tail.sge()];
        request.num_sge = 1 + i32::from(tail.len() > 0);
        Work { flags: work.flags | sys::IBV_SEND_INLINE, ..work }.fill(request);
        // SAFETY: the QP is open, and the driver is done with the memory when it returns.
        Status(unsafe { (self.post)(self.raw, request, refused) })
    }

    /// Posts any number of buffers.
    pub fn post(&mut self, work: Work, buffers: &[Span<'_>]) -> Status {
        let mut sges = arrayvec::ArrayVec::<_, MAX_SGES>::new();
        buffers.iter().for_each(|buffer| sges.push(buffer.sge()));
        let (sg_list, num_sge) = (sges.as_mut_ptr(), sges.len() as i32);
        let mut request = sys::ibv_send_wr { sg_list, num_sge, ..Default::default() };
        work.fill(&mut request);
        // SAFETY: as in `post_one`.
        Status(unsafe { (self.post)(self.raw, &mut request, &mut self.refused) })
    }

    /// Posts a chain with one doorbell, and empties it. On failure, also says how many requests at
    /// its end the device did not take.
    pub fn post_chain(&mut self, chain: &mut Chain) -> std::result::Result<(), (Status, usize)> {
        let len = chain.requests.len();
        let (first, mut sges) = (chain.requests.as_mut_ptr(), chain.sges.as_mut_ptr());
        let mut refused = first;
        // SAFETY: every pointer stays within the chain's vectors, which hold `len` requests and
        // their entries, in order. The rest is as in `post_one`.
        let status = unsafe {
            for index in 0..len {
                let request = first.add(index);
                (*request).next = if index + 1 < len { request.add(1) } else { ptr::null_mut() };
                (*request).sg_list = sges;
                sges = sges.add((*request).num_sge as usize);
            }
            if len == 0 { 0 } else { (self.post)(self.raw, first, &mut refused) }
        };
        chain.requests.clear();
        chain.sges.clear();
        // A driver that blames no request in particular has taken none that will complete.
        let offset = (refused as usize).wrapping_sub(first as usize);
        let taken = Some(offset / size_of::<sys::ibv_send_wr>()).filter(|&taken| taken < len);
        if status == 0 { Ok(()) } else { Err((Status(status), len - taken.unwrap_or(0))) }
    }
}

/// Work requests held back for one doorbell.
pub struct Chain {
    requests: Vec<sys::ibv_send_wr>,
    sges: Vec<sys::ibv_sge>,
    /// `inline` bytes for each request, for data that the program may reuse at once.
    copies: Box<[u8]>,
    inline: usize,
}

impl Chain {
    const LIMIT: usize = 64;

    pub fn new(inline: usize) -> Result<Self> {
        let copies = try_boxed_slice(Self::LIMIT * inline, |_| 0)?;
        Ok(Self { requests: Vec::new(), sges: Vec::new(), copies, inline })
    }

    pub fn is_full(&self) -> bool {
        self.requests.len() >= Self::LIMIT
    }

    /// Makes room for the requests and the buffers of one more operation.
    pub fn reserve(&mut self, requests: usize, buffers: usize) -> Result<()> {
        self.requests.try_reserve(requests)?;
        Ok(self.sges.try_reserve(buffers + requests)?)
    }

    /// [`Self::push`] for one buffer, unless that takes memory or would make the chain full.
    #[inline(always)]
    pub fn try_push(&mut self, work: Work, buffer: Buffer) -> Option<()> {
        let place = Some(self.requests.len()).filter(|place| place + 1 < Self::LIMIT)?;
        let inline = work.flags & sys::IBV_SEND_INLINE != 0;
        let sge = if inline { self.copy(place, &[buffer])? } else { buffer.sge() };
        let (sge_place, request_place) = (
            self.sges.spare_capacity_mut().first_mut()?,
            self.requests.spare_capacity_mut().first_mut()?,
        );
        sge_place.write(sge);
        let request = request_place.write(sys::ibv_send_wr::default());
        request.num_sge = 1;
        work.fill(request);
        // SAFETY: the next element of each has just been written.
        unsafe {
            self.sges.set_len(self.sges.len() + 1);
            self.requests.set_len(place + 1);
        }
        Some(())
    }

    /// Copies inline data for the request at `place`, if that is within the limit.
    #[inline(always)]
    fn copy(&mut self, place: usize, buffers: &[Span<'_>]) -> Option<sys::ibv_sge> {
        let space = self.copies.get_mut(place * self.inline..)?.get_mut(..self.inline)?;
        // SAFETY: the space is this request's alone until the chain has been posted.
        let space = unsafe { Buffer::new(space.as_mut_ptr() as usize, space.len(), 0) };
        Some(space.gather(buffers).sge())
    }

    /// Adds a request. Inline data is copied now, and only fits a chain that is not full.
    pub fn push(&mut self, work: Work, buffers: &[Span<'_>]) {
        let before = self.sges.len();
        if work.flags & sys::IBV_SEND_INLINE != 0 && !buffers.is_empty() {
            let copy = self.copy(self.requests.len(), buffers).expect("the chain is not full");
            self.sges.push(copy);
        } else {
            self.sges.extend(buffers.iter().map(|buffer| buffer.sge()));
        }
        let num_sge = (self.sges.len() - before) as i32;
        let mut request = sys::ibv_send_wr { num_sge, ..Default::default() };
        work.fill(&mut request);
        self.requests.push(request);
    }
}
