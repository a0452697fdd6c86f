//! The read that proves delivery: a peer answers it only when all before it has been placed.
//!
//! An empty read needs no key, and serves on InfiniBand and RoCE. But Soft-iWARP answers one with a
//! wrong length while it is busy sending, which ends the connection. So on iWARP each end offers the
//! other a byte to read, which holds nothing and is never looked at.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::ffi::sys;
use crate::ffi::verbs::Pd;
use crate::ffi::verbs::buffer::{Arena, Span};
use crate::ffi::verbs::send::Remote;

/// A read of one byte.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub from: Remote,
    pub into: Span<'a>,
}

/// A domain's byte, which is registered only while a connection holds it.
#[derive(Default)]
pub struct ProbeMemory(Mutex<Weak<Arena>>);

impl ProbeMemory {
    pub fn get(&self, pd: &Arc<Pd>) -> Result<Option<Arc<Arena>>> {
        // On iWARP, the buffer of a read needs the right to be written remotely.
        const ACCESS: u32 = sys::IBV_ACCESS_LOCAL_WRITE
            | sys::IBV_ACCESS_REMOTE_READ
            | sys::IBV_ACCESS_REMOTE_WRITE;
        if !pd.context().is_iwarp() {
            return Ok(None);
        }
        let mut held = self.0.lock();
        let memory =
            held.upgrade().map_or_else(|| Arena::with_access(pd, 1, ACCESS).map(Arc::new), Ok)?;
        *held = Arc::downgrade(&memory);
        Ok(Some(memory))
    }
}
