//! Shutting an endpoint down and closing it, so that every operation gets its completion.
//!
//! Some devices drop a destroyed QP's unpolled completions, and shared receive buffers with them.
//! So the QP is drained, flushed and polled dry first. Each wait is bounded.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use super::{Enabled, Endpoint, Service};
use crate::base::error::Error;
use crate::base::lock::nap;
use crate::base::log::{alert, log};
use crate::ffi::sys;
use crate::object::cq::handle::Outstanding;
use crate::object::cq::in_use;
use crate::object::cq::writer::{CqWriter, ErrorKind};
use crate::transport::completion::{Completion, Failure};
use crate::transport::deadline::{DRAIN, FLUSH};

/// After so long, a close looks whether other peers are stalling too.
const SLOW: Duration = Duration::from_millis(20);

impl<S: Service> Endpoint<S> {
    /// Ends the QP's work. The entries of what it cancels are written before it returns.
    pub fn quiesce(&self) {
        let Some(enabled) = self.if_enabled() else { return self.connection.shut_down() };
        let Enabled { tx, rx, service, .. } = enabled;
        let marker = LazyCell::new(|| service.marker());
        self.drain(|| tx.outstanding(|| *marker));
        self.connection.shut_down();

        let flushed = || tx.outstanding(|| *marker).or_else(|| rx.outstanding(|| None)).is_none();
        let limit = FLUSH.limit(Instant::now());
        if self.wait(|waited| flushed() || waited >= limit) && !flushed() {
            FLUSH.missed(Instant::now(), limit, limit);
            // An iWARP QP was left to close in its own time. Nothing more can be done if this fails.
            let _ = self.connection.flush_again();
        }
        if enabled.srx.is_some() && self.domain.port.abilities.last_wqe_event {
            self.domain.monitor.read();
            self.domain.last_wqe.wait(|limit| {
                !self.wait(|waited| self.connection.last_wqe_reached() || waited >= limit)
                    || self.connection.last_wqe_reached()
            });
        }
        tx.cancel(self.domain.threading);
        rx.cancel(self.domain.threading);
    }

    /// Waits for the sends to reach the peer, for as long as [`DRAIN`] allows.
    fn drain(&self, outstanding: impl Fn() -> Option<Outstanding>) {
        let start = Instant::now();
        let limit = DRAIN.limit(start);
        let (mut oldest, mut moved, mut others_noted) = (None, Duration::ZERO, false);
        self.wait(|waited| {
            let Some(sends) = outstanding().filter(|_| self.connection.is_open()) else {
                return true;
            };
            if oldest.replace(sends.oldest) != Some(sends.oldest) {
                moved = waited;
            }
            // In a run of closes, the time that this peer has stalled during the others counts.
            let stalled = sends.stalled_since.filter(|_| limit < DRAIN.whole);
            let total = stalled.map_or(waited, |since| since.elapsed().max(waited));
            if total >= DRAIN.whole || waited - moved >= limit {
                DRAIN.missed(Instant::now(), limit, waited);
                let text = format_args!("cancelling sends that the peer did not take in {limit:?}");
                match self.domain.under_rxm() {
                    // Its program gets no entry for an inject, so nothing else would tell.
                    true => alert(text),
                    false => log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "{text}"),
                }
                return true;
            }
            if waited - moved >= SLOW && !std::mem::replace(&mut others_noted, true) {
                in_use::note_stalls(&self.domain);
            }
            // A peer that has gone acknowledges nothing, and only rdma_cm learns that early.
            self.connection.dispatch();
            false
        });
    }

    /// Polls until `done`, which is told how long that has taken. False if the device fails first.
    fn wait(&self, mut done: impl FnMut(Duration) -> bool) -> bool {
        let start = Instant::now();
        while !self.domain.monitor.failed() {
            let waited = start.elapsed();
            if done(waited) {
                return true;
            }
            // Most waits are over in microseconds; a long one should not burn a core.
            if waited > Duration::from_micros(100) {
                nap((waited / 4).min(Duration::from_millis(5)));
            }
            self.domain.monitor.read();
        }
        false
    }

    /// Cancels the receives of an endpoint that was never enabled.
    fn cancel_early_receives(&mut self) -> Option<()> {
        let setup = self.setup.get_mut().take().filter(|setup| !setup.early_receives.is_empty())?;
        let writer =
            CqWriter::new(setup.bindings.rx.cq.as_ref()?, self.connection.context()).ok()?;
        let failure = Failure::new(Error::CANCELED, sys::IBV_WC_WR_FLUSH_ERR);
        for early in &setup.early_receives {
            let completion = Completion::of_message(early.context, 0);
            writer.write_error(self.domain.threading, completion, failure, ErrorKind::Operation);
        }
        Some(())
    }
}

impl<S: Service> Drop for Endpoint<S> {
    fn drop(&mut self) {
        self.quiesce();
        self.connection.close();
        self.cancel_early_receives();
        if let Some(mut enabled) = self.enabled.take() {
            enabled.tx.vacate();
            enabled.rx.vacate();
        }
    }
}
