//! What `fi_getinfo` does for the sake of ofi_rxm and ofi_rxd, and how RDM results rank beside them.
//!
//! libfabric asks the layers before a provider whose name it does not know, so left alone their
//! results would always come first. It skips them, for hints that do not name both providers, if
//! the provider says that it is not to be layered on unasked.

use super::{EpType, Info, Query};

/// The flag with which they ask for a provider to build on.
const CORE_ONLY: u64 = 1 << 59;
/// A provider-specific domain mode, which takes that flag to `fi_domain`. Neither layer shows it.
const LAYERED: u64 = 1 << 60;

/// Open MPI names no provider in its hints, and picks from the results by these lists.
const OPEN_MPI_LISTS: [&str; 3] = [
    "OMPI_MCA_mtl_ofi_provider_include",
    "OMPI_MCA_btl_ofi_provider_include",
    "OMPI_MCA_opal_common_ofi_provider_include",
];

/// Whether the layers are to appear only for hints that name them. `selection` is `FI_PROVIDER`.
pub fn need_naming(
    replaces_verbs: bool,
    selection: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> bool {
    let names_one = |list: &str| list.to_ascii_lowercase().contains("ofi_rx");
    let selected = selection.is_some_and(|list| names_one(list) && !list.starts_with('^'));
    let listed =
        OPEN_MPI_LISTS.iter().filter_map(|name| environment(name)).any(|list| names_one(&list));
    // As "verbs" the provider is asked first anyway.
    !(replaces_verbs || selected || listed)
}

/// Whether the native RDM endpoint answers `query`.
pub fn offers_rdm(query: &Query<'_>, replaces_verbs: bool) -> bool {
    // MPICH chooses from a query with no hints. Its ranks on "verbs;ofi_rxm" end with a barrier
    // that no other rank enters, so a node that stands in for stock must lead it to that name.
    query.flags & CORE_ONLY == 0 && !(replaces_verbs && query.unhinted)
}

/// Puts RDM where the layers would have it, and marks the results that one of them asked for.
pub fn arrange(results: &mut [Info], query: &Query<'_>, replaces_verbs: bool) {
    results.sort_by_key(|info| (info.ep.kind == Some(EpType::Rdm)) == replaces_verbs);
    if query.flags & CORE_ONLY != 0 {
        results.iter_mut().for_each(|info| info.domain.mode |= LAYERED);
    }
}

impl Info {
    /// Whether this is a result that rxm or rxd asked for.
    pub fn is_layered(&self) -> bool {
        self.domain.mode & LAYERED != 0
    }
}
