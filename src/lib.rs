//! rustverbs: a libfabric provider over verbs RC and UD.

mod abi;
mod addr;
mod error;
mod info;
mod log;
mod mr;
mod names;
mod os;
mod settings;
mod sys;
mod verbs;
