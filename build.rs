//! Links the provider against libfabric and rdma-core.

fn main() {
    for library in ["fabric", "ibverbs", "rdmacm"] {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
    // libfabric unloads providers at exit even while objects are open. Our threads and the
    // ops tables of any `fid_nic` must stay mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
