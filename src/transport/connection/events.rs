//! What befalls a connection, fed to the state machine, and the actions that come of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::deadline::RECOVERED_FROM;
use super::{Connection, ENDED, Inner, OPEN};
use crate::base::error::{Error, Result};
use crate::base::log::log;
use crate::device::events::{QpWatcher, link_losses};
use crate::ffi::sys;
use crate::ffi::verbs::async_event::AsyncEvent;
use crate::ffi::verbs::cm;
use crate::proto::connection::{Action, Input, State};
use crate::proto::private_data;
use crate::transport::channel::Handler;
use crate::transport::sink::{ConnectionData, Failure, Report, connection_data};

/// Runs the state machine until it rests. `failure` is what to report if the input leads to an
/// error; an action that fails is the next input, and the error to report.
fn run(
    mut state: State,
    input: Input,
    mut failure: Failure,
    mut perform: impl FnMut(Action, &Failure) -> Result<()>,
) -> State {
    let mut next = Some(input);
    while let Some(input) = next.take() {
        let actions;
        (state, actions) = state.step(input);
        for &action in actions {
            match perform(action, &failure) {
                Ok(()) if action == Action::Establish => next = Some(Input::Established),
                Ok(()) => {}
                Err(error) => (next, failure) = (Some(Input::Failed), Failure::system(error)),
            }
        }
    }
    state
}

/// What an rdma_cm event means to the state machine, if anything.
fn interpret(kind: u32, status: i32, data: &ConnectionData) -> Option<(Input, Failure)> {
    let failure = Failure::of_status(status);
    let input = match kind {
        sys::RDMA_CM_EVENT_ADDR_RESOLVED => Input::AddressResolved,
        sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Input::RouteResolved,
        sys::RDMA_CM_EVENT_CONNECT_RESPONSE => Input::Response,
        sys::RDMA_CM_EVENT_ESTABLISHED => Input::Established,
        sys::RDMA_CM_EVENT_DISCONNECTED => Input::Disconnected,
        sys::RDMA_CM_EVENT_REJECTED => {
            // An iWARP driver gives no reason, but an error number of its own choosing.
            let failure = if status < 0 { Failure::system(Error::CONNREFUSED) } else { failure };
            let failure = Failure { error: Error::CONNREFUSED, data: data.clone(), ..failure };
            return Some((Input::Failed, failure));
        }
        sys::RDMA_CM_EVENT_ADDR_ERROR | sys::RDMA_CM_EVENT_ROUTE_ERROR => {
            return Some((Input::Failed, Failure { unresolved: true, ..failure }));
        }
        sys::RDMA_CM_EVENT_CONNECT_ERROR | sys::RDMA_CM_EVENT_UNREACHABLE => Input::Failed,
        _ => return None,
    };
    Some((input, failure))
}

impl Connection {
    pub(super) fn feed(&self, inner: &mut Inner, input: Input, failure: Failure) {
        let before = inner.state;
        // Soft-iWARP can drop a stream and leave its QP ready, and never flushes what is posted
        // once the QP has failed. So the QP is stopped here, and the CQs cancel what is left.
        let stops = matches!(input, Input::Disconnected | Input::TransferFailed)
            && inner.device.context().is_iwarp()
            && inner.attached().is_ok_and(|it| it.qp.set_state(sys::IBV_QPS_ERR).is_ok());
        let perform = |action, failure: &Failure| self.perform(inner, action, failure);
        let state = run(before, input, failure, perform);
        inner.enter(state);
        if stops && !self.last_wqe_reached.swap(true, Ordering::SeqCst) {
            inner.device.note_stopped_queue();
        }
    }

    fn perform(&self, inner: &mut Inner, action: Action, failure: &Failure) -> Result<()> {
        let report = match action {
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
                Report::Connected(inner.handshake.take().map(|done| done.data).unwrap_or_default())
            }
            Action::ReportShutdown => Report::Shutdown,
            Action::ReportError => {
                log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "endpoint failed: {}", failure.cause.explain());
                Report::Failed(failure.clone())
            }
        };
        // A datagram endpoint need not have a sink.
        if let Some(sink) = inner.sink() {
            sink.report(self.context(), report);
        }
        Ok(())
    }
}

impl Handler for Connection {
    fn on_cm_event(&self, event: cm::Event) {
        let mut guard = self.inner.lock();
        let Some(inner) = guard.as_mut() else { return };
        if event.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL {
            let device = Arc::clone(&inner.device);
            drop(guard);
            return device.fail();
        }
        let data = connection_data(private_data::unframe(&event.private_data));
        let Some((input, failure)) = interpret(event.kind, event.status, &data) else { return };
        inner.awaits_stream = false;
        // iWARP has no response step: the peer's data comes with the last event.
        if let (State::Connecting, Input::Response | Input::Established, Some(handshake)) =
            (inner.state, input, &mut inner.handshake)
        {
            handshake.data = data;
            self.learn_probe(private_data::probe(&event.private_data));
        }
        if let (Input::Response | Input::Established, Some(deadline)) = (input, inner.deadline()) {
            deadline.answered(&RECOVERED_FROM);
        }
        self.feed(inner, input, failure);
    }

    fn on_tick(&self) {
        let waiting =
            self.with(|inner| Ok(inner.deadline().is_some().then(|| inner.device.clone())));
        let Ok(Some(device)) = waiting else { return };
        // Under automatic progress, nobody else may be reading the news of the port.
        device.read_if_due();
        if let Some(inner) = self.inner.lock().as_mut()
            && inner.deadline().is_some_and(|it| it.tick(link_losses(), &RECOVERED_FROM))
        {
            self.feed(inner, Input::Failed, Failure::system(Error::TIMEDOUT));
        }
    }
}

impl QpWatcher for Connection {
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::ffi::sys::{
        RDMA_CM_EVENT_ADDR_RESOLVED as ADDRESS, RDMA_CM_EVENT_CONNECT_RESPONSE as RESPONSE,
        RDMA_CM_EVENT_ROUTE_RESOLVED as ROUTE,
    };
    use crate::proto::connection::Action::*;

    /// Dials, and gives the reports that come of `events` if the step `broken` fails.
    fn dial(events: &[(u32, i32)], broken: Option<Action>) -> Vec<(Action, Failure)> {
        let (mut state, mut reports) = (State::ResolvingAddress, Vec::new());
        let data = connection_data(b"why");
        for (input, failure) in events.iter().filter_map(|e| interpret(e.0, e.1, &data)) {
            state = run(state, input, failure, |action, failure| {
                if matches!(action, ReportConnected | ReportShutdown | ReportError) {
                    reports.push((action, failure.clone()));
                }
                if Some(action) == broken { Err(Error::NOMEM) } else { Ok(()) }
            });
        }
        reports
    }

    #[test]
    fn a_step_that_fails_is_reported_once_with_its_own_error() {
        for step in [ResolveRoute, SendRequest, Establish] {
            let reports = dial(&[(ADDRESS, 0), (ROUTE, 0), (RESPONSE, 0)], Some(step));
            assert_eq!(reports, [(ReportError, Failure::system(Error::NOMEM))], "{step:?}");
        }
    }

    #[test]
    fn a_rejection_keeps_its_reason_and_its_data() {
        let reports = dial(&[(ADDRESS, 0), (ROUTE, 0), (sys::RDMA_CM_EVENT_REJECTED, 28)], None);
        let [(ReportError, Failure { error, cause, data, .. })] = &reports[..] else { panic!() };
        assert_eq!((*error, cause.0, &data[..]), (Error::CONNREFUSED, -28, &b"why"[..]));
    }

    #[test]
    fn a_time_out_has_the_kernels_code() {
        for kind in [sys::RDMA_CM_EVENT_ADDR_ERROR, sys::RDMA_CM_EVENT_UNREACHABLE] {
            let reports = dial(&[(kind, -libc::ETIMEDOUT)], None);
            let unresolved = kind == sys::RDMA_CM_EVENT_ADDR_ERROR;
            assert_eq!(
                reports,
                [(ReportError, Failure { unresolved, ..Failure::system(Error::TIMEDOUT) })]
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_attempt_has_one_outcome_whatever_else_arrives(
            noise in vec((0..20_u32, -200..200, 0..4_usize), 0..6),
            broken in select(&[None, Some(ResolveRoute), Some(SendRequest), Some(Establish)][..]),
        ) {
            let mut events = vec![(ADDRESS, 0), (ROUTE, 0), (RESPONSE, 0)];
            noise.iter().for_each(|&(kind, status, at)| events.insert(at, (kind, status)));
            let reports: Vec<_> = dial(&events, broken).into_iter().map(|report| report.0).collect();
            prop_assert!(
                matches!(reports[..], [ReportError] | [ReportConnected] | [ReportConnected, ReportShutdown]),
                "{reports:?}"
            );
        }
    }
}
