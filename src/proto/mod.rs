//! Formats and state machines. They do no I/O and read no clock, so they test with seeded randomness.

#![forbid(unsafe_code)]

pub mod addr;
pub mod connection;
pub mod names;
pub mod private_data;
pub mod rdm;
