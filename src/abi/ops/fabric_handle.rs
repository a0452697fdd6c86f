//! The handle of a fabric, as the objects that are opened on it see it.

use std::sync::Arc;

use super::requests;
use crate::abi::convert::handle::Object;
use crate::ffi::sys;
use crate::object::fabric::Fabric;

/// libfabric writes the program's API version into its header.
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
