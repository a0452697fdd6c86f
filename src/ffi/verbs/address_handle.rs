//! Address handles. An AV may have a hundred thousand, so they are kept in bulk.

use std::ops::{Index, IndexMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::{Pd, created, destroy};
use crate::base::error::Result;
use crate::base::slots::Slots;
use crate::ffi::os::cancel;
use crate::ffi::sys;

/// Where a datagram goes: an address handle, by its address, and a QP number. Only
/// [`AddressHandles::route`] makes one.
#[derive(Clone, Copy)]
pub struct Route {
    pub(super) handle: usize,
    pub(super) qpn: u32,
}

/// A route or none, which one thread writes while others read.
#[derive(Default)]
pub struct RouteCell {
    /// Zero for none.
    handle: AtomicUsize,
    qpn: AtomicU32,
    key: AtomicU32,
}

impl RouteCell {
    #[inline(always)]
    pub fn get(&self) -> Option<Route> {
        let handle = self.handle.load(Acquire);
        (handle != 0).then(|| Route { handle, qpn: self.qpn.load(Relaxed) })
    }

    /// The key of the route's handle, and its QP number.
    pub fn parts(&self) -> Option<(u32, u32)> {
        self.get().map(|route| (self.key.load(Relaxed), route.qpn))
    }

    pub fn set(&self, key: u32, route: Route) {
        self.key.store(key, Relaxed);
        self.qpn.store(route.qpn, Relaxed);
        self.handle.store(route.handle, Release);
    }

    pub fn clear(&self) {
        self.handle.store(0, Release);
    }
}

struct AddressHandle(NonNull<sys::ibv_ah>);

thread_safe!(AddressHandle);

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and so is its PD, which its set drops later.
        destroy("address handle", || unsafe { sys::ibv_destroy_ah(self.0.as_ptr()) });
    }
}

/// The address handles of one PD, each under a key and with a `T` of its owner's.
pub struct AddressHandles<T> {
    handles: Slots<(AddressHandle, T)>,
    pd: Arc<Pd>,
}

impl<T> AddressHandles<T> {
    /// # Safety
    /// No route from this set is posted after its handle is destroyed or the set is dropped.
    pub unsafe fn new(pd: &Arc<Pd>) -> Self {
        Self { handles: Slots::default(), pd: Arc::clone(pd) }
    }

    /// Gives its key, and the route to one QP behind it.
    #[inline(always)]
    pub fn create(
        &mut self,
        attr: &mut sys::ibv_ah_attr,
        value: T,
        qpn: u32,
    ) -> Result<(u32, Route)> {
        // SAFETY: the PD is open, and `attr` holds no pointers.
        let create = || created(|| unsafe { sys::ibv_create_ah(self.pd.raw(), attr) });
        // On RoCE it waits for the neighbour's address.
        let handle = AddressHandle(cancel::disabled(create)?);
        let route = Route { handle: handle.0.as_ptr() as usize, qpn };
        Ok((self.handles.insert((handle, value))?, route))
    }

    pub fn destroy(&mut self, key: u32) {
        self.handles.remove(key);
    }

    /// The route to one QP behind a handle.
    pub fn route(&self, key: u32, qpn: u32) -> Route {
        Route { handle: self.handles[key].0.0.as_ptr() as usize, qpn }
    }
}

impl<T> Index<u32> for AddressHandles<T> {
    type Output = T;

    fn index(&self, key: u32) -> &T {
        &self.handles[key].1
    }
}

impl<T> IndexMut<u32> for AddressHandles<T> {
    fn index_mut(&mut self, key: u32) -> &mut T {
        &mut self.handles[key].1
    }
}
