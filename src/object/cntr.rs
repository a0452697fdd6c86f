//! Counters. Reading or waiting on one polls the CQs of the endpoints that it counts for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;
use crate::object::cq::set::CqSet;
use crate::object::domain::Domain;
use crate::transport::counter::{CounterValues, Outcome};

pub struct Counter {
    pub values: Arc<CounterValues>,
    pub cqs: Arc<CqSet>,
    /// The sum of both values when the program last looked.
    seen: AtomicU64,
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
            cqs: CqSet::new(domain.threading, Some(Arc::clone(&wait))),
            values: CounterValues::new(wait),
            seen: AtomicU64::new(0),
            domain: Arc::clone(domain),
        })
    }

    fn sum(&self) -> u64 {
        self.values.get(Outcome::Success).wrapping_add(self.values.get(Outcome::Error))
    }

    pub fn read(&self, outcome: Outcome) -> u64 {
        self.cqs.progress();
        // In this order, a completion in between is taken as unseen.
        self.seen.store(self.sum(), Relaxed);
        self.values.get(outcome)
    }

    pub fn wait(&self, threshold: u64, timeout: i32) -> Result<()> {
        let errors = self.values.get(Outcome::Error);
        let check = || {
            if self.values.get(Outcome::Success) >= threshold {
                Ok(Some(()))
            } else if self.values.get(Outcome::Error) != errors {
                Err(Error::AVAIL)
            } else {
                Ok(None)
            }
        };
        self.values.wait.require_blocking()?;
        self.cqs.progress();
        if check()?.is_some() {
            return Ok(());
        }
        let attempt = || self.cqs.arm().and_then(|()| check());
        self.values.wait.block(timeout, attempt)?.ok_or(Error::TIMEDOUT)
    }

    /// `fi_trywait`: `FI_EAGAIN` if the counter has moved since it was last read.
    pub fn prepare_to_sleep(&self) -> Result<()> {
        self.values.wait.rearm();
        self.cqs.arm()?;
        let sum = self.sum();
        if self.seen.swap(sum, Relaxed) == sum { Ok(()) } else { Err(Error::AGAIN) }
    }
}
