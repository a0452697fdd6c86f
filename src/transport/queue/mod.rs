//! Work queues: what has been posted and not yet completed, and how the next post is built.

pub mod datagram;
pub mod recv;
pub mod ring;
pub mod send;
pub mod sent;
pub mod transmit;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::cq::Wc;

/// A work queue's index in its poller's table.
pub type QueueIndex = u32;

/// A `wr_id`: the work queue's index, and the operation's key in that queue.
#[derive(Clone, Copy)]
pub struct WorkId(pub u64);

impl WorkId {
    /// The index of a shared receive queue, which has none: it feeds the QPs of many pollers.
    pub const SHARED: QueueIndex = u32::MAX;
    /// Added to the index of a queue whose successes need more than an entry: a counter, a filter,
    /// a copy or sorting. That puts it out of the table's range, and so off the direct path.
    pub const INDIRECT: QueueIndex = 1 << 31;

    #[inline(always)]
    pub fn new(queue: QueueIndex, key: u32) -> Self {
        Self(u64::from(queue) << 32 | u64::from(key))
    }

    /// The index and the key of a completion, as two narrow loads.
    #[inline(always)]
    pub fn parts_of(wc: &Wc) -> (&QueueIndex, &u32) {
        let [first, second]: &[u32; 2] = zerocopy::transmute_ref!(&wc.wr_id);
        if cfg!(target_endian = "little") { (second, first) } else { (first, second) }
    }

    /// The index of a completion that succeeded. Success is zero, so any other status
    /// puts it out of every table's range.
    #[inline(always)]
    pub fn unless_failed(wc: &Wc, index: QueueIndex) -> u64 {
        const { assert!(sys::IBV_WC_SUCCESS == 0) };
        u64::from(wc.status) << 32 | u64::from(index)
    }

    #[inline(always)]
    pub fn queue(self) -> QueueIndex {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn key(self) -> u32 {
        self.0 as u32
    }
}

#[cold]
fn unregistered(len: usize) -> Error {
    refuse!(
        FI_LOG_EP_DATA,
        Error::INVAL,
        "{len} bytes have no descriptor: memory registration is required (FI_MR_LOCAL), so \
         register the buffer with fi_mr_reg and pass its fi_mr_desc"
    )
}

/// The result of a post. The queue had room by our count, so a refusal is never `FI_EAGAIN`.
pub fn accepted(status: Status) -> Result<()> {
    status.result().map_err(|error| {
        let code = if error == Error::AGAIN { Error::IO } else { error };
        refuse!(FI_LOG_EP_DATA, code, "the device refused a work request: {error}")
    })
}
