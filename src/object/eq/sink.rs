//! An EQ as the sink of one endpoint, whose handle's address is the context of each report.

use std::sync::Arc;

use super::event::{Body, PendingRequest, RequestEntry};
use super::queue::Room;
use super::{Eq, Reporter};
use crate::base::error::Result;
use crate::base::log::log;
use crate::device::events::AsyncEvents;
use crate::ffi::os::wait::Watch;
use crate::info::{self, Info};
use crate::transport::channel::EventChannel;
use crate::transport::listener::ConnectionRequest;
use crate::transport::sink::{Failure, Report, Sink};

struct ActiveSink {
    _device_events: Watch,
    /// Present under automatic progress.
    channel: Option<Arc<EventChannel>>,
    reporter: Reporter,
}

pub struct PassiveSink {
    channel: Option<Arc<EventChannel>>,
    /// What its requests inherit.
    info: Arc<Info>,
    /// The addresses of its handle and its fabric.
    fid: usize,
    fabric: usize,
    eq: Arc<Eq>,
}

impl Eq {
    /// For an active endpoint on `device`. With `automatic`, its handshake needs no read of the EQ.
    pub fn sink(
        self: &Arc<Self>,
        device: &Arc<AsyncEvents>,
        automatic: bool,
    ) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(ActiveSink {
            _device_events: self.follow(device)?,
            channel: automatic.then(EventChannel::automatic).transpose()?,
            reporter: self.reporter_with(Room { shutdowns: 1, others: 1 })?,
        }))
    }
}

impl Sink for ActiveSink {
    fn channel(&self) -> Result<Arc<EventChannel>> {
        self.channel.clone().map_or_else(|| self.reporter.channel(), Ok)
    }

    fn report(&self, fid: usize, report: Report) {
        let body = match report {
            Report::Connected(data) => Body::Connected(data),
            Report::Shutdown => Body::Shutdown,
            Report::Failed(failure) => Body::Error(failure),
            Report::Request(_) => return,
        };
        self.reporter.post(fid, body);
    }
}

impl PassiveSink {
    pub fn new(eq: &Arc<Eq>, info: &Arc<Info>, fid: usize, fabric: usize) -> Result<Arc<Self>> {
        let channel =
            info.automatic_control_progress().then(EventChannel::automatic).transpose()?;
        Ok(Arc::new(Self { channel, info: Arc::clone(info), fid, fabric, eq: Arc::clone(eq) }))
    }

    pub fn is_of(&self, eq: &Arc<Eq>) -> bool {
        Arc::ptr_eq(&self.eq, eq)
    }

    /// Moves the unread entries to the EQ that replaces this one.
    pub fn pass_on(&self, next: &Self) {
        // Never two queues' locks at once. A request that finds no room is rejected.
        let mut unread = Vec::new();
        let keep = |body| {
            if unread.try_reserve(1).is_ok() {
                unread.push(body);
            }
        };
        self.eq.change(|queue| queue.withdraw_all(self.fid, keep));
        unread.into_iter().for_each(|body| next.post(body));
    }

    fn entry(&self, request: ConnectionRequest) -> Result<Body> {
        let info = info::for_request(&self.info, &request.device, request.local, request.peer)?;
        let data = request.data.clone();
        let unseen = Some(Box::new(PendingRequest { request, info, fabric: self.fabric }));
        Ok(Body::Request(Box::new(RequestEntry { data, unseen, seen: None })))
    }

    fn post(&self, body: Body) {
        if let Err(error) = self.eq.post(self.fid, || body) {
            log!(FI_LOG_WARN, FI_LOG_EQ, "rejecting a connection request: {error}");
        }
    }
}

impl Sink for PassiveSink {
    fn channel(&self) -> Result<Arc<EventChannel>> {
        self.channel.clone().map_or_else(|| self.eq.channel(), Ok)
    }

    fn report(&self, _: usize, report: Report) {
        let body = match report {
            Report::Request(request) => self.entry(*request).map_err(Failure::system),
            Report::Failed(failure) => Err(failure),
            Report::Connected(_) | Report::Shutdown => return,
        };
        self.post(body.unwrap_or_else(Body::Error));
    }
}

/// Rejects the requests that have not been read.
impl Drop for PassiveSink {
    fn drop(&mut self) {
        self.eq.change(|queue| queue.withdraw_all(self.fid, drop));
    }
}
