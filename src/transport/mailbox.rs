//! A sink that hands reports from the connection thread to an RDM endpoint.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::channel::EventChannel;
use super::sink::{Report, Sink};
use crate::base::error::Result;
use crate::ffi::os::poll::Bell;

pub struct Mailbox {
    /// It changes only under the lock of `reports`.
    bell: Bell,
    reports: Mutex<VecDeque<(usize, Report)>>,
    channel: Arc<EventChannel>,
}

impl Mailbox {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            bell: Bell::new()?,
            reports: Mutex::default(),
            channel: EventChannel::automatic()?,
        }))
    }

    /// A descriptor that is readable just while there is mail.
    pub fn fd(&self) -> RawFd {
        self.bell.fd()
    }

    /// The oldest report, with its context. It may be of a connection that has closed since.
    pub fn take(&self) -> Option<(usize, Report)> {
        let mut reports = self.reports.lock();
        let report = reports.pop_front()?;
        if reports.is_empty() {
            reports.shrink_to(16);
            self.bell.clear();
        }
        Some(report)
    }
}

impl Sink for Mailbox {
    fn channel(&self) -> Result<Arc<EventChannel>> {
        Ok(Arc::clone(&self.channel))
    }

    fn report(&self, context: usize, report: Report) {
        let mut reports = self.reports.lock();
        // A request can be turned away, so it leaves room for the reports that cannot.
        let spare = reports.len() + 16;
        if matches!(report, Report::Request(_)) && reports.try_reserve(spare).is_err() {
            return;
        }
        reports.push_back((context, report));
        if reports.len() == 1 {
            self.bell.ring();
        }
    }
}
