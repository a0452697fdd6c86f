//! The work queues that complete on a CQ, and the way to each from its completions.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::entry::Sender;
use super::sources::Sources;
use crate::base::lock::{Lock, Threading};
use crate::base::stable::{Shortcut, Stable};
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::transport::connection::Connection;
use crate::transport::counter::BoundCounters;
use crate::transport::queue::WorkId;
use crate::transport::queue::recv::{Pool, RecvQueue, RecvSlot};
use crate::transport::queue::ring::Ring;
use crate::transport::queue::send::SendQueue;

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

/// The endpoint that a work queue belongs to, and what it wants of completions.
pub struct Owner {
    pub link: Arc<Connection>,
    pub counters: BoundCounters,
    pub sources: Sources,
    /// Receives report success only if they were posted with `FI_COMPLETION`.
    pub selective: bool,
    pub connectionless: bool,
}

impl Owner {
    /// The source of a receive that succeeded.
    pub fn source(&self, threading: impl Threading, sender: Option<Sender>) -> sys::fi_addr_t {
        self.sources.find(threading, &self.link, sender)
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
        (owner.sources, owner.counters) = (Sources::Unasked, BoundCounters::default());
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

    /// The place that a completion is from, if it succeeded and is for the direct path.
    #[inline(always)]
    pub fn succeeded(&mut self, wc: &Wc, place: u32) -> Option<&mut Place> {
        if wc.status != sys::IBV_WC_SUCCESS {
            return None;
        }
        self.places.get_mut(place as usize).map(|place| &mut **place)
    }
}
