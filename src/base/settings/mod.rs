//! Run-time settings: `FI_RUSTVERBS_*`, else the `FI_VERBS_*` variable of the same name, else a
//! default. A value with no plain meaning gets a line on standard error, and is passed over.

mod reader;
#[cfg(test)]
mod tests;

use std::ffi::CStr;
use std::sync::{LazyLock, OnceLock};

use reader::Reader;

use crate::base::log::{alert, log};

/// The most scatter-gather entries that one operation may have.
pub const MAX_IOV: usize = 30;
pub const MAX_INJECT: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct Settings {
    pub tx_size: usize,
    pub rx_size: usize,
    pub tx_iov_limit: usize,
    pub rx_iov_limit: usize,
    pub inline_size: Option<usize>,
    pub min_rnr_timer: u8,
    pub gid_index: Option<u8>,
    /// Names or prefixes of the devices to use. Empty means all.
    pub devices: Vec<String>,
    /// Names or prefixes of the network interfaces to use. Empty means all.
    pub interfaces: Vec<String>,
    pub use_name_server: bool,
    pub name_server_port: u16,
    /// Whether to register with on-demand paging, where the device has it.
    pub use_odp: bool,
    pub use_dmabuf: bool,
    /// The longest body of a packet on ofi_rxm's wire. Peers must agree on it.
    pub rxm_buffer_size: usize,
    /// Whether a NIC may reach device memory directly.
    pub hmem_p2p: bool,
}

/// The name and help of each setting, for `fi_param_define`. All are defined as text, because
/// libfabric would read "4k" as the number 4.
pub const DEFINITIONS: &[(&CStr, &CStr)] = &[
    (c"tx_size", c"Transmit queue size where the hints give none (default: 384)"),
    (c"rx_size", c"Receive queue size where the hints give none (default: 384)"),
    (c"tx_iov_limit", c"Transmit iov_limit where the hints give none (default: 4)"),
    (c"rx_iov_limit", c"Receive iov_limit where the hints give none (default: 4)"),
    (c"inline_size", c"The inject_size where hints give none, up to 4096 (default: 256, or less if the device inlines less)"),
    (c"min_rnr_timer", c"Code, 0 to 31, for a sender's wait on a full peer (default: 12)"),
    (c"gid_idx", c"GID index for datagrams (default: a routable GID of the port)"),
    (c"device_name", c"Devices to use: names or prefixes, with commas (default: all)"),
    (c"iface", c"Interfaces to use: names or prefixes, with commas (default: all)"),
    (c"dgram_use_name_server", c"Publish datagram services (default: yes, but no under MPI)"),
    (c"dgram_name_server_port", c"TCP port of the datagram name server (default: 5678)"),
    (c"use_odp", c"Register memory with on-demand paging, where the device can (default: no)"),
    (c"use_dmabuf", c"Register device memory by its dma-buf (default: yes)"),
    (c"replace_verbs", c"Register as \"verbs\", in place of that provider (default: no)"),
];

/// Stock's settings for features that this provider lacks or has no need of.
const NOT_APPLIED: [&str; 6] = [
    "PREFER_XRC",
    "XRCD_FILENAME",
    "CQREAD_BUNCH_SIZE",
    "NIC_AFFINITY_POLICY",
    "NIC_AFFINITY_CONFIG",
    "AFFINITY_DEVICE",
];

impl Settings {
    fn read(reader: &mut Reader<'_>) -> Self {
        let under_mpi = reader.is_set("OMPI_COMM_WORLD_RANK") || reader.is_set("PMI_RANK");
        let sizes = 1..=i32::MAX as usize;
        Self {
            tx_size: reader.size("TX_SIZE", sizes.clone()).unwrap_or(384),
            rx_size: reader.size("RX_SIZE", sizes.clone()).unwrap_or(384),
            tx_iov_limit: reader.number("TX_IOV_LIMIT", sizes.clone()).unwrap_or(4),
            rx_iov_limit: reader.number("RX_IOV_LIMIT", sizes).unwrap_or(4),
            // As to stock, 0 means the device's own limit.
            inline_size: reader.size("INLINE_SIZE", 0..=MAX_INJECT).filter(|&size| size != 0),
            min_rnr_timer: reader.number("MIN_RNR_TIMER", 0..=31).unwrap_or(12),
            gid_index: reader.number("GID_IDX", 0..=u8::MAX),
            devices: reader.filter("DEVICE_NAME"),
            interfaces: reader.filter("IFACE"),
            use_name_server: reader.switch("DGRAM_USE_NAME_SERVER").unwrap_or(!under_mpi),
            name_server_port: reader.number("DGRAM_NAME_SERVER_PORT", 1..=u16::MAX).unwrap_or(5678),
            use_odp: reader.switch("USE_ODP").unwrap_or(false),
            use_dmabuf: reader.switch("USE_DMABUF").unwrap_or(true),
            // ofi_rxm raises it to the same minimum, the size of a list of buffers.
            rxm_buffer_size: (reader.size("FI_OFI_RXM_BUFFER_SIZE", 0..=i32::MAX as usize))
                .map_or(16384, |size| size.max(104)),
            hmem_p2p: !reader.switch("FI_HMEM_DISABLE_P2P").unwrap_or(false),
        }
    }
}

/// Gives the value of one of [`DEFINITIONS`] in libfabric's configuration file.
pub static CONFIGURATION: OnceLock<fn(&CStr) -> Option<String>> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).or_else(|| {
        let own = name.strip_prefix("FI_RUSTVERBS_")?.as_bytes();
        let (name, _) =
            DEFINITIONS.iter().find(|(name, _)| name.to_bytes().eq_ignore_ascii_case(own))?;
        CONFIGURATION.get()?(name)
    })
}

fn read_and_warn<T>(read: impl FnOnce(&mut Reader<'_>) -> T) -> T {
    let mut reader = Reader::new(&variable);
    let value = read(&mut reader);
    reader.warnings.iter().for_each(|warning| alert(format_args!("{warning}")));
    value
}

/// The settings as they were at their first use.
pub fn get() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
        for name in
            NOT_APPLIED.iter().filter(|name| variable(&format!("FI_VERBS_{name}")).is_some())
        {
            log!(FI_LOG_INFO, FI_LOG_CORE, "FI_VERBS_{name} does not apply to rustverbs");
        }
        read_and_warn(Settings::read)
    });
    &SETTINGS
}

/// Whether the provider takes the place of stock verbs. This alone is read while libfabric
/// loads it, since a program may set the others up to its first `fi_getinfo`.
pub fn replace_verbs() -> bool {
    static REPLACE: LazyLock<Option<bool>> =
        LazyLock::new(|| read_and_warn(|reader| reader.switch("FI_RUSTVERBS_REPLACE_VERBS")));
    REPLACE.unwrap_or(false)
}

pub fn provider_name() -> &'static CStr {
    if replace_verbs() { c"verbs" } else { c"rustverbs" }
}
