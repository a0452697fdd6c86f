//! Errors, logging, settings, locks and small containers, which every layer may use.

pub mod error;
pub mod lock;
pub mod log;
pub mod settings;
pub mod stable;
pub mod wrapping;
