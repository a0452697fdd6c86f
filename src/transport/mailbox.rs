//! A sink that hands reports from the connection thread to an owner who polls.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::channel::EventChannel;
use super::sink::{Report, Sink};
use crate::base::error::Result;
use crate::ffi::os::poll::Bell;

pub struct Mailbox {
    /// It changes, like the bell, only under the lock of `reports`.
    has_mail: AtomicBool,
    bell: Bell,
    reports: Mutex<VecDeque<(usize, Report)>>,
    channel: Arc<EventChannel>,
}

impl Mailbox {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            has_mail: AtomicBool::new(false),
            bell: Bell::new()?,
            reports: Mutex::default(),
            channel: EventChannel::automatic()?,
        }))
    }

    #[inline(always)]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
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
            self.has_mail.store(false, Ordering::Release);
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
        reports.push_back((context, report));
        if !self.has_mail.swap(true, Ordering::Release) {
            self.bell.ring();
        }
    }
}
