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
use super::report::Reporter;
use super::sender::{Role, Supplies};
use super::table::Table;
use crate::base::alloc::try_boxed_array;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::object::domain::Domain;
use crate::proto::rdm::dial::State;
use crate::proto::rdm::wire::Packet;

const BATCH: usize = 64;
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
    /// It is taken out while its completions are dealt with.
    batch: Option<Box<[Wc; BATCH]>>,
    /// Shared receives that have completed during this poll.
    pub arrivals: usize,
    pub serial: u32,
    /// The flags that every ticket of a direction starts with.
    pub tx_ticket: u32,
    pub rx_ticket: u32,
    pub limits: Limits,
    /// The device or the shared receive queue has failed.
    pub broken: bool,
    /// The thread is standing in under manual progress. It takes packets in and makes connections,
    /// but whatever would complete a peer's operation waits for the program's next call.
    pub passive: bool,
    /// Something does.
    postponed: bool,
    /// The packets of the atomics among that, each with its connection.
    pub unserved: VecDeque<(u32, Packet, Vec<u8>)>,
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
    pub tickets: (u32, u32),
    pub limits: Limits,
}

impl Engine {
    pub fn new(domain: &Arc<Domain>, parts: Parts) -> Result<Self> {
        let Parts { dialler, peers, inbox, reporter, tickets: (tx_ticket, rx_ticket), limits } =
            parts;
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
            batch: Some(try_boxed_array()?),
            arrivals: 0,
            serial: 0,
            tx_ticket,
            rx_ticket,
            limits,
            broken: false,
            passive: false,
            postponed: false,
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
        if !std::mem::replace(&mut self.postponed, true) {
            self.waits.iter().for_each(|wait| wait.ring());
        }
    }

    #[cold]
    fn resume(&mut self) {
        self.postponed = false;
        while let Some((index, packet, payload)) = self.unserved.pop_front() {
            self.serve_atomic(index, packet, &payload);
        }
        for index in 0..self.connections.end() {
            if self.connections.get(index).is_some_and(Connection::has_unsent) {
                self.list(index);
            }
        }
        self.pump_listed();
    }

    /// Says whether it may have found anything.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        if self.postponed || self.queues.count() > 1 {
            self.poll_all(BATCHES);
            return true;
        }
        self.poll(0, BATCHES)
    }

    /// Deals with everything that has completed by now.
    pub fn drain(&mut self) {
        self.poll_all(DRAIN_BATCHES);
    }

    #[inline(never)]
    fn poll_all(&mut self, batches: usize) {
        if self.postponed && !self.passive {
            self.resume();
        }
        for cq in 0..self.queues.count() {
            self.poll(cq, batches);
        }
    }

    #[inline(always)]
    fn poll(&mut self, cq: usize, batches: usize) -> bool {
        let Some(batch) = &mut self.batch else { return false };
        match self.queues.poll(cq, &mut batch[..]) {
            Ok(0) => return false,
            Ok(count) => self.consume(cq, count, batches),
            Err(_) => self.break_down(),
        }
        true
    }

    /// Deals with the `count` completions in the batch, and with more while batches come full.
    #[inline(never)]
    fn consume(&mut self, cq: usize, mut count: usize, mut batches: usize) {
        let Some(mut batch) = self.batch.take() else { return };
        self.arrivals = 0;
        loop {
            for wc in batch.iter().take(count) {
                if wc.status != sys::IBV_WC_SUCCESS || self.complete_plainly(wc).is_none() {
                    self.complete_generally(wc);
                }
            }
            if !self.listed.is_empty() {
                self.pump_listed();
            }
            batches -= 1;
            if count < BATCH || batches == 0 {
                break;
            }
            count = self.queues.poll(cq, &mut batch[..]).unwrap_or(0);
        }
        self.batch = Some(batch);
        if self.arrivals > 16 {
            self.queues.follow_load(self.arrivals, self.by_qp.len());
        }
    }

    /// The fast paths of a successful completion. `None` means that nothing has been changed.
    #[inline(always)]
    fn complete_plainly(&mut self, wc: &Wc) -> Option<()> {
        let WorkId::Send { connection: index, sequence } = WorkId::decode(wc.wr_id) else {
            return self.receive_short(wc);
        };
        let connection =
            self.connections.get_mut(index).filter(|own| own.sender.has_qp(wc.qp_num))?;
        let sent = connection.sender.retire(sequence)?;
        if sent.role == Role::Whole && !sent.has_block && !connection.backed_up {
            self.reporter.transmitted(sent.ticket());
        } else {
            self.conclude(index, sent, None);
        }
        Some(())
    }

    #[inline(never)]
    fn complete_generally(&mut self, wc: &Wc) {
        let known = self.by_qp.get(&wc.qp_num).copied();
        match (WorkId::decode(wc.wr_id), known) {
            (WorkId::SharedReceive(buffer), _) => self.receive(known, None, buffer as usize, wc),
            (WorkId::OwnReceive { connection, index }, Some(known)) if connection == known => {
                self.receive(Some(known), Some(known), index as usize, wc);
            }
            (WorkId::Send { connection, sequence }, Some(known)) if connection == known => {
                self.send_failed(known, sequence, wc);
            }
            // It is of a QP that has been given up.
            _ => {}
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
