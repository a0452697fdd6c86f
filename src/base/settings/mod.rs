//! Run-time settings: `FI_RUSTVERBS_*`, else the `FI_VERBS_*` variable of the same name, else a
//! default. A malformed value is warned of and passed over.

mod reader;
#[cfg(test)]
mod tests;

use std::ffi::CStr;
use std::sync::{LazyLock, OnceLock};

use reader::Reader;

use crate::base::log::log;
use crate::ffi::os;
use crate::ffi::sys;

/// The most scatter-gather entries that one operation may have.
pub const MAX_IOV: usize = 30;
pub const MAX_INJECT: usize = 4096;
const DEFAULT_INLINE_SIZE: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Settings {
    pub tx_size: usize,
    pub rx_size: usize,
    pub tx_iov_limit: usize,
    pub rx_iov_limit: usize,
    pub inline_size: usize,
    pub min_rnr_timer: u8,
    pub gid_index: Option<u8>,
    /// Names or prefixes of the devices to use. Empty means all.
    pub devices: Vec<String>,
    /// Names or prefixes of the network interfaces to use. Empty means all.
    pub interfaces: Vec<String>,
    pub use_name_server: bool,
    pub name_server_port: u16,
    pub mr_cache_enabled: bool,
    pub mr_cache_max_count: usize,
    pub mr_cache_max_size: usize,
}

/// The name, type and help of each setting, for `fi_param_define`.
pub const DEFINITIONS: [(&CStr, sys::fi_param_type, &str); 12] = {
    use sys::{FI_PARAM_BOOL as BOOL, FI_PARAM_INT as INT, FI_PARAM_STRING as STRING};
    [
        (c"tx_size", INT, "Transmit queue size where the hints give none (default: 384)"),
        (c"rx_size", INT, "Receive queue size where the hints give none (default: 384)"),
        (c"tx_iov_limit", INT, "Transmit iov_limit where the hints give none (default: 4)"),
        (c"rx_iov_limit", INT, "Receive iov_limit where the hints give none (default: 4)"),
        (c"inline_size", INT, "The inject_size where hints give none, up to 4096 (default: 256)"),
        (c"min_rnr_timer", INT, "Code, 0 to 31, for a sender's wait on a full peer (default: 12)"),
        (c"gid_idx", INT, "GID index for datagrams (default: a routable GID of the port)"),
        (c"device_name", STRING, "Devices to use: names or prefixes, with commas (default: all)"),
        (c"iface", STRING, "Interfaces to use: names or prefixes, with commas (default: all)"),
        (
            c"dgram_use_name_server",
            BOOL,
            "Publish the services of datagram endpoints (default: yes, but no under MPI)",
        ),
        (c"dgram_name_server_port", INT, "TCP port of the datagram name server (default: 5678)"),
        (c"replace_verbs", BOOL, "Register as \"verbs\", in place of that provider (default: no)"),
    ]
};

/// Stock's settings for features that this provider lacks or has no need of.
const NOT_APPLIED: [&str; 8] = [
    "PREFER_XRC",
    "XRCD_FILENAME",
    "CQREAD_BUNCH_SIZE",
    "USE_ODP",
    "USE_DMABUF",
    "NIC_AFFINITY_POLICY",
    "NIC_AFFINITY_CONFIG",
    "AFFINITY_DEVICE",
];

impl Settings {
    fn read(reader: &mut Reader<'_>) -> Self {
        let under_mpi = reader.is_set("OMPI_COMM_WORLD_RANK") || reader.is_set("PMI_RANK");
        let sizes = 1..=i32::MAX as usize;
        Self {
            tx_size: reader.number("TX_SIZE", sizes.clone()).unwrap_or(384),
            rx_size: reader.number("RX_SIZE", sizes.clone()).unwrap_or(384),
            tx_iov_limit: reader.number("TX_IOV_LIMIT", sizes.clone()).unwrap_or(4),
            rx_iov_limit: reader.number("RX_IOV_LIMIT", sizes).unwrap_or(4),
            // To stock, 0 means the device's own limit, which only probing would tell.
            inline_size: (reader
                .number("INLINE_SIZE", 0..=MAX_INJECT as _)
                .filter(|&size| size != 0))
            .unwrap_or(DEFAULT_INLINE_SIZE),
            min_rnr_timer: reader.number("MIN_RNR_TIMER", 0..=31).unwrap_or(12),
            gid_index: reader.number("GID_IDX", 0..=u8::MAX),
            devices: reader.list("DEVICE_NAME"),
            interfaces: reader.list("IFACE"),
            use_name_server: reader.switch("DGRAM_USE_NAME_SERVER").unwrap_or(!under_mpi),
            name_server_port: reader.number("DGRAM_NAME_SERVER_PORT", 1..=u16::MAX).unwrap_or(5678),
            mr_cache_enabled: reader.monitor("FI_MR_CACHE_MONITOR").unwrap_or(true),
            mr_cache_max_count: reader.size("FI_MR_CACHE_MAX_COUNT").unwrap_or(1024),
            mr_cache_max_size: (reader.size("FI_MR_CACHE_MAX_SIZE"))
                .unwrap_or_else(|| os::host::memory_per_processor() / 2),
        }
    }
}

/// The value of a variable, by its full name.
pub type Source<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn environment(variable: &str) -> Option<String> {
    std::env::var_os(variable).map(|value| value.to_string_lossy().into_owned())
}

/// The settings, read from `source` if this is their first use.
pub fn load(source: Source<'_>) -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| {
        let mut reader = Reader::new(source);
        for name in NOT_APPLIED.iter().filter(|name| reader.is_set(&format!("FI_VERBS_{name}"))) {
            log!(FI_LOG_INFO, FI_LOG_CORE, "FI_VERBS_{name} does not apply to rustverbs");
        }
        let settings = Settings::read(&mut reader);
        reader.warn();
        settings
    })
}

pub fn get() -> &'static Settings {
    load(&environment)
}

/// Whether the provider takes the place of stock verbs. This alone is read while libfabric
/// loads it, since a program may set the others up to its first `fi_getinfo`.
pub fn replace_verbs() -> bool {
    static REPLACE: LazyLock<bool> = LazyLock::new(|| {
        let mut reader = Reader::new(&environment);
        let replace = reader.own_switch("FI_RUSTVERBS_REPLACE_VERBS");
        reader.warn();
        replace.unwrap_or(false)
    });
    *REPLACE
}

pub fn provider_name() -> &'static CStr {
    if replace_verbs() { c"verbs" } else { c"rustverbs" }
}
