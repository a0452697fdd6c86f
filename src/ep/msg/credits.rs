//! rxm's flow control: a message is sent only when the peer has posted a receive for it.
//!
//! Each side starts with one credit, and is told of the peer's receives in messages that rxm sends
//! for it. The last credit is kept for those, so that the two sides cannot starve each other.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// How rxm marks its credit messages: the first in libfabric 1.x, the second in 2.x.
pub const PRIORITY: u64 = 1 << 22 | 1 << 62;

pub struct Credits {
    /// How many more messages the peer takes, plus [`Self::OFF`] until both sides have agreed.
    sendable: AtomicI64,
    /// Receives that the peer has not been told of.
    unreported: AtomicI64,
    /// So many are worth a message.
    threshold: AtomicI64,
}

impl Default for Credits {
    fn default() -> Self {
        Self { sendable: (Self::OFF + 1).into(), unreported: 0.into(), threshold: Self::OFF.into() }
    }
}

impl Credits {
    const OFF: i64 = 1 << 62;
    /// No queue is deeper, so that no count from a peer can make a sum overflow.
    const MOST: u64 = 1 << 32;

    pub fn enable(&self, threshold: u64) {
        if self.threshold.swap(threshold.clamp(1, Self::MOST) as i64, Relaxed) == Self::OFF {
            self.sendable.fetch_sub(Self::OFF, Relaxed);
            // The credit that the peer starts with stands for one of the receives.
            let _ = self
                .unreported
                .try_update(Relaxed, Relaxed, |count| (count > 1).then_some(count - 1));
        }
    }

    /// Takes a credit for a message with `flags`, if there is one.
    #[inline(always)]
    pub fn take(&self, flags: u64) -> bool {
        let kept = i64::from(flags & PRIORITY == 0);
        self.sendable.try_update(Relaxed, Relaxed, |left| (left > kept).then_some(left - 1)).is_ok()
    }

    /// Adds credits from the peer, or one that was taken in vain.
    #[inline(always)]
    pub fn add(&self, count: u64) {
        let add = |left: i64| left.checked_add(count.min(Self::MOST) as i64);
        let _ = self.sendable.try_update(Relaxed, Relaxed, add);
    }

    /// Counts receives that the peer must hear of.
    #[inline(always)]
    pub fn posted(&self, count: u64) {
        self.unreported.fetch_add(count as i64, Relaxed);
    }

    /// Takes the receives to report, if there are enough.
    #[inline(always)]
    pub fn due(&self) -> Option<u64> {
        let due = self.unreported.load(Relaxed) >= self.threshold.load(Relaxed);
        due.then(|| self.unreported.swap(0, Relaxed) as u64).filter(|&count| count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_is_allowed_as_many_messages_as_there_are_receives() {
        let (receiver, sender) = (Credits::default(), Credits::default());
        receiver.posted(8);
        assert_eq!(receiver.due(), None);
        receiver.enable(4);
        sender.add(receiver.due().unwrap());
        sender.enable(4);
        assert_eq!(std::iter::from_fn(|| sender.take(0).then_some(())).count(), 7);
        assert!(sender.take(1 << 22) && !sender.take(1 << 62));
        receiver.posted(3);
        assert_eq!(receiver.due(), None);
        receiver.posted(1);
        assert_eq!(receiver.due(), Some(4));
    }
}
