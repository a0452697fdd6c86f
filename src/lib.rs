//! rustverbs: a libfabric provider over verbs RC and UD.

mod abi;
mod error;
mod log;
mod sys;
mod verbs;
