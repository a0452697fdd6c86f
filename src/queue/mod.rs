//! Work queues: what has been posted and not yet completed, and how the next post is built.

pub mod landing;
pub mod recv;
pub mod ring;
pub mod send;

use crate::error::Error;
use crate::log::refuse;

/// A `wr_id`: the work queue's place in its CQ's table, and the operation's key in that queue.
#[derive(Clone, Copy)]
pub struct WorkId(pub u64);

impl WorkId {
    /// The place of a shared receive queue, which has none: it feeds the QPs of many CQs.
    pub const SHARED: u32 = u32::MAX;

    #[inline(always)]
    pub fn new(place: u32, key: u32) -> Self {
        Self(u64::from(place) << 32 | u64::from(key))
    }

    #[inline(always)]
    pub fn place(self) -> u32 {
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

/// The queue had room by our count, so trying again would not help: this is never `FI_EAGAIN`.
#[cold]
fn refused_by_device(error: Error) -> Error {
    let code = if error == Error::AGAIN { Error::IO } else { error };
    refuse!(FI_LOG_EP_DATA, code, "the device refused a work request: {error}")
}
