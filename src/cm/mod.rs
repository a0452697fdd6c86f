//! Connection management that needs no device: the states of a connection, and its private data.

pub mod state;
pub mod wire;
