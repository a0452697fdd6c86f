//! Calls into C: libibverbs, librdmacm, the operating system, and their generated declarations.

pub mod log;
pub mod os;
pub mod sys;
pub mod verbs;
