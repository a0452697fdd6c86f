//! Turns C's arguments, structures and handles into Rust's, and guards each call against a panic.

pub mod args;
pub mod control;
pub mod entry;
pub mod handle;
pub mod info;
pub mod malloc;
pub mod nic;
pub mod output;
pub mod pointers;
pub mod unsupported;
pub mod wait;
