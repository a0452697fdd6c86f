//! What each endpoint type can be asked for on a port, and what it has where the hints are silent.

use super::{EpType, Port};
use crate::base::settings::{MAX_INJECT, MAX_IOV, Settings};
use crate::ffi::sys::*;

/// A write may overtake an earlier read, and so may a send.
const MSG_ORDER: u64 = (FI_ORDER_RAR | FI_ORDER_RMA_RAR | FI_ORDER_ATOMIC_RAR)
    | (FI_ORDER_RAW | FI_ORDER_RMA_RAW | FI_ORDER_ATOMIC_RAW)
    | (FI_ORDER_WAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_WAW)
    | (FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_SAW | FI_ORDER_SAS);
const TX_FLAGS: u64 = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE;
/// The target's CPU carries out RDM's atomics, in order with each other and with messages, while
/// its device serves reads and writes.
const ORDER_WITH_ATOMICS: u64 =
    MSG_ORDER & !(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW) | FI_ORDER_ATOMIC_WAR;

#[derive(Clone, Copy)]
pub struct Size {
    pub default: usize,
    pub most: usize,
}

/// The limits of a transmit or a receive context.
#[derive(Clone, Copy)]
pub struct ContextLimits {
    pub op_flags: u64,
    pub comp_order: u64,
    pub size: Size,
    pub iov_limit: Size,
    /// How many endpoints' contexts can be shared ones.
    pub shared: usize,
}

pub struct Limits {
    pub protocol: (u32, &'static str),
    pub max_msg_size: usize,
    pub msg_order: u64,
    /// The size up to which a read or a write follows an earlier write.
    pub ordered_size: usize,
    pub inject_size: Size,
    pub rma_iov_limit: usize,
    pub cq_data_size: usize,
    pub tx: ContextLimits,
    pub rx: ContextLimits,
}

impl Limits {
    /// For an endpoint with these capabilities and this mode of its receive context.
    pub fn new(kind: EpType, port: &Port, settings: &Settings, caps: u64, rx_mode: u64) -> Self {
        match kind {
            EpType::Msg => Self::connected(port, settings, rx_mode),
            EpType::Dgram => Self::datagram(port, settings, caps),
            EpType::Rdm => Self::reliable(port, settings, caps),
        }
    }

    fn connected(port: &Port, settings: &Settings, rx_mode: u64) -> Self {
        let device = &port.abilities;
        Self {
            protocol: match device.iwarp {
                true => (FI_PROTO_IWARP, "FI_PROTO_IWARP"),
                false => (FI_PROTO_RDMA_CM_IB_RC, "FI_PROTO_RDMA_CM_IB_RC"),
            },
            max_msg_size: port.max_msg_size,
            msg_order: MSG_ORDER,
            ordered_size: port.max_msg_size,
            inject_size: Size {
                // Above what the device inlines, each endpoint pins memory to copy injects into.
                default: settings.inline_size.or(device.inline_size).unwrap_or(256),
                most: MAX_INJECT.min(port.max_msg_size),
            },
            rma_iov_limit: 1,
            // Data that comes with an RMA write uses up a posted receive.
            cq_data_size: cq_data_size(device.immediate_data && rx_mode & FI_RX_CQ_DATA != 0),
            tx: ContextLimits {
                op_flags: TX_FLAGS | FI_DELIVERY_COMPLETE,
                comp_order: FI_ORDER_STRICT,
                size: Size { default: settings.tx_size, most: device.tx_size },
                iov_limit: Size {
                    default: settings.tx_iov_limit,
                    most: device.tx_sge.min(MAX_IOV),
                },
                shared: device.queue_pairs,
            },
            rx: ContextLimits {
                op_flags: FI_COMPLETION,
                comp_order: FI_ORDER_STRICT | FI_ORDER_DATA,
                size: Size { default: settings.rx_size, most: device.rx_size },
                iov_limit: Size {
                    default: settings.rx_iov_limit,
                    most: device.rx_sge.clamp(1, MAX_IOV),
                },
                shared: device.shared_queues,
            },
        }
    }

    fn datagram(port: &Port, settings: &Settings, caps: u64) -> Self {
        let mut limits = Self::connected(port, settings, FI_RX_CQ_DATA);
        let packet = port.max_msg_size.min(port.mtu);
        limits.protocol = (FI_PROTO_IB_UD, "FI_PROTO_IB_UD");
        (limits.max_msg_size, limits.ordered_size) = (packet, packet);
        limits.inject_size.most = MAX_INJECT.min(packet);
        limits.tx.op_flags = TX_FLAGS | caps & FI_MULTICAST;
        // A receive spends one entry on the GRH, and one on catching what does not fit.
        limits.rx.iov_limit.most = port.abilities.rx_sge.saturating_sub(2).clamp(1, MAX_IOV);
        limits
    }

    /// The defaults are those of rxm over verbs, by which programs size themselves.
    fn reliable(port: &Port, settings: &Settings, caps: u64) -> Self {
        let atomics = caps & FI_ATOMIC != 0;
        let writes = caps & FI_RMA != 0 && caps & FI_WRITE != 0;
        // The queues are in software.
        let context = ContextLimits {
            op_flags: FI_COMPLETION | FI_MULTI_RECV,
            comp_order: 0,
            size: Size { default: 2048, most: 1 << 20 },
            iov_limit: Size { default: 4, most: 4 },
            shared: 0,
        };
        Self {
            protocol: (FI_PROTO_RXM, "FI_PROTO_RXM"),
            max_msg_size: port.max_msg_size,
            msg_order: if atomics { ORDER_WITH_ATOMICS } else { MSG_ORDER },
            ordered_size: if atomics { 0 } else { port.max_msg_size },
            inject_size: Size { default: 192, most: settings.rxm_buffer_size },
            rma_iov_limit: 4,
            // A message has its data in a header, but a write needs the device to carry it.
            cq_data_size: cq_data_size(port.abilities.immediate_data || !writes),
            tx: ContextLimits {
                op_flags: TX_FLAGS | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE,
                shared: port.abilities.queue_pairs,
                ..context
            },
            rx: context,
        }
    }
}

fn cq_data_size(carried: bool) -> usize {
    if carried { size_of::<u32>() } else { 0 }
}
