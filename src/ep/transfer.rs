//! Posting on an endpoint. Each `try_` call takes the common case in a few dozen instructions, and
//! leaves everything else, errors included, to its general twin.

use std::sync::atomic::Ordering::Relaxed;

use super::Endpoint;
use super::enable::Live;
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::send::Verb;
use crate::object::av;
use crate::transport::queue::send::{SendQueue, Transmit};

/// Flags that only restate what the call is. Programs pass them, and they do no harm.
const RESTATING: u64 = sys::FI_MSG
    | sys::FI_RMA
    | sys::FI_ATOMIC
    | sys::FI_SEND
    | sys::FI_RECV
    | sys::FI_READ
    | sys::FI_WRITE;

/// The flags that any post takes. Programs that keep one set for both directions pass the transmit
/// flags to receives too.
const FLAGS: u64 =
    SendQueue::PLAIN_FLAGS | sys::FI_MORE | sys::FI_FENCE | sys::FI_MULTICAST | RESTATING;

impl Endpoint {
    #[inline(always)]
    pub fn try_send<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        mut transmit: Transmit,
        destination: sys::fi_addr_t,
        buffer: Buffer,
    ) -> Option<Status> {
        let live = self.live.get()?;
        if transmit.flags & !SendQueue::PLAIN_FLAGS != 0 || !self.link.is_open() {
            return None;
        }
        if DGRAM {
            transmit.verb = Verb::SendTo(live.datagram.as_ref()?.av.route(destination)?);
        }
        live.tx.try_send(threading, transmit, buffer)
    }

    pub fn send(
        &self,
        mut transmit: Transmit,
        destination: sys::fi_addr_t,
        buffers: &[Buffer],
    ) -> Result<()> {
        let live = self.live()?;
        // rxm hands its own program's flags down unfiltered.
        if !self.domain.under_rxm() {
            require_flags(transmit.flags)?;
        }
        if !live.sends {
            return Err(unbound("FI_TRANSMIT"));
        }
        if !self.link.is_open() {
            self.domain.monitor.require_working()?;
            return Err(match self.link.has_ended() {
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
        if let Some(datagram) = &live.datagram {
            let route = datagram.av.route(destination).or_else(|| {
                transmit.class |= sys::FI_MULTICAST;
                datagram.group_route(destination)
            });
            transmit.verb = Verb::SendTo(route.ok_or_else(|| av::unknown(destination))?);
        }
        self.holding.store(live.tx.send(transmit, buffers)?, Relaxed);
        Ok(())
    }

    /// If the link has ended by the time that this has posted, call [`Self::flush_late_receives`].
    #[inline(always)]
    pub fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Status> {
        let live = self.live.get()?;
        if self.holding.load(Relaxed) {
            return None;
        }
        live.rx.try_recv::<DGRAM>(threading, buffer, context, flags)
    }

    /// On a shared receive context, this posts to the context.
    pub fn recv(&self, buffers: &[Buffer], context: usize, flags: u64) -> Result<()> {
        let live = self.live()?;
        if flags & sys::FI_MORE == 0 {
            self.release_chain();
        }
        if let Some(srx) = &live.srx {
            return srx.recv(buffers, context, flags);
        }
        require_flags(flags)?;
        if !live.receives {
            return Err(unbound("FI_RECV"));
        }
        live.rx.recv(buffers, context, flags)?;
        if self.link.has_ended() {
            self.flush_late_receives();
        }
        Ok(())
    }

    /// rxm takes a refused receive for fatal, so one that comes too late is accepted and cancelled.
    pub fn flush_late_receives(&self) {
        if self.link.flush_again().is_err() || self.domain.monitor.failed() {
            self.live.get().inspect(|live| live.rx.cancel());
        }
    }

    /// Sends off the chain that `FI_MORE` has held, if any. Every failed call must.
    pub fn release_chain(&self) {
        if let Some(live) = self.live.get().filter(|_| self.holding.load(Relaxed)) {
            self.holding.store(false, Relaxed);
            live.tx.ring_doorbell();
        }
    }

    pub fn rx_iov_limit(&self) -> usize {
        let srx = self.live.get().and_then(|live| live.srx.as_ref());
        srx.map_or(self.limits.rx_iov_limit.into(), |srx| srx.iov_limit)
    }

    pub fn tx_size_left(&self) -> Result<usize> {
        Ok(self.live()?.tx.left())
    }

    pub fn rx_size_left(&self) -> Result<usize> {
        let Live { rx, srx, .. } = self.live()?;
        Ok(srx.as_ref().map_or_else(|| rx.left(), |srx| srx.left()))
    }
}

pub fn require_flags(flags: u64) -> Result<()> {
    match flags & !FLAGS {
        0 => Ok(()),
        extra => Err(refuse!(
            FI_LOG_EP_DATA,
            Error::BADFLAGS,
            "operation flags {extra:#x} are not supported"
        )),
    }
}

fn unbound(flag: &str) -> Error {
    refuse!(FI_LOG_EP_DATA, Error::NOCQ, "the endpoint was enabled with no CQ bound for {flag}")
}
