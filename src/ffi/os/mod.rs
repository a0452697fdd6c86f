//! Thin wrappers over system calls and the C library.

pub mod cancel;
pub mod fork;
pub mod host;
pub mod memory;
pub mod poll;
pub mod wait;
pub mod worker;
