//! The unread entries of an event queue, with room set aside for those that are still to come.

use std::collections::VecDeque;

use super::event::{Body, Event};
use crate::base::error::Result;

#[derive(Default)]
pub struct Queue {
    /// In order of their serial numbers. One that was withdrawn leaves a gap, so that closing many
    /// endpoints does not move the rest each time. The first is never a gap.
    entries: VecDeque<(u64, Option<Event>)>,
    gaps: usize,
    last_serial: u64,
    /// How many more entries fit for certain, without an allocation.
    reserved: usize,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn front(&mut self) -> Option<&mut Event> {
        self.entries.front_mut()?.1.as_mut()
    }

    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        self.entries.try_reserve(self.reserved + entries)?;
        self.reserved += entries;
        Ok(())
    }

    pub fn release(&mut self, entries: usize) {
        self.reserved -= entries;
        self.tidy();
    }

    /// Uses up one reserved entry, and gives its serial number.
    pub fn push(&mut self, fid: usize, body: Body) -> u64 {
        self.reserved -= 1;
        self.last_serial += 1;
        self.entries.push_back((self.last_serial, Some(Event { fid, body })));
        self.last_serial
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

    /// Takes out every entry of the handle `fid`, the oldest first.
    pub fn withdraw_all(&mut self, fid: usize, mut take: impl FnMut(Body)) {
        for (_, entry) in &mut self.entries {
            if let Some(event) = entry.take_if(|event| event.fid == fid) {
                self.gaps += 1;
                take(event.body);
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
            let (mut queue, mut model) = (Queue::default(), VecDeque::<(u64, usize)>::new());
            queue.reserve(20).unwrap();
            for (step, fid) in steps {
                match step {
                    0 => (queue.pop(), model.pop_front()).0,
                    1 => {
                        let serial = queue.last_serial.saturating_sub(fid as u64);
                        queue.withdraw(serial);
                        model.retain(|entry| entry.0 != serial);
                    }
                    2 => {
                        queue.withdraw_all(fid, drop);
                        model.retain(|entry| entry.1 != fid);
                    }
                    _ => {
                        queue.reserve(1).unwrap();
                        model.push_back((queue.push(fid, Body::Shutdown), fid));
                    }
                }
                prop_assert_eq!(queue.front().map(|event| event.fid), model.front().map(|it| it.1));
                prop_assert!(queue.entries.len() <= 2 * model.len());
                prop_assert!(queue.entries.capacity() >= queue.entries.len() + 20);
            }
        }
    }
}
