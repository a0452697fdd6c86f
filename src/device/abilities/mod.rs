//! What a device can do. It is decided here alone, and the rest of the provider asks here.

use crate::ffi::sys;
use crate::ffi::verbs::Context;

/// What follows from a device's attributes and its transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// Connections are iWARP streams, and not InfiniBand or RoCE queue pairs.
    pub iwarp: bool,
    pub atomics: bool,
    pub multicast: bool,
    pub queue_pairs: usize,
    pub completion_queues: usize,
    pub shared_queues: usize,
    pub regions: usize,
    pub tx_size: usize,
    pub rx_size: usize,
    pub tx_sge: usize,
    pub rx_sge: usize,
}

impl Abilities {
    pub fn of(context: &Context) -> Self {
        let attr = context.attr();
        let count = |limit: i32| usize::try_from(limit).unwrap_or(0);
        // A receive queue may be shared or not, and a device with no shared ones reports zero.
        let either = |own, shared| count(if shared > 0 { i32::min(own, shared) } else { own });
        // The completions of a whole queue must fit one device CQ.
        let depth = attr.max_qp_wr.min(attr.max_cqe);
        let read_sge = if context.is_iwarp() { attr.max_sge_rd } else { 0 };
        Self {
            iwarp: context.is_iwarp(),
            atomics: attr.atomic_cap != sys::IBV_ATOMIC_NONE,
            multicast: attr.max_mcast_grp > 0,
            queue_pairs: count(attr.max_qp),
            completion_queues: count(attr.max_cq),
            shared_queues: count(attr.max_srq),
            regions: count(attr.max_mr),
            tx_size: count(depth),
            rx_size: either(depth, attr.max_srq_wr),
            tx_sge: either(attr.max_sge, read_sge),
            rx_sge: either(attr.max_sge, attr.max_srq_sge),
        }
    }
}
