//! The entries of an event queue.

use std::any::Any;

use crate::base::error::Error;

pub struct Event {
    /// The address of the handle that it concerns, or zero for an event of the program's.
    pub fid: usize,
    pub body: Body,
}

pub enum Body {
    /// `FI_CONNECTED` or `FI_SHUTDOWN`, with connection data.
    Connection {
        kind: u32,
        data: Vec<u8>,
    },
    /// `FI_CONNREQ`. Dropping `request` rejects it.
    Request {
        request: Box<dyn Any + Send>,
        data: Vec<u8>,
    },
    /// `FI_JOIN_COMPLETE` or `FI_MR_COMPLETE`.
    Complete {
        kind: u32,
    },
    /// What `fi_eq_write` was given.
    User {
        kind: u32,
        bytes: Vec<u8>,
    },
    Error(Failure),
}

pub struct Failure {
    pub error: Error,
    pub cause: Cause,
    /// The data of a rejection.
    pub data: Vec<u8>,
}

impl Failure {
    pub fn new(error: Error, cause: Cause) -> Self {
        Self { error, cause, data: Vec::new() }
    }

    /// A call into the kernel that failed.
    pub fn system(error: Error) -> Self {
        Self::new(error, Cause(error.number()))
    }
}

/// An error entry's `prov_errno`, with stock's values: a positive `errno`, or the negated reason of
/// an InfiniBand CM rejection.
#[derive(Clone, Copy)]
pub struct Cause(pub i32);

impl Cause {
    /// From the status of an rdma_cm event.
    pub fn of_status(status: i32) -> Self {
        Self(status.wrapping_neg())
    }

    pub fn explain(self) -> String {
        let text = match self.0 {
            0 => "the connection failed, and the kernel gave no reason",
            -4 => "connection rejected: the peer gave up waiting",
            -8 => "connection rejected: nothing listens on that address and port",
            -10 => "connection rejected: it is stale, as after a restart of the peer",
            -28 => "connection rejected by the peer's program",
            libc::ETIMEDOUT => {
                "timed out: the peer is down or unreachable, or is not reading its EQ"
            }
            libc::ENODEV => {
                "the RDMA device has failed or been removed, or does not reach that peer"
            }
            reason @ ..0 => {
                return format!(
                    "connection rejected, InfiniBand CM reason {}",
                    reason.unsigned_abs()
                );
            }
            number => return Error::new(number).to_string(),
        };
        text.to_owned()
    }
}
