//! The route of each datagram entry, which senders read without a lock.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use super::growing::Growing;
use crate::ffi::verbs::address_handle::Route;

const CHUNK: usize = 256;

/// In chunks that never move, so that growing leaves no old copy behind.
pub struct Routes(Growing<AtomicPtr<[Cell; CHUNK]>>);

#[derive(Default)]
struct Cell {
    /// Zero if there is no such entry.
    handle: AtomicUsize,
    qpn: AtomicU32,
    /// The handle's key, for the writer.
    key: AtomicU32,
}

impl Cell {
    #[inline(always)]
    fn route(&self) -> Option<Route> {
        let handle = self.handle.load(Acquire);
        (handle != 0).then(|| Route { handle, qpn: self.qpn.load(Relaxed) })
    }
}

impl Routes {
    pub fn new() -> Self {
        Self(Growing::new())
    }

    #[inline(always)]
    fn cell(&self, entry: usize) -> Option<&Cell> {
        // SAFETY: a chunk is complete before it is published, and lives as long as `self`.
        Some(
            &unsafe { self.0.get().as_slice().get(entry / CHUNK)?.load(Acquire).as_ref() }?
                [entry % CHUNK],
        )
    }

    #[inline(always)]
    pub fn get(&self, entry: usize) -> Option<Route> {
        self.cell(entry)?.route()
    }

    /// What [`Self::set`] was given. This and the rest are for the one writer.
    pub fn get_with_key(&self, entry: usize) -> Option<(u32, Route)> {
        let cell = self.cell(entry)?;
        Some((cell.key.load(Relaxed), cell.route()?))
    }

    pub fn set(&self, entry: usize, (key, route): (u32, Route)) {
        if self.cell(entry).is_none() {
            self.0.reserve(entry / CHUNK + 1, |old, new| {
                old.iter()
                    .zip(new.as_slice())
                    .for_each(|(old, new)| new.store(old.load(Relaxed), Relaxed));
            });
            let chunk = Box::new(std::array::from_fn(|_| Cell::default()));
            self.0.get().as_slice()[entry / CHUNK].store(Box::into_raw(chunk), Release);
        }
        if let Some(cell) = self.cell(entry) {
            cell.key.store(key, Relaxed);
            cell.qpn.store(route.qpn, Relaxed);
            cell.handle.store(route.handle, Release);
        }
    }

    pub fn clear(&self, entry: usize) {
        self.cell(entry).inspect(|cell| cell.handle.store(0, Release));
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
