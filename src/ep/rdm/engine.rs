//! The state of an enabled endpoint, and the polling that moves it on.
//!
//! The other files of this folder each add their part of its methods. All run under the endpoint's
//! lock, and none sleeps.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::connection::Connection;
use super::dialler::Dialler;
use super::inbox::Inbox;
use super::operation::Operation;
use super::payload::Spares;
use super::peers::Peers;
use super::queues::{Queues, WorkId};
use super::report::{Reporter, Tickets};
use super::supplies::Supplies;
use super::table::Table;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::wait::Wait;
use crate::ffi::verbs::cq::Wc;
use crate::object::domain::Domain;
use crate::proto::rdm::dial::State;
use crate::proto::rdm::wire::Packet;

const BATCH: usize = 64;
/// A batch of up to so many says nothing about the load on the shared receives.
pub const LOAD_BATCH: usize = 16;
/// The most batches that one call takes from a CQ, so that a flood cannot keep it from returning.
const BATCHES: usize = 8;
/// More than a CQ holds of what was posted before, without following a flood for ever.
const DRAIN_BATCHES: usize = 1024;

/// What an endpoint keeps of its `fi_info` and the settings.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most payload in one packet, which peers must agree on.
    pub eager_limit: usize,
    pub inject_size: usize,
    pub max_msg_size: usize,
    /// The most operations outstanding to one peer.
    pub tx_size: usize,
    pub rx_size: usize,
}

pub struct Engine {
    /// These come first, so that every QP is destroyed before the memory that it uses.
    pub connections: Table<Connection>,
    pub dialler: Dialler,
    pub queues: Queues,
    pub supplies: Supplies,
    pub operations: Table<Operation>,

    pub peers: Peers,
    pub inbox: Inbox,
    pub reporter: Reporter,
    pub spares: Spares,
    /// The connection that each entry of the AV last led to. It is only a hint.
    pub routes: Vec<u32>,
    pub by_qp: FxHashMap<u32, u32>,
    /// Connections to pump once the completions at hand have been dealt with.
    listed: Vec<u32>,
    pub batch: [Wc; BATCH],
    pub serial: u32,
    pub tickets: Tickets,
    pub limits: Limits,
    /// The device or the shared receive queue has failed.
    pub broken: bool,
    /// The thread is standing in under manual progress. It takes packets in and makes connections,
    /// but whatever would complete a peer's operation waits for the program's next call.
    pub passive: bool,
    /// Something does.
    postponed: bool,
    /// That, or there is more than one device CQ. It may be true for longer than either is.
    pub intricate: bool,
    /// The packets of the atomics among that, each with its connection.
    pub unserved: VecDeque<(u32, Vec<u8>)>,
    /// Where the program may be asleep.
    pub waits: Vec<Arc<Wait>>,
    pub domain: Arc<Domain>,
}

/// What an engine is made from, besides what it creates.
pub struct Parts {
    pub dialler: Dialler,
    pub peers: Peers,
    pub inbox: Inbox,
    pub reporter: Reporter,
    pub tickets: Tickets,
    pub limits: Limits,
}

impl Engine {
    pub fn new(domain: &Arc<Domain>, parts: Parts) -> Result<Self> {
        let Parts { dialler, peers, inbox, reporter, tickets, limits } = parts;
        Ok(Self {
            connections: Table::new(),
            dialler,
            queues: Queues::new(domain, limits.eager_limit)?,
            supplies: Supplies::new(domain, limits.eager_limit)?,
            operations: Table::new(),
            peers,
            inbox,
            reporter,
            spares: Spares::default(),
            routes: Vec::new(),
            by_qp: FxHashMap::default(),
            listed: Vec::new(),
            batch: [Wc::default(); _],
            serial: 0,
            tickets,
            limits,
            broken: false,
            passive: false,
            postponed: false,
            intricate: false,
            unserved: VecDeque::new(),
            waits: Vec::new(),
            domain: Arc::clone(domain),
        })
    }

    pub fn require_working(&self) -> Result<()> {
        match self.broken {
            false => Ok(()),
            true => Err(refuse!(
                FI_LOG_EP_DATA,
                Error::NODEV,
                "the device has failed: close the endpoint"
            )),
        }
    }

    /// Keeps room to list every connection, so that listing cannot fail.
    pub fn reserve_listing(&mut self) -> Result<()> {
        Ok(self.listed.try_reserve(self.connections.end() as usize + 1)?)
    }

    /// Has a connection pumped soon. Whatever a batch of packets earns then goes out together.
    pub fn list(&mut self, index: u32) {
        if !std::mem::replace(&mut self.connections[index].listed, true) {
            self.listed.push(index);
        }
    }

    pub fn pump_listed(&mut self) {
        while let Some(index) = self.listed.pop() {
            if let Some(connection) = self.connections.get_mut(index) {
                connection.listed = false;
                self.pump(index);
            }
        }
    }

    /// Leaves work for the program's next call, and wakes it if it is asleep in one.
    pub fn postpone(&mut self) {
        self.intricate = true;
        if !std::mem::replace(&mut self.postponed, true) {
            self.waits.iter().for_each(|wait| wait.ring());
        }
    }

    #[cold]
    fn resume(&mut self) {
        self.postponed = false;
        while let Some((index, bytes)) = self.unserved.pop_front() {
            if let Some((Packet::Atomic { id, code, targets }, payload)) = Packet::parse(&bytes) {
                self.serve_atomic(index, (id, code, targets), payload);
            }
        }
        for index in 0..self.connections.end() {
            if self.connections.get(index).is_some_and(Connection::has_unsent) {
                self.list(index);
            }
        }
        self.pump_listed();
    }

    pub fn progress(&mut self) {
        self.poll_all(BATCHES, |_| false);
    }

    /// Deals with everything that has completed by now.
    pub fn drain(&mut self) {
        self.drain_until(|_| false);
    }

    /// Asks before each batch, since a sender can refill the receives as fast as they are posted.
    pub fn drain_until(&mut self, enough: impl FnMut(&mut Self) -> bool) {
        self.poll_all(DRAIN_BATCHES, enough);
    }

    fn poll_all(&mut self, batches: usize, mut enough: impl FnMut(&mut Self) -> bool) {
        if self.postponed && !self.passive {
            self.resume();
        }
        self.intricate = self.postponed || self.queues.count() > 1;
        for cq in 0..self.queues.count() {
            for _ in 0..batches {
                if enough(self) {
                    return;
                }
                let Ok(count) = self.queues.poll(cq, &mut self.batch) else {
                    return self.break_down();
                };
                if count > 0 {
                    self.consume_rest(count, count);
                }
                if count < BATCH {
                    break;
                }
            }
        }
    }

    /// Polls one batch for [`Self::consume`].
    #[inline(always)]
    pub fn poll_once(&mut self) -> Option<usize> {
        self.queues.poll(0, &mut self.batch).ok()
    }

    /// Whether [`Self::poll_once`] is all there is to making progress.
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        !self.intricate
    }

    /// Deals with the last `left` of the `count` completions in the batch. Nothing that it calls polls.
    #[inline(never)]
    pub fn consume_rest(&mut self, left: usize, count: usize) {
        let mut at = count - left;
        while at < count {
            match WorkId::decode(self.batch[at].wr_id) {
                WorkId::Send { connection, sequence } => self.sent(connection, sequence, at),
                WorkId::OwnReceive { connection, index } => self.receive_own(connection, index, at),
                WorkId::SharedReceive(index) => {
                    at = self.receive_shared(index, at, count);
                    continue;
                }
            }
            at += 1;
        }
        self.repost();
        if !self.listed.is_empty() {
            self.pump_listed();
        }
        // A run that stopped part of the way has seen to this.
        if count > LOAD_BATCH && left == count {
            self.follow_load(count);
        }
    }

    #[inline(never)]
    pub fn follow_load(&mut self, count: usize) {
        // A few of them tell well enough how many were receives.
        let samples = [0, count / 3, count * 2 / 3, count - 1];
        let receives =
            samples.iter().filter(|&&at| WorkId::is_shared_receive(self.batch[at].wr_id));
        self.queues.follow_load(
            count * receives.count() / samples.len(),
            count == BATCH,
            self.by_qp.len(),
        );
    }

    /// Posts the shared receives that have been dealt with.
    #[inline(always)]
    pub fn repost(&mut self) {
        if !self.queues.shared.post_chain().is_ok() {
            self.break_down();
        }
    }

    /// Fails everything, since the device will complete nothing more.
    #[cold]
    pub fn break_down(&mut self) {
        if std::mem::replace(&mut self.broken, true) {
            return;
        }
        for index in 0..self.connections.end() {
            if self.connections.get(index).is_some_and(|own| own.state != State::Ended) {
                self.end(index, Error::NODEV);
            }
        }
        self.cancel_all(Error::NODEV);
    }
}
