//! The program's buffers for a CQ read, in each entry format and with each kind of name.

use std::ffi::c_void;

use crate::ffi::sys;
use crate::object::cq::output::{Naming, Output, Parked};
use crate::transport::completion::Completion;

/// One of the `fi_cq_*entry` structures.
pub trait Format: Sized + 'static {
    fn new(completion: Completion) -> Self;

    /// # Safety
    /// `entries` has room for them all, and does not overlap them.
    #[inline(always)]
    unsafe fn write_all(entries: *mut Self, completions: &[Completion]) {
        for (at, &completion) in completions.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { entries.add(at).write(Self::new(completion)) };
        }
    }
}

impl Format for sys::fi_cq_entry {
    #[inline(always)]
    fn new(completion: Completion) -> Self {
        Self { op_context: completion.context as *mut c_void }
    }
}

impl Format for sys::fi_cq_msg_entry {
    #[inline(always)]
    fn new(Completion { context, flags, len, .. }: Completion) -> Self {
        Self { op_context: context as *mut c_void, flags, len }
    }
}

impl Format for sys::fi_cq_data_entry {
    #[inline(always)]
    fn new(completion: Completion) -> Self {
        let sys::fi_cq_msg_entry { op_context, flags, len } = Format::new(completion);
        Self { op_context, flags, len, buf: completion.buf as *mut c_void, data: completion.data }
    }
}

impl Format for sys::fi_cq_tagged_entry {
    #[inline(always)]
    fn new(completion: Completion) -> Self {
        let sys::fi_cq_data_entry { op_context, flags, len, buf, data } = Format::new(completion);
        Self { op_context, flags, len, buf, data, tag: completion.tag }
    }

    #[inline(always)]
    unsafe fn write_all(entries: *mut Self, completions: &[Completion]) {
        const { assert!(size_of::<Self>() == size_of::<Completion>()) };
        let entries = entries.cast::<Completion>();
        // SAFETY: the caller's promise, and the two have the same fields in the same order.
        unsafe {
            match completions {
                [only] => entries.write(*only),
                _ => entries.copy_from_nonoverlapping(completions.as_ptr(), completions.len()),
            }
        }
    }
}

/// The array that a read fills beside the entries.
pub trait Names {
    type Name;
    const NAMING: Naming;

    fn convert(name: u64) -> Self::Name;
}

pub struct Nothing;
pub struct Sources;
pub struct Endpoints;

impl Names for Nothing {
    type Name = ();
    const NAMING: Naming = Naming::Nothing;

    fn convert(_: u64) {}
}

impl Names for Sources {
    type Name = sys::fi_addr_t;
    const NAMING: Naming = Naming::Source;

    fn convert(name: u64) -> Self::Name {
        name
    }
}

impl Names for Endpoints {
    type Name = *mut sys::fid_ep;
    const NAMING: Naming = Naming::Endpoint;

    fn convert(name: u64) -> Self::Name {
        name as usize as _
    }
}

pub struct Buffers<F, N: Names> {
    entry: *mut F,
    name: *mut N::Name,
    written: usize,
    total: usize,
}

impl<F, N: Names> Buffers<F, N> {
    /// `None` if either pointer is NULL.
    ///
    /// # Safety
    /// Each pointer is NULL or has room for `total` elements, while the result lives.
    #[inline(always)]
    pub unsafe fn new(entry: *mut F, total: usize, name: *mut N::Name) -> Option<Self> {
        (!entry.is_null() && !name.is_null()).then_some(Self { entry, name, written: 0, total })
    }

    /// Where the next entry and its name go.
    #[inline(always)]
    pub fn position(&self) -> (*mut F, *mut N::Name) {
        (self.entry, self.name)
    }
}

impl<F: Format, N: Names> Output for Buffers<F, N> {
    const NAMING: Naming = N::NAMING;

    #[inline(always)]
    fn room(&self) -> usize {
        self.total - self.written
    }

    #[inline(always)]
    fn written(&self) -> usize {
        self.written
    }

    #[inline(always)]
    fn parked_during<T>(&mut self, [entry, name]: &mut Parked, call: impl FnOnce() -> T) -> T {
        let named = N::NAMING != Naming::Nothing;
        *entry = self.entry as usize;
        if named {
            *name = self.name as usize;
        }
        let result = call();
        self.entry = *entry as _;
        if named {
            self.name = *name as _;
        }
        result
    }

    #[inline(always)]
    fn finish_with(self, completions: &[Completion], name: impl Fn(usize) -> u64) {
        let completions = &completions[..completions.len().min(self.room())];
        // SAFETY: both arrays have room for so many, and are the program's own.
        unsafe {
            if N::NAMING != Naming::Nothing {
                (0..completions.len()).for_each(|at| self.name.add(at).write(N::convert(name(at))));
            }
            F::write_all(self.entry, completions);
        }
    }

    #[inline(always)]
    unsafe fn push_unchecked(&mut self, completion: Completion, name: u64) {
        // SAFETY: both arrays have room, as the caller has promised.
        unsafe {
            self.entry.write(F::new(completion));
            self.name.write(N::convert(name));
            (self.entry, self.name) = (self.entry.add(1), self.name.add(1));
        }
        self.written += 1;
    }
}
