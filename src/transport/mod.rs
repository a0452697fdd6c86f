//! The poller, work queues and connections. Nothing here knows a `fid`.

pub mod connection;
pub mod counter;
pub mod patience;
pub mod queue;
pub mod socket;
