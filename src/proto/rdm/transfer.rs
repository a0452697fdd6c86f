//! How a message travels, and the accounting of one that travels in segments.

use std::ops::Range;

use super::wire::{MAX_SEGMENT_LEN, Position};

/// Up to this size a message is sent without asking, as ofi_rxm sends it.
pub const SEGMENTED_LIMIT: usize = 128 << 10;

/// Above this size a buffer is registered, and not copied. A NIC's registration takes a firmware
/// command, so it pays later than a software device's. docs/performance.md has the figures.
pub fn copy_limit(software_device: bool) -> usize {
    if software_device { SEGMENTED_LIMIT } else { 1 << 20 }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Eager,
    Segmented,
    /// Segments, once the message has been matched.
    Announce,
    /// The receiver reads the buffer, which is registered for that unless it is readable already.
    Rendezvous,
}

/// What the choice of a protocol depends on.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    pub len: usize,
    pub eager_limit: usize,
    pub copy_limit: usize,
    pub native: bool,
    /// The send must not complete before it is matched, or the receiver has no room to keep it.
    pub after_match: bool,
}

impl Circumstances {
    /// `readable` says whether the peer could read the buffer as it is.
    pub fn protocol(self, readable: bool) -> Protocol {
        match self.len {
            len if len <= self.eager_limit && !self.after_match => Protocol::Eager,
            ..=SEGMENTED_LIMIT if !self.after_match => Protocol::Segmented,
            _ if !self.native => Protocol::Rendezvous,
            ..=SEGMENTED_LIMIT => Protocol::Announce,
            len if len <= self.copy_limit && !readable => Protocol::Announce,
            _ => Protocol::Rendezvous,
        }
    }

    /// What serves if the buffer cannot be registered. ofi_rxm has no other way to report a match.
    pub fn without_registration(self) -> Option<Protocol> {
        if self.native {
            Some(Protocol::Announce)
        } else {
            (!self.after_match).then_some(Protocol::Segmented)
        }
    }
}

/// How much of a message has gone, or come, in segments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segments {
    done: usize,
    len: usize,
    /// An announcement stood in for the first segment.
    announced: bool,
}

impl Segments {
    pub fn new(len: usize, announced: bool) -> Self {
        Self { done: 0, len, announced }
    }

    pub fn is_complete(&self) -> bool {
        self.done == self.len
    }

    /// The next segment to send. A message that was not announced must be longer than `eager_limit`.
    pub fn next(&self, eager_limit: usize) -> (Range<usize>, Position) {
        let end = self.done + (self.len - self.done).min(eager_limit).min(MAX_SEGMENT_LEN);
        let position = match self.done {
            0 if !self.announced => Position::First,
            _ if end == self.len => Position::Last,
            _ => Position::Middle,
        };
        (self.done..end, position)
    }

    /// Counts a segment, and gives its offset. `None` if the message cannot have such a segment.
    pub fn advance(&mut self, len: usize, position: Position) -> Option<usize> {
        let end = self.done.checked_add(len).filter(|&end| end <= self.len)?;
        let in_place = (position == Position::Last) == (end == self.len);
        in_place.then(|| std::mem::replace(&mut self.done, end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Protocol::*;
    use super::*;

    #[test]
    fn the_size_the_peer_and_the_buffer_choose_the_protocol() {
        for (len, native, after_match, readable, expected) in [
            (16_384, false, false, false, Eager),
            (16_385, true, false, true, Segmented),
            (SEGMENTED_LIMIT + 1, false, false, false, Rendezvous),
            (SEGMENTED_LIMIT + 1, true, false, false, Announce),
            (SEGMENTED_LIMIT + 1, true, false, true, Rendezvous),
            (copy_limit(false) + 1, true, false, false, Rendezvous),
            (0, true, true, true, Announce),
            (8, false, true, false, Rendezvous),
        ] {
            let circumstances = Circumstances {
                len,
                eager_limit: 16_384,
                copy_limit: copy_limit(false),
                native,
                after_match,
            };
            assert_eq!(circumstances.protocol(readable), expected, "{circumstances:?}");
        }
    }

    #[test]
    fn a_segment_must_fit_and_only_the_last_may_fill() {
        for (len, position) in [(11, Position::Last), (9, Position::Last), (10, Position::Middle)] {
            assert_eq!(Segments::new(10, true).advance(len, position), None);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn segments_cover_a_message_once_and_in_order(
            limit in 104..100_000_usize,
            excess in 1..300_000_usize,
            announced: bool,
        ) {
            let len = if announced { excess } else { limit + excess };
            let (mut segments, mut covered) = (Segments::new(len, announced), 0);
            while !segments.is_complete() {
                let (range, position) = segments.next(limit);
                prop_assert!(range.len() <= limit.min(u16::MAX.into()));
                prop_assert_eq!(position == Position::First, covered == 0 && !announced);
                prop_assert_eq!(segments.advance(range.len(), position), Some(covered));
                covered = range.end;
            }
            prop_assert_eq!(covered, len);
        }
    }
}
