//! The state of an enabled endpoint, and the polling that moves it on.
//!
//! The other files of this folder each add their part of its methods. All run under the endpoint's
//! lock, and none sleeps.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::connect::Dialler;
use super::connection::Connection;
use super::operation::Operation;
use super::payload::{Spares, scatter};
use super::peers::Peers;
use super::queues::{Queues, WorkId};
use super::receive::Inbox;
use super::report::{Reporter, Ticket, failure};
use super::sender::{Role, Sent, Supplies};
use super::{Limits, operation::Task};
use crate::base::alloc::try_boxed_array;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::base::slots::Slots;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::object::domain::Domain;
use crate::proto::rdm::dial::State;
use crate::transport::completion::Failure;

const BATCH: usize = 64;
/// The most batches that one call takes from a CQ, so that a flood cannot keep it from returning.
const BATCHES: usize = 8;

pub struct Engine {
    /// These come first, so that every QP is destroyed before the memory that it uses.
    pub connections: Slots<Connection>,
    pub dialler: Dialler,
    pub queues: Queues,
    pub supplies: Supplies,
    pub operations: Slots<Operation>,

    pub peers: Peers,
    pub inbox: Inbox,
    pub reporter: Reporter,
    pub spares: Spares,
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
            connections: Slots::default(),
            dialler,
            queues: Queues::new(domain, limits.eager_limit)?,
            supplies: Supplies::new(domain, limits.eager_limit)?,
            operations: Slots::default(),
            peers,
            inbox,
            reporter,
            spares: Spares::default(),
            by_qp: FxHashMap::default(),
            listed: Vec::new(),
            batch: Some(try_boxed_array()?),
            arrivals: 0,
            serial: 0,
            tx_ticket,
            rx_ticket,
            limits,
            broken: false,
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

    #[inline(always)]
    pub fn progress(&mut self) {
        self.poll(0, BATCHES);
        if self.queues.count() > 1 {
            self.poll_others();
        }
    }

    #[inline(never)]
    fn poll_others(&mut self) {
        (1..self.queues.count()).for_each(|cq| _ = self.poll(cq, BATCHES));
    }

    /// Deals with everything that has completed by now.
    pub fn drain(&mut self) {
        for cq in 0..self.queues.count() {
            self.poll(cq, self.queues.capacity(cq) / BATCH + 1);
        }
    }

    #[inline(always)]
    fn poll(&mut self, cq: usize, batches: usize) {
        let Some(batch) = &mut self.batch else { return };
        match self.queues.poll(cq, &mut batch[..]) {
            Ok(0) => {}
            Ok(count) => self.consume(cq, count, batches),
            Err(_) => self.break_down(),
        }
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

    /// Ends a connection because of a completion, and gives the failure of the request at fault.
    pub fn blame(&mut self, index: u32, wc: &Wc) -> Option<Failure> {
        let flushed = wc.status == sys::IBV_WC_WR_FLUSH_ERR;
        let own = (!flushed).then(|| Failure::of_device(wc, false));
        let error = own.map_or(Error::CONNRESET, |own| own.error);
        self.end(
            index,
            if flushed || error == Error::TIMEDOUT { error } else { Error::CONNABORTED },
        );
        own
    }

    fn send_failed(&mut self, index: u32, sequence: u32, wc: &Wc) {
        if wc.status == sys::IBV_WC_SUCCESS {
            return;
        }
        let own = self.blame(index, wc);
        // Some devices flush unsignalled requests that they have delivered.
        let telling = own.is_some() || !self.supplies.abilities.flushes_delivered_sends;
        while let Some((at, sent)) = self.connections[index].sender.retire_oldest(Some(sequence)) {
            if sent.needs_signal() || at == sequence && telling {
                let collateral = failure(self.connections[index].ending.error);
                self.conclude(
                    index,
                    sent,
                    Some(own.filter(|_| at == sequence).unwrap_or(collateral)),
                );
            }
        }
    }

    /// Does what follows from the end of a work request.
    #[inline(never)]
    pub fn conclude(&mut self, index: u32, sent: Sent, failure: Option<Failure>) {
        let connection = &mut self.connections[index];
        if let Some(block) = connection.sender.release(sent) {
            if let (Role::Read, None) = (sent.role, failure)
                && let Operation { task: Task::Rdma(rdma), payload, .. } =
                    &mut self.operations[sent.context as u32]
            {
                scatter(payload.buffers(), rdma.landed, &block[..sent.flags as usize]);
                rdma.landed += sent.flags as usize;
            }
            self.supplies.give_back(block, sent);
        }
        connection.ending.lost_message |=
            failure.is_some() && matches!(sent.role, Role::Undelivered | Role::Step);
        if sent.role == Role::Proof {
            connection.unproved.asked -= sent.context;
            for _ in 0..sent.context {
                let waiter = self.connections[index].unproved.queue.pop_front();
                waiter.into_iter().for_each(|waiter| self.release(waiter, failure));
            }
        } else {
            self.release(sent, failure);
        }
        let connection = &self.connections[index];
        if connection.backed_up || connection.has_questions() {
            self.list(index);
        }
    }

    /// Lets the ticket or the operation that waited for something go on.
    pub fn release(&mut self, waiter: Sent, failure: Option<Failure>) {
        let ticket: Ticket = waiter.ticket();
        match (waiter.role, failure) {
            (Role::Step | Role::Read, _) => self.settle(waiter.context as u32, failure),
            (Role::Whole, None) => self.reporter.transmitted(ticket),
            (Role::Whole, Some(failure)) => self.reporter.transmit_failed(ticket, failure),
            (Role::Undelivered | Role::Proof, _) => {}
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
