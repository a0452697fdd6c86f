//! An endpoint's thread. It makes and ends connections, keeps their deadlines, and stands in for a
//! program that is not making progress, so that no sender waits for ever on a few receives.
//!
//! While the program polls, the thread never waits for completions, so they raise no interrupts.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::inbox::Hoard;
use super::report::Reporter;
use super::shared::Shared;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::poll::{Bell, poll, readable};
use crate::ffi::os::worker::Worker;
use crate::ffi::verbs::async_event;
use crate::object::domain::Domain;
use crate::transport::mailbox::Mailbox;

/// How long a program may go without a call before the thread stands in, by its kind of progress.
const MANUAL_ABSENCE: Duration = Duration::from_millis(500);
const AUTOMATIC_ABSENCE: Duration = Duration::from_millis(1);
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// `poll` ignores it.
const NO_FD: RawFd = -1;

pub struct Thread {
    shared: Arc<Shared>,
    domain: Arc<Domain>,
    mailbox: Arc<Mailbox>,
    alarm: Arc<Bell>,
    completions: RawFd,
    automatic: bool,
    /// When to see whether the program has called. `None` while the thread stands in.
    roll_call: Option<Instant>,
    /// Both are `None` while the endpoint has no connection, so an idle one never wakes.
    housekeeping: Option<Instant>,
    deadline: Option<Instant>,
}

impl Thread {
    pub fn start(
        shared: &Arc<Shared>,
        domain: &Arc<Domain>,
        (mailbox, alarm): (Arc<Mailbox>, Arc<Bell>),
        completions: RawFd,
        automatic: bool,
    ) -> Result<Worker> {
        let thread = Self {
            shared: Arc::clone(shared),
            domain: Arc::clone(domain),
            mailbox,
            alarm,
            completions,
            automatic,
            roll_call: Some(Instant::now()),
            housekeeping: None,
            deadline: None,
        };
        // Not the system's `EAGAIN`, which would promise that a retry helps.
        Worker::start("rustverbs-rdm", move |owner| thread.run(&owner)).map_err(|error| {
            refuse!(FI_LOG_EP_CTRL, Error::NOMEM, "cannot start the endpoint's thread: {error}")
        })
    }

    fn run(mut self, owner: &UnixStream) {
        loop {
            let monitor = &self.domain.monitor;
            // A failed device leaves its descriptors readable for ever.
            let of_device = |fd| if monitor.failed() { NO_FD } else { fd };
            let completions = if self.roll_call.is_none() { self.completions } else { NO_FD };
            let watched = [
                self.alarm.fd(),
                of_device(async_event::descriptor(self.domain.pd.context())),
                self.mailbox.fd(),
                of_device(completions),
            ];
            let [alarm, events, mail, completions] = watched.map(readable);
            let mut inputs = [readable(owner.as_raw_fd()), alarm, events, mail, completions];
            let roll_call = self.roll_call.filter(|_| self.housekeeping.is_some());
            let next = [roll_call, self.housekeeping, self.deadline].into_iter().flatten().min();
            let _ =
                poll(&mut inputs, next.map(|next| next.saturating_duration_since(Instant::now())));
            let [stop, alarm, events, mail, _] = inputs.map(|input| input.revents != 0);
            if stop {
                return;
            }
            if alarm {
                self.alarm.clear();
            }
            if events {
                self.domain.monitor.read();
            }
            self.step(alarm || events || mail);
        }
    }

    fn step(&mut self, woken: bool) {
        let now = Instant::now();
        if self.roll_call.is_none_or(|roll_call| roll_call <= now) {
            // The first connection starts the first period.
            let present = self.shared.called.swap(false, Relaxed) || self.housekeeping.is_none();
            let absence = if self.automatic { AUTOMATIC_ABSENCE } else { MANUAL_ABSENCE };
            self.roll_call = present.then_some(now + absence);
        }
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let stands_in = self.roll_call.is_none();
        // Under `FI_THREAD_DOMAIN` taking the lock interrupts the program's core.
        if !(woken || stands_in || is_due(self.housekeeping) || is_due(self.deadline)) {
            return;
        }
        let shared = Arc::clone(&self.shared);
        let _ = shared.with(shared.threading, |engine| {
            engine.passive = !self.automatic;
            // A fault in one step must not stop the rest.
            let _ = catch_unwind(AssertUnwindSafe(|| self.attend(engine, now)));
            engine.passive = false;
            Ok(())
        });
    }

    fn attend(&mut self, engine: &mut Engine, now: Instant) {
        if engine.queues.has_failed() {
            engine.drain();
            engine.break_down();
        }
        engine.read_mail();
        engine.meet_deadlines(now);
        if self.housekeeping.take_if(|time| *time <= now).is_some() {
            engine.keep_house();
        }
        if self.roll_call.is_none() && engine.queues.arm().is_ok() {
            engine.drain_until(|engine| {
                // What is left in the CQs raises no event, so the clock brings the thread back.
                self.roll_call = holds_enough(engine).then_some(now + MANUAL_ABSENCE);
                self.roll_call.is_some()
            });
        }
        engine.pump_listed();
        self.deadline = engine.dialler.next_deadline();
        let connected = !engine.by_qp.is_empty();
        self.housekeeping = self.housekeeping.or(connected.then_some(now + HOUSEKEEPING));
    }
}

/// Whether to leave further packets with their senders until the program is back. Nothing else
/// bounds what an rxm peer sends, or the entries of writes with data.
fn holds_enough(engine: &mut Engine) -> bool {
    engine.passive
        && (engine.inbox.hoard.bytes > 2 * Hoard::LIMIT || !engine.reporter.has_room(Reporter::rx))
}
