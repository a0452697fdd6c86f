//! The poller, work queues and connections. Nothing here knows a `fid`.

pub mod channel;
pub mod completion;
pub mod connection;
pub mod counter;
pub mod deadline;
pub mod listener;
pub mod mailbox;
pub mod poller;
pub mod probe;
pub mod queue;
pub mod sink;
