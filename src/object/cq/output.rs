//! Where a read puts its entries.

use crate::transport::completion::Completion;

/// What a read gives beside each entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Nothing,
    /// The `fi_addr_t` of a receive's source.
    Source,
    /// The address of the local endpoint's handle, or zero.
    Endpoint,
}

/// Where an [`Output`] is kept while the driver polls.
pub type Parked = [usize; 2];

/// The program's buffers for one read.
pub trait Output {
    const NAMING: Naming;

    /// How many more entries fit.
    fn room(&self) -> usize;
    fn written(&self) -> usize;
    /// Runs `call` with the buffers' addresses kept in `parked`. The caller has that at hand anyway,
    /// so it need save no registers for them.
    fn parked_during<T>(&mut self, parked: &mut Parked, call: impl FnOnce() -> T) -> T;
    /// Adds an entry, and its name as `NAMING` has it.
    ///
    /// # Safety
    /// There is room.
    unsafe fn push_unchecked(&mut self, completion: Completion, name: u64);

    /// Adds as many last entries as there is room for. `name` gives that of each, by its place.
    fn finish_with(self, completions: &[Completion], name: impl Fn(usize) -> u64);

    /// Adds an entry if there is room.
    #[inline(always)]
    fn push(&mut self, completion: Completion, name: u64) {
        if self.room() > 0 {
            // SAFETY: there is room.
            unsafe { self.push_unchecked(completion, name) }
        }
    }
}
