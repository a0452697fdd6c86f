//! The CQs that have work queues, for the two things that concern them all: the end of an
//! `FI_MORE` batch, and peers that stall at the same time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::RwLock;

use super::Cq;
use super::state::State;
use crate::base::lock::{Door, Level};
use crate::ffi::verbs::send::Verb;
use crate::object::domain::Domain;
use crate::transport::poller::table::{Queue, Row};
use crate::transport::queue::send::NOWHERE;

/// Each by the address of its lock, with the number of its work queues.
static IN_USE: RwLock<BTreeMap<usize, (Arc<Cq>, usize)>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// The CQ on which this thread has begun a batch, or zero.
    static BATCH: Cell<usize> = const { Cell::new(0) };
}

fn key(cq: &Cq) -> usize {
    std::ptr::from_ref(&cq.state).addr()
}

pub(super) fn add(cq: &Arc<Cq>) {
    IN_USE.write().entry(key(cq)).or_insert_with(|| (Arc::clone(cq), 0)).1 += 1;
}

pub(super) fn remove(cq: &Cq) {
    let mut in_use = IN_USE.write();
    match in_use.get_mut(&key(cq)) {
        Some((_, queues @ 2..)) => *queues -= 1,
        _ => drop(in_use.remove(&key(cq))),
    }
}

/// Notes that this thread's batch goes on at `cq`. What it has held at any other is sent off.
pub(super) fn continue_batch(cq: &Cq, threading: Level) {
    if BATCH.get() != key(cq) {
        end_batch(&cq.domain, threading);
        BATCH.set(key(cq));
    }
}

/// Whether this thread has begun a batch on the CQ behind `door`.
#[inline(always)]
pub(super) fn has_batch_at(door: &Door<State>) -> bool {
    BATCH.get() == door.address()
}

/// Sends off what this thread has held for `FI_MORE`. `threading` is for a call into `domain`.
pub fn end_batch(domain: &Domain, threading: Level) {
    let held = BATCH.take();
    if held != 0
        && let Some((cq, _)) = IN_USE.read().get(&held)
    {
        let same = std::ptr::eq(&*cq.domain, domain);
        cq.ring_doorbells(if same { threading } else { cq.domain.threading });
    }
}

impl Cq {
    pub(super) fn ring_doorbells(&self, threading: Level) {
        let state = &mut *self.state.enter(threading);
        state.poller.ring_doorbells(threading, &mut state.backlog);
        state.refresh();
    }
}

/// Notes which connections of `domain` are waiting for their peers. While one close waits, the time
/// runs for them all, so closing many waits once.
pub fn note_stalls(domain: &Domain) {
    let now = Instant::now();
    for (cq, _) in IN_USE.read().values().filter(|(cq, _)| std::ptr::eq(&*cq.domain, domain)) {
        let state = &mut *cq.control();
        // The next read of the CQ reports a device that cannot be polled.
        let _ = state.collect(domain.threading, usize::MAX);
        for index in 0..state.poller.table.len() {
            if let Some(Row { queue: Queue::Send(queue), owner }) = state.poller.table.get(index)
                && queue.ring.len() > 0
                && !owner.connectionless
                && owner.connection.as_ref().is_some_and(|connection| connection.is_open())
                // Only a signalled request shows that the peer is what it waits for.
                && (queue.post_marker(Verb::Write(NOWHERE)).is_ok() || queue.ring.left() == 0)
                && state.stalled.try_reserve(1).is_ok()
            {
                let noted = state.stalled.entry(index).or_insert((queue.ring.tail(), now));
                if noted.0 != queue.ring.tail() {
                    *noted = (queue.ring.tail(), now);
                }
            }
        }
    }
}
