//! Shutting an endpoint down and closing it, so that every operation gets its completion.
//!
//! Some devices drop a destroyed QP's unpolled completions, and shared receive buffers with them.
//! So the QP is drained, flushed and polled dry first. Each wait is bounded.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use super::Endpoint;
use super::enable::Live;
use crate::base::error::Result;
use crate::base::log::log;
use crate::ffi::verbs::send::{Remote, Verb};
use crate::proto::addr::UdAddr;
use crate::transport::patience::FLUSH;

/// The highest unicast QP number, which no device gets as far as handing out.
const NOBODY: u32 = UdAddr::MULTICAST_QPN - 1;

impl Endpoint {
    /// `fi_shutdown`. The entries of what it cancels are written before it returns.
    pub fn shut_down(&self) -> Result<()> {
        self.link.require_started()?;
        self.quiesce();
        Ok(())
    }

    fn quiesce(&self) {
        let Some(live) = self.live.get() else { return self.link.shut_down() };
        let marker = LazyCell::new(|| marker(live));
        let sent = || live.tx.is_drained(live.tx.needs_marker().then(|| *marker).flatten());
        let patience = &self.domain.patience;

        let limit = patience.for_sends();
        let drained = self.wait(limit, || {
            if !self.link.is_open() || sent() {
                return true;
            }
            // A peer that has gone acknowledges nothing, and only the EQ learns that early.
            self.link.dispatch();
            false
        });
        if !drained {
            patience.sends_timed_out();
            log!(
                FI_LOG_WARN,
                FI_LOG_EP_CTRL,
                "cancelling sends that the peer did not take in {limit:?}"
            );
        }

        self.link.shut_down();
        if !self.wait(FLUSH, || sent() && live.rx.is_drained(None)) {
            // An iWARP QP was left to close in its own time. Nothing more can be done if this fails.
            let _ = self.link.flush_again();
        }
        if live.srx.is_some() {
            self.domain.monitor.read();
            patience.last_wqe(|limit| self.wait(limit, || self.link.last_wqe_reached()));
        }
        live.tx.cancel();
        live.rx.cancel();
    }

    /// Polls until `done`, or until the device has failed. False if the time ran out.
    fn wait(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        while !self.domain.monitor.failed() && !done() {
            let waited = start.elapsed();
            if waited >= limit {
                return false;
            }
            // Most waits are over in microseconds; a long one should not burn a core.
            if waited > Duration::from_micros(100) {
                std::thread::sleep((waited / 4).min(Duration::from_millis(5)));
            }
            self.domain.monitor.read();
        }
        true
    }
}

/// An empty operation that the peer never notices: a write of nothing, or a datagram to nobody.
fn marker(live: &Live) -> Option<Verb> {
    let Some(datagram) = &live.datagram else {
        return Some(Verb::Write(Remote { address: 0, key: 0 }));
    };
    let address = UdAddr { qpn: NOBODY, ..datagram.name };
    Some(Verb::SendTo(datagram.av.lease(&address).ok()?.route))
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.quiesce();
        self.link.close();
        if let Some(live) = self.live.take() {
            live.tx.vacate();
            live.rx.vacate();
        }
    }
}
