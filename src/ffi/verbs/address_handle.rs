//! Address handles. An AV may have a hundred thousand, so they are kept in bulk.

use std::ops::{Index, IndexMut};
use std::ptr::NonNull;
use std::sync::Arc;

use slab::Slab;

use super::{Pd, created, destroy};
use crate::base::error::Result;
use crate::ffi::sys;

/// Where a datagram goes: an address handle, by its address, and a QP number.
#[derive(Clone, Copy)]
pub struct Route {
    pub handle: usize,
    pub qpn: u32,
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
    handles: Slab<(AddressHandle, T)>,
    pd: Arc<Pd>,
}

impl<T> AddressHandles<T> {
    pub fn new(pd: &Arc<Pd>) -> Self {
        Self { handles: Slab::new(), pd: Arc::clone(pd) }
    }

    pub fn create(&mut self, mut attr: sys::ibv_ah_attr, value: T) -> Result<u32> {
        // SAFETY: the PD is open, and `attr` holds no pointers.
        let handle =
            AddressHandle(created(unsafe { sys::ibv_create_ah(self.pd.raw(), &mut attr) })?);
        if self.handles.len() == self.handles.capacity() {
            // Doubling would leave up to half unused.
            self.handles.reserve_exact(self.handles.len() / 16 + 16);
        }
        Ok(self.handles.insert((handle, value)) as u32)
    }

    pub fn destroy(&mut self, key: u32) {
        self.handles.remove(key as usize);
    }

    /// The route to one QP behind a handle. Keep the handle for as long as the route is used.
    pub fn route(&self, key: u32, qpn: u32) -> Route {
        Route { handle: self.handles[key as usize].0.0.as_ptr() as usize, qpn }
    }
}

impl<T> Index<u32> for AddressHandles<T> {
    type Output = T;

    fn index(&self, key: u32) -> &T {
        &self.handles[key as usize].1
    }
}

impl<T> IndexMut<u32> for AddressHandles<T> {
    fn index_mut(&mut self, key: u32) -> &mut T {
        &mut self.handles[key as usize].1
    }
}
