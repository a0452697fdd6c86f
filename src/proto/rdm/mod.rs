//! The native RDM endpoint's logic.

#[allow(dead_code)]
pub mod atomic;
