//! The protocol of `FI_EP_RDM` endpoints, which is ofi_rxm's with a few additions. docs/rdm.md
//! describes it.

pub mod atomic;
pub mod credits;
pub mod dial;
pub mod handshake;
pub mod matching;
pub mod transfer;
pub mod wire;
