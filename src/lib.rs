//! rustverbs: a libfabric provider over verbs RC and UD.

mod abi;
mod addr;
mod error;
mod info;
mod log;
mod mr;
mod names;
mod os;
mod settings;
mod sys;
mod verbs;

/// Property tests take the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
