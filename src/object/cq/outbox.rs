//! The entries of an endpoint that completes in software, on their way to the program.
//!
//! Successes wait here, under the endpoint's lock, and a read takes them straight from here. They
//! move to the CQ's backlog whenever anything else must come after them or be told of them: an
//! error, a sleeper, a CQ with other work. So the backlog's entries are always the older ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Cq;
use super::output::Output;
use super::writer::{CqWriter, ErrorKind};
use crate::base::alloc::try_box;
use crate::base::error::Result;
use crate::base::lock::Level;
use crate::ffi::sys::{self, fi_addr_t};
use crate::transport::completion::{Completion, Failure};

/// There is one for every `u8`, so no index is checked.
struct Entries {
    completions: [Completion; 256],
    /// Only those of arrivals count, and they stay as they are where the program asks for none.
    sources: [fi_addr_t; 256],
}

impl Entries {
    #[inline(always)]
    fn source(&self, at: u8) -> fi_addr_t {
        let (flags, source) =
            (self.completions[usize::from(at)].flags, self.sources[usize::from(at)]);
        if flags & (sys::FI_RECV | sys::FI_REMOTE_WRITE) != 0 {
            source
        } else {
            sys::FI_ADDR_NOTAVAIL
        }
    }
}

pub struct Outbox {
    /// The entries from `head` to `tail` wait.
    entries: Box<Entries>,
    head: u8,
    tail: u8,
    /// How far `tail` may go. It is zero while a thread may be asleep, so that the next entry wakes it.
    limit: u8,
    /// The address of its CQ. Without one it is zero, and entries are dropped.
    cq: usize,
    writer: Option<CqWriter>,
}

impl Outbox {
    /// `endpoint` is the address of the endpoint's handle.
    pub fn new(cq: Option<&Arc<Cq>>, endpoint: usize) -> Result<Self> {
        Ok(Self {
            entries: try_box(Entries {
                completions: [Completion::default(); _],
                sources: [sys::FI_ADDR_NOTAVAIL; _],
            })?,
            head: 0,
            tail: 0,
            limit: u8::MAX,
            cq: cq.map_or(0, |cq| Arc::as_ptr(cq).addr()),
            writer: cq.map(|cq| CqWriter::new(cq, endpoint)).transpose()?,
        })
    }

    /// Whether more operations may be posted. There is always room for those that have been.
    pub fn has_room(&self) -> bool {
        self.writer.as_ref().is_none_or(CqWriter::has_room)
    }

    #[inline(always)]
    pub fn can_keep(&self) -> bool {
        self.tail < self.limit
    }

    /// Sets the source of the next entry. An endpoint does so for every arrival, or for none.
    #[inline(always)]
    pub fn name_next(&mut self, source: fi_addr_t) {
        self.entries.sources[usize::from(self.tail)] = source;
    }

    /// Adds an entry, which [`Self::can_keep`] has allowed.
    #[inline(always)]
    pub fn keep(&mut self, completion: Completion) {
        self.entries.completions[usize::from(self.tail)] = completion;
        self.tail = self.tail.wrapping_add(1);
    }

    /// Adds an entry that it cannot keep.
    pub fn write_through(&mut self, threading: Level, completion: Completion) {
        self.keep(completion);
        self.flush_all(threading);
    }

    #[cold]
    pub fn write_error(
        &mut self,
        threading: Level,
        completion: Completion,
        failure: Failure,
        kind: ErrorKind,
    ) {
        self.flush(threading);
        self.writer
            .iter()
            .for_each(|writer| writer.write_error(threading, completion, failure, kind));
    }

    /// Moves the entries to the backlog.
    #[inline(always)]
    pub fn flush(&mut self, threading: Level) {
        if self.head != self.tail {
            self.flush_all(threading);
        }
    }

    /// There is at least one, and `tail` may have wrapped past the last.
    #[inline(never)]
    fn flush_all(&mut self, threading: Level) {
        if let Some(writer) = &self.writer {
            for at in self.head..=self.tail.wrapping_sub(1) {
                writer.write(
                    threading,
                    self.entries.completions[usize::from(at)],
                    self.entries.source(at),
                );
            }
        }
        // That has woken every sleeper, and each arms again before it goes back to sleep.
        (self.head, self.tail, self.limit) = (0, 0, u8::MAX);
    }

    /// Gets ready for a thread to sleep on the CQ.
    pub fn arm(&mut self, threading: Level) {
        self.flush(threading);
        self.limit = 0;
    }

    /// Reports nothing from here on. What it has reported can still be read.
    pub fn close(&mut self, threading: Level) {
        self.flush(threading);
        (self.writer, self.cq) = (None, 0);
    }

    #[inline(always)]
    pub fn is_of(&self, cq: &Cq) -> bool {
        self.cq == std::ptr::from_ref(cq).addr()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// Moves as many entries as fit to the program's buffer, and says how many that is.
    #[inline(always)]
    pub fn hand_over(&mut self, out: impl Output) -> usize {
        let (head, entries) = (usize::from(self.head), &*self.entries);
        let Some(mut waiting) = entries.completions.get(head..self.tail.into()) else { return 0 };
        if waiting.len() <= out.room() {
            (self.head, self.tail) = (0, 0);
        } else {
            std::hint::cold_path();
            waiting = &waiting[..out.room()];
            self.head = self.head.wrapping_add(waiting.len() as u8);
        }
        out.finish_with(waiting, |at| entries.source(head.wrapping_add(at) as u8));
        waiting.len()
    }
}

impl Cq {
    /// Whether the outboxes of the endpoints that it drives hold all that there is to read.
    #[inline(always)]
    pub fn has_only_outboxes(&self) -> bool {
        self.only_driven.load(Relaxed)
    }
}
