//! Posting on an endpoint: all that the fast path, which runs on a handle's lanes, leaves to it.

use super::{EarlyReceive, Enabled, Endpoint, Service};
use crate::base::alloc::try_boxed_slice;
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::base::log::refuse;
use crate::ep::flags::require_flags;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::buffer::Buffer;
use crate::object::cq::in_use;
use crate::transport::poller::chains_are_held;
use crate::transport::queue;
use crate::transport::queue::recv::{self, Posted};
use crate::transport::queue::transmit::Transmit;

impl<S: Service> Endpoint<S> {
    /// Follow it with [`Self::end_batch`], unless it succeeds and has `FI_MORE`.
    pub fn send(
        &self,
        threading: Level,
        transmit: Transmit,
        destination: fi_addr_t,
        buffers: &[Buffer],
    ) -> Result<()> {
        let enabled = self.enabled()?;
        // rxm hands its own program's flags down unfiltered.
        if !self.domain.under_rxm() {
            require_flags(transmit.flags)?;
        }
        if !enabled.sends {
            return Err(no_cq("FI_TRANSMIT"));
        }
        if !self.connection.is_open() {
            self.domain.monitor.require_working()?;
            return Err(match self.connection.has_ended() {
                true => refuse!(
                    FI_LOG_EP_DATA,
                    Error::NOTCONN,
                    "the endpoint was shut down or has failed: close it"
                ),
                false => refuse!(
                    FI_LOG_EP_DATA,
                    Error::OPBADSTATE,
                    "not connected: wait for FI_CONNECTED"
                ),
            });
        }
        if buffers.iter().any(|buffer| buffer.len() > 0 && !buffer.has_key()) {
            self.fence_copy(threading, transmit.flags)?;
        }
        let probe =
            enabled.probe_memory.as_deref().and_then(|memory| self.connection.probe(Some(memory)));
        enabled.tx.send(
            threading,
            enabled.service.address(transmit, destination)?,
            buffers,
            probe.as_ref(),
        )
    }

    /// Comes before the CPU takes the data of an operation with `flags`. Behind a fence an earlier
    /// read may yet bring that data, and it is `FI_EAGAIN` until then.
    pub fn fence_copy(&self, threading: Level, flags: u64) -> Result<()> {
        let may_wait = flags & sys::FI_INJECT == 0 && !S::DATAGRAMS;
        match self.if_enabled().filter(|_| may_wait && self.connection.is_open()) {
            Some(Enabled { tx, service, .. }) => {
                service.marker().map_or(Ok(()), |marker| tx.await_reads(threading, flags, marker))
            }
            None => Ok(()),
        }
    }

    /// Sends off what `FI_MORE` has held, here or on any other endpoint.
    pub fn end_batch(&self, threading: Level) {
        if chains_are_held() {
            match self.if_enabled() {
                Some(enabled) => enabled.tx.end_batch(threading),
                None => in_use::end_batch(&self.domain, threading),
            }
        }
    }

    /// Follows a receive on the fast path, unless that succeeds on a connection that has not ended.
    pub fn finish_recv(&self, threading: Level, posted: Posted) -> Result<()> {
        if posted.is_err() {
            self.connection.check_qp();
        }
        if self.connection.has_ended() {
            let unposted = posted.err().map(|(_, context)| context);
            return self.cancel_late(self.enabled()?, threading, unposted);
        }
        posted.or_else(|(status, _)| queue::accepted(status))
    }

    /// On a shared receive context, this posts to the context.
    pub fn recv(
        &self,
        threading: Level,
        buffers: &[Buffer],
        context: usize,
        flags: u64,
    ) -> Result<()> {
        require_flags(flags)?;
        if self.if_enabled().is_none()
            && let Some(setup) = self.setup.lock().as_deref_mut()
        {
            if let Some(srx) = &setup.bindings.srx {
                return srx.recv(threading, buffers, context, flags);
            }
            let usable = recv::usable(buffers, setup.prefixed && S::DATAGRAMS)?;
            if self.limits.caps & sys::FI_RECV == 0 && setup.bindings.rx.cq.is_none() {
                return Err(no_cq("FI_RECV"));
            }
            if setup.early_receives.len() >= setup.rx_size as usize {
                return Err(Error::AGAIN);
            }
            setup.early_receives.try_reserve(1)?;
            let buffers = try_boxed_slice(usable.len(), |index| usable[index])?;
            setup.early_receives.push(EarlyReceive { buffers, context, flags });
            return Ok(());
        }
        self.post_receive(self.enabled()?, threading, buffers, context, flags)
    }

    pub(super) fn post_receive(
        &self,
        enabled: &Enabled<S>,
        threading: Level,
        buffers: &[Buffer],
        context: usize,
        flags: u64,
    ) -> Result<()> {
        if let Some(srx) = &enabled.srx {
            return srx.recv(threading, buffers, context, flags);
        }
        if !enabled.receives {
            return Err(no_cq("FI_RECV"));
        }
        recv::usable(buffers, false)?;
        let posted = match self.connection.has_ended() {
            true => self.domain.monitor.require_working().map(|()| Err(Error::NOTCONN))?,
            false => enabled.rx.recv(threading, buffers, context, flags),
        };
        if posted.is_err_and(|error| error != Error::AGAIN) {
            self.connection.check_qp();
        }
        // Checked after the post too, so that a receive cannot slip in behind the flush.
        match self.connection.has_ended() {
            true => self.cancel_late(enabled, threading, posted.is_err().then_some(context)),
            false => posted,
        }
    }

    /// rxm takes a refused receive for fatal, so one that comes after the connection's end is
    /// accepted and cancelled. Some drivers would not flush it, and some leave it `unposted`.
    fn cancel_late(
        &self,
        enabled: &Enabled<S>,
        threading: Level,
        unposted: Option<usize>,
    ) -> Result<()> {
        if enabled.rx.is_waiting(threading) {
            // Whether or not this fails, the device will fill none of them.
            let _ = self.connection.flush_again();
            enabled.rx.cancel(threading);
        }
        unposted.map_or(Ok(()), |context| enabled.rx.cancel_late_receive(threading, context))
    }

    pub fn rx_iov_limit(&self) -> usize {
        let srx = self.if_enabled().and_then(|enabled| enabled.srx.as_ref());
        srx.map_or(self.limits.rx_iov_limit.into(), |srx| srx.iov_limit)
    }

    pub fn tx_size_left(&self, threading: Level) -> Result<usize> {
        Ok(self.enabled()?.tx.left(threading))
    }

    pub fn rx_size_left(&self, threading: Level) -> Result<usize> {
        let Enabled { rx, srx, .. } = self.enabled()?;
        Ok(srx.as_ref().map_or_else(|| rx.left(threading), |srx| srx.left(threading)))
    }
}

fn no_cq(flag: &str) -> Error {
    refuse!(FI_LOG_EP_DATA, Error::NOCQ, "the endpoint has no CQ bound for {flag}")
}
