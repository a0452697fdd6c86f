//! Thin wrappers over system calls and the C library.

pub mod host;
