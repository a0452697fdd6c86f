//! The host's devices: their ports, what each can do, their asynchronous events, and the name service.

pub mod abilities;
pub mod events;
pub mod inventory;
pub mod names;
pub mod nic;
pub mod port;
pub mod scan;
