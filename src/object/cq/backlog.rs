//! The software queue: entries that were polled before the program read them, and all errors.

use std::collections::VecDeque;
use std::sync::Arc;

use super::entry::{Completion, Failure, Naming, Output, Sender, UNKNOWN_SOURCE};
use super::sources::Sources;
use super::table::{Origin, Owner, Queue, Table};
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::object::domain::Domain;
use crate::transport::counter::Outcome;
use crate::transport::queue::WorkId;
use crate::transport::queue::recv::{RecvQueue, Slots};
use crate::transport::queue::send::SendSlot;

#[derive(Clone, Copy)]
pub struct Pending {
    pub completion: Completion,
    pub failure: Option<Failure>,
    /// Kept as it came, so that it is looked up in the AV as that is at the time of the read.
    pub sender: Option<Sender>,
    pub origin: Option<Origin>,
}

pub struct Backlog {
    entries: VecDeque<Pending>,
    /// `None` for an endpoint's private CQ, which nobody reads: its entries are dropped.
    wait: Option<Arc<Wait>>,
    domain: Arc<Domain>,
}

impl Backlog {
    pub fn new(domain: &Arc<Domain>, wait: Option<Arc<Wait>>) -> Self {
        Self { entries: VecDeque::new(), wait, domain: Arc::clone(domain) }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_failure(&self, table: &Table) -> bool {
        self.entries.iter().any(|entry| {
            let owner = entry.origin.and_then(|origin| table.owner(origin));
            entry.failure.is_some()
                || owner.is_some_and(|owner| self.is_stranger(owner, entry.sender))
        })
    }

    fn threading(&self) -> Level {
        self.domain.threading
    }

    /// Counts a finished operation, and queues its entry if it failed or is `wanted`.
    fn finish(&mut self, owner: &Owner, entry: Pending, wanted: bool) {
        let failed = entry.failure.is_some();
        let outcome = if failed { Outcome::Error } else { Outcome::Success };
        if let Some(wait) = self.wait.as_ref().filter(|_| failed || wanted) {
            self.entries.push_back(entry);
            wait.ring();
        }
        owner.counters.count(self.threading(), entry.completion.flags, outcome);
    }

    pub fn finish_send(
        &mut self,
        owner: &Owner,
        origin: Origin,
        slot: &SendSlot,
        failure: Option<Failure>,
    ) {
        // rxm takes the context of every error entry for one of its buffers. It learns of a failed
        // inject from FI_SHUTDOWN instead.
        let hidden =
            (slot.is_silent() || slot.context == 0) && failure.is_some() && self.domain.under_rxm();
        // The provider's own requests have no class, and concern nobody.
        if slot.class() != 0 && !hidden {
            let completion = Completion::of_send(slot);
            self.finish(
                owner,
                Pending { completion, failure, sender: None, origin: Some(origin) },
                slot.is_wanted(),
            );
        }
    }

    /// Retires any completion. One for an operation that has been cancelled since is dropped.
    pub fn settle(&mut self, table: &mut Table, wc: &Wc) {
        let Some(place) = table.place_of(wc) else { return };
        let Some((queue, owner, origin)) = table.get(place & !WorkId::FUSSY) else { return };
        let failed = wc.status != sys::IBV_WC_SUCCESS;
        match queue {
            Queue::Send(queue) => {
                let sequence = WorkId(wc.wr_id).key();
                let Some(slot) = queue.ring.get(sequence).copied() else { return };
                queue.ring.retire(sequence);
                self.finish_send(
                    owner,
                    origin,
                    &slot,
                    failed.then(|| Failure::of_device(wc, false)),
                );
                if failed && owner.connectionless {
                    if wc.status != sys::IBV_WC_WR_FLUSH_ERR {
                        owner.link.resume_sending();
                    }
                    return;
                }
            }
            Queue::Recv(queue) | Queue::Datagram(queue) => {
                self.settle_receive(queue, owner, origin, wc)
            }
            Queue::Shared(queue) => {
                self.settle_receive(&mut queue.enter(self.threading()), owner, origin, wc)
            }
            Queue::Vacant => return,
        }
        if failed {
            owner.link.fail();
        }
    }

    fn settle_receive(
        &mut self,
        queue: &mut RecvQueue<impl Slots>,
        owner: &Owner,
        origin: Origin,
        wc: &Wc,
    ) {
        let Some((key, &slot)) = queue.slots.find(WorkId(wc.wr_id)) else { return };
        queue.slots.release(key);
        let completion = Completion::of_unused(&slot);
        let mut entry = Pending { completion, failure: None, sender: None, origin: Some(origin) };
        if wc.status != sys::IBV_WC_SUCCESS {
            entry.failure = Some(Failure::of_device(wc, !owner.connectionless));
            return self.finish(owner, entry, true);
        }
        entry.completion = Completion::of_receive(&slot, wc);
        if let Some(landing) = &queue.landing {
            // A prefixed receive with no buffer at all still takes an empty datagram.
            let hidden = if slot.len == 0 {
                crate::proto::addr::sender::GRH_LEN as u32
            } else {
                queue.hidden
            };
            let len = wc.byte_len.saturating_sub(hidden);
            entry.completion.len = len.min(slot.len);
            landing.deliver(key, entry.completion.len);
            if len > slot.len {
                let truncated = Failure::new(Error::TRUNC, sys::IBV_WC_LOC_LEN_ERR);
                entry.failure = Some(Failure { overflow: len - slot.len, ..truncated });
            }
            if let Sources::Senders(senders) = &owner.sources {
                entry.sender = Some(Sender::new(wc, slot.header.bytes(), senders.ethernet));
            }
        }
        // Remote CQ data has no other way to reach the program, and a stranger is an error.
        let has_data = entry.completion.flags & sys::FI_REMOTE_CQ_DATA as u32 != 0;
        let wanted = !owner.selective
            || slot.is_asked()
            || has_data
            || self.is_stranger(owner, entry.sender);
        self.finish(owner, entry, wanted);
    }

    /// Cancels everything outstanding on a queue that the device will complete no more of. A shared
    /// queue's receives belong to no endpoint, and are cancelled only if the device is `dead`.
    pub fn cancel(&mut self, table: &mut Table, place: u32, dead: bool) {
        let Some((queue, owner, origin)) = table.get(place) else { return };
        let status = if dead { sys::IBV_WC_FATAL_ERR } else { sys::IBV_WC_WR_FLUSH_ERR };
        let failure = Some(Failure::new(Error::CANCELED, status));
        let (receives, origin) = match queue {
            Queue::Send(sends) => {
                // An unsignalled request may well have succeeded, and nothing is owed for that.
                while let Some(slot) = sends.ring.pop() {
                    if slot.is_signalled() && (slot.is_wanted() || !owner.counters.is_empty()) {
                        self.finish_send(owner, origin, &slot, failure);
                    }
                }
                // No more can be posted, and a completion that comes late must find no slot.
                *queue = Queue::Vacant;
                return;
            }
            Queue::Recv(queue) | Queue::Datagram(queue) => (queue.slots.take_all(), Some(origin)),
            Queue::Shared(queue) if dead => (queue.enter(self.threading()).slots.take_all(), None),
            Queue::Shared(_) | Queue::Vacant => return,
        };
        for slot in receives {
            let completion = Completion::of_unused(&slot);
            self.finish(owner, Pending { completion, failure, sender: None, origin }, true);
        }
    }

    /// Whether `FI_SOURCE_ERR` makes an error of a datagram from `sender`.
    fn is_stranger(&self, owner: &Owner, sender: Option<Sender>) -> bool {
        owner.sources.is_strict() && owner.source(self.threading(), sender) == sys::FI_ADDR_NOTAVAIL
    }

    /// The oldest entry and its owner. Once it has been seen to be an error, it stays one.
    pub fn front<'a>(&mut self, table: &'a Table) -> Option<(Pending, Option<&'a Owner>)> {
        let mut entry = *self.entries.front()?;
        let owner = entry.origin.and_then(|origin| table.owner(origin));
        if entry.failure.is_none()
            && owner.is_some_and(|owner| self.is_stranger(owner, entry.sender))
        {
            entry.failure = Some(Failure::new(Error::ADDRNOTAVAIL, UNKNOWN_SOURCE));
            self.entries[0] = entry;
        }
        Some((entry, owner))
    }

    pub fn pop(&mut self) {
        self.entries.pop_front();
    }

    /// Moves entries to the program's buffer until it is full or an error entry is next. Says
    /// whether one is.
    pub fn hand_over<O: Output>(&mut self, table: &Table, out: &mut O) -> bool {
        while let Some((entry, owner)) = self.front(table) {
            if entry.failure.is_some() || out.room() == 0 {
                return entry.failure.is_some();
            }
            let name = match O::NAMING {
                Naming::Nothing => 0,
                Naming::Endpoint => owner.map_or(0, |owner| owner.link.context() as u64),
                Naming::Source => owner.map_or(sys::FI_ADDR_NOTAVAIL, |owner| {
                    owner.source(self.threading(), entry.sender)
                }),
            };
            out.push(entry.completion, name);
            self.pop();
        }
        false
    }
}
