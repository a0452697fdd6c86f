//! How long the closing of a domain's endpoints waits, given how earlier waits ended.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long sends get to reach the peer.
const DRAIN: Duration = Duration::from_secs(2);
/// The same just after a drain has timed out, so that a thousand stalled peers do not take that each.
const SHORT_DRAIN: Duration = Duration::from_millis(200);
/// How long the device gets to flush a QP in the error state.
pub const FLUSH: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Patience {
    timed_out: Mutex<Option<Instant>>,
    /// Whether the device raises `IBV_EVENT_QP_LAST_WQE_REACHED`. Older Soft-RoCE does not.
    raises_last_wqe: Mutex<Option<bool>>,
}

impl Patience {
    pub fn for_sends(&self) -> Duration {
        let recent = self.timed_out.lock().is_some_and(|when| when.elapsed() < DRAIN);
        if recent { SHORT_DRAIN } else { DRAIN }
    }

    pub fn sends_timed_out(&self) {
        *self.timed_out.lock() = Some(Instant::now());
    }

    /// Has `wait` wait for the event, and say whether it came.
    pub fn last_wqe(&self, wait: impl FnOnce(Duration) -> bool) {
        let known = *self.raises_last_wqe.lock();
        let came = wait(match known {
            Some(true) => FLUSH,
            None => Duration::from_millis(100),
            // Long enough to learn better, if the first one was only late.
            Some(false) => Duration::from_millis(1),
        });
        *self.raises_last_wqe.lock() = Some(came || known == Some(true));
    }
}
