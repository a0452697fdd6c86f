//! Entries that an endpoint makes in software.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Cq;
use super::backlog::{About, Backlog, Detail, Entry};
use super::owner::Owner;
use crate::base::error::Result;
use crate::base::lock::Threading;
use crate::ffi::sys::{FI_ADDR_NOTAVAIL, fi_addr_t};
use crate::proto::addr::Address;
use crate::transport::completion::{Completion, Failure};
use crate::transport::poller::settle::CompletionSink;
use crate::transport::queue::QueueIndex;

/// An endpoint's way into a CQ. Its entries outlive it.
pub struct CqWriter {
    cq: Arc<Cq>,
    index: QueueIndex,
}

/// What an error entry is about.
#[derive(Clone, Copy)]
pub enum ErrorKind {
    Operation,
    /// Its context is the endpoint's, and becomes NULL when that closes.
    Inject,
    /// A message from an address that is not in the AV, which becomes its `err_data`.
    Stranger(Address),
}

impl CqWriter {
    /// `endpoint` is the address of the endpoint's handle.
    pub fn new(cq: &Arc<Cq>, endpoint: usize) -> Result<Self> {
        let state = &mut *cq.control();
        let index = state.poller.table.add(Owner { endpoint, ..Owner::default() })?;
        state.writers += 1;
        state.refresh();
        Ok(Self { cq: Arc::clone(cq), index })
    }

    /// Whether more operations may be posted. There is always room for those that have been.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        !self.cq.congested.load(Relaxed)
    }

    #[inline(always)]
    pub fn write(&self, threading: impl Threading, completion: Completion, source: fi_addr_t) {
        self.push(threading, completion, source, None);
    }

    #[cold]
    pub fn write_error(
        &self,
        threading: impl Threading,
        completion: Completion,
        failure: Failure,
        kind: ErrorKind,
    ) {
        let about = match kind {
            ErrorKind::Operation => About::Operation,
            ErrorKind::Inject => About::Inject,
            ErrorKind::Stranger(address) => About::Stranger(address),
        };
        let detail = Detail { failure: Some(failure), about };
        self.push(threading.level(), completion, FI_ADDR_NOTAVAIL, Some(detail));
    }

    #[inline(always)]
    fn push(
        &self,
        threading: impl Threading,
        completion: Completion,
        source: fi_addr_t,
        detail: Option<Detail>,
    ) {
        let state = &mut *self.cq.state.enter(threading);
        let Some(row) = state.poller.table.get(self.index) else { return };
        let entry = Entry { completion, source, owner: self.index, has_detail: detail.is_some() };
        self.cq.only_driven.store(false, Relaxed);
        state.backlog.push(&mut row.owner, entry, detail);
        if state.backlog.len() >= Backlog::SMALL {
            self.cq.congested.store(!state.backlog.admits(), Relaxed);
        }
    }
}

impl Drop for CqWriter {
    fn drop(&mut self) {
        let state = &mut *self.cq.control();
        state.poller.table.close(self.index);
        state.backlog.shrink();
        state.writers -= 1;
        state.refresh();
    }
}
