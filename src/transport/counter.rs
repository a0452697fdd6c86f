//! The two values of a counter, as completions update them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::base::lock::Threading;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;

#[derive(Clone, Copy)]
pub enum Outcome {
    Success,
    Error,
}

pub struct CounterValues {
    values: [AtomicU64; 2],
    pub wait: Arc<Wait>,
}

impl CounterValues {
    pub fn new(wait: Arc<Wait>) -> Arc<Self> {
        Arc::new(Self { values: Default::default(), wait })
    }

    pub fn get(&self, outcome: Outcome) -> u64 {
        self.values[outcome as usize].load(SeqCst)
    }

    pub fn set(&self, outcome: Outcome, value: u64) {
        self.values[outcome as usize].store(value, SeqCst);
        self.wait.ring();
    }

    pub fn add(&self, threading: impl Threading, outcome: Outcome, amount: u64) {
        let value = &self.values[outcome as usize];
        if threading.locks() {
            value.fetch_add(amount, SeqCst);
        } else {
            value.store(value.load(Relaxed).wrapping_add(amount), Relaxed);
        }
        self.wait.ring();
    }
}

/// The kinds of operation that can be counted, as completion and binding flags name them.
pub const COUNTED: u64 = sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE;

/// The counters of one work queue, each with the kind of operation that it counts.
#[derive(Default)]
pub struct BoundCounters(Option<Box<Entry>>);

/// A list, since it is nearly always empty and never longer than three.
struct Entry {
    kinds: u64,
    values: Arc<CounterValues>,
    rest: BoundCounters,
}

impl BoundCounters {
    pub fn add(&mut self, kinds: u64, values: &Arc<CounterValues>) {
        let rest = std::mem::take(self);
        self.0 = Some(Box::new(Entry { kinds, values: Arc::clone(values), rest }));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Counts a completion that has `flags`.
    pub fn count(&self, threading: impl Threading, flags: u32, outcome: Outcome) {
        let Some(entry) = &self.0 else { return };
        if entry.kinds & u64::from(flags) != 0 {
            entry.values.add(threading, outcome, 1);
        }
        entry.rest.count(threading, flags, outcome);
    }
}
