//! rustverbs: a libfabric provider over verbs RC and UD.

mod abi;
mod addr;
mod av;
mod cm;
mod cntr;
mod cq;
mod domain;
mod ep;
mod eq;
mod error;
mod fabric;
mod info;
mod link;
mod lock;
mod log;
mod monitor;
mod mr;
mod names;
mod os;
mod patience;
mod queue;
mod settings;
mod socket;
mod stable;
mod sys;
mod tally;
mod verbs;
mod wait;
mod wrapping;

/// Property tests take the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
