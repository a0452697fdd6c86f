//! rustverbs: a libfabric provider over verbs RC and UD.

mod abi;
mod base;
mod device;
mod ep;
mod ffi;
mod info;
mod object;
mod proto;
mod transport;

/// Property tests take the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
