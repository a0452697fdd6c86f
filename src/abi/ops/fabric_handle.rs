//! The handle of a fabric, as the objects that are opened on it see it.

use std::sync::Arc;

use super::requests;
use crate::abi::convert::handle::{Object, object};
use crate::ffi::sys;
use crate::object::fabric::Fabric;

pub struct OpenFabric(pub Arc<Fabric>);

// SAFETY: `fid_fabric` starts with a `struct fid`.
unsafe impl Object for OpenFabric {
    type Fid = sys::fid_fabric;

    fn in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for OpenFabric {
    fn drop(&mut self) {
        requests::reject_all(&self.0);
    }
}

/// The fabric behind a handle, and the program's API version, which libfabric writes into it.
///
/// # Safety
/// `fid` is a fabric of ours that stays open for `'a`.
pub unsafe fn parts<'a>(fid: *mut sys::fid_fabric) -> (&'a Arc<Fabric>, u32) {
    // SAFETY: the caller's promise.
    unsafe { (&object::<OpenFabric>(fid).0, (*fid).api_version) }
}
