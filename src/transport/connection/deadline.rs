//! How long a connection waits for rdma_cm to answer.
//!
//! The kernel has time-outs of its own, which allow a slow server some 18 minutes. But it runs one
//! only for a message that has left the port: one that was flushed or got stuck when a link went
//! down has no answer, ever. After that, Soft-RoCE sends no further ones at all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::transport::channel::TICK;

/// Beyond the kernel's longest wait.
const LONGEST: u32 = (20 * 60 / TICK.as_secs()) as u32;
/// After the loss of a link. It leaves the kernel time to send a message three times.
const SHORT: u32 = (15 / TICK.as_secs()) as u32;

/// The count of link losses at the start of the latest exchange that was answered.
pub static RECOVERED_FROM: AtomicU64 = AtomicU64::new(0);

pub struct Deadline {
    losses_at_start: u64,
    ticks: u32,
    ticks_in_doubt: u32,
}

impl Deadline {
    /// `losses` counts the times that a port has gone down.
    pub fn new(losses: u64) -> Self {
        Self { losses_at_start: losses, ticks: 0, ticks_in_doubt: 0 }
    }

    /// Counts a tick, and says whether the time is up. It is short if a link has gone down during
    /// this wait, or before it with nothing answered since.
    pub fn tick(&mut self, losses: u64, recovered_from: &AtomicU64) -> bool {
        let in_doubt = losses > self.losses_at_start.min(recovered_from.load(Relaxed));
        self.ticks += 1;
        self.ticks_in_doubt = if in_doubt { self.ticks_in_doubt + 1 } else { 0 };
        self.ticks > LONGEST || self.ticks_in_doubt > SHORT
    }

    pub fn answered(&self, recovered_from: &AtomicU64) {
        recovered_from.fetch_max(self.losses_at_start, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(mut deadline: Deadline, losses: u64, recovered_from: &AtomicU64) -> u64 {
        (0..).take_while(|_| !deadline.tick(losses, recovered_from)).count() as u64 * TICK.as_secs()
    }

    #[test]
    fn the_wait_is_short_only_while_a_link_is_in_doubt() {
        let recovered_from = AtomicU64::new(0);
        assert_eq!(seconds(Deadline::new(0), 0, &recovered_from), 1200);
        assert_eq!(seconds(Deadline::new(1), 1, &recovered_from), 15);
        // An answer to what was sent before the loss proves nothing.
        Deadline::new(0).answered(&recovered_from);
        assert_eq!(seconds(Deadline::new(1), 1, &recovered_from), 15);
        Deadline::new(1).answered(&recovered_from);
        assert_eq!(seconds(Deadline::new(1), 1, &recovered_from), 1200);
        assert_eq!(seconds(Deadline::new(0), 1, &recovered_from), 15);
    }
}
