//! The library's dynamic symbols: what lets one binary load in every libfabric release.

mod support;

use std::process::Command;
use support::{LIBRARY, run};

/// The symbol versions that libfabric 1.17 defines.
const IN_LIBFABRIC_1_17: [&str; 7] = [
    "FABRIC_1.0",
    "FABRIC_1.1",
    "FABRIC_1.2",
    "FABRIC_1.3",
    "FABRIC_1.4",
    "FABRIC_1.5",
    "FABRIC_1.6",
];

fn symbols(which: &str) -> Vec<String> {
    run(Command::new("nm").args(["--dynamic", "--format=just-symbols", which]).arg(&*LIBRARY))
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn exports_only_the_entry_point() {
    assert_eq!(symbols("--defined-only"), ["fi_prov_ini"]);
}

#[test]
fn binds_only_versions_that_libfabric_1_17_has() {
    let mut imports = symbols("--undefined-only");
    imports.retain(|symbol| symbol.starts_with("fi_"));
    assert!(!imports.is_empty(), "the library imports nothing of libfabric");
    for symbol in imports {
        let (name, version) = symbol.split_once('@').unwrap_or((&symbol, "none"));
        assert!(IN_LIBFABRIC_1_17.contains(&version), "{name} has version {version}");
        if matches!(name, "fi_dupinfo" | "fi_freeinfo" | "fi_getinfo") {
            assert_eq!(version, "FABRIC_1.3", "an older {name} drops attributes");
        }
    }
}

#[test]
fn loads_with_an_rdma_core_that_lacks_dmabuf() {
    let imports = symbols("--undefined-only");
    assert!(imports.iter().any(|symbol| symbol.starts_with("ibv_reg_mr@")), "{imports:?}");
    assert!(!imports.iter().any(|symbol| symbol.contains("dmabuf")), "{imports:?}");
}

#[test]
fn stays_mapped_and_names_libfabric() {
    let dynamic = run(Command::new("readelf").arg("--dynamic").arg(&*LIBRARY));
    assert!(dynamic.contains("NODELETE"), "{dynamic}");
    assert!(dynamic.contains("[libfabric.so.1]"), "{dynamic}");
}
