//! Making connections and ending them. The endpoint's thread brings the events and the time.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::dialler::Dialler;
use super::engine::Engine;
use super::queues::QueuePair;
use super::report::failure;
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::proto::addr::SockAddr;
use crate::proto::rdm::credits::Credits;
use crate::proto::rdm::dial::{Setback, State, Verdict, judge};
use crate::proto::rdm::handshake::{Greeting, Rejection, Request};
use crate::proto::rdm::matching::Source;
use crate::proto::rdm::wire::Recipient;
use crate::transport::connection::Opening;
use crate::transport::listener::ConnectionRequest;
use crate::transport::sink::{self, Report};

/// How long an ended connection's QP is kept, for its flush to bring back any shared receive that it
/// had begun to fill. Not every device says when that is over.
const FLUSH_TIME: Duration = Duration::from_millis(50);
/// On iWARP the side that dials must send first, or its handshake may find data behind the reply. It
/// does so at once with its credits, unless it is an rxm without any, so this is only a fallback.
const FIRST_WORD: Duration = Duration::from_millis(100);

impl Engine {
    fn new_connection(&mut self, peer: Source) -> Result<u32> {
        self.reserve_listing()?;
        // Ending a connection cannot fail, so each has room for that deadline and one before it.
        self.dialler.deadlines.try_reserve(2 * (self.connections.end() as usize + 1))?;
        self.dialler.last_nonce = self.dialler.last_nonce.wrapping_add(1).max(1);
        let index = self.connections.reserve()?;
        *self.connections.occupy() = Connection::new(peer, self.dialler.last_nonce);
        Ok(index)
    }

    /// The connection that new operations to a peer take. A new one dials once it has one.
    pub fn connection_to(&mut self, peer: Source) -> Result<u32> {
        if let Some(index) = self.peers.get(peer).connection {
            return Ok(index);
        }
        let index = self.new_connection(peer)?;
        self.peers.get(peer).connection = Some(index);
        Ok(index)
    }

    /// Has the thread come back to a connection, unless it is going to already.
    pub fn schedule(&mut self, index: u32, pause: Duration) {
        let connection = &mut self.connections[index];
        if connection.deadline.is_none() {
            let deadline = *connection.deadline.insert(Instant::now() + pause);
            if self.dialler.next_deadline().is_none_or(|next| deadline < next) {
                self.dialler.alarm.ring();
            }
            self.dialler.deadlines.push(Reverse((deadline, index)));
        }
    }

    pub fn meet_deadlines(&mut self, now: Instant) {
        while let Some(&Reverse((deadline, index))) =
            self.dialler.deadlines.peek().filter(|next| next.0.0 <= now)
        {
            self.dialler.deadlines.pop();
            let Some(connection) = self.connections.get_mut(index) else { continue };
            if connection.deadline.take_if(|own| *own == deadline).is_none() {
                continue;
            }
            match connection.state {
                State::Waiting => self.dial(index),
                State::Ended => self.retire(index),
                State::Accepting(nonce) => self.open(index, nonce),
                _ => {
                    self.supplies.retry_growth();
                    self.pump(index);
                }
            }
        }
    }

    /// Gives a connection a new QP, and says what to tell the peer.
    fn begin_attempt(&mut self, index: u32) -> Result<(&mut QueuePair, Greeting)> {
        let Dialler { sources, type_of_service, mailbox, attempts, .. } = &mut self.dialler;
        let opening = Opening {
            sources: sources.clone(),
            destination: None,
            type_of_service: *type_of_service,
        };
        self.by_qp.try_reserve(1)?;
        let pair = self.queues.create(index, opening)?;
        self.intricate |= self.queues.count() > 1;
        *attempts = attempts.wrapping_add(1);
        pair.cm.set_context((*attempts as usize) << 32 | index as usize);
        let attached = pair.cm.attach(
            &pair.qp,
            Some(Arc::clone(mailbox) as _),
            pair.receives.is_none(),
            false,
        );
        self.by_qp.insert(pair.number, index);
        let connection = &mut self.connections[index];
        connection.deadline = None;
        // The peer's first credits may overtake the news that it wants any.
        connection.sender.credits =
            pair.receives.as_ref().map(|own| Credits::new(own.len() as u32));
        let recipient = Recipient { index, native: true };
        let greeting =
            Greeting { recipient, nonce: connection.nonce, credits: pair.receives.is_some() };
        let pair = connection.sender.attach(index, pair);
        attached.map(|()| (pair, greeting))
    }

    fn drop_pair(&mut self, index: u32) {
        if let Some(pair) = self.connections[index].sender.pair.take() {
            self.by_qp.remove(&pair.number);
            self.queues.destroy(pair);
        }
    }

    pub fn dial(&mut self, index: u32) {
        let name = self.peers.get(self.connections[index].peer).name;
        let (port, eager_limit) = (self.dialler.name.port(), self.limits.eager_limit as u32);
        self.connections[index].state = State::Dialling;
        let dialled = self.begin_attempt(index).and_then(|(pair, greeting)| {
            pair.cm.connect(Some(name), &Request { greeting, port, eager_limit }.encode())
        });
        if let Err(error) = dialled {
            self.set_back(index, Setback::Refused, error);
        }
    }

    /// Drops an attempt that has failed. Another follows, or the connection fails with `error`.
    fn set_back(&mut self, index: u32, setback: Setback, error: Error) {
        let connection = &mut self.connections[index];
        let wanted = !connection.requests.is_empty() && connection.state != State::Ended;
        let pause = connection.redial.after(setback).filter(|_| wanted && !connection.heard);
        let Some(pause) = pause else {
            if wanted {
                let name = self.peers.get(connection.peer).name;
                let advice = "is it listening, with the same FI_OFI_RXM_BUFFER_SIZE?";
                log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "cannot connect to {name}: {error}; {advice}");
            }
            return self.end(index, error);
        };
        connection.state = State::Waiting;
        self.drop_pair(index);
        self.schedule(index, pause);
    }

    pub fn read_mail(&mut self) {
        while let Some((context, report)) = self.dialler.mailbox.take() {
            let is_own = |pair: &QueuePair| pair.cm.context() == context;
            let index = context as u32;
            let state = self
                .connections
                .get(index)
                .filter(|own| own.sender.pair.as_deref().is_some_and(is_own));
            match (report, state.map(|own| own.state)) {
                (Report::Request(request), _) => self.consider(*request),
                (_, Some(State::Ended) | None) => {}
                (Report::Connected(data), Some(State::Dialling)) => {
                    match Greeting::parse_accept(&data) {
                        Some(greeting) => {
                            self.greet(index, greeting);
                            self.open(index, greeting.nonce);
                        }
                        None => self.end(index, Error::PROTO),
                    }
                }
                (Report::Connected(_), Some(State::Accepting(_)))
                    if self.supplies.abilities.iwarp =>
                {
                    self.schedule(index, FIRST_WORD);
                }
                (Report::Connected(_), Some(State::Accepting(nonce))) => self.open(index, nonce),
                (Report::Connected(_), Some(State::Open(_))) => {}
                (Report::Failed(failure), Some(State::Dialling | State::Accepting(_))) => {
                    // Dropping the QP would drop whatever it has received.
                    self.drain();
                    self.set_back(index, setback_of(&failure), failure.error);
                }
                (_, Some(_)) => {
                    // A completion may have a better reason to give.
                    self.drain();
                    self.end(index, Error::CONNRESET);
                }
            }
        }
    }

    /// Takes note of what the peer has said about itself.
    fn greet(&mut self, index: u32, greeting: Greeting) {
        let sender = &mut self.connections[index].sender;
        sender.to = greeting.recipient;
        if let (false, Some(pair)) = (greeting.credits, &mut sender.pair) {
            sender.credits = None;
            if let Err(error) = self.queues.provide_for_flood(index, pair) {
                self.end(index, error);
            }
        }
    }

    pub fn open(&mut self, index: u32, nonce: u32) {
        let connection = &mut self.connections[index];
        if let (false, Some(pair)) = (connection.state == State::Ended, &connection.sender.pair) {
            (connection.state, connection.open_qp) = (State::Open(nonce), pair.number);
            self.list(index);
        }
    }

    fn consider(&mut self, request: ConnectionRequest) {
        let (from, limit) = (request.peer, self.limits.eager_limit as u32);
        let placed = match Request::parse(&request.data) {
            _ if self.broken => Err(Error::NODEV),
            None => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::PROTO,
                "refusing {from}, which is no RDM endpoint"
            )),
            Some(Request { eager_limit, .. }) if eager_limit != limit => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::PROTO,
                "refusing {from}: FI_OFI_RXM_BUFFER_SIZE is {eager_limit} there and {limit} here"
            )),
            Some(_) if request.device != self.domain.port.device => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::NODEV,
                "refusing {from}, which came through {}",
                request.device
            )),
            Some(Request { greeting, port, .. }) => self
                .place(from.with_port(port), greeting.nonce)
                .map(|index| Some((index?, greeting))),
        };
        match placed {
            Ok(Some((index, greeting))) => self.accept(index, request, greeting),
            Ok(None) => _ = request.reject(&Rejection::Duplicate.encode()),
            Err(_) => _ = request.reject(&Rejection::Refused.encode()),
        }
    }

    /// Takes in what an attempt has received, before it may be dropped. If that is anything, the peer
    /// took it for open, and a new request means that the peer has started afresh.
    fn settle_attempt(&mut self, peer: Source) {
        let attempt = |index: &u32| matches!(self.connections[*index].state, State::Accepting(_));
        if self.peers.get(peer).connection.filter(attempt).is_some() {
            self.drain();
        }
    }

    /// The connection that a request from `name` is to become, or `None` if it is a duplicate.
    fn place(&mut self, name: SockAddr, nonce: u32) -> Result<Option<u32>> {
        let peer = self.peers.named(name)?;
        self.settle_attempt(peer);
        let current = self.peers.get(peer).connection;
        let rank = |name: SockAddr| (name.host().0, name.port());
        let order = rank(name).cmp(&rank(self.dialler.name));
        match (judge(current.map(|index| self.connections[index].state), order, nonce), current) {
            (Verdict::Loopback, _) => self.new_connection(peer).map(Some),
            (Verdict::Duplicate, Some(index)) => {
                // If rxm has lost the connection and the news of that was lost too, this ends it.
                let connection = &mut self.connections[index];
                connection.probe |= connection.is_open() && !connection.sender.to.native;
                self.pump(index);
                Ok(None)
            }
            (Verdict::TakeOver, Some(index)) => {
                self.drop_pair(index);
                Ok(Some(index))
            }
            (_, old) => {
                old.into_iter().for_each(|old| self.end(old, Error::CONNRESET));
                // The old connection's messages come before the new one's, whatever CQ each is on.
                old.into_iter().for_each(|_| self.drain());
                self.connection_to(peer).map(Some)
            }
        }
    }

    fn accept(&mut self, index: u32, request: ConnectionRequest, theirs: Greeting) {
        self.connections[index].state = State::Accepting(theirs.nonce);
        let (cm, ours) = match self.begin_attempt(index) {
            Ok((pair, ours)) => (Arc::clone(&pair.cm), ours),
            Err(error) => {
                _ = request.reject(&Rejection::Refused.encode());
                return self.set_back(index, Setback::Refused, error);
            }
        };
        self.greet(index, theirs);
        cm.adopt(request);
        if let Err(error) = cm.accept(&ours.encode_accept()) {
            self.set_back(index, Setback::Unanswered, error);
        }
    }

    /// Stops using a connection. What has arrived is still taken, and the rest fails with `error`
    /// when the QP has flushed. The next operation to that peer dials again.
    pub fn end(&mut self, index: u32, error: Error) {
        let connection = &mut self.connections[index];
        if std::mem::replace(&mut connection.state, State::Ended) == State::Ended {
            return;
        }
        (connection.ending.error, connection.deadline) = (error, None);
        connection.open_qp = Connection::NO_QP;
        connection.refresh(&self.supplies.abilities);
        connection.sender.pair.iter().for_each(|pair| pair.cm.shut_down());
        self.peers.get(connection.peer).connection.take_if(|current| *current == index);
        self.schedule(index, FLUSH_TIME);
    }

    /// Destroys an ended connection's QP, and fails whatever still waits on it.
    fn retire(&mut self, index: u32) {
        self.drain();
        self.drop_pair(index);
        self.drain();
        let error = self.connections[index].ending.error;
        let failed = Some(failure(error));
        while let Some((_, sent)) = self.connections[index].sender.retire_oldest(None) {
            if sent.needs_signal() {
                self.conclude(index, sent, failed);
            }
        }
        // rxm closes without answering the question that follows a message, even if its program has
        // received it. Such a message has gone as far as it ever will, and failing it would fail jobs.
        let connection = &mut self.connections[index];
        let taken = !connection.sender.to.native
            && error == Error::CONNRESET
            && !connection.ending.lost_message;
        for waiter in std::mem::take(&mut connection.undelivered.queue) {
            self.release(waiter, failed.filter(|_| !taken));
        }
        for waiter in std::mem::take(&mut self.connections[index].unproved.queue) {
            self.release_unproved(waiter, failed);
        }
        for operation in std::mem::take(&mut self.connections[index].requests) {
            self.settle(operation, failed);
        }
        let connection = &self.connections[index];
        if connection.operations > 0 || !connection.transfers.is_empty() {
            for at in 0..self.operations.end() {
                if let Some(operation) =
                    self.operations.get_mut(at).filter(|own| own.connection == index)
                {
                    operation.failure = operation.failure.or(failed);
                    self.finish(at);
                }
            }
        }
        self.abandon_incoming(index, error);
        // Its atomics are still performed, and their replies go nowhere.
        self.unserved.iter_mut().filter(|one| one.0 == index).for_each(|one| one.0 = u32::MAX);
        self.pump_listed();
        *self.connections.vacate(index) = Connection::default();
    }

    /// Looks after what has no deadline of its own. A host that vanishes says nothing, so a
    /// connection on which something waits for the peer, and nothing is in flight, is probed.
    pub fn keep_house(&mut self) {
        self.supplies.retry_growth();
        for &(index, _) in self.inbox.incoming.keys() {
            self.connections[index].probe = true;
        }
        for index in 0..self.connections.end() {
            let Some(connection) = self.connections.get_mut(index) else { continue };
            let waits = connection.probe || connection.load() > 0;
            let silent =
                std::mem::replace(&mut connection.retired_before, connection.sender.retired())
                    == connection.sender.retired();
            connection.probe = waits
                && silent
                && connection.is_open()
                && !connection.sender.in_flight().any(|sent| sent.needs_signal());
            connection.probe |= connection.is_open() && connection.take_removal(&mut self.peers);
            if connection.probe {
                self.pump(index);
            }
        }
        let matchers = self.inbox.matchers.iter();
        let waiting = matchers.flat_map(|one| {
            one.posted.iter().map(|(source, _)| source).chain(one.unexpected.sources())
        });
        self.peers.forget_all_but(waiting.chain(self.connections.iter().map(|own| own.peer)));
    }
}

fn setback_of(failure: &sink::Failure) -> Setback {
    match (Rejection::parse(&failure.data), failure.error) {
        (Some(Rejection::Duplicate), _) => Setback::Duplicate,
        (Some(Rejection::Refused), _) | (_, Error::NODEV | Error::NOMEM) => Setback::Refused,
        (_, error) if failure.unresolved || error == Error::HOSTUNREACH => Setback::Unreachable,
        _ => Setback::Unanswered,
    }
}
