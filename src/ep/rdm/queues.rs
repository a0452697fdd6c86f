//! What an endpoint has on the device: its CQs, its receives, and a QP for each connection.
//!
//! Receives are shared by all connections if the device has shared receive queues and retries a send
//! that finds none. Otherwise each QP has a few, and credits guard them. That is decided here.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::base::alloc::try_box;
use crate::base::error::Result;
use crate::ffi::sys;
use crate::ffi::verbs::buffer::Arena;
use crate::ffi::verbs::cq::{CompletionChannel, CqPoll, DeviceCq, Wc};
use crate::ffi::verbs::pool;
use crate::ffi::verbs::qp::{Qp, QpParts, Srq};
use crate::ffi::verbs::recv::{BlockReceives, RecvPoster};
use crate::ffi::verbs::send::SendPoster;
use crate::object::domain::Domain;
use crate::proto::rdm::credits::Credits;
use crate::proto::rdm::wire::HEADER_LEN;
use crate::proto::rdm::wire::IOV_LIMIT;
use crate::transport::connection as cm;
use crate::transport::poller::devices::{CqPlan, CqReservation, DeviceCqs};

/// The depth of a send queue. Drivers add one and round up to a power of two.
pub const SEND_DEPTH: u32 = 63;
/// The inline data to ask for: what a 128-byte work request holds, and every driver grants.
pub const INLINE_LEN: u32 = 92;

const FIRST_SHARED_RECEIVES: usize = 32;
/// As many as rxm posts for a connection. Past that, a busy endpoint adds one for every four peers.
const BUSY_RECEIVES: usize = 128;
const MOST_SHARED_RECEIVES: usize = 511;
/// What a QP's own receives may take.
const OWN_RECEIVE_BYTES: usize = 150 << 10;
const FIRST_CQ_SIZE: u32 = 1023;

/// What a `wr_id` stands for. Its upper half is zero in a shared receive, one more than the connection
/// in a send, and that with the top bit set in a connection's own receive.
#[derive(Clone, Copy)]
pub enum WorkId {
    SharedReceive(u32),
    OwnReceive { connection: u32, index: u32 },
    Send { connection: u32, sequence: u32 },
}

impl WorkId {
    const OWN: u32 = 1 << 31;

    #[inline(always)]
    pub fn encode(self) -> u64 {
        let (high, low) = match self {
            Self::SharedReceive(index) => (0, index),
            Self::OwnReceive { connection, index } => ((connection + 1) | Self::OWN, index),
            Self::Send { connection, sequence } => (connection.wrapping_add(1), sequence),
        };
        u64::from(high) << 32 | u64::from(low)
    }

    #[inline(always)]
    pub fn is_shared_receive(id: u64) -> bool {
        id >> 32 == 0
    }

    /// The connection and the sequence number of a send. Any other id gives no connection's index.
    #[inline(always)]
    pub fn of_send(id: u64) -> (u32, u32) {
        (((id >> 32) as u32).wrapping_sub(1), id as u32)
    }

    #[inline(always)]
    pub fn decode(id: u64) -> Self {
        match ((id >> 32) as u32, id as u32) {
            (0, index) => Self::SharedReceive(index),
            (high @ ..=Self::OWN, sequence) => Self::Send { connection: high - 1, sequence },
            (high, index) => Self::OwnReceive { connection: high - Self::OWN - 1, index },
        }
    }
}

/// One attempt at a connection. Dropping it destroys the QP, after which the device touches none of
/// the buffers that were posted to it.
pub struct QueuePair {
    pub cm: Arc<cm::Connection>,
    pub sender: SendPoster,
    pub number: u32,
    pub inline: usize,
    pub qp: Arc<Qp>,
    /// After the QP, so that the buffers outlive it.
    pub receives: Option<BlockReceives>,
    /// Where its sends and its receives complete.
    cqs: [Arc<DeviceCq>; 2],
    pub probe_memory: Option<Arc<Arena>>,
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.cm.close();
    }
}

pub struct Queues {
    /// There is one, unless the device cannot make it large enough for every connection.
    cqs: DeviceCqs,
    first: CqPoll,
    srq: Option<Arc<Srq>>,
    pub shared: BlockReceives,
    /// How many shared receives have completed in a row, as far as full batches show.
    run: usize,
    /// The depth of the shared receive queue, and of a QP's own. One of them is zero.
    shared_depth: usize,
    own_depth: usize,
    buffer_size: usize,
    pub channel: Arc<CompletionChannel>,
    domain: Arc<Domain>,
}

impl Queues {
    pub fn new(domain: &Arc<Domain>, eager_limit: usize) -> Result<Self> {
        let abilities = &domain.port.abilities;
        let shares = abilities.rnr_retry && abilities.shared_queues > 0;
        let depth = |wanted: usize, used| if used { wanted.min(abilities.rx_size) } else { 0 };
        let (context, most) = (Arc::clone(domain.pd.context()), domain.device().max_cqe as u32);
        let (initial, resizes) = (FIRST_CQ_SIZE.min(most), domain.resizes_cq());
        let channel = CompletionChannel::new(&context)?;
        let mut cqs = DeviceCqs::new(CqPlan { context, initial, most, vector: 0, resizes });
        // This is never given back, so the first CQ stays the first.
        cqs.reserve(Some(&channel), CqReservation { entries: 0, shared: None })?;
        let mut queues = Self {
            first: cqs.first(),
            cqs,
            srq: None,
            shared: BlockReceives::default(),
            run: 0,
            shared_depth: depth(MOST_SHARED_RECEIVES, shares),
            own_depth: depth(BUSY_RECEIVES, !shares),
            buffer_size: eager_limit + HEADER_LEN,
            channel,
            domain: Arc::clone(domain),
        };
        if shares {
            let srq = queues.srq.insert(Srq::new(&domain.pd, queues.shared_depth as u32, 1)?);
            let mut shared = BlockReceives::new(RecvPoster::of_srq(srq)?);
            let first = FIRST_SHARED_RECEIVES.min(queues.shared_depth);
            let grown =
                grow(&mut shared, domain, WorkId::SharedReceive(0), first, queues.buffer_size);
            queues.shared = shared;
            grown?;
        }
        Ok(queues)
    }

    pub fn has_failed(&self) -> bool {
        self.domain.monitor.failed() || self.srq.as_ref().is_some_and(|srq| srq.has_failed())
    }

    /// Adds shared receives if a run of arrivals has taken most of them. It `goes_on` if the batch was
    /// full. Without the memory for more, senders only wait longer.
    pub fn follow_load(&mut self, arrivals: usize, goes_on: bool, connections: usize) {
        let (run, have) = (self.run + arrivals, self.shared.len());
        let most = (BUSY_RECEIVES + connections / 4).min(self.shared_depth);
        self.run = if goes_on { run } else { 0 };
        if run > have * 3 / 4 && have + FIRST_SHARED_RECEIVES <= most {
            let _ = grow(
                &mut self.shared,
                &self.domain,
                WorkId::SharedReceive(0),
                most.min(2 * have),
                self.buffer_size,
            );
            self.run = 0;
        }
    }

    /// Gives a QP as many receives as rxm has, for a peer that declines credits.
    pub fn provide_for_flood(&self, connection: u32, pair: &mut QueuePair) -> Result<()> {
        match &mut pair.receives {
            Some(own) if !self.domain.port.abilities.rnr_retry && own.len() < self.own_depth => {
                let first = WorkId::OwnReceive { connection, index: 0 };
                grow(own, &self.domain, first, self.own_depth, self.buffer_size)
            }
            _ => Ok(()),
        }
    }

    /// Creates a QP that is ready for the handshake, with its receives posted.
    pub fn create(&mut self, connection: u32, opening: cm::Opening) -> Result<Box<QueuePair>> {
        let [sends, receives] = self.reservations();
        let send_cq = self.cqs.reserve(Some(&self.channel), sends)?;
        let recv_cq = self.cqs.reserve(Some(&self.channel), receives);
        let cqs =
            [Arc::clone(&send_cq), recv_cq.inspect_err(|_| self.cqs.release(&send_cq, sends))?];
        self.create_on(cqs.clone(), connection, opening).inspect_err(|_| self.release(&cqs))
    }

    fn create_on(
        &self,
        cqs: [Arc<DeviceCq>; 2],
        connection: u32,
        opening: cm::Opening,
    ) -> Result<Box<QueuePair>> {
        let (domain, [send_cq, recv_cq]) = (&self.domain, cqs.clone());
        let parts = QpParts { pd: Arc::clone(&domain.pd), send_cq, recv_cq, srq: self.srq.clone() };
        let cap = sys::ibv_qp_cap {
            max_send_wr: SEND_DEPTH,
            max_recv_wr: self.own_depth as u32,
            max_send_sge: IOV_LIMIT.min(domain.port.abilities.tx_sge) as u32,
            max_recv_sge: self.srq.is_none().into(),
            max_inline_data: INLINE_LEN,
        };
        let (qp, inline) = domain.create_qp(&parts, sys::IBV_QPT_RC, cap)?;
        qp.start_connected(domain.port.number)?;
        let mut pair = QueuePair {
            cm: cm::Connection::new(&domain.monitor, opening),
            sender: SendPoster::new(&qp)?,
            number: qp.number(),
            inline: inline.min(INLINE_LEN) as usize,
            qp,
            receives: None,
            probe_memory: domain.probe_memory.get(&domain.pd)?,
            cqs,
        };
        pair.cm.offer_probe(pair.probe_memory.as_deref())?;
        if self.srq.is_none() {
            let first = WorkId::OwnReceive { connection, index: 0 };
            let own = pair.receives.insert(BlockReceives::new(RecvPoster::of_qp(&pair.qp)?));
            let count = (OWN_RECEIVE_BYTES / self.buffer_size).min(self.own_depth);
            grow(own, domain, first, count.max(Credits::MIN_RECEIVES as usize), self.buffer_size)?;
        }
        try_box(pair)
    }

    pub fn destroy(&mut self, pair: Box<QueuePair>) {
        let cqs = pair.cqs.clone();
        drop(pair);
        self.release(&cqs);
    }

    fn release(&mut self, cqs: &[Arc<DeviceCq>; 2]) {
        cqs.iter().zip(self.reservations()).for_each(|(cq, room)| self.cqs.release(cq, room));
    }

    /// The room that a QP's sends and its receives need.
    fn reservations(&self) -> [CqReservation; 2] {
        let shared = self.srq.as_ref().map(|_| NonZeroU32::MIN);
        let entries = (self.shared_depth + self.own_depth) as u32;
        [CqReservation { entries: SEND_DEPTH, shared: None }, CqReservation { entries, shared }]
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.cqs.len()
    }

    /// Fills the start of `batch` from one of the CQs, and says how far.
    #[inline(always)]
    pub fn poll(&self, cq: usize, batch: &mut [Wc]) -> Result<usize> {
        if cq == 0 { self.first.poll(batch) } else { self.cqs.get(cq).poll(batch) }.map(<[Wc]>::len)
    }

    /// Has the channel's descriptor become readable at the next completion. Poll afterwards.
    pub fn arm(&self) -> Result<()> {
        self.channel.drain();
        self.cqs.arm()
    }
}

/// Posts more buffers of `size` bytes, until there are `total`.
fn grow(
    receives: &mut BlockReceives,
    domain: &Domain,
    first: WorkId,
    total: usize,
    size: usize,
) -> Result<()> {
    let mut blocks =
        pool::blocks(&domain.pd, total - receives.len(), size, sys::IBV_ACCESS_LOCAL_WRITE)?;
    let added = blocks.try_for_each(|block| receives.add(block, first.encode()));
    receives.post_chain().result().and(added)
}
