//! `fi_enable`: reserves room on the CQs, creates the QP, and sets its work queues up.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::multicast::Group;
use super::shared::SharedReceive;
use super::{Direction, Endpoint, Setup};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::names;
use crate::ffi::sys;
use crate::ffi::verbs::qp::{Qp, QpParts};
use crate::ffi::verbs::recv::RecvPoster;
use crate::info::EpType;
use crate::object::av::Av;
use crate::object::cq::Cq;
use crate::object::cq::lane::{Claim, Lane};
use crate::object::cq::set::Membership;
use crate::object::cq::sources::{Senders, Sources};
use crate::object::cq::table::{Owner, Queue};
use crate::object::eq::Eq;
use crate::proto::addr::UdAddr;
use crate::transport::counter::BoundCounters;
use crate::transport::queue::datagram::DatagramBuffers;
use crate::transport::queue::recv::RecvQueue;
use crate::transport::queue::ring::Ring;
use crate::transport::queue::send::{SendLimits, SendQueue};

/// The fields drop in this order: the QP must go before its lanes.
pub struct Live {
    pub datagram: Option<Box<Datagram>>,
    pub qp: Arc<Qp>,
    pub tx: Lane,
    pub rx: Lane,
    /// Whether there is a CQ or a counter to report each direction to.
    pub sends: bool,
    pub receives: bool,
    pub srx: Option<Arc<SharedReceive>>,
    pub eq: Option<Arc<Eq>>,
    _receive_cq: Option<Membership>,
    pub rare: Option<Box<Rare>>,
}

/// What few endpoints have.
pub struct Rare {
    _counted_cqs: Vec<Membership>,
    /// Kept for its options, or so that what was bound cannot be closed.
    pub(super) setup: Box<Setup>,
}

pub struct Datagram {
    pub av: Arc<Av>,
    pub name: UdAddr,
    pub groups: Mutex<Slab<Arc<Group>>>,
    _published: Option<names::Publication>,
}

pub const TRANSMITS: u64 = sys::FI_SEND | sys::FI_READ | sys::FI_WRITE;

/// A shared receive context is there to keep many connections small, so the send rings of its
/// endpoints start with this many slots and grow to what each turns out to need.
const FIRST_SLOTS_WHEN_SHARING: u32 = 1;

impl Endpoint {
    pub fn enable(&self) -> Result<()> {
        let mut guard = self.setup.lock();
        let Some(setup) = guard.as_deref() else { return Ok(()) };
        let (mut live, _counted_cqs) = self.build(setup)?;
        let only_in_setup = [
            setup.av.is_some(),
            setup.stx.is_some(),
            setup.srx.is_some() && live.srx.is_none(),
            !setup.counters.is_empty(),
            !setup.lowered.is_empty(),
        ];
        let keep = only_in_setup.contains(&true);
        live.rare =
            guard.take().filter(|_| keep).map(|setup| Box::new(Rare { setup, _counted_cqs }));
        self.live.get_or_init(|| live);
        Ok(())
    }

    /// Also gives the places of its CQs in the sets of its counters.
    fn build(&self, setup: &Setup) -> Result<(Live, Vec<Membership>)> {
        let domain = &self.domain;
        let is_datagram = self.kind == EpType::Dgram;
        let eq = setup.eq.clone().or_else(|| domain.eq().map(|bound| bound.eq));
        let missing = |error, what| refuse!(FI_LOG_EP_CTRL, error, "bind {what} before fi_enable");
        if !is_datagram && eq.is_none() {
            return Err(missing(Error::NOEQ, "an EQ"));
        }
        let tx_cq = self.cq_for(setup, &setup.tx, TRANSMITS)?;
        let rx_cq = self.cq_for(setup, &setup.rx, sys::FI_RECV)?;
        let (sends, receives) = (tx_cq.is_some(), rx_cq.is_some());
        // A QP needs a CQ on both sides, even one that takes no work.
        let either =
            tx_cq.as_ref().or(rx_cq.as_ref()).ok_or_else(|| missing(Error::NOCQ, "a CQ"))?;
        let (tx_cq, rx_cq) = (tx_cq.as_ref().unwrap_or(either), rx_cq.as_ref().unwrap_or(either));
        if is_datagram && setup.av.is_none() {
            return Err(missing(Error::NOAV, "an AV"));
        }
        domain.monitor.require_working()?;

        let srx = setup.srx.as_ref().filter(|_| receives);
        let tx_depth = if sends { setup.tx.size } else { 0 };
        let rx_depth = if receives && srx.is_none() { setup.rx.size } else { 0 };
        let own = |entries| Claim { entries, shared: None };
        let _receive_cq = srx.map(|srx| srx.cqs.add(rx_cq)).transpose()?;
        let mut memberships = Vec::new();
        let tx_owner = self.owner(setup, TRANSMITS, tx_cq, &mut memberships)?;
        let rx_owner = Owner {
            sources: self.sources(setup),
            selective: setup.rx.selective,
            ..self.owner(setup, sys::FI_RECV, rx_cq, &mut memberships)?
        };
        let rx_sges = domain.receive_sges(self.kind, self.limits.rx_iov_limit.into(), false);
        let bounces =
            is_datagram && DatagramBuffers::bounces_with(srx.map_or(rx_sges, |srx| srx.sges));
        let signal_all = !tx_owner.counters.is_empty();
        let (tx, send_cq) = Lane::reserve(tx_cq, own(tx_depth), tx_owner, false)?;
        let (mut rx, recv_cq) =
            Lane::reserve(rx_cq, srx.map_or(own(rx_depth), |srx| srx.claim()), rx_owner, bounces)?;

        let srq = srx.map(|srx| Arc::clone(&srx.srq));
        let parts = QpParts { pd: Arc::clone(&domain.pd), send_cq, recv_cq, srq };
        let (qp, inline) = self.start_qp(&parts, tx_depth, rx_depth, rx_sges)?;

        let limits = SendLimits {
            depth: tx_depth,
            room: if srx.is_some() { FIRST_SLOTS_WHEN_SHARING } else { tx_depth },
            inline: inline as usize,
            inject_size: self.limits.inject_size.into(),
            max_msg_size: self.limits.max_msg_size as usize,
            selective: setup.tx.selective,
            signal_all,
        };
        let send_queue = SendQueue::new(&domain.pd, &qp, tx.marked_place(), limits)?;
        let recv_queue = match srx {
            // At once, since a datagram can take a shared receive as soon as the QP is ready.
            Some(srx) => {
                rx.share(&srx.queue, qp.number());
                None
            }
            None => {
                let landing =
                    || DatagramBuffers::new(&domain.pd, rx_depth, rx_sges, setup.prefixed);
                let landing = is_datagram.then(landing).transpose()?;
                let ring = Ring::new(rx_depth, rx_depth);
                let queue =
                    RecvQueue::new(ring, RecvPoster::of_qp(&qp)?, rx.marked_place(), landing);
                Some(if is_datagram { Queue::Datagram(queue) } else { Queue::Recv(queue) })
            }
        };
        let av = setup.av.as_ref().filter(|_| is_datagram);
        let datagram = av.map(|av| self.publish(av, &qp, setup.service)).transpose()?;
        if is_datagram {
            qp.open_to_datagrams()?;
        }
        let automatic = !is_datagram && domain.info.automatic_control_progress();
        let sink = eq.as_ref().map(|eq| eq.sink(&domain.monitor, automatic)).transpose()?;
        self.link.attach(&qp, sink, srx.is_some(), is_datagram)?;

        // Nothing can fail from here on.
        tx.install(Queue::Send(send_queue));
        recv_queue.into_iter().for_each(|queue| rx.install(queue));
        let srx = srx.cloned();
        Ok((
            Live { datagram, qp, tx, rx, sends, receives, srx, eq, _receive_cq, rare: None },
            memberships,
        ))
    }

    fn start_qp(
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
        let (is_datagram, port) = (self.kind == EpType::Dgram, self.domain.port.number);
        let (qp, inline) = self.domain.create_qp(
            parts,
            if is_datagram { sys::IBV_QPT_UD } else { sys::IBV_QPT_RC },
            cap,
        )?;
        if is_datagram { qp.start_datagram(port) } else { qp.start_connected(port) }
            .map(|()| (qp, inline))
    }

    /// The CQ that a direction completes on: the bound one, or a private one under a counter.
    fn cq_for(&self, setup: &Setup, direction: &Direction, kinds: u64) -> Result<Option<Arc<Cq>>> {
        let counted = setup.counters.iter().any(|(counts, _)| counts & kinds != 0);
        match &direction.cq {
            None if counted => Cq::private(&self.domain).map(Some),
            None if direction.needed => {
                let flag = if kinds == sys::FI_RECV { "FI_RECV" } else { "FI_TRANSMIT" };
                Err(refuse!(FI_LOG_EP_CTRL, Error::NOCQ, "bind a CQ with {flag} before fi_enable"))
            }
            cq => Ok(cq.clone()),
        }
    }

    /// The owner of the work queue for operations of `kinds`. Its counters start to follow `cq`.
    fn owner(
        &self,
        setup: &Setup,
        kinds: u64,
        cq: &Arc<Cq>,
        memberships: &mut Vec<Membership>,
    ) -> Result<Owner> {
        let mut counters = BoundCounters::default();
        for (counts, counter) in setup.counters.iter().filter(|(counts, _)| counts & kinds != 0) {
            memberships.push(counter.cqs.add(cq)?);
            counters.add(counts & kinds, &counter.values);
        }
        Ok(Owner {
            link: Arc::clone(&self.link),
            counters,
            sources: Sources::Unasked,
            selective: false,
            connectionless: self.kind == EpType::Dgram,
        })
    }

    fn sources(&self, setup: &Setup) -> Sources {
        let Some(av) = setup.av.clone().filter(|_| self.limits.caps & sys::FI_SOURCE != 0) else {
            return Sources::Unasked;
        };
        av.start_index();
        match self.kind {
            EpType::Msg => Sources::of_peer(av),
            EpType::Dgram => {
                let strict = self.limits.caps & sys::FI_SOURCE_ERR != 0;
                Sources::Senders(Senders { av, ethernet: self.domain.port.ethernet, strict })
            }
        }
    }

    /// Names a datagram endpoint, and claims its service if it has one.
    fn publish(&self, av: &Arc<Av>, qp: &Qp, service: u16) -> Result<Box<Datagram>> {
        let name = UdAddr { qpn: qp.number(), ..self.domain.port.datagram_address(service) };
        let _published = (service != 0).then(|| names::claim(name)).transpose()?;
        Ok(Box::new(Datagram { av: Arc::clone(av), name, groups: Mutex::default(), _published }))
    }
}
