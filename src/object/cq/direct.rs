//! The direct path: a plain success is retired, and becomes an entry with no stop in the backlog.
//!
//! Throughout, `None` means that nothing was done, and that a slower tier must take the completion.
//! `emit` gets the entry and its name, if the operation is owed one.

use super::output::{Naming, Output};
use super::owner::Owner;
use super::sources::Sources;
use crate::base::lock::Threading;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::transport::completion::Completion;
use crate::transport::poller::table::{Queue, Row, Table};
use crate::transport::queue::WorkId;
use crate::transport::queue::recv::{RecvQueue, RecvSlot, Slots};
use crate::transport::queue::send::SendQueue;
use crate::transport::queue::sent::SendSlot;

impl Table<Owner> {
    /// [`Self::deliver`] for the commonest completions, in few enough registers to need no stack.
    #[inline(always)]
    pub fn deliver_simply<O: Output>(&mut self, wc: &Wc, emit: impl Emit) -> Option<()> {
        let Row { queue, owner } = self.succeeded(wc, *WorkId::parts_of(wc).0)?;
        if let Queue::Send(queue) = queue {
            return deliver_send::<O>(queue, owner, wc, emit);
        }
        if wc.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
            return None;
        }
        if let Queue::Recv(queue) = queue {
            return deliver_message::<false, O>(queue, owner, wc, emit);
        }
        std::hint::cold_path();
        let Queue::Datagram(queue) = queue else { return None };
        deliver_datagram::<false, O>(queue, owner, wc, emit)
    }

    #[inline(always)]
    pub fn deliver<O: Output>(
        &mut self,
        threading: impl Threading,
        wc: &Wc,
        out: &mut O,
    ) -> Option<()> {
        let Row { queue, owner } = self.succeeded(wc, self.index_of(wc)?)?;
        if O::NAMING == Naming::Source && owner.sources.known_peer().is_none() {
            std::hint::cold_path();
            owner.sources.find(None);
        }
        let emit = |completion, name| out.push(completion, name);
        match queue {
            Queue::Send(queue) => deliver_send::<O>(queue, owner, wc, emit),
            Queue::Recv(queue) => deliver_message::<true, O>(queue, owner, wc, emit),
            Queue::Datagram(queue) => deliver_datagram::<true, O>(queue, owner, wc, emit),
            Queue::Shared(shared) if owner.connectionless => {
                deliver_datagram::<true, O>(&mut shared.receives.enter(threading), owner, wc, emit)
            }
            Queue::Shared(shared) => {
                deliver_message::<true, O>(&mut shared.receives.enter(threading), owner, wc, emit)
            }
            Queue::Vacant => None,
        }
    }
}

pub trait Emit: FnOnce(Completion, u64) {}

impl<F: FnOnce(Completion, u64)> Emit for F {}

/// `DATA` says whether the receive may have brought remote CQ data.
#[inline(always)]
fn received<const DATA: bool>(slot: &RecvSlot, wc: &Wc) -> Completion {
    match DATA {
        true => Completion::of_receive(slot.context, wc),
        false => Completion::of_message(slot.context, wc.byte_len),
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
) -> Option<()> {
    let sequence = *WorkId::parts_of(wc).1;
    queue.ring.retire(sequence);
    let slot = *queue.ring.slot(sequence);
    if slot.has(SendSlot::WANTED) {
        emit(slot.completion(), unsourced::<O>(owner));
    }
    Some(())
}

#[inline(always)]
fn deliver_message<const DATA: bool, O: Output>(
    queue: &mut RecvQueue<impl Slots>,
    owner: &Owner,
    wc: &Wc,
    emit: impl Emit,
) -> Option<()> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let source = if O::NAMING == Naming::Source { Some(owner.sources.known_peer()?) } else { None };
    let completion = received::<DATA>(slot, wc);
    queue.slots.release(key);
    emit(completion, source.unwrap_or_else(|| unsourced::<O>(owner)));
    Some(())
}

#[inline(always)]
fn deliver_datagram<const DATA: bool, O: Output>(
    queue: &mut RecvQueue<impl Slots>,
    owner: &Owner,
    wc: &Wc,
    emit: impl Emit,
) -> Option<()> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let name = match &owner.sources {
        Sources::Senders(senders) if O::NAMING == Naming::Source => {
            senders.try_find(wc, queue.header(key, slot)?)?
        }
        Sources::Senders(senders) if senders.strict => return None,
        _ => unsourced::<O>(owner),
    };
    let len = Some(wc.byte_len.wrapping_sub(queue.hidden)).filter(|&len| len <= slot.len)?;
    let completion = Completion { len: len as usize, ..received::<DATA>(slot, wc) };
    queue.slots.release(key);
    emit(completion, name);
    Some(())
}
