//! The software queue: entries that were made in software or polled before the program read them,
//! and all errors.

use std::collections::VecDeque;
use std::sync::Arc;

use super::output::{Naming, Output};
use super::owner::Owner;
use super::sources::{Sender, Sources};
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::base::log::log;
use crate::ffi::os::wait::Wait;
use crate::ffi::sys;
use crate::proto::addr::Address;
use crate::transport::completion::{Completion, Failure, UNKNOWN_SOURCE};
use crate::transport::counter::Outcome;
use crate::transport::poller::BATCH;
use crate::transport::poller::settle::{CompletionSink, Fault, Finished};
use crate::transport::poller::table::Table;
use crate::transport::queue::QueueIndex;

#[derive(Clone, Copy)]
pub struct Entry {
    pub completion: Completion,
    /// Unless the owner looks its sources up.
    pub source: sys::fi_addr_t,
    pub owner: QueueIndex,
    pub has_detail: bool,
}

/// What few entries have, kept apart so that the rest stay small.
#[derive(Clone, Copy)]
pub struct Detail {
    pub failure: Option<Failure>,
    pub about: About,
}

#[derive(Clone, Copy)]
pub enum About {
    Operation,
    /// Its context is the endpoint's, which the program may free once that has closed.
    Inject,
    /// A shared receive that no endpoint took.
    Unclaimed,
    Datagram(Sender),
    /// A message from this address, which is not in the AV.
    Stranger(Address),
}

pub struct Backlog {
    entries: VecDeque<Entry>,
    details: VecDeque<Detail>,
    /// `None` for an endpoint's private CQ, which nobody reads: its entries are dropped.
    wait: Option<Arc<Wait>>,
    /// Posts are held back while it has so many entries.
    limit: usize,
    /// Completions that are not taken now will be lost, so the spare room is not kept.
    pub last_chance: bool,
}

impl Backlog {
    /// The least `limit`, unless the program asked for a larger CQ.
    const LIMIT: usize = 1 << 20;
    /// Below this length, there is no call to look ahead for memory, or to give any back.
    pub const SMALL: usize = 1024;

    pub fn new(wait: Option<Arc<Wait>>, size: usize) -> Self {
        let (entries, details, last_chance) = Default::default();
        Self { entries, details, wait, limit: size.max(Self::LIMIT), last_chance }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether more operations may be posted.
    pub fn admits(&mut self) -> bool {
        // Most CQs never have a backlog, and take no memory for one.
        self.entries.len() < Self::SMALL || self.entries.len() < self.limit && self.make_room()
    }

    #[inline(always)]
    pub fn push(&mut self, owner: &mut Owner, entry: Entry, detail: Option<Detail>) {
        let Some(wait) = &self.wait else { return };
        if self.entries.try_reserve(1).is_err()
            || detail.is_some() && self.details.try_reserve(1).is_err()
        {
            return log!(FI_LOG_WARN, FI_LOG_CQ, "out of memory: a completion is lost");
        }
        self.entries.push_back(entry);
        if let Some(detail) = detail {
            self.details.push_back(detail);
        }
        owner.unread += 1;
        wait.ring();
    }

    pub fn has_failure(&self, table: &mut Table<Owner>) -> bool {
        let detailed = self.entries.iter().filter(|entry| entry.has_detail);
        detailed.zip(&self.details).any(|(entry, detail)| {
            table.get(entry.owner).is_some_and(|row| failure_of(detail, &row.owner).is_some())
        })
    }

    /// The oldest entry with its endpoint, if it is an error. Once it has been seen to be one, it
    /// stays one.
    pub fn front_error(
        &mut self,
        table: &mut Table<Owner>,
    ) -> Option<(Completion, Failure, About, usize)> {
        let entry = self.entries.front().filter(|entry| entry.has_detail)?;
        let (detail, owner) = (self.details.front_mut()?, &table.get(entry.owner)?.owner);
        let failure = *detail.failure.insert(failure_of(detail, owner)?);
        let mut completion = entry.completion;
        let endpoint = if matches!(detail.about, About::Unclaimed) { 0 } else { owner.endpoint };
        if matches!(detail.about, About::Inject) && endpoint == 0 {
            completion.context = 0;
        }
        Some((completion, failure, detail.about, endpoint))
    }

    #[inline(always)]
    pub fn pop(&mut self, table: &mut Table<Owner>) {
        let Some(entry) = self.entries.pop_front() else { return };
        if entry.has_detail {
            self.details.pop_front();
        }
        let Some(row) = table.get(entry.owner) else { return };
        row.owner.unread -= 1;
        if row.owner.endpoint == 0 {
            std::hint::cold_path();
            table.close(entry.owner);
            self.shrink();
        }
    }

    /// Moves entries to the program's buffer until it is full or an error entry is next. Says
    /// whether one is.
    #[inline(always)]
    pub fn hand_over<O: Output>(&mut self, table: &mut Table<Owner>, out: &mut O) -> bool {
        while let Some(&entry) = self.entries.front() {
            if entry.has_detail && self.front_error(table).is_some() {
                return true;
            }
            if out.room() == 0 {
                break;
            }
            let name = match (O::NAMING, table.get(entry.owner).map(|row| &row.owner)) {
                (Naming::Nothing, _) | (_, None) => 0,
                (Naming::Endpoint, Some(owner)) => owner.endpoint as u64,
                (Naming::Source, Some(Owner { sources: Sources::Unasked, .. })) => entry.source,
                (Naming::Source, Some(owner)) => {
                    owner.sources.find(match self.details.front().filter(|_| entry.has_detail) {
                        Some(&Detail { about: About::Datagram(sender), .. }) => Some(sender),
                        _ => None,
                    })
                }
            };
            out.push(entry.completion, name);
            self.pop(table);
        }
        false
    }

    /// Gives back the memory of a peak that is over. Only closing leads here, so that steady
    /// traffic allocates nothing.
    pub fn shrink(&mut self) {
        fn shrink<T>(queue: &mut VecDeque<T>) {
            if queue.capacity() / 8 > queue.len().max(Backlog::SMALL / 8) {
                queue.shrink_to(queue.len() * 2);
            }
        }
        shrink(&mut self.entries);
        shrink(&mut self.details);
    }
}

fn failure_of(detail: &Detail, owner: &Owner) -> Option<Failure> {
    let is_stranger =
        || matches!(detail.about, About::Datagram(sender) if owner.sources.is_stranger(sender));
    detail
        .failure
        .or_else(|| is_stranger().then(|| Failure::new(Error::ADDRNOTAVAIL, UNKNOWN_SOURCE)))
}

impl CompletionSink<Owner> for Backlog {
    #[inline(always)]
    fn len(&self) -> usize {
        self.entries.len()
    }

    /// It grows early, so that when memory runs out there is still room for what is outstanding.
    fn make_room(&mut self) -> bool {
        let (entries, details) = match self.entries.len() {
            ..Self::SMALL => (1, 1),
            len => (len / 2 + BATCH, self.details.len() / 2 + Self::SMALL),
        };
        self.last_chance
            || self.entries.try_reserve(entries).is_ok()
                && self.details.try_reserve(details).is_ok()
    }

    /// Counts a finished operation, and queues its entry if it is owed one.
    fn finish(
        &mut self,
        threading: Level,
        index: QueueIndex,
        owner: &mut Owner,
        done: Finished<'_>,
    ) {
        let Finished { completion, failure, .. } = done;
        if failure.is_some() && owner.hides_injects && (done.injected || completion.context == 0) {
            return;
        }
        let about = match (&owner.sources, done.datagram) {
            (Sources::Senders(senders), Some((wc, header))) => {
                About::Datagram(Sender::new(wc, header, senders.ethernet))
            }
            _ if done.injected => About::Inject,
            _ if done.unclaimed => About::Unclaimed,
            _ => About::Operation,
        };
        let detail = Detail { failure, about };
        // Remote CQ data has no other way to reach the program, and a stranger is an error.
        if done.asked
            || owner.reports_all
            || completion.flags & sys::FI_REMOTE_CQ_DATA != 0
            || failure_of(&detail, owner).is_some()
        {
            let needed = failure.is_some() || matches!(about, About::Datagram(_));
            let source = sys::FI_ADDR_NOTAVAIL;
            let entry = Entry { completion, source, owner: index, has_detail: needed };
            self.push(owner, entry, needed.then_some(detail));
        }
        let outcome = if failure.is_some() { Outcome::Error } else { Outcome::Success };
        owner.counters.count(threading, completion.flags, outcome);
    }

    fn fault(&mut self, owner: &Owner, fault: Fault) {
        match (&owner.connection, fault) {
            (None, _) => {}
            (Some(connection), Fault::Send) if owner.connectionless => connection.resume_sending(),
            (_, Fault::SendFlushed | Fault::Refused) if owner.connectionless => {}
            (Some(connection), _) => connection.fail(),
        }
    }
}
