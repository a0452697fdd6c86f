//! Shutting an endpoint down and closing it, so that every operation gets its completion.
//!
//! Some devices drop a destroyed QP's unpolled completions, and shared receive buffers with them.
//! So the QP is drained, flushed and polled dry first. Each wait is bounded.

use std::time::{Duration, Instant};

use super::Endpoint;
use super::enable::Live;
use crate::addr::UdAddr;
use crate::domain::LastWqe;
use crate::error::Result;
use crate::log::log;
use crate::verbs::send::{Remote, Verb};

/// How long sends get to reach the peer.
const DRAIN: Duration = Duration::from_secs(2);
/// How long the device gets to flush a QP in the error state.
const FLUSH: Duration = Duration::from_millis(500);
/// How long a device that may never raise `IBV_EVENT_QP_LAST_WQE_REACHED` gets to, once.
const FIRST_LAST_WQE: Duration = Duration::from_millis(100);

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
        let drained = self.wait(DRAIN, || {
            if !self.link.is_open() || live.tx.is_drained(|| marker(live)) {
                return true;
            }
            // A peer that has gone acknowledges nothing, and only the EQ learns that early.
            live.eq.as_ref().inspect(|eq| eq.pump());
            false
        });
        if !drained {
            log!(
                FI_LOG_WARN,
                FI_LOG_EP_CTRL,
                "cancelling sends that the peer did not take in {DRAIN:?}"
            );
        }
        self.link.shut_down();
        self.wait(FLUSH, || live.tx.is_drained(|| marker(live)) && live.rx.is_drained(|| None));
        if live.srx.is_some() {
            self.await_last_wqe();
        }
        live.tx.cancel();
        live.rx.cancel();
    }

    fn await_last_wqe(&self) {
        let known = *self.domain.last_wqe.lock();
        let limit = match known {
            LastWqe::Untried => FIRST_LAST_WQE,
            LastWqe::Raised => FLUSH,
            LastWqe::NeverRaised => Duration::ZERO,
        };
        self.domain.monitor.read();
        if self.wait(limit, || self.link.last_wqe_reached()) {
            *self.domain.last_wqe.lock() = LastWqe::Raised;
        } else if known == LastWqe::Untried {
            *self.domain.last_wqe.lock() = LastWqe::NeverRaised;
        }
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
    let route = datagram.av.acquire(&address).ok()?;
    datagram.av.release(&address);
    Some(Verb::SendTo(route))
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
