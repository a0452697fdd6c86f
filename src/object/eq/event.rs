//! The entries of an event queue.

use crate::base::error::Error;
use crate::ffi::sys;
use crate::info::Info;
use crate::transport::listener::ConnectionRequest;
use crate::transport::sink::{ConnectionData, Failure};

pub struct Event {
    /// The address of the handle that it concerns, or zero for an event of the program's.
    pub fid: usize,
    pub body: Body,
}

pub enum Body {
    Connected(ConnectionData),
    Shutdown,
    /// `FI_CONNREQ`. Dropping it rejects the request.
    Request(Box<RequestEntry>),
    /// `FI_JOIN_COMPLETE` or `FI_MR_COMPLETE`.
    Complete {
        kind: u32,
    },
    /// `FI_AV_COMPLETE` with the number that went in, or an error with the index of one that did not.
    Inserted {
        context: usize,
        data: usize,
        error: Option<Error>,
    },
    /// What `fi_eq_write` was given.
    User {
        kind: u32,
        bytes: Vec<u8>,
    },
    Error(Failure),
}

pub struct RequestEntry {
    pub data: ConnectionData,
    /// Until the program first sees the entry.
    pub unseen: Option<Box<PendingRequest>>,
    /// From then on, until the entry leaves the queue: a peek must show the same `fi_info` again.
    pub seen: Option<Box<dyn SeenRequest>>,
}

/// A connection request to a passive endpoint.
pub struct PendingRequest {
    pub request: ConnectionRequest,
    pub info: Info,
    /// Tells the requests of a closing fabric from the rest.
    pub fabric: usize,
}

/// A request that has a handle and a C `fi_info`. Dropping it frees both, unless they were given.
pub trait SeenRequest: Send {
    fn info(&mut self, give: bool) -> *mut sys::fi_info;
}
