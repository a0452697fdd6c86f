//! Operations that take more than one work request, or have to wait: their state.

use super::inbox::Receipt;
use super::payload::{Buffers, Payload};
use super::report::Ticket;
use crate::base::error::{Error, Result};
use crate::ffi::sys;
use crate::object::mr::{Registry, Temporary};
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::{AtomicCode, Envelope, RemoteIovs};
use crate::transport::completion::Failure;

/// What a completion has to mean.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// The device is done with it, which is all that a program gets that names no level.
    Posted,
    Transmitted,
    Delivered,
    Matched,
}

impl Promise {
    pub fn of(flags: u64) -> Self {
        match () {
            () if flags & sys::FI_MATCH_COMPLETE != 0 => Self::Matched,
            () if flags & sys::FI_DELIVERY_COMPLETE != 0 => Self::Delivered,
            () if flags & sys::FI_TRANSMIT_COMPLETE != 0 => Self::Transmitted,
            () => Self::Posted,
        }
    }
}

pub enum Task {
    /// A message whose protocol waits to be chosen until the peer is known.
    Message(Envelope),
    /// A message that the receiver has been told of. Only an announced one may get a go-ahead.
    Offered {
        envelope: Envelope,
        announced: bool,
    },
    Segments(Envelope, Segments),
    Rdma(Rdma),
    Atomic {
        code: AtomicCode,
        targets: RemoteIovs,
        len: usize,
        results: Buffers,
    },
}

/// A read or a write.
pub struct Rdma {
    pub read: bool,
    pub remote: RemoteIovs,
    pub immediate: Option<u32>,
    pub len: usize,
    /// The bytes that have been posted, and those that bounced reads have brought.
    pub posted: usize,
    pub landed: usize,
    /// Whether the payload's buffers have usable keys. `None` until that has been looked into.
    pub registered: Option<bool>,
}

impl Rdma {
    pub fn new(read: bool, remote: RemoteIovs, len: usize) -> Self {
        Self { read, remote, immediate: None, len, posted: 0, landed: 0, registered: None }
    }
}

pub struct Operation {
    pub connection: u32,
    /// Its index, under a serial number, so that a stale or forged answer finds nothing.
    pub id: u64,
    pub ticket: Ticket,
    pub promise: Promise,
    pub fenced: bool,
    /// What it waits for: its place in a queue, each work request, and each answer.
    pub pending: u32,
    /// One of those is a packet with its id.
    pub awaits_answer: bool,
    pub failure: Option<Failure>,
    pub payload: Payload,
    pub temporaries: Vec<Temporary>,
    pub task: Task,
    /// The receive that a read fills, and the sender's id for its message.
    pub rendezvous: Option<(Receipt, u64)>,
}

impl Operation {
    #[inline(always)]
    pub fn new(ticket: Ticket, flags: u64, task: Task) -> Self {
        Self {
            connection: 0,
            id: 0,
            ticket,
            promise: Promise::of(flags),
            fenced: flags & sys::FI_FENCE != 0,
            pending: 1,
            awaits_answer: false,
            failure: None,
            payload: Payload::Program(Default::default()),
            temporaries: Vec::new(),
            task,
            rendezvous: None,
        }
    }

    pub fn index(&self) -> u32 {
        self.id as u32
    }

    /// Whether part of an operation that is still in its queue may have gone out.
    pub fn has_begun(&self) -> bool {
        !matches!(
            self.task,
            Task::Message(_) | Task::Atomic { .. } | Task::Rdma(Rdma { posted: 0, .. })
        )
    }

    pub fn expect_answer(&mut self) {
        self.awaits_answer = true;
        self.pending += 1;
    }

    /// Registers each of the program's buffers for as long as the operation lasts, or none of them.
    pub fn register(&mut self, registry: &Registry, access: u64) -> Result<()> {
        let Payload::Program(buffers) = &mut self.payload else { return Err(Error::INVAL) };
        let mut temporaries = Vec::new();
        temporaries.try_reserve_exact(buffers.len())?;
        for &buffer in buffers.iter() {
            temporaries.push(registry.temporary(buffer, access)?);
        }
        self.temporaries = temporaries;
        *buffers = self.temporaries.iter().map(Temporary::buffer).collect();
        Ok(())
    }
}
