//! What befalls a link, fed to the state machine, and the actions that come of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{ENDED, Inner, Link, OPEN};
use crate::base::error::{Error, Result};
use crate::base::log::log;
use crate::device::events::QpWatcher;
use crate::ffi::sys;
use crate::ffi::verbs::async_event::AsyncEvent;
use crate::ffi::verbs::cm;
use crate::object::eq::Handler;
use crate::object::eq::event::{Body, Cause, Failure};
use crate::proto::connection::{Action, Input, State};
use crate::proto::private_data;

impl Link {
    /// Runs the state machine. `failure` is what to report if the input leads to an error entry.
    pub(super) fn feed(&self, inner: &mut Inner, input: Input, mut failure: Failure) {
        let mut next = Some(input);
        while let Some(input) = next.take() {
            let actions;
            (inner.state, actions) = inner.state.step(input);
            for &action in actions {
                match self.perform(inner, action, &mut failure) {
                    Ok(()) if action == Action::Establish => next = Some(Input::Established),
                    Ok(()) => {}
                    Err(error) => (next, failure) = (Some(Input::Failed), Failure::system(error)),
                }
            }
        }
    }

    fn perform(&self, inner: &mut Inner, action: Action, failure: &mut Failure) -> Result<()> {
        let body = match action {
            Action::ResolveRoute => return inner.resolve_route(),
            Action::SendRequest => return inner.send_request(),
            Action::Establish => return inner.ready_qp().and_then(|()| inner.id()?.establish()),
            Action::HangUp => {
                self.phase.store(ENDED, Ordering::SeqCst);
                inner.hang_up();
                return Ok(());
            }
            Action::ReportConnected => {
                self.phase.store(OPEN, Ordering::Release);
                let data = inner.opening.take().unwrap_or_default().data;
                Body::Connection { kind: sys::FI_CONNECTED, data }
            }
            Action::ReportShutdown => Body::Connection { kind: sys::FI_SHUTDOWN, data: Vec::new() },
            Action::ReportError => {
                log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "endpoint failed: {}", failure.cause.explain());
                Body::Error(Failure { data: std::mem::take(&mut failure.data), ..*failure })
            }
        };
        // A datagram endpoint need not have an EQ.
        inner.eq().ok().inspect(|eq| eq.post(self.fid(), body));
        Ok(())
    }
}

impl Handler for Link {
    fn on_cm_event(&self, event: cm::Event) {
        let mut guard = self.inner.lock();
        let Some(inner) = guard.as_mut() else { return };
        let data = private_data::unframe(&event.private_data).to_vec();
        let cause = Cause::of_status(event.status);
        let error = if event.status < 0 { Error::new(event.status) } else { Error::CONNABORTED };
        let mut failure = Failure::new(error, cause);
        let input = match event.kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => Input::AddressResolved,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Input::RouteResolved,
            // iWARP has no response step: the peer's data comes with the last event.
            kind @ (sys::RDMA_CM_EVENT_CONNECT_RESPONSE | sys::RDMA_CM_EVENT_ESTABLISHED) => {
                if let (State::Connecting, Some(opening)) = (inner.state, &mut inner.opening) {
                    opening.data = data;
                }
                let last = kind == sys::RDMA_CM_EVENT_ESTABLISHED;
                if last { Input::Established } else { Input::Response }
            }
            sys::RDMA_CM_EVENT_DISCONNECTED => Input::Disconnected,
            sys::RDMA_CM_EVENT_REJECTED => {
                failure = Failure { error: Error::CONNREFUSED, cause, data };
                Input::Failed
            }
            sys::RDMA_CM_EVENT_ADDR_ERROR
            | sys::RDMA_CM_EVENT_ROUTE_ERROR
            | sys::RDMA_CM_EVENT_CONNECT_ERROR
            | sys::RDMA_CM_EVENT_UNREACHABLE => Input::Failed,
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                let monitor = Arc::clone(&inner.domain.monitor);
                drop(guard);
                return monitor.fail();
            }
            _ => return,
        };
        self.feed(inner, input, failure);
    }
}

impl QpWatcher for Link {
    fn on_async_event(&self, event: AsyncEvent) {
        match event {
            AsyncEvent::Fatal => self.input(Input::Failed, Failure::system(Error::NODEV)),
            // Either event means that the QP is in the error state.
            _ => {
                if matches!(event, AsyncEvent::LastWqeReached(_)) {
                    self.last_wqe_reached.store(true, Ordering::Release);
                }
                self.fail();
            }
        }
    }
}
