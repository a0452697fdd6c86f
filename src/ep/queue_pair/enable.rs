//! `fi_enable`: reserves room on the CQs, creates the QP, and sets its work queues up.

use std::sync::Arc;

use super::{Enabled, Endpoint, Retained, Service, Setup, unbound};
use crate::base::alloc::require_headroom;
use crate::base::error::{Error, Result};
use crate::base::stable::Stable;
use crate::ep::bindings::{Bindings, Direction};
use crate::ffi::sys;
use crate::ffi::verbs::buffer::Arena;
use crate::ffi::verbs::qp::{Qp, QpParts};
use crate::ffi::verbs::recv::RecvPoster;
use crate::ffi::verbs::send::SendPoster;
use crate::object::av::Lookup;
use crate::object::cq::Cq;
use crate::object::cq::handle::QueueHandle;
use crate::object::cq::owner::Owner;
use crate::object::progress::Membership;
use crate::transport::poller::devices::CqReservation;
use crate::transport::poller::table::Queue;
use crate::transport::queue::datagram::DatagramBuffers;
use crate::transport::queue::recv::RecvQueue;
use crate::transport::queue::ring::Ring;
use crate::transport::queue::send::{SendLimits, SendQueue};

const TRANSMITS: u64 = sys::FI_SEND | sys::FI_READ | sys::FI_WRITE;

/// A shared receive context is there to keep many connections small, so the send rings of its
/// endpoints start with this many slots and grow to what each turns out to need.
const FIRST_SLOTS_WHEN_SHARING: u32 = 1;

impl<S: Service> Endpoint<S> {
    pub fn enable(&self) -> Result<()> {
        let mut guard = self.setup.lock();
        let Some(setup) = guard.as_deref_mut() else { return Ok(()) };
        require_headroom()?;
        let mut _counted_cqs = Vec::new();
        let mut enabled = self.build(setup, &mut _counted_cqs)?;
        // They were checked when they were accepted, so only the device can refuse one now.
        for early in std::mem::take(&mut setup.early_receives) {
            let threading = self.domain.threading;
            if self
                .post_receive(&enabled, threading, &early.buffers, early.context, early.flags)
                .is_err()
            {
                enabled.rx.cancel_late_receive(threading, early.context).ok();
            }
        }
        let Bindings { av, stx, srx, counters, .. } = &setup.bindings;
        let keep = av.is_some()
            || stx.is_some()
            || srx.is_some() && enabled.srx.is_none()
            || !counters.is_empty()
            || !setup.lowered.is_empty();
        enabled.retained =
            guard.take().filter(|_| keep).map(|setup| Box::new(Retained { setup, _counted_cqs }));
        self.enabled.get_or_init(|| enabled);
        Ok(())
    }

    /// Its CQs join the sets of its counters through `memberships`.
    fn build(&self, setup: &Setup, memberships: &mut Vec<Membership>) -> Result<Enabled<S>> {
        let (domain, bindings) = (&self.domain, &setup.bindings);
        let abilities = &domain.port.abilities;
        let eq = bindings.eq.clone().or_else(|| domain.eq().map(|bound| bound.eq));
        S::require_bindings(bindings, eq.as_ref())?;
        let tx_cq = self.cq_for(bindings, &bindings.tx, TRANSMITS)?;
        let rx_cq = self.cq_for(bindings, &bindings.rx, sys::FI_RECV)?;
        let (sends, receives) = (tx_cq.is_some(), rx_cq.is_some());
        // A QP needs a CQ on both sides, even one that takes no work.
        let either =
            tx_cq.as_ref().or(rx_cq.as_ref()).ok_or_else(|| unbound(Error::NOCQ, "a CQ"))?;
        let (tx_cq, rx_cq) = (tx_cq.as_ref().unwrap_or(either), rx_cq.as_ref().unwrap_or(either));
        domain.monitor.require_working()?;
        let srx = bindings.srx.as_ref().filter(|_| receives);
        srx.map_or(Ok(()), |srx| srx.require_working())?;

        let tx_size = bindings.stx.as_ref().map_or(setup.tx_size, |stx| stx.size);
        let least = SendQueue::least_depth(self.limits.tx_iov_limit.into(), abilities);
        let tx_depth = if sends { tx_size.max(least) } else { 0 };
        let rx_depth = if receives && srx.is_none() { setup.rx_size } else { 0 };
        let rx_sges = domain.receive_sges(S::KIND, self.limits.rx_iov_limit.into(), false);
        let own = |entries| CqReservation { entries, shared: None };

        let tx_owner = self.owner(bindings, TRANSMITS, tx_cq, memberships)?;
        let counted = !tx_owner.counters.is_empty();
        let mut tx = QueueHandle::reserve(tx_cq, own(tx_depth), tx_owner, counted)?;

        let _receive_cq = srx.map(|srx| srx.cqs.add(Arc::clone(rx_cq) as _)).transpose()?;
        let mut rx_owner = self.owner(bindings, sys::FI_RECV, rx_cq, memberships)?;
        rx_owner.reports_all = !bindings.rx.selective;
        if let Some(av) = bindings.av.as_ref().filter(|_| self.limits.caps & sys::FI_SOURCE != 0) {
            rx_owner.sources = S::sources(self, Lookup::new(av)?);
        }
        let indirect = bindings.rx.selective
            || !rx_owner.counters.is_empty()
            || S::DATAGRAMS && DatagramBuffers::bounces_with(srx.map_or(rx_sges, |srx| srx.sges));
        let reservation = srx.map_or(own(rx_depth), |srx| srx.reservation());
        let mut rx = QueueHandle::reserve(rx_cq, reservation, rx_owner, indirect)?;

        let parts = QpParts {
            pd: Arc::clone(&domain.pd),
            send_cq: Arc::clone(&tx.device_cq),
            recv_cq: Arc::clone(&rx.device_cq),
            srq: srx.map(|srx| Arc::clone(&srx.queue.srq)),
        };
        let (qp, inline) = self.create_qp(&parts, tx_depth, rx_depth, rx_sges)?;
        let limits = SendLimits {
            depth: tx_depth,
            room: if srx.is_some() { FIRST_SLOTS_WHEN_SHARING } else { tx_depth },
            inline: inline as usize,
            inject_size: self.limits.inject_size.into(),
            max_msg_size: self.limits.max_msg_size as usize,
            selective: bindings.tx.selective,
            counted,
            device_memory: (self.limits.caps | domain.info.caps) & sys::FI_HMEM != 0,
        };
        let bounce = limits.bounce_len().map(|len| Arena::new(&domain.pd, len)).transpose()?;
        let send_queue =
            SendQueue::new(SendPoster::new(&qp)?, tx.marked_index, limits, bounce, abilities)?;
        let recv_queue = match srx {
            // At once, since a datagram can take a shared receive as soon as the QP is ready.
            Some(srx) => rx.share(&srx.queue, qp.number()).map(|()| None)?,
            None => {
                let buffers =
                    || DatagramBuffers::new(&domain.pd, rx_depth, rx_sges, setup.prefixed);
                let buffers = S::DATAGRAMS.then(buffers).transpose()?;
                let (ring, poster) = (Ring::new(rx_depth, rx_depth)?, RecvPoster::of_qp(&qp)?);
                let mut queue = RecvQueue::new(ring, poster, rx.marked_index, buffers, abilities);
                if bindings.rx.selective {
                    // It would not keep the flags.
                    queue.stop_fast_path();
                }
                let queue = Stable::new(queue);
                Some(if S::DATAGRAMS { Queue::Datagram(queue) } else { Queue::Recv(queue) })
            }
        };
        let probe_memory = domain.probe_memory.get(&domain.pd)?;
        self.connection.offer_probe(probe_memory.as_deref())?;
        let service = S::start(self, setup, &qp)?;
        let automatic = !S::DATAGRAMS && domain.info.automatic_control_progress();
        let sink = eq.as_ref().map(|eq| eq.sink(&domain.monitor, automatic)).transpose()?;
        self.connection.attach(&qp, sink, srx.is_some(), S::DATAGRAMS)?;

        // Nothing can fail from here on.
        let usual = send_queue.usual;
        tx.install(Queue::Send(Stable::new(send_queue)));
        recv_queue.into_iter().for_each(|queue| rx.install(queue));
        let srx = srx.cloned();
        Ok(Enabled {
            service,
            qp,
            tx,
            rx,
            usual,
            probe_memory,
            sends,
            receives,
            srx,
            eq,
            _receive_cq,
            retained: None,
        })
    }

    /// Also gives the most inline data that it takes.
    fn create_qp(
        &self,
        parts: &QpParts,
        tx_depth: u32,
        rx_depth: u32,
        rx_sges: usize,
    ) -> Result<(Arc<Qp>, u32)> {
        let shared = parts.srq.is_some();
        let cap = sys::ibv_qp_cap {
            max_send_wr: tx_depth.max(1),
            max_recv_wr: if shared { 0 } else { rx_depth.max(1) },
            max_send_sge: self.limits.tx_iov_limit.into(),
            max_recv_sge: if shared { 0 } else { rx_sges as u32 },
            max_inline_data: self.limits.inject_size.into(),
        };
        self.domain.create_qp(
            parts,
            if S::DATAGRAMS { sys::IBV_QPT_UD } else { sys::IBV_QPT_RC },
            cap,
        )
    }

    /// The CQ that a direction completes on: the bound one, or a private one under a counter.
    fn cq_for(
        &self,
        bindings: &Bindings,
        direction: &Direction,
        kinds: u64,
    ) -> Result<Option<Arc<Cq>>> {
        match &direction.cq {
            None if bindings.counters_of(kinds).next().is_some() => {
                Cq::private(&self.domain).map(Some)
            }
            None if self.limits.caps & kinds == sys::FI_RECV => {
                Err(unbound(Error::NOCQ, "a CQ with FI_RECV"))
            }
            None if self.limits.caps & kinds != 0 => {
                Err(unbound(Error::NOCQ, "a CQ with FI_TRANSMIT"))
            }
            cq => Ok(cq.clone()),
        }
    }

    /// The owner of the work queue for operations of `kinds`. Its counters start to drive `cq`.
    fn owner(
        &self,
        bindings: &Bindings,
        kinds: u64,
        cq: &Arc<Cq>,
        memberships: &mut Vec<Membership>,
    ) -> Result<Owner> {
        let mut owner = Owner {
            endpoint: self.connection.context(),
            connection: Some(Arc::clone(&self.connection)),
            connectionless: S::DATAGRAMS,
            hides_injects: self.domain.under_rxm() && kinds != sys::FI_RECV,
            ..Owner::default()
        };
        for (counted, counter) in bindings.counters_of(kinds) {
            memberships.push(counter.sources.add(Arc::clone(cq) as _)?);
            owner.counters.add(counted, &counter.values);
        }
        Ok(owner)
    }
}
