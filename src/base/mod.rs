//! Errors, logging, settings, locks and small containers, which every layer may use.

pub mod alloc;
pub mod error;
pub mod lock;
pub mod log;
pub mod number;
pub mod settings;
pub mod slots;
pub mod stable;
pub mod wrapping;
