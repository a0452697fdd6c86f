//! The slots of a work queue that completes in order, indexed by a wrapping sequence number.

use crate::base::error::{Error, Result};
use crate::base::wrapping::WrappingArray;

pub struct Ring<T> {
    slots: WrappingArray<T>,
    /// The sequence number of the next operation.
    head: u32,
    /// The first sequence number for which there is no room yet.
    limit: u32,
    /// How many operations fit without growing.
    room: u32,
    /// One more than that: the way from the last that was retired to `limit`.
    reach: u32,
    depth: u32,
}

impl<T: Copy + Default> Ring<T> {
    /// Sequence numbers start just short of wrapping, so that every longer run proves that they can.
    const FIRST: u32 = 0_u32.wrapping_sub(256);

    /// A ring for `depth` operations, with memory for `room` of them at first.
    pub fn new(depth: u32, room: u32) -> Result<Self> {
        let room = room.min(depth);
        let slots = WrappingArray::new(room)?;
        let (head, limit) = (Self::FIRST, Self::FIRST.wrapping_add(room));
        Ok(Self { slots, head, limit, room, reach: room + 1, depth })
    }

    /// The sequence number of the oldest operation that has not been retired.
    #[inline(always)]
    pub fn tail(&self) -> u32 {
        self.limit.wrapping_sub(self.room)
    }

    pub fn len(&self) -> u32 {
        self.head.wrapping_sub(self.tail())
    }

    /// How many more operations the work queue takes.
    pub fn left(&self) -> u32 {
        self.depth - self.len()
    }

    /// The sequence number that `push` would use, unless the ring is full or must grow first.
    #[inline(always)]
    pub fn next(&self) -> Option<u32> {
        (self.head != self.limit).then_some(self.head)
    }

    /// Makes room for `count` more, and gives the number of the first.
    pub fn make_room(&mut self, count: u32) -> Result<u32> {
        let needed = self.len() + count;
        if needed > self.depth {
            return Err(Error::AGAIN);
        }
        if needed > self.room {
            let mut grown = Self::new(self.depth, needed.next_power_of_two())?;
            (grown.head, grown.limit) = (self.tail(), self.tail().wrapping_add(grown.room));
            while let Some(slot) = self.pop() {
                grown.push(slot);
            }
            *self = grown;
        }
        Ok(self.head)
    }

    /// The slot that `next` stands for. Filling it has no effect until `advance`.
    #[inline(always)]
    pub fn vacant(&mut self) -> Option<(u32, &mut T)> {
        let sequence = self.next()?;
        Some((sequence, &mut self.slots[sequence]))
    }

    /// Records the operation in the vacant slot.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.head = self.head.wrapping_add(1);
    }

    /// Records an operation under the number that `next` gave.
    #[inline(always)]
    pub fn push(&mut self, slot: T) {
        let sequence = self.head;
        self.advance();
        self.slots[sequence] = slot;
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<(u32, &T)> {
        let tail = self.tail();
        (self.head != tail).then(|| (tail, &self.slots[tail]))
    }

    /// The slot of an operation that is known to be outstanding.
    #[inline(always)]
    pub fn slot(&self, sequence: u32) -> &T {
        &self.slots[sequence]
    }

    pub fn get(&self, sequence: u32) -> Option<&T> {
        let outstanding = sequence.wrapping_sub(self.tail()) < self.len();
        outstanding.then(|| &self.slots[sequence])
    }

    pub fn get_mut(&mut self, sequence: u32) -> Option<&mut T> {
        self.get(sequence)?;
        Some(&mut self.slots[sequence])
    }

    /// What is outstanding, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len()).map(|offset| &self.slots[self.tail().wrapping_add(offset)])
    }

    /// Retires an outstanding operation and all before it.
    #[inline(always)]
    pub fn retire(&mut self, sequence: u32) {
        self.limit = sequence.wrapping_add(self.reach);
    }

    /// Retires the operation that `oldest` gave.
    #[inline(always)]
    pub fn retire_oldest(&mut self) {
        self.limit = self.limit.wrapping_add(1);
    }

    pub fn pop(&mut self) -> Option<T> {
        let (_, &slot) = self.oldest()?;
        self.retire_oldest();
        Some(slot)
    }

    /// The sequence number of the newest operation that `matches`.
    pub fn newest_where(&self, matches: impl Fn(&T) -> bool) -> Option<u32> {
        (1..=self.len()).map(|age| self.head.wrapping_sub(age)).find(|&at| matches(&self.slots[at]))
    }

    pub fn newest(&self) -> Option<&T> {
        self.get(self.head.wrapping_sub(1))
    }

    /// Takes back the newest `count` operations, and gives them oldest first.
    #[inline(always)]
    pub fn take_back(&mut self, count: u32) -> impl Iterator<Item = T> {
        let count = count.min(self.len());
        self.head = self.head.wrapping_sub(count);
        let ring = &*self;
        (0..count).map(|offset| ring.slots[ring.head.wrapping_add(offset)])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn behaves_as_a_bounded_queue_across_the_wrap(
            depth in 0..40_u32,
            room in 0..40_u32,
            steps in vec((0..8_u8, 0..5_usize), 900),
        ) {
            let mut ring = Ring::new(depth, room).unwrap();
            let mut model = VecDeque::new();
            for (value, (step, count)) in steps.into_iter().enumerate() {
                match step {
                    0 | 1 => if let Some(&(sequence, expected)) = model.get(count) {
                        prop_assert_eq!(ring.get(sequence), Some(&expected));
                        ring.retire(sequence);
                        prop_assert_eq!(ring.get(sequence), None);
                        model.drain(..=count);
                    },
                    2 if count < 2 => {
                        let expected = model.split_off(model.len().saturating_sub(count));
                        prop_assert!(ring.take_back(count as u32).eq(expected.iter().map(|e| e.1)));
                    }
                    _ => match ring.make_room(1).ok() {
                        Some(sequence) => {
                            ring.push(value);
                            model.push_back((sequence, value));
                        }
                        None => prop_assert_eq!(model.len(), depth as usize),
                    },
                }
                prop_assert_eq!(ring.left() as usize, depth as usize - model.len());
            }
        }
    }
}
