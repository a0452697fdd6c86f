//! The poller, work queues and connections. Nothing here knows a `fid`.

pub mod channel;
pub mod connection;
pub mod counter;
pub mod listener;
#[allow(dead_code)]
pub mod mailbox;
pub mod patience;
pub mod queue;
pub mod sink;
