//! The work queues that complete on a CQ, and the direct path from their completions to the
//! program's buffer.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::entry::{Completion, Naming, Output, Sender};
use crate::av::Av;
use crate::link::Link;
use crate::lock::{Lock, Threading};
use crate::queue::WorkId;
use crate::queue::recv::{Pool, RecvQueue, RecvSlot, Slots};
use crate::queue::ring::Ring;
use crate::queue::send::SendQueue;
use crate::sys;
use crate::tally::Tallies;
use crate::verbs::cq::Wc;

pub type SharedQueue = Lock<RecvQueue<Pool>>;

#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "a box would cost every post a load")]
pub enum Queue {
    /// Before the QP exists, and while it is destroyed.
    Vacant,
    Send(SendQueue),
    Recv(RecvQueue<Ring<RecvSlot>>),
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
    /// Successes need nothing but an entry: no counter, no filter and no copy.
    pub plain: bool,
    pub owner: Owner,
    /// Tells this queue from earlier ones in the same place.
    pub serial: u64,
}

impl Place {
    /// Keeps the place taken, but lets go of everything that the closed endpoint was bound to.
    pub fn orphan(&mut self) {
        (self.queue, self.serial) = (Queue::Vacant, 0);
        (self.owner.sources, self.owner.tallies) = (Sources::Unasked, Tallies::default());
    }
}

/// Names a work queue for entries that may outlive it.
#[derive(Clone, Copy)]
pub struct Origin {
    pub place: u32,
    pub serial: u64,
}

#[derive(Default)]
pub struct Table {
    pub places: Slab<Place>,
    /// The places of QPs on shared receive queues, whose `wr_id` cannot name one.
    pub by_qp: FxHashMap<u32, u32>,
    pub last_serial: u64,
}

impl Table {
    #[inline(always)]
    pub fn queue(&mut self, place: u32) -> Option<&mut Queue> {
        Some(&mut self.places.get_mut(place as usize)?.queue)
    }

    #[inline(always)]
    pub fn sender(&mut self, place: u32) -> Option<&mut SendQueue> {
        match self.queue(place)? {
            Queue::Send(queue) => Some(queue),
            _ => None,
        }
    }

    /// The place of the work queue that a completion is from.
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

    /// Retires a plain success and writes its entry. `None` means that nothing was done, and the
    /// completion has to go through the backlog.
    #[inline(always)]
    pub fn deliver<O: Output>(
        &mut self,
        threading: impl Threading,
        wc: &Wc,
        out: &mut O,
    ) -> Option<()> {
        if wc.status != sys::IBV_WC_SUCCESS {
            return None;
        }
        let place = self.place_of(wc)?;
        let Place { queue, owner, .. } = self.places.get_mut(place as usize).filter(|p| p.plain)?;
        match queue {
            Queue::Send(queue) => {
                let sequence = WorkId(wc.wr_id).key();
                let slot = *queue.ring.get(sequence)?;
                queue.ring.retire(sequence);
                if slot.wanted {
                    out.push(Completion::of_send(&slot), unsourced::<O>(owner));
                }
                Some(())
            }
            Queue::Recv(queue) => deliver_receive(threading, queue, owner, wc, out),
            Queue::Shared(queue) => {
                deliver_receive(threading, &mut queue.enter(threading), owner, wc, out)
            }
            Queue::Vacant => None,
        }
    }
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
    let key = WorkId(wc.wr_id).key();
    let slot = queue.slots.find(key)?;
    let mut completion = Completion::of_receive(&slot, wc);
    let mut name = unsourced::<O>(owner);
    if let Some(landing) = &queue.landing {
        completion.len = completion.len.wrapping_sub(landing.hidden());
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
