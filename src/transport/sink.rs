//! What listeners and connections report, and to whom.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::channel::EventChannel;
use super::listener::ConnectionRequest;
use crate::base::error::{Error, Result};
use crate::proto::private_data::MAX_DATA;

/// What a peer gave to connect, accept or reject, without its frame.
pub type ConnectionData = ArrayVec<u8, MAX_DATA>;

pub fn connection_data(bytes: &[u8]) -> ConnectionData {
    bytes.iter().copied().take(MAX_DATA).collect()
}

/// A connection reports `Failed`, or `Connected` and then at most one `Shutdown`. A listener
/// reports each `Request`, and `Failed` if its device goes or its address moves.
pub enum Report {
    Request(Box<ConnectionRequest>),
    Connected(ConnectionData),
    Shutdown,
    Failed(Failure),
}

/// An EQ, or the mailbox of an RDM endpoint. `context` is the owner's name for whatever reports.
pub trait Sink: Send + Sync {
    /// Where rdma_cm's events arrive, which decides who advances the handshake.
    fn channel(&self) -> Result<Arc<EventChannel>>;

    /// Any thread may call it, under the reporter's lock. So it only queues the report.
    fn report(&self, context: usize, report: Report);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub error: Error,
    pub cause: Cause,
    /// The data of a rejection.
    pub data: ConnectionData,
    /// No address or route was found, so the peer was never asked.
    pub unresolved: bool,
}

impl Failure {
    /// A call into the kernel that failed.
    pub fn system(error: Error) -> Self {
        Self { error, cause: Cause(error.number()), data: ConnectionData::new(), unresolved: false }
    }

    /// From the status of an rdma_cm event.
    pub fn of_status(status: i32) -> Self {
        let error = if status < 0 { Error::new(status) } else { Error::CONNABORTED };
        Self { cause: Cause(status.wrapping_neg()), ..Self::system(error) }
    }
}

/// An error entry's `prov_errno`, with stock's values: a positive `errno`, or the negated reason of
/// an InfiniBand CM rejection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause(pub i32);

impl Cause {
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
