//! The route of each datagram entry, which senders read without a lock.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::growing::Growing;
use crate::base::alloc::try_boxed_array;
use crate::base::error::{Error, Result};
use crate::ffi::verbs::address_handle::RouteCell;

const CHUNK: usize = 256;

/// In chunks that never move, so that growing leaves no old copy behind.
pub struct Routes(Growing<AtomicPtr<[RouteCell; CHUNK]>>);

impl Routes {
    pub fn new() -> Self {
        Self(Growing::new())
    }

    #[inline(always)]
    pub fn cell(&self, entry: usize) -> Option<&RouteCell> {
        let chunk = self.0.get().as_slice().get(entry / CHUNK)?.load(Acquire);
        // SAFETY: a chunk is complete before it is published, and lives as long as `self`.
        Some(&unsafe { chunk.as_ref() }?[entry % CHUNK])
    }

    /// The cell of `entry`, made if need be. The caller is the only writer.
    #[inline]
    pub fn reserve(&self, entry: usize) -> Result<&RouteCell> {
        self.cell(entry).map_or_else(|| self.add_chunk(entry), Ok)
    }

    #[cold]
    fn add_chunk(&self, entry: usize) -> Result<&RouteCell> {
        self.0.reserve(entry / CHUNK + 1, |old, new| {
            for (old, new) in old.iter().zip(new.as_slice()) {
                new.store(old.load(Relaxed), Relaxed);
            }
        })?;
        self.0.get().as_slice()[entry / CHUNK].store(Box::into_raw(try_boxed_array()?), Release);
        self.cell(entry).ok_or(Error::NOMEM)
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        let chunks =
            self.0.get().as_slice().iter().map(|chunk| chunk.swap(ptr::null_mut(), Relaxed));
        // SAFETY: each chunk is a leaked box that the newest array holds once, and no reader is left.
        chunks
            .filter(|chunk| !chunk.is_null())
            .for_each(|chunk| drop(unsafe { Box::from_raw(chunk) }));
    }
}
