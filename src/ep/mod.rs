//! Endpoints: a folder for each type, and what they have in common.

pub mod bindings;
pub mod connect;
pub mod dgram;
pub mod flags;
pub mod msg;
pub mod queue_pair;
pub mod rdm;
pub mod shared;
pub mod sizes;
