//! Operations that take more than one work request, or have to wait: their state.

use super::inbox::Receipt;
use super::payload::{Buffers, Payload, Spares, scatter};
use super::report::Ticket;
use crate::base::error::{Error, Result};
use crate::ffi::sys;
use crate::object::mr::{Registry, Temporary};
use crate::proto::rdm::transfer::Segments;
use crate::proto::rdm::wire::{AtomicCode, Envelope, RemoteIovs};
use crate::transport::completion::Failure;

/// What a completion has to mean.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// The device is done with it, which is all that a program gets that names no level.
    #[default]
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

#[derive(Default)]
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
    /// The read of a rendezvous that was posted whole as soon as it matched.
    #[default]
    Fetching,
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

#[derive(Default)]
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
    /// Starts it afresh, in the place of one that has ended. The caller sets its task.
    #[inline(always)]
    pub fn begin(&mut self, (connection, id): (u32, u64), ticket: Ticket, flags: u64) -> &mut Self {
        (self.connection, self.id, self.ticket) = (connection, id, ticket);
        (self.promise, self.fenced) = (Promise::of(flags), flags & sys::FI_FENCE != 0);
        (self.pending, self.awaits_answer) = (1, false);
        self
    }

    /// Leaves it fit to [`Self::begin`] again, and gives its failure. This deregisters.
    #[inline(always)]
    pub fn end(&mut self, spares: &mut Spares) -> Option<Failure> {
        if !self.temporaries.is_empty() {
            self.deregister();
        }
        match &mut self.payload {
            Payload::Program(buffers) => buffers.clear(),
            held => held.give_to(spares),
        }
        self.failure.take()
    }

    #[inline(never)]
    fn deregister(&mut self) {
        self.temporaries.clear();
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

    /// Takes the next bytes that its read has brought through a buffer of ours.
    pub fn land(&mut self, bytes: &[u8]) {
        if let Task::Rdma(rdma) = &mut self.task {
            scatter(self.payload.buffers(), rdma.landed, bytes);
            rdma.landed += bytes.len();
        }
    }

    pub fn expect_answer(&mut self) {
        self.awaits_answer = true;
        self.pending += 1;
    }

    /// Registers each of the program's buffers for as long as the operation lasts, or none of them.
    pub fn register(&mut self, registry: &Registry, access: u64) -> Result<()> {
        let Payload::Program(buffers) = &mut self.payload else { return Err(Error::INVAL) };
        self.temporaries.try_reserve_exact(buffers.len())?;
        for &buffer in buffers.iter() {
            let temporary = registry.temporary(buffer, access);
            let temporary = temporary.inspect_err(|_| self.temporaries.clear())?;
            self.temporaries.push(temporary);
        }
        *buffers = self.temporaries.iter().map(Temporary::buffer).collect();
        Ok(())
    }
}
