//! Counters. Reading or waiting on one drives whatever it counts for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::base::log::refuse;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;
use crate::object::domain::Domain;
use crate::object::progress::ProgressSet;
use crate::transport::counter::{CounterValues, Outcome};

pub struct Counter {
    pub values: Arc<CounterValues>,
    pub sources: Arc<ProgressSet>,
    /// Each value as the program last saw it.
    seen: [AtomicU64; 2],
    pub domain: Arc<Domain>,
}

impl Counter {
    pub fn open(domain: &Arc<Domain>, attr: &sys::fi_cntr_attr) -> Result<Self> {
        if attr.events != sys::FI_CNTR_EVENTS_COMP {
            return Err(refuse!(FI_LOG_CNTR, Error::NOSYS, "only FI_CNTR_EVENTS_COMP is counted"));
        }
        if attr.flags != 0 {
            return Err(refuse!(FI_LOG_CNTR, Error::BADFLAGS, "a counter takes no flags"));
        }
        let wait = Wait::new(attr.wait_obj)?;
        Ok(Self {
            sources: ProgressSet::new(domain.threading, Some(&wait)),
            values: CounterValues::new(wait),
            seen: Default::default(),
            domain: Arc::clone(domain),
        })
    }

    pub fn read(&self, threading: Level, outcome: Outcome) -> u64 {
        self.sources.progress(threading);
        let value = self.values.get(outcome);
        self.seen[outcome as usize].store(value, Relaxed);
        value
    }

    /// Whether a wait for `threshold`, begun when there were `errors`, is over.
    pub fn has_reached(&self, threshold: u64, errors: u64) -> Result<Option<()>> {
        if self.values.get(Outcome::Success) >= threshold {
            Ok(Some(()))
        } else if self.values.get(Outcome::Error) != errors {
            Err(Error::AVAIL)
        } else {
            Ok(None)
        }
    }

    /// `fi_trywait`: `FI_EAGAIN` if either value has moved since it was last read.
    pub fn prepare_to_sleep(&self) -> Result<()> {
        self.values.wait.rearm();
        self.sources.arm(self.domain.threading)?;
        let moved = [Outcome::Success, Outcome::Error].map(|outcome| {
            let value = self.values.get(outcome);
            self.seen[outcome as usize].swap(value, Relaxed) != value
        });
        if moved.contains(&true) { Err(Error::AGAIN) } else { Ok(()) }
    }
}
