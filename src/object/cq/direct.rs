//! The direct path: a plain success is retired, and written straight into the program's buffer.
//!
//! Throughout, `None` means that nothing was done, and that a slower tier must take the completion.

use super::entry::{Completion, Naming, Output};
use super::sources::Sources;
use super::table::{Owner, Place, Queue, Table};
use crate::base::lock::Threading;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::transport::queue::WorkId;
use crate::transport::queue::recv::{RecvQueue, RecvSlot, Slots};
use crate::transport::queue::send::SendQueue;

impl Table {
    /// [`Self::deliver`] for the commonest completions, in few enough registers to need no stack.
    #[inline(always)]
    pub fn deliver_simply<O: Output>(
        &mut self,
        threading: impl Threading,
        wc: &Wc,
        out: &mut O,
    ) -> Option<()> {
        let Place { queue, owner, .. } = self.succeeded(wc, WorkId(wc.wr_id).place())?;
        if let Queue::Send(queue) = queue {
            return deliver_send(queue, owner, wc, out);
        }
        if wc.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
            return None;
        }
        match queue {
            Queue::Recv(queue) => deliver_message::<false, _>(queue, owner, wc, out),
            Queue::Datagram(queue) => {
                deliver_datagram::<false, _>(threading, queue, owner, wc, out)
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn deliver<O: Output>(
        &mut self,
        threading: impl Threading,
        wc: &Wc,
        out: &mut O,
    ) -> Option<()> {
        let Place { queue, owner, .. } = self.succeeded(wc, self.place_of(wc)?)?;
        if O::NAMING == Naming::Source && owner.sources.known_peer().is_none() {
            std::hint::cold_path();
            owner.source(threading, None);
        }
        match queue {
            Queue::Send(queue) => deliver_send(queue, owner, wc, out),
            Queue::Recv(queue) => deliver_message::<true, _>(queue, owner, wc, out),
            Queue::Datagram(queue) => deliver_datagram::<true, _>(threading, queue, owner, wc, out),
            Queue::Shared(queue) if owner.connectionless => {
                deliver_datagram::<true, _>(threading, &mut queue.enter(threading), owner, wc, out)
            }
            Queue::Shared(queue) => {
                deliver_message::<true, _>(&mut queue.enter(threading), owner, wc, out)
            }
            Queue::Vacant => None,
        }
    }
}

/// `DATA` says whether the receive may have brought remote CQ data.
#[inline(always)]
fn received<const DATA: bool>(slot: &RecvSlot, wc: &Wc) -> Completion {
    match DATA {
        true => Completion::of_receive(slot, wc),
        false => Completion { len: wc.byte_len, ..Completion::of_unused(slot) },
    }
}

/// The name of an entry that has no source.
#[inline(always)]
fn unsourced<O: Output>(owner: &Owner) -> u64 {
    if O::NAMING == Naming::Endpoint { owner.link.context() as u64 } else { sys::FI_ADDR_NOTAVAIL }
}

#[inline(always)]
fn deliver_send<O: Output>(
    queue: &mut SendQueue,
    owner: &Owner,
    wc: &Wc,
    out: &mut O,
) -> Option<()> {
    let sequence = WorkId(wc.wr_id).key();
    queue.ring.retire(sequence);
    let slot = *queue.ring.slot(sequence);
    if slot.is_wanted() {
        out.push(Completion::of_send(&slot), unsourced::<O>(owner));
    }
    Some(())
}

#[inline(always)]
fn deliver_message<const DATA: bool, O: Output>(
    queue: &mut RecvQueue<impl Slots>,
    owner: &Owner,
    wc: &Wc,
    out: &mut O,
) -> Option<()> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let source = if O::NAMING == Naming::Source { Some(owner.sources.known_peer()?) } else { None };
    let completion = received::<DATA>(slot, wc);
    queue.slots.release(key);
    out.stage(completion);
    out.commit(source.unwrap_or_else(|| unsourced::<O>(owner)));
    Some(())
}

#[inline(always)]
fn deliver_datagram<const DATA: bool, O: Output>(
    threading: impl Threading,
    queue: &mut RecvQueue<impl Slots>,
    owner: &Owner,
    wc: &Wc,
    out: &mut O,
) -> Option<()> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let len = Some(wc.byte_len.wrapping_sub(queue.hidden)).filter(|&len| len <= slot.len)?;
    // Written first, so that it takes up no registers during the lookup.
    out.stage(Completion { len, ..received::<DATA>(slot, wc) });
    let name = name_datagram::<O>(threading, owner, slot, wc)?;
    queue.slots.release(key);
    out.commit(name);
    Some(())
}

#[inline(always)]
fn name_datagram<O: Output>(
    threading: impl Threading,
    owner: &Owner,
    slot: &RecvSlot,
    wc: &Wc,
) -> Option<u64> {
    match &owner.sources {
        Sources::Senders(senders) if O::NAMING == Naming::Source => {
            senders.try_find(threading, wc, slot.header.bytes())
        }
        Sources::Senders(senders) if senders.strict => None,
        _ => Some(unsourced::<O>(owner)),
    }
}
