//! The work queues that complete on a CQ, and the direct path from their completions to the
//! program's buffer.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::entry::{Completion, Naming, Output, Sender};
use crate::av::Av;
use crate::link::Link;
use crate::lock::{Lock, Threading};
use crate::queue::WorkId;
use crate::queue::recv::{Pool, RecvQueue, RecvSlot, Slots};
use crate::queue::ring::Ring;
use crate::queue::send::SendQueue;
use crate::stable::{Shortcut, Stable};
use crate::sys;
use crate::tally::Tallies;
use crate::verbs::cq::Wc;

pub type SharedQueue = Lock<RecvQueue<Pool>>;

#[repr(u8)]
pub enum Queue {
    /// Before the QP exists, and while it is destroyed.
    Vacant,
    Send(SendQueue),
    /// A connection's own receives.
    Recv(RecvQueue<Ring<RecvSlot>>),
    /// A datagram endpoint's own receives.
    Datagram(RecvQueue<Ring<RecvSlot>>),
    Shared(Arc<SharedQueue>),
}

/// How the sources of an endpoint's receives are named.
pub enum Sources {
    Unasked,
    /// By the connection's peer.
    Peer(Arc<Av>),
    /// By each datagram's header. With `strict`, an unknown sender is an error entry.
    Senders {
        av: Arc<Av>,
        ethernet: bool,
        strict: bool,
    },
}

/// The endpoint that a work queue belongs to, and what it wants of completions.
pub struct Owner {
    pub fid: usize,
    pub link: Arc<Link>,
    pub tallies: Tallies,
    pub sources: Sources,
    /// Receives report success only if they were posted with `FI_COMPLETION`.
    pub selective: bool,
    pub connectionless: bool,
}

impl Owner {
    /// The source of a receive that succeeded.
    #[inline(always)]
    pub fn source(&self, threading: impl Threading, sender: Option<Sender>) -> sys::fi_addr_t {
        let found = match &self.sources {
            Sources::Unasked => None,
            Sources::Peer(av) => self.link.peer_key.get().map(|&key| av.find(threading, key)),
            Sources::Senders { av, .. } => sender.map(|sender| av.find(threading, sender.key())),
        };
        found.unwrap_or(sys::FI_ADDR_NOTAVAIL)
    }
}

pub struct Place {
    pub queue: Queue,
    pub owner: Owner,
    /// Tells this queue from earlier ones in the same place. Zero once its endpoint has closed.
    serial: u64,
}

/// Names a work queue for entries that may outlive it.
#[derive(Clone, Copy)]
pub struct Origin {
    place: u32,
    serial: u64,
}

#[derive(Default)]
pub struct Table {
    /// A place is reused but never freed, so shortcuts to it stay valid.
    places: Vec<Stable<Place>>,
    free: Vec<u32>,
    /// For each QP on a shared receive queue, the place that its `wr_id` cannot name.
    pub by_qp: FxHashMap<u32, u32>,
    last_serial: u64,
}

impl Table {
    pub fn len(&self) -> u32 {
        self.places.len() as u32
    }

    /// Takes a place, which stays vacant until a queue is put there.
    pub fn add(&mut self, owner: Owner) -> (u32, Shortcut<Place>) {
        self.last_serial += 1;
        let new = Place { queue: Queue::Vacant, owner, serial: self.last_serial };
        let place = self.free.pop().unwrap_or(self.len());
        match self.places.get_mut(place as usize) {
            Some(old) => **old = new,
            None => self.places.push(Stable::new(new)),
        }
        (place, self.places[place as usize].shortcut())
    }

    /// Lets go of all that a closed endpoint was bound to. Its place is used again only if `reuse`.
    pub fn remove(&mut self, place: u32, reuse: bool) {
        let Place { queue, owner, serial } = &mut *self.places[place as usize];
        (*queue, *serial) = (Queue::Vacant, 0);
        (owner.sources, owner.tallies) = (Sources::Unasked, Tallies::default());
        self.free.extend(reuse.then_some(place));
    }

    pub fn get(&mut self, place: u32) -> Option<(&mut Queue, &Owner, Origin)> {
        let Place { queue, owner, serial } = &mut **self.places.get_mut(place as usize)?;
        Some((queue, owner, Origin { place, serial: *serial }))
    }

    /// The place of the work queue that a completion is from, with its [`WorkId::FUSSY`] mark.
    #[inline(always)]
    pub fn place_of(&self, wc: &Wc) -> Option<u32> {
        match WorkId(wc.wr_id).place() {
            WorkId::SHARED => self.by_qp.get(&wc.qp_num).copied(),
            place => Some(place),
        }
    }

    /// The owner of an entry, unless it has been closed.
    pub fn owner(&self, origin: Origin) -> Option<&Owner> {
        let place = self.places.get(origin.place as usize)?;
        (place.serial == origin.serial).then_some(&place.owner)
    }

    #[inline(always)]
    fn succeeded(&mut self, wc: &Wc, place: u32) -> Option<&mut Place> {
        if wc.status != sys::IBV_WC_SUCCESS {
            return None;
        }
        self.places.get_mut(place as usize).map(|place| &mut **place)
    }

    /// [`Self::deliver`] for the commonest completions, in few enough registers to need no stack.
    #[inline(always)]
    pub fn deliver_simply<O: Output>(&mut self, wc: &Wc, out: &mut O) -> Option<()> {
        let Place { queue, owner, .. } = self.succeeded(wc, WorkId(wc.wr_id).place())?;
        if let Queue::Send(queue) = queue {
            return deliver_send(queue, owner, wc, out);
        }
        if O::NAMING == Naming::Source || wc.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
            return None;
        }
        let (queue, len) = match queue {
            Queue::Recv(queue) => (queue, wc.byte_len),
            Queue::Datagram(queue)
                if !matches!(owner.sources, Sources::Senders { strict: true, .. }) =>
            {
                let len = wc.byte_len.wrapping_sub(queue.hidden);
                (len <= queue.slots.oldest()?.1.len).then_some((queue, len))?
            }
            _ => return None,
        };
        let (key, slot) = queue.slots.oldest()?;
        out.push(Completion { len, ..Completion::of_unused(slot) }, unsourced::<O>(owner));
        queue.slots.retire(key);
        Some(())
    }

    /// Retires a plain success and writes its entry. `None` means that nothing was done, and the
    /// completion has to go through the backlog.
    #[inline(always)]
    pub fn deliver<O: Output>(
        &mut self,
        threading: impl Threading,
        wc: &Wc,
        out: &mut O,
    ) -> Option<()> {
        let Place { queue, owner, .. } = self.succeeded(wc, self.place_of(wc)?)?;
        match queue {
            Queue::Send(queue) => deliver_send(queue, owner, wc, out),
            Queue::Recv(queue) | Queue::Datagram(queue) => {
                deliver_receive(threading, queue, owner, wc, out)
            }
            Queue::Shared(queue) => {
                deliver_receive(threading, &mut queue.enter(threading), owner, wc, out)
            }
            Queue::Vacant => None,
        }
    }
}

#[inline(always)]
fn deliver_send<O: Output>(
    queue: &mut SendQueue,
    owner: &Owner,
    wc: &Wc,
    out: &mut O,
) -> Option<()> {
    let sequence = WorkId(wc.wr_id).key();
    let slot = queue.ring.slot(sequence);
    if slot.is_wanted() {
        out.push(Completion::of_send(slot), unsourced::<O>(owner));
    }
    queue.ring.retire(sequence);
    Some(())
}

/// The name of an entry that has no source.
#[inline(always)]
fn unsourced<O: Output>(owner: &Owner) -> u64 {
    if O::NAMING == Naming::Endpoint { owner.fid as u64 } else { sys::FI_ADDR_NOTAVAIL }
}

#[inline(always)]
fn deliver_receive<O: Output>(
    threading: impl Threading,
    queue: &mut RecvQueue<impl Slots>,
    owner: &Owner,
    wc: &Wc,
    out: &mut O,
) -> Option<()> {
    let (key, slot) = queue.slots.find(WorkId(wc.wr_id))?;
    let mut completion = Completion::of_receive(slot, wc);
    let mut name = unsourced::<O>(owner);
    if queue.landing.is_some() {
        completion.len = completion.len.wrapping_sub(queue.hidden);
        if completion.len > slot.len {
            return None;
        }
        if let Sources::Senders { ref av, ethernet, strict } = owner.sources {
            if O::NAMING == Naming::Source {
                name = av.find(threading, Sender::new(wc, slot.header.bytes(), ethernet).key());
            }
            if strict && (O::NAMING != Naming::Source || name == sys::FI_ADDR_NOTAVAIL) {
                return None;
            }
        }
    } else if O::NAMING == Naming::Source {
        name = owner.source(threading, None);
    }
    queue.slots.release(key);
    out.push(completion, name);
    Some(())
}
