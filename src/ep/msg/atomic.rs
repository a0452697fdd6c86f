//! Which atomic operations verbs can do: read, write, fetch-and-add and compare-and-swap, each on
//! one 64-bit value.

use crate::base::error::{Error, Result};
use crate::ffi::sys;
use crate::object::domain::Domain;

/// The size of the one element that an operation acts on.
pub const SIZE: usize = size_of::<u64>();

/// The three families of calls in fi_atomic(3).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Plain,
    Fetch,
    Compare,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

pub fn classify(domain: &Domain, family: Family, datatype: u32, op: u32) -> Result<Operation> {
    // Only a sum looks into the bits. As on stock, doubles are compared bit by bit.
    let suits = matches!(datatype, sys::FI_INT64 | sys::FI_UINT64)
        || datatype == sys::FI_DOUBLE && op != sys::FI_SUM;
    if domain.device().atomic_cap == sys::IBV_ATOMIC_NONE || !suits {
        return Err(Error::OPNOTSUPP);
    }
    match (family, op) {
        (Family::Plain, sys::FI_ATOMIC_WRITE) => Ok(Operation::Write),
        (Family::Fetch, sys::FI_ATOMIC_READ) => Ok(Operation::Read),
        (Family::Fetch, sys::FI_SUM) => Ok(Operation::FetchAdd),
        (Family::Compare, sys::FI_CSWAP) => Ok(Operation::CompareSwap),
        _ => Err(Error::OPNOTSUPP),
    }
}
