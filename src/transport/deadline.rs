//! How long closing waits. Each wait is bounded, and so is the sum of any run of them.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The time that sends get to reach the peer.
pub static DRAIN: CloseDeadline = CloseDeadline::new(Duration::from_secs(2));
/// The time that the device gets to flush a QP in the error state.
pub static FLUSH: CloseDeadline = CloseDeadline::new(Duration::from_millis(500));

/// A time limit that shrinks to a quarter each time it is missed, so that a thousand stalled peers
/// do not take it each. It is whole again once it has not been missed for a while.
pub struct CloseDeadline {
    pub whole: Duration,
    /// When it was last missed, and what is left of it.
    shortened: Mutex<Option<(Instant, Duration)>>,
}

impl CloseDeadline {
    /// Time for many round trips, in which a live peer shows some progress.
    const LEAST: Duration = Duration::from_millis(2);
    const MEMORY: Duration = Duration::from_secs(2);

    const fn new(whole: Duration) -> Self {
        Self { whole, shortened: Mutex::new(None) }
    }

    /// How long to wait with no sign of progress.
    pub fn limit(&self, now: Instant) -> Duration {
        let recent = self.shortened.lock().filter(|(when, _)| now - *when < Self::MEMORY);
        recent.map_or(self.whole, |(_, left)| left)
    }

    /// Notes a wait that was given up. Only one that took its whole `limit` shortens the next.
    pub fn missed(&self, now: Instant, limit: Duration, waited: Duration) {
        let left = if waited < limit { limit } else { (limit / 4).max(Self::LEAST) };
        *self.shortened.lock() = Some((now, left));
    }
}

/// Whether a device raises `IBV_EVENT_QP_LAST_WQE_REACHED`, as far as is known. Older Soft-RoCE
/// does not, and does not say so.
#[derive(Default)]
pub struct LastWqeDeadline(Mutex<Option<bool>>);

impl LastWqeDeadline {
    /// Has `wait` wait for the event, and say whether it came.
    pub fn wait(&self, wait: impl FnOnce(Duration) -> bool) {
        let known = *self.0.lock();
        let limit = match known {
            Some(true) => FLUSH.limit(Instant::now()),
            None => Duration::from_millis(100),
            // Long enough to learn better, if the first one was only late.
            Some(false) => Duration::from_millis(1),
        };
        let came = wait(limit);
        if !came && known == Some(true) {
            FLUSH.missed(Instant::now(), limit, limit);
        }
        *self.0.lock() = Some(came || known == Some(true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_missed_deadlines_is_short_and_then_forgotten() {
        let deadline = CloseDeadline::new(Duration::from_secs(2));
        let start = Instant::now();
        let mut now = start;
        for _ in 0..100 {
            let limit = deadline.limit(now);
            now += limit;
            deadline.missed(now, limit, limit);
        }
        assert!(now - start < Duration::from_secs(3));
        assert_eq!(deadline.limit(now), CloseDeadline::LEAST);
        assert_eq!(deadline.limit(now + CloseDeadline::MEMORY), deadline.whole);
    }
}
