//! The direct path: a plain success is retired, and becomes an entry with no stop in the backlog.
//!
//! Throughout, `None` means that nothing was done, and that a slower tier must take the completion.
//! `emit` gets the entry and its name, if the operation is owed one.

use std::slice;

use super::output::{Naming, Output};
use super::owner::Owner;
use super::sources::{Finder, Sources};
use crate::base::lock::Threading;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::transport::completion::Completion;
use crate::transport::poller::table::{Queue, Row, Table};
use crate::transport::queue::WorkId;
use crate::transport::queue::recv::{RecvQueue, RecvSlot, Slots};
use crate::transport::queue::send::SendQueue;
use crate::transport::queue::sent::SendSlot;

pub enum Delivered {
    Entry,
    Nothing,
}

/// The first tier's way through the completions of one poll.
struct Walk<'a, O> {
    rest: slice::Iter<'a, Wc>,
    /// Nearly every completion is an entry, so it counts those that are not.
    silent: usize,
    /// It has room for `rest`.
    out: &'a mut O,
}

impl<'a, O: Output> Walk<'a, O> {
    #[inline(always)]
    fn peek(&self) -> Option<&'a Wc> {
        self.rest.clone().next()
    }

    /// Delivers the next completion, and the successes of the same queue that follow it.
    #[inline(always)]
    fn run(
        &mut self,
        mut deliver: impl FnMut(&Wc, Unchecked<O>) -> Option<Delivered>,
    ) -> Option<()> {
        let origin = |wc| WorkId::unless_failed(wc, *WorkId::parts_of(wc).0);
        let first = origin(self.peek()?);
        while let Some(wc) = self.peek().filter(|wc| origin(wc) == first) {
            if let Delivered::Nothing = deliver(wc, Unchecked(self.out))? {
                self.silent += 1;
            }
            self.rest.next();
        }
        Some(())
    }

    #[inline(always)]
    fn through(&mut self, table: &mut Table<Owner>) -> Option<()> {
        while let Some(wc) = self.peek() {
            let Row { queue, owner } = table.succeeded(wc, *WorkId::parts_of(wc).0)?;
            if let Queue::Send(queue) = queue {
                let queue = &mut **queue;
                self.run(|wc, emit| deliver_send::<O>(queue, owner, wc, emit))?;
            } else if let Queue::Recv(queue) = queue {
                let queue = &mut **queue;
                self.run(|wc, emit| deliver_message::<false, O>(queue, owner, wc, emit))?;
            } else if let Queue::Datagram(queue) = queue {
                let queue = &mut **queue;
                // A loop for each, so that the plain one has no lookup in it.
                match Namer::of::<O>(owner)? {
                    Namer::Fixed(name) => self.run(|wc, emit| {
                        deliver_datagram::<false>(queue, Namer::Fixed(name), wc, emit)
                    })?,
                    Namer::Found(finder) => self.run(
                        #[inline(always)]
                        |wc, emit| deliver_datagram::<false>(queue, Namer::Found(finder), wc, emit),
                    )?,
                }
            } else {
                return None;
            }
        }
        Some(())
    }
}

impl Table<Owner> {
    /// [`Self::deliver`] for the commonest completions, in few enough registers to need no stack.
    #[inline(always)]
    pub fn deliver_one<O: Output>(&mut self, wc: &Wc, out: &mut O) -> Option<Delivered> {
        let emit = (out.room() > 0).then_some(Unchecked(out))?;
        let Row { queue, owner } = self.succeeded(wc, *WorkId::parts_of(wc).0)?;
        if let Queue::Send(queue) = queue {
            return deliver_send::<O>(queue, owner, wc, emit);
        }
        if let Queue::Recv(queue) = queue {
            return deliver_message::<false, O>(queue, owner, wc, emit);
        }
        std::hint::cold_path();
        let Queue::Datagram(queue) = queue else { return None };
        deliver_datagram::<false>(queue, Namer::of::<O>(owner)?, wc, emit)
    }

    /// [`Self::deliver_one`] for as many as it can. Gives the number of entries, and the number of
    /// completions that it left.
    #[inline(always)]
    pub fn deliver_all(&mut self, polled: &[Wc], out: &mut impl Output) -> (usize, usize) {
        if polled.len() > out.room() {
            return (0, polled.len());
        }
        let mut walk = Walk { rest: polled.iter(), silent: 0, out };
        let left = walk.through(self).map_or(walk.rest.len(), |()| 0);
        (polled.len() - walk.silent - left, left)
    }

    #[inline(always)]
    pub fn deliver<O: Output>(
        &mut self,
        threading: impl Threading,
        wc: &Wc,
        out: &mut O,
    ) -> Option<Delivered> {
        let index = self.index_of(wc)?;
        let Row { queue, owner } = self.succeeded(wc, index)?;
        if O::NAMING == Naming::Source && owner.sources.known_peer().is_none() {
            std::hint::cold_path();
            owner.sources.find(None);
        }
        // The first tier takes most of what comes from the other queues.
        if let Queue::Shared(shared) = queue {
            let queue = &mut *shared.receives.enter(threading);
            return match owner.connectionless {
                true => deliver_datagram::<true>(queue, Namer::of::<O>(owner)?, wc, out),
                false => deliver_message::<true, O>(queue, owner, wc, out),
            };
        }
        std::hint::cold_path();
        match queue {
            Queue::Send(queue) => deliver_send::<O>(queue, owner, wc, out),
            Queue::Recv(queue) => deliver_message::<true, O>(queue, owner, wc, out),
            Queue::Datagram(queue) => {
                deliver_datagram::<true>(queue, Namer::of::<O>(owner)?, wc, out)
            }
            Queue::Shared(_) | Queue::Vacant => None,
        }
    }
}

trait Emit {
    fn emit(self, completion: Completion, name: u64);
}

impl<O: Output> Emit for &mut O {
    #[inline(always)]
    fn emit(self, completion: Completion, name: u64) {
        self.push(completion, name);
    }
}

/// Buffers that have room for one more entry.
struct Unchecked<'a, O>(&'a mut O);

impl<O: Output> Emit for Unchecked<'_, O> {
    #[inline(always)]
    fn emit(self, completion: Completion, name: u64) {
        // SAFETY: one is made for each completion, and only if there is room for them all.
        unsafe { self.0.push_unchecked(completion, name) }
    }
}

/// Without `DATA`, it declines a receive that has brought remote CQ data.
#[inline(always)]
fn received<const DATA: bool>(slot: &RecvSlot, wc: &Wc) -> Option<Completion> {
    match DATA {
        true => Some(Completion::of_receive(slot.context, wc)),
        false if wc.wc_flags & sys::IBV_WC_WITH_IMM != 0 => None,
        false => Some(Completion::of_message(slot.context, wc.byte_len)),
    }
}

/// The name of an entry that has no source.
#[inline(always)]
fn unsourced<O: Output>(owner: &Owner) -> u64 {
    if O::NAMING == Naming::Endpoint { owner.endpoint as u64 } else { sys::FI_ADDR_NOTAVAIL }
}

#[inline(always)]
fn deliver_send<O: Output>(
    queue: &mut SendQueue,
    owner: &Owner,
    wc: &Wc,
    emit: impl Emit,
) -> Option<Delivered> {
    let sequence = *WorkId::parts_of(wc).1;
    let slot = *queue.ring.slot(sequence);
    let delivered = if slot.is_unmarked() {
        emit.emit(slot.completion(), unsourced::<O>(owner));
        Delivered::Entry
    } else {
        std::hint::cold_path();
        slot.has(SendSlot::UNWANTED).then_some(Delivered::Nothing)?
    };
    queue.ring.retire(sequence);
    Some(delivered)
}

#[inline(always)]
fn deliver_message<const DATA: bool, O: Output>(
    queue: &mut RecvQueue<impl Slots>,
    owner: &Owner,
    wc: &Wc,
    emit: impl Emit,
) -> Option<Delivered> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let source = if O::NAMING == Naming::Source { Some(owner.sources.known_peer()?) } else { None };
    emit.emit(received::<DATA>(slot, wc)?, source.unwrap_or_else(|| unsourced::<O>(owner)));
    queue.slots.release(key);
    Some(Delivered::Entry)
}

/// How the datagrams of one endpoint get their names.
enum Namer<'a> {
    Fixed(u64),
    Found(Finder<'a>),
}

impl<'a> Namer<'a> {
    #[inline(always)]
    fn of<O: Output>(owner: &'a Owner) -> Option<Self> {
        match &owner.sources {
            Sources::Senders(senders) if O::NAMING == Naming::Source => {
                senders.finder().map(Self::Found)
            }
            Sources::Senders(senders) if senders.strict => None,
            _ => Some(Self::Fixed(unsourced::<O>(owner))),
        }
    }
}

#[inline(always)]
fn deliver_datagram<const DATA: bool>(
    queue: &mut RecvQueue<impl Slots>,
    namer: Namer<'_>,
    wc: &Wc,
    emit: impl Emit,
) -> Option<Delivered> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let name = match namer {
        Namer::Fixed(name) => name,
        Namer::Found(finder) => finder.find(wc, queue.header(key, slot)?)?,
    };
    let len = Some(wc.byte_len.wrapping_sub(queue.hidden)).filter(|&len| len <= slot.len)?;
    let completion = Completion { len: len as usize, ..received::<DATA>(slot, wc)? };
    emit.emit(completion, name);
    queue.slots.release(key);
    Some(Delivered::Entry)
}
