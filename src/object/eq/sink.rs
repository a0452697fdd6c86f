//! An EQ as the sink of one endpoint, whose handle's address is the context of each report.

use std::sync::Arc;

use super::Eq;
use super::event::{Body, PendingRequest, RequestEntry};
use crate::base::error::{Error, Result};
use crate::device::events::AsyncEvents;
use crate::ffi::os::wait::Watch;
use crate::info::{self, Info};
use crate::transport::channel::EventChannel;
use crate::transport::listener::ConnectionRequest;
use crate::transport::sink::{Failure, Report, Sink};

struct EqSink {
    _device_events: Option<Watch>,
    /// Present under automatic progress.
    channel: Option<Arc<EventChannel>>,
    /// A passive endpoint's `fi_info`, which its requests inherit, and the address of its fabric.
    passive: Option<(Box<Info>, usize)>,
    eq: Arc<Eq>,
}

impl Eq {
    /// For an active endpoint on `device`. With `automatic`, its handshake needs no read of the EQ.
    pub fn sink(
        self: &Arc<Self>,
        device: &Arc<AsyncEvents>,
        automatic: bool,
    ) -> Result<Arc<dyn Sink>> {
        let _device_events = Some(self.follow(device)?);
        Ok(Arc::new(EqSink { _device_events, ..EqSink::new(self, automatic)? }))
    }

    pub fn passive_sink(
        self: &Arc<Self>,
        info: &Info,
        fabric: usize,
        automatic: bool,
    ) -> Result<Arc<dyn Sink>> {
        let passive = Some((Box::new(info.clone()), fabric));
        Ok(Arc::new(EqSink { passive, ..EqSink::new(self, automatic)? }))
    }
}

impl EqSink {
    fn new(eq: &Arc<Eq>, automatic: bool) -> Result<Self> {
        let channel = automatic.then(EventChannel::automatic).transpose()?;
        Ok(Self { _device_events: None, channel, passive: None, eq: Arc::clone(eq) })
    }

    fn entry(&self, request: ConnectionRequest) -> Result<RequestEntry> {
        let (listener, fabric) = self.passive.as_ref().ok_or(Error::OPBADSTATE)?;
        let info = info::for_request(listener, &request.device, request.local, request.peer)?;
        let data = request.data.clone();
        let unseen = Some(Box::new(PendingRequest { request, info, fabric: *fabric }));
        Ok(RequestEntry { data, unseen, seen: None })
    }
}

impl Sink for EqSink {
    fn channel(&self) -> Result<Arc<EventChannel>> {
        self.channel.clone().map_or_else(|| self.eq.channel(), Ok)
    }

    fn report(&self, fid: usize, report: Report) {
        let body = match report {
            Report::Request(request) => self
                .entry(*request)
                .map_or_else(|error| Body::Error(Failure::system(error)), Body::Request),
            Report::Connected(data) => Body::Connected(data),
            Report::Shutdown => Body::Shutdown,
            Report::Failed(failure) => Body::Error(failure),
        };
        self.eq.post(fid, body);
    }

    fn forget(&self, fid: usize) {
        self.eq.purge(fid);
    }
}
