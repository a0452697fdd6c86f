//! What `fi_getinfo` does for the sake of ofi_rxm and ofi_rxd.

use super::Info;

/// The flag with which they ask for a provider to build on.
const CORE_ONLY: u64 = 1 << 59;
/// A provider-specific domain mode, which takes that flag to `fi_domain`. Neither layer shows it.
const LAYERED: u64 = 1 << 60;

/// Marks the results of a query with `flags`, if it came from a layer.
pub fn mark(results: &mut [Info], flags: u64) {
    if flags & CORE_ONLY != 0 {
        results.iter_mut().for_each(|info| info.domain.mode |= LAYERED);
    }
}

impl Info {
    /// Whether this is a result that rxm or rxd asked for.
    pub fn is_layered(&self) -> bool {
        self.domain.mode & LAYERED != 0
    }
}
