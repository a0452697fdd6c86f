//! Allocations that fail with `FI_ENOMEM` instead of aborting the process.

use super::error::{Error, Result};

pub fn try_boxed_slice<T>(len: usize, element: impl FnMut(usize) -> T) -> Result<Box<[T]>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len)?;
    elements.extend((0..len).map(element));
    Ok(elements.into_boxed_slice())
}

pub fn try_boxed_array<T: Default, const N: usize>() -> Result<Box<[T; N]>> {
    try_boxed_slice(N, |_| T::default())?.try_into().map_err(|_| Error::NOMEM)
}

pub fn try_box<T>(value: T) -> Result<Box<T>> {
    let mut one = Vec::new();
    one.try_reserve_exact(1)?;
    one.push(value);
    // SAFETY: an array of one `T` has the layout of a `T`.
    Ok(unsafe { Box::from_raw(Box::into_raw(one.into_boxed_slice()).cast()) })
}

/// Refuses to start on a new object unless there is memory for all its small parts, which `Box`,
/// `Arc` and the like would abort for. So running out is an error, and leaves some for closing.
pub fn require_headroom() -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(48 << 10)?;
    std::hint::black_box(probe);
    Ok(())
}

/// The capacity for a list that has `capacity` and needs `needed`, if it has an element for each
/// connection. It grows by an eighth, where doubling would leave a third of its memory unused.
pub fn sparing_growth(capacity: usize, needed: usize) -> usize {
    if needed <= capacity { capacity } else { needed + needed / 8 }
}
