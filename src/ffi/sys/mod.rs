//! The C interfaces of libfabric and rdma-core, as bindgen sees them.

#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]

mod fabric;
mod verbs;

pub use fabric::*;
pub use verbs::*;

// Casts and libc's limits, which bindgen cannot evaluate.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
pub const FI_ADDR_NOTAVAIL: fi_addr_t = u64::MAX;
pub const FI_SHARED_CONTEXT: usize = usize::MAX;
