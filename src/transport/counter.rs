//! The two values of a counter, as completions update them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::base::lock::Threading;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;

#[derive(Clone, Copy)]
pub enum Outcome {
    Success,
    Error,
}

pub struct CounterValues {
    /// Each value is the sum of a cell of each of these. Serial data calls have the first to
    /// themselves, and so need no atomic addition.
    serial: [AtomicU64; 2],
    concurrent: [AtomicU64; 2],
    pub wait: Arc<Wait>,
}

impl CounterValues {
    pub fn new(wait: Arc<Wait>) -> Arc<Self> {
        Arc::new(Self { serial: Default::default(), concurrent: Default::default(), wait })
    }

    pub fn get(&self, outcome: Outcome) -> u64 {
        let serial = self.serial[outcome as usize].load(SeqCst);
        serial.wrapping_add(self.concurrent[outcome as usize].load(SeqCst))
    }

    pub fn set(&self, outcome: Outcome, value: u64) {
        let serial = self.serial[outcome as usize].load(SeqCst);
        self.concurrent[outcome as usize].store(value.wrapping_sub(serial), SeqCst);
        self.wait.ring();
    }

    #[inline]
    pub fn add(&self, threading: impl Threading, outcome: Outcome, amount: u64) {
        if threading.is_serial() {
            let value = &self.serial[outcome as usize];
            value.store(value.load(Relaxed).wrapping_add(amount), Release);
        } else {
            self.concurrent[outcome as usize].fetch_add(amount, SeqCst);
        }
        self.wait.ring();
    }
}

/// The kinds of operation that can be counted, as completion and binding flags name them.
pub const COUNTED: u64 = sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE;

/// The counters of one work queue, each with the kind of operation that it counts.
#[derive(Default)]
pub struct BoundCounters(Option<Box<Entry>>);

/// A list, since it is nearly always empty and always short.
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
    #[inline]
    pub fn count(&self, threading: impl Threading, flags: u64, outcome: Outcome) {
        for entry in std::iter::successors(self.0.as_deref(), |entry| entry.rest.0.as_deref()) {
            if entry.kinds & flags != 0 {
                entry.values.add(threading, outcome, 1);
            }
        }
    }
}
