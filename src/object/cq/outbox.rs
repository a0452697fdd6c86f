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
use crate::base::error::{Error, Result};
use crate::base::lock::{Level, Threading};
use crate::ffi::sys::fi_addr_t;
use crate::transport::completion::{Completion, Failure};

/// An entry and its source.
pub type Ready = (Completion, fi_addr_t);

/// Copies entries to the program's buffer, and says how many fitted.
pub type Take<'a> = &'a mut dyn FnMut(&[Ready]) -> usize;

pub struct Outbox {
    /// The entries from `head` to `tail` wait. There is one for every `u8`, so no index is checked.
    entries: Box<[Ready; 256]>,
    head: u8,
    tail: u8,
    /// How far `tail` may go. It is zero while a thread may be asleep, so that the next entry wakes it.
    limit: u8,
    /// What [`Self::has_room`] last found.
    had_room: bool,
    /// The address of its CQ. Without one it is zero, and entries are dropped.
    cq: usize,
    writer: Option<CqWriter>,
}

impl Outbox {
    /// `endpoint` is the address of the endpoint's handle.
    pub fn new(cq: Option<&Arc<Cq>>, endpoint: usize) -> Result<Self> {
        Ok(Self {
            entries: try_box([(Completion::new(0, 0), 0); _])?,
            head: 0,
            tail: 0,
            limit: u8::MAX,
            had_room: true,
            cq: cq.map_or(0, |cq| Arc::as_ptr(cq).addr()),
            writer: cq.map(|cq| CqWriter::new(cq, endpoint)).transpose()?,
        })
    }

    /// Whether more operations may be posted. There is always room for those that have been.
    pub fn has_room(&mut self) -> bool {
        self.had_room = self.writer.as_ref().is_none_or(CqWriter::has_room);
        self.had_room
    }

    #[inline(always)]
    pub fn had_room(&self) -> bool {
        self.had_room
    }

    #[inline(always)]
    pub fn can_keep(&self) -> bool {
        self.tail < self.limit
    }

    /// Adds an entry, which [`Self::can_keep`] has allowed.
    #[inline(always)]
    pub fn keep(&mut self, completion: Completion, source: fi_addr_t) {
        self.entries[usize::from(self.tail)] = (completion, source);
        self.tail = self.tail.wrapping_add(1);
    }

    #[inline(always)]
    pub fn write(&mut self, threading: Level, completion: Completion, source: fi_addr_t) {
        let kept = self.can_keep();
        self.keep(completion, source);
        if !kept {
            self.flush_all(threading);
        }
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
        self.has_room();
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
        let waiting = &self.entries[self.head.into()..=self.tail.wrapping_sub(1).into()];
        if let Some(writer) = &self.writer {
            waiting
                .iter()
                .for_each(|&(completion, source)| writer.write(threading, completion, source));
        }
        // That has woken every sleeper, and each arms again before it goes back to sleep.
        (self.head, self.tail, self.limit) = (0, 0, u8::MAX);
        self.has_room();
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
    pub fn has_entries_for(&self, cq: &Cq) -> bool {
        self.head != self.tail && self.cq == std::ptr::from_ref(cq).addr()
    }

    /// Lets a read of `cq` take what is here for it, unless the backlog has older entries.
    #[inline(always)]
    pub fn hand_over(&mut self, cq: &Cq, take: Take<'_>) {
        if self.has_entries_for(cq) && cq.only_driven.load(Relaxed) {
            self.head += take(&self.entries[self.head.into()..self.tail.into()]) as u8;
            if self.head == self.tail {
                (self.head, self.tail) = (0, 0);
            }
        }
    }
}

impl Cq {
    /// Reads from the outboxes of its one endpoint. `None` leaves the read to [`Self::read`].
    #[inline(always)]
    pub fn read_outboxes(
        &self,
        threading: impl Threading,
        mut out: impl Output,
    ) -> Option<Result<usize>> {
        let mut take = |ready: &[Ready]| {
            let count = ready.len().min(out.room());
            ready[..count].iter().for_each(|&(completion, source)| out.push(completion, source));
            count
        };
        self.driven
            .with_only(threading, |source| source.read(threading.level(), self, &mut take))?;
        match out.written() {
            0 => self.only_driven.load(Relaxed).then_some(Err(Error::AGAIN)),
            written => Some(Ok(written)),
        }
    }
}
