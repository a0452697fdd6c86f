//! The accounting of a send queue: what is outstanding, and which operations a completion ends.
//!
//! An operation may take several requests. The last carries its context, and inherits the first
//! failure among them, so that the operation gets one entry.

use super::ring::Ring;
use crate::transport::completion::{Completion, Failure};

/// What is remembered of a request until it completes.
#[derive(Clone, Copy, Default)]
pub struct SendSlot {
    context: usize,
    /// From the low end: 16 bits of completion flags, 8 of marks, the status and the vendor's
    /// error. One store writes them all.
    bits: u64,
}

impl SendSlot {
    /// Success is owed no entry. The usual request has no marks.
    pub const UNWANTED: u64 = 1 << 16;
    pub const UNSIGNALLED: u64 = 1 << 17;
    /// It came from one of the `fi_inject` calls.
    pub const INJECTED: u64 = 1 << 18;
    /// The next request belongs to the same operation.
    pub const LEADING: u64 = 1 << 19;
    const COMPLETED: u64 = 1 << 20;
    const OUTCOME: u64 = !0 << 24;

    /// `bits` are completion flags and marks. Requests that concern no program have no flags.
    #[inline(always)]
    pub fn new(context: usize, bits: u64) -> Self {
        Self { context, bits }
    }

    #[inline(always)]
    pub fn has(&self, bits: u64) -> bool {
        self.bits & bits != 0
    }

    #[inline(always)]
    pub fn completion(&self) -> Completion {
        Completion::new(self.context, self.bits & 0xffff)
    }

    /// Whether it is a usual request, whose `bits` are only its completion flags.
    #[inline(always)]
    pub fn is_unmarked(&self) -> bool {
        self.bits <= 0xffff
    }

    /// What the device has said against its operation.
    pub fn failure(&self) -> Option<Failure> {
        let (status, vendor_error) = ((self.bits >> 24) as u8, (self.bits >> 32) as u32);
        (status != 0).then(|| Failure::of_status(status.into(), vendor_error, false))
    }
}

impl Ring<SendSlot> {
    /// Records a completion. If the device keeps `order`, all earlier requests are over too, and
    /// were unsignalled successes. Otherwise every request is signalled, and waits for its turn.
    pub fn complete(&mut self, sequence: u32, status: u32, vendor_error: u32, order: bool) {
        let Some(slot) = self.get_mut(sequence) else { return };
        slot.bits |= SendSlot::COMPLETED;
        if status != 0 && !slot.has(SendSlot::OUTCOME) {
            slot.bits |= u64::from(status.min(0xff)) << 24 | u64::from(vendor_error) << 32;
        }
        if order {
            self.retire(sequence.wrapping_sub(1));
        }
    }

    /// Retires the oldest request if it has completed, or with `regardless` in any case.
    pub fn take_oldest(&mut self, regardless: bool) -> Option<SendSlot> {
        let (sequence, &slot) =
            self.oldest().filter(|(_, slot)| regardless || slot.is_completed())?;
        self.retire_oldest();
        if slot.has(SendSlot::LEADING)
            && slot.has(SendSlot::OUTCOME)
            && let Some(next) = self.get_mut(sequence.wrapping_add(1))
        {
            next.bits = next.bits & !SendSlot::OUTCOME | slot.bits & SendSlot::OUTCOME;
        }
        Some(slot)
    }

    /// Retires everything, if nothing that is outstanding would complete on success.
    pub fn forget_unsignalled(&mut self) {
        if self.iter().all(|slot| slot.has(SendSlot::UNSIGNALLED)) {
            while self.pop().is_some() {}
        }
    }

    /// Whether only a further completion can tell what became of the newest operation.
    pub fn ends_unsignalled(&self) -> bool {
        self.newest().is_some_and(|slot| slot.has(SendSlot::UNSIGNALLED))
    }
}

impl SendSlot {
    pub fn is_completed(&self) -> bool {
        self.has(Self::COMPLETED)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::error::Error;
    use crate::ffi::sys::{FI_SEND, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR};

    const UNSIGNALLED: u64 = SendSlot::UNSIGNALLED;

    /// A ring of requests whose contexts count from zero, and the number of the first.
    fn ring_of(marks: &[u64]) -> (Ring<SendSlot>, u32) {
        let mut ring = Ring::new(64, 64).unwrap();
        marks.iter().enumerate().for_each(|(at, &bits)| ring.push(SendSlot::new(at, bits)));
        let first = ring.tail();
        (ring, first)
    }

    fn retired(ring: &mut Ring<SendSlot>) -> Vec<(usize, Option<Error>)> {
        let slots = std::iter::from_fn(|| ring.take_oldest(false));
        slots.map(|slot| (slot.context, slot.failure().map(|failure| failure.error))).collect()
    }

    #[test]
    fn an_ordered_completion_retires_the_unsignalled_before_it() {
        let (mut ring, first) = ring_of(&[UNSIGNALLED, UNSIGNALLED, 0, UNSIGNALLED]);
        ring.complete(first + 2, 0, 0, true);
        assert_eq!(retired(&mut ring), [(2, None)]);
        assert!(ring.len() == 1 && ring.ends_unsignalled());
        ring.complete(first + 2, 0, 0, true);
        assert_eq!((retired(&mut ring), ring.len()), (vec![], 1));
    }

    #[test]
    fn an_operation_fails_as_its_first_failed_request_did() {
        for order in [[0, 1], [1, 0]] {
            let (mut ring, first) = ring_of(&[SendSlot::LEADING, FI_SEND]);
            let mut last = None;
            for at in order {
                let status = [IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR][at as usize];
                ring.complete(first + at, status, 7, false);
                last = retired(&mut ring).pop();
            }
            assert_eq!(last, Some((1, Some(Error::ACCES))));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn completions_in_any_order_retire_each_request_once_and_in_turn(
            order in Just((0..20_u32).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let (mut ring, first) = ring_of(&[0; 20]);
            let mut seen = Vec::new();
            for at in order {
                ring.complete(first + at, 0, 0, false);
                seen.extend(retired(&mut ring));
            }
            prop_assert!(seen.into_iter().eq((0..20).map(|context| (context, None))));
        }
    }
}
