//! What closing waits for. A program may inject, or see its sends complete, and close at once, so
//! whatever it cannot wait for itself is delivered first.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::engine::Engine;
use super::operation::Operation;
use super::payload::Payload;
use super::sender::Role;
use super::shared::Shared;
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::base::log::log;
use crate::ffi::os::poll::{poll, readable};
use crate::proto::rdm::dial::State;

/// How long to wait, after the last sign of life, for operations that would have had an entry.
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
}

impl Engine {
    /// Has every connection show, by a completion, when the peer has all that it was sent.
    fn prove_all(&mut self) {
        for index in 0..self.connections.end() {
            let Some(connection) = self.connections.get_mut(index) else { continue };
            let sender = &connection.sender;
            let shown = if self.supplies.abilities.acknowledges {
                sender.ends_with_signal()
            } else {
                sender.ends_with_read()
            };
            if !shown && connection.is_open() && !connection.has_unsent() {
                connection.probe = true;
                self.pump(index);
            }
        }
    }

    /// How long what is still undelivered deserves, or `None` if nothing is.
    fn patience(&self) -> Option<Duration> {
        let live = |connection: &&Connection| connection.state != State::Ended;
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
            let unseen = operation.ticket.flags != 0 && !operation.ticket.has_entry();
            // One that waits for a match from the program's own buffer has promised nothing.
            let unmatched =
                operation.awaits_answer && matches!(operation.payload, Payload::Program(_));
            let connection = Some(&self.connections[operation.connection]).filter(live);
            connection.filter(|_| unseen && !unmatched).map(Connection::patience)
        };
        let connections = self.connections.iter().filter(live);
        let operations = self.operations.iter().filter_map(of_operation);
        connections.filter_map(of_connection).chain(operations).max()
    }

    /// A number that moves whenever a request completes.
    fn headway(&self) -> u32 {
        self.connections.iter().fold(0, |sum, own| own.sender.retired().wrapping_add(sum))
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
        let (mut headway, mut since) = (0, Instant::now());
        loop {
            let state = self.with(threading, |engine| {
                engine.queues.arm()?;
                engine.drain();
                engine.prove_all();
                Ok((engine.patience(), engine.headway()))
            });
            let Ok((Some(patience), now)) = state else { return };
            if std::mem::replace(&mut headway, now) != now {
                since = Instant::now();
            } else if since.elapsed() > patience {
                return log!(
                    FI_LOG_WARN,
                    FI_LOG_EP_CTRL,
                    "closing with operations that a peer has not taken in {patience:?}"
                );
            }
            let _ = poll(&mut [readable(completions)], Some(NAP));
        }
    }
}
