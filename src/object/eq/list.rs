//! Entries in order of their serial numbers, with room set aside for those that are still to come.

use std::collections::VecDeque;

use crate::base::alloc::sparing_growth;
use crate::base::error::Result;

pub struct List<T> {
    /// One that was withdrawn leaves a gap, so that closing many endpoints does not move the rest
    /// each time. The first is never a gap.
    entries: VecDeque<(u64, Option<T>)>,
    gaps: usize,
    /// How many more entries fit for certain, without an allocation.
    reserved: usize,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), gaps: 0, reserved: 0 }
    }
}

impl<T> List<T> {
    pub fn first_serial(&self) -> Option<u64> {
        self.entries.front().map(|entry| entry.0)
    }

    pub fn front(&mut self) -> Option<&mut T> {
        self.entries.front_mut()?.1.as_mut()
    }

    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        let (len, needed) = (self.entries.len(), self.entries.len() + self.reserved + entries);
        self.entries.try_reserve_exact(sparing_growth(self.entries.capacity(), needed) - len)?;
        self.reserved += entries;
        Ok(())
    }

    pub fn release(&mut self, entries: usize) {
        self.reserved -= entries;
        self.tidy();
    }

    /// Uses up one reserved entry. `serial` is the highest yet.
    pub fn push(&mut self, serial: u64, entry: T) {
        self.reserved -= 1;
        self.entries.push_back((serial, Some(entry)));
    }

    pub fn pop(&mut self) {
        self.entries.pop_front();
        self.tidy();
    }

    /// Drops an entry, unless it has been read.
    pub fn withdraw(&mut self, serial: u64) {
        if let Ok(index) = self.entries.binary_search_by_key(&serial, |entry| entry.0) {
            self.gaps += usize::from(self.entries[index].1.take().is_some());
            self.tidy();
        }
    }

    /// Takes out every entry that `matches`, the oldest first.
    pub fn withdraw_where(&mut self, matches: impl Fn(&T) -> bool, mut take: impl FnMut(T)) {
        for (_, entry) in &mut self.entries {
            if let Some(entry) = entry.take_if(|entry| matches(entry)) {
                self.gaps += 1;
                take(entry);
            }
        }
        self.tidy();
    }

    fn tidy(&mut self) {
        while self.entries.pop_front_if(|entry| entry.1.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.entries.len() / 2 {
            self.entries.retain(|entry| entry.1.is_some());
            self.gaps = 0;
        }
        let needed = self.entries.len() + self.reserved + 4;
        if self.entries.capacity() > 4 * needed {
            self.entries.shrink_to(2 * needed);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_behaves_as_a_list_and_keeps_its_reserve(steps in vec((0..6, 1..9_usize), 0..200)) {
            let (mut queue, mut model) = (List::default(), VecDeque::<(u64, usize)>::new());
            queue.reserve(20).unwrap();
            for ((step, fid), newest) in steps.into_iter().zip(1_u64..) {
                match step {
                    0 => (queue.pop(), model.pop_front()).0,
                    1 => {
                        let serial = newest.saturating_sub(fid as u64);
                        queue.withdraw(serial);
                        model.retain(|entry| entry.0 != serial);
                    }
                    2 => {
                        queue.withdraw_where(|&other| other == fid, drop);
                        model.retain(|entry| entry.1 != fid);
                    }
                    _ => {
                        queue.reserve(1).unwrap();
                        queue.push(newest, fid);
                        model.push_back((newest, fid));
                    }
                }
                prop_assert_eq!(queue.front().copied(), model.front().map(|it| it.1));
                prop_assert!(queue.entries.len() <= 2 * model.len());
                prop_assert!(queue.entries.capacity() >= queue.entries.len() + 20);
            }
        }
    }
}
