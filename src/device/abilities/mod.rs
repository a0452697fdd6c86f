//! What a device can do. It is decided here alone, and the rest of the provider asks here.

use std::path::Path;

use crate::base::log::log;
use crate::base::settings::Settings;
use crate::ffi::sys;
use crate::ffi::verbs::Context;

/// PCI vendors whose drivers differ in ways that no attribute or harmless trial shows.
const BROADCOM: u32 = 0x14e4;
const QLOGIC: u32 = 0x1077;
const INTEL: u32 = 0x8086;
/// mlx4 and mlx5 give the OUI or the PCI vendor, by their firmware.
const MELLANOX: [u32; 2] = [0x02c9, 0x15b3];
/// Soft-RoCE and Soft-iWARP.
const SOFTWARE: [u32; 2] = [0xff_ffff, 0x62_6d74];

/// Where a module that lends a GPU's pages to `ibv_reg_mr` shows itself.
const PEER_MEMORY_MODULES: [&str; 4] = [
    "/sys/kernel/mm/memory_peers",
    "/sys/module/nvidia_peermem",
    "/sys/module/nv_peer_mem",
    "/sys/module/ib_peer_mem",
];

/// What follows from a device's attributes and its transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// Connections are iWARP streams, and not InfiniBand or RoCE queue pairs.
    pub iwarp: bool,
    /// The kernel plays the device, so a registration only pins pages and every request costs CPU.
    pub software: bool,
    /// The highest retry count at which a send to a silent peer fails in the end.
    pub most_retries: u8,
    /// A send that finds no receive is tried again. Otherwise it ends the connection.
    pub rnr_retry: bool,
    /// The completion of a send or a write means that the peer's device has it.
    pub acknowledges: bool,
    pub immediate_data: bool,
    /// Programs can have UD queue pairs.
    pub datagrams: bool,
    /// Otherwise a send may complete before a read that was posted earlier.
    pub reads_complete_in_order: bool,
    /// The local buffer of a read must be registered with `IBV_ACCESS_REMOTE_WRITE`.
    pub read_needs_remote_write: bool,
    /// A queue pair on a shared receive queue raises `IBV_EVENT_QP_LAST_WQE_REACHED`.
    pub last_wqe_event: bool,
    /// A refused `ibv_resize_cq` leaves the CQ as it was. Only trying tells whether it is refused.
    pub may_resize_cq: bool,
    /// On entering the error state, a queue pair flushes unsignalled sends that were delivered.
    pub flushes_delivered_sends: bool,
    pub atomics: bool,
    pub multicast: bool,
    /// Device memory can be registered by its dma-buf, and the settings allow it.
    pub dmabuf: bool,
    /// Device memory can be registered by its address, and the settings allow it.
    pub peer_memory: bool,
    /// Regions need not be pinned, and the settings ask for that.
    pub on_demand_paging: bool,
    /// Up to 256 bytes that are known to fit a work request, if at least 64 do.
    pub inline_size: Option<usize>,
    pub queue_pairs: usize,
    pub completion_queues: usize,
    pub shared_queues: usize,
    pub regions: usize,
    pub tx_size: usize,
    pub rx_size: usize,
    /// The most buffers of a send or a write.
    pub tx_sge: usize,
    /// The most buffers of a read, which is never above `tx_sge`.
    pub read_sge: usize,
    pub rx_sge: usize,
}

impl Abilities {
    /// What the attributes say, corrected by what the device does when it is tried.
    pub fn probe(context: &Context, settings: &Settings) -> Self {
        let said = Self::from_attr(context.attr(), context.is_iwarp());
        let tried = context.probe(settings.use_odp);
        if settings.use_odp && !tried.pages_on_demand {
            let name = context.name();
            log!(FI_LOG_WARN, FI_LOG_MR, "{name} has no on-demand paging, so regions are pinned");
        }
        // Only these vendors' drivers ask such a module.
        let vendor = context.attr().vendor_id;
        let peer_memory = (MELLANOX.contains(&vendor) || vendor == BROADCOM)
            && PEER_MEMORY_MODULES.iter().any(|path| Path::new(path).exists());
        Self {
            // qedr and mana keep UD for the kernel's own management traffic.
            datagrams: said.datagrams && !tried.refuses_datagrams,
            multicast: said.multicast && !tried.refuses_datagrams,
            shared_queues: if tried.refuses_shared_queues { 0 } else { said.shared_queues },
            dmabuf: settings.hmem_p2p && settings.use_dmabuf && tried.takes_dmabuf,
            peer_memory: settings.hmem_p2p && peer_memory,
            on_demand_paging: tried.pages_on_demand,
            inline_size: tried.inline_size.map(|size| size as usize),
            ..said
        }
    }

    /// What the attributes say.
    pub fn from_attr(attr: &sys::ibv_device_attr, iwarp: bool) -> Self {
        let count = |limit: i32| usize::try_from(limit).unwrap_or(0);
        // A device reports zero for a second limit that it does not have.
        let either = |own, other| count(if other > 0 { i32::min(own, other) } else { own });
        // The completions of a whole queue must fit one device CQ.
        let depth = attr.max_qp_wr.min(attr.max_cqe);
        Self {
            iwarp,
            software: SOFTWARE.contains(&attr.vendor_id),
            // Soft-RoCE takes 7 for no limit, as the specification does only for RNR retries.
            most_retries: if SOFTWARE.contains(&attr.vendor_id) { 6 } else { 7 },
            rnr_retry: !iwarp,
            acknowledges: !iwarp,
            immediate_data: !iwarp,
            datagrams: !iwarp,
            reads_complete_in_order: !iwarp,
            read_needs_remote_write: iwarp,
            last_wqe_event: !iwarp && attr.vendor_id != QLOGIC,
            // bnxt_re unmaps the live CQ when the kernel refuses.
            may_resize_cq: attr.vendor_id != BROADCOM,
            // hfi1 is Intel's too, but gives an OUI as its vendor.
            flushes_delivered_sends: iwarp || [BROADCOM, QLOGIC, INTEL].contains(&attr.vendor_id),
            atomics: attr.atomic_cap != sys::IBV_ATOMIC_NONE,
            multicast: !iwarp && attr.max_mcast_grp > 0,
            dmabuf: false,
            peer_memory: false,
            on_demand_paging: false,
            inline_size: None,
            queue_pairs: count(attr.max_qp),
            completion_queues: count(attr.max_cq),
            shared_queues: count(attr.max_srq),
            regions: count(attr.max_mr),
            tx_size: count(depth),
            rx_size: either(depth, attr.max_srq_wr),
            tx_sge: count(attr.max_sge),
            read_sge: either(attr.max_sge, attr.max_sge_rd),
            rx_sge: either(attr.max_sge, attr.max_srq_sge),
        }
    }
}
