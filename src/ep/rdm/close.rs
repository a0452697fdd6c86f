//! What closing waits for. A program may inject, or see its sends complete, and close at once, so
//! whatever it cannot wait for itself is delivered first.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::engine::Engine;
use super::operation::{Operation, Task};
use super::payload::Payload;
use super::sender::Role;
use super::shared::Shared;
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::base::log::alert;
use crate::ffi::os::poll::{poll, readable};
use crate::proto::rdm::dial::State;

/// How long to wait, after any has finished, for operations that would have had an entry.
const ABANDONED: Duration = Duration::from_millis(500);
/// For the rest. A native peer's thread takes them within a second.
const NATIVE: Duration = Duration::from_secs(15);
/// rxm takes them, or a connection, only when its program makes progress.
const STOCK: Duration = Duration::from_secs(75);
/// The endpoint's thread may take the completions that would have ended a longer sleep.
const NAP: Duration = Duration::from_millis(2);

impl Connection {
    fn patience(&self) -> Duration {
        if self.is_open() && self.sender.to.native { NATIVE } else { STOCK }
    }

    /// Whether closing need not wait for it, whatever its peer has asked for since.
    fn is_finished(&self) -> bool {
        let reached = |last: u32| self.sender.retired().wrapping_sub(last).cast_signed() >= 0;
        self.state == State::Ended || self.last_needed.is_some_and(reached)
    }
}

impl Operation {
    /// Whether it is the program's, and has no entry to wait for.
    fn is_unseen(&self) -> bool {
        self.ticket.flags != 0 && !self.ticket.has_entry()
    }

    /// Whether it has been injected, and would be lost without the peer's answer. A native peer
    /// performs an atomic that has reached it, even once the connection has gone.
    fn needs_answer(&self, native: bool) -> bool {
        let injected = self.is_unseen() && matches!(self.payload, Payload::Held(_));
        injected && self.awaits_answer && !(native && matches!(self.task, Task::Atomic { .. }))
    }
}

impl Engine {
    /// Has each connection that has sent everything show, by a completion, when the peer has it all.
    /// Answers to later packets are not waited for, or a busy peer could keep the endpoint open.
    fn mark_last_requests(&mut self) {
        for index in 0..self.connections.end() {
            let Some(connection) = self.connections.get_mut(index) else { continue };
            if connection.last_needed.is_some() || !connection.is_open() || connection.has_unsent()
            {
                continue;
            }
            let shown = if self.supplies.abilities.acknowledges {
                connection.sender.ends_with_signal()
            } else {
                connection.sender.ends_with_read()
            };
            connection.probe = !shown;
            self.pump(index);
            let Connection { probe, last_needed, sender, .. } = &mut self.connections[index];
            let posted = sender.retired().wrapping_add(sender.in_flight().count() as u32);
            *last_needed = (!*probe).then_some(posted);
        }
        for operation in self.operations.iter() {
            let connection = &mut self.connections[operation.connection];
            if operation.needs_answer(connection.sender.to.native) {
                connection.last_needed = None;
            }
        }
    }

    /// How long what is still undelivered deserves, or `None` if nothing is.
    fn patience(&self) -> Option<Duration> {
        let live = |connection: &&Connection| !connection.is_finished();
        let of_connection = |connection: &Connection| {
            let mut in_flight = connection.sender.in_flight();
            let unseen =
                in_flight.any(|sent| sent.role == Role::Whole && !sent.ticket().has_entry());
            // An iWARP send completes before it has arrived.
            let unproved = !self.supplies.abilities.acknowledges
                && connection.load() == 0
                && !connection.sender.is_idle();
            let owes = unseen || unproved || connection.owed > 0 || !connection.replies.is_empty();
            let busy = connection.has_unsent() || !connection.sender.is_idle();
            if owes { Some(connection.patience()) } else { busy.then_some(ABANDONED) }
        };
        let of_operation = |operation: &Operation| {
            // One that waits for a match from the program's own buffer has promised nothing.
            let unmatched =
                operation.awaits_answer && matches!(operation.payload, Payload::Program(_));
            let connection = Some(&self.connections[operation.connection]).filter(live);
            connection.filter(|_| operation.is_unseen() && !unmatched).map(Connection::patience)
        };
        let connections = self.connections.iter().filter(live);
        let operations = self.operations.iter().filter_map(of_operation);
        connections.filter_map(of_connection).chain(operations).max()
    }
}

impl Shared {
    /// Stops reporting, and waits for what is still to be delivered.
    pub fn linger(&self, threading: Level) {
        let begun = self.with(threading, |engine| {
            engine.reporter.silence();
            engine.cancel_all(Error::CANCELED);
            Ok(engine.queues.channel.fd())
        });
        let Ok(completions) = begun else { return };
        // Only the program's own operations count as headway, since probes and answers never end.
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        loop {
            let state = self.with(threading, |engine| {
                engine.queues.arm()?;
                engine.drain();
                engine.mark_last_requests();
                Ok((engine.patience(), engine.connections.iter().map(Connection::load).sum()))
            });
            let Ok((Some(patience), left)) = state else { return };
            if left < fewest {
                (fewest, since) = (left, Instant::now());
            } else if since.elapsed() > patience {
                if patience > ABANDONED {
                    alert(format_args!(
                        "closing an endpoint drops operations that a peer has not taken in {patience:?}"
                    ));
                }
                return;
            }
            let _ = poll(&mut [readable(completions)], Some(NAP));
        }
    }
}
