//! Protection domains and memory regions.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Context, created, destroy};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::memory::lock_limit;
use crate::ffi::sys;

pub struct Pd {
    raw: NonNull<sys::ibv_pd>,
    context: Arc<Context>,
}

// SAFETY: libibverbs lets any thread use and free a protection domain.
unsafe impl Send for Pd {}
// SAFETY: as above.
unsafe impl Sync for Pd {}

impl Pd {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = created(unsafe { sys::ibv_alloc_pd(context.raw()) }).map_err(|error| {
            let device = context.name();
            refuse!(FI_LOG_DOMAIN, error, "{device} gives no protection domain: {error}")
        })?;
        Ok(Arc::new(Self { raw, context: context.clone() }))
    }

    pub fn raw(&self) -> *mut sys::ibv_pd {
        self.raw.as_ptr()
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: every child holds an `Arc` of this, so none is left.
        destroy("protection domain", || unsafe { sys::ibv_dealloc_pd(self.raw()) });
    }
}

/// Pinned memory that the device can reach by its keys.
pub struct Region {
    raw: NonNull<sys::ibv_mr>,
    _pd: Arc<Pd>,
}

// SAFETY: an `ibv_mr` never changes, and any thread may deregister it.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Registers `len` bytes with `IBV_ACCESS_*` rights, and explains a failure in the log.
    ///
    /// # Safety
    /// Until the region drops, whoever has its keys may use the memory as `access` allows.
    pub unsafe fn register(pd: &Arc<Pd>, addr: usize, len: usize, access: u32) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::register_quietly(pd, addr, len, access) }
            .map_err(|error| Self::explain(error, addr, len))
    }

    /// Logs why a registration failed, and what to do about it.
    pub fn explain(error: Error, addr: usize, len: usize) -> Error {
        let advice = if error.number() == libc::EFAULT {
            "the range must be mapped, and writable if the device is to write it".into()
        } else {
            let limit = lock_limit().map_or("unlimited".into(), |bytes| format!("{bytes} bytes"));
            format!(
                "the memlock limit is {limit}; raise it with `ulimit -l`, in \
                 /etc/security/limits.conf, or with LimitMEMLOCK in a systemd unit"
            )
        };
        refuse!(FI_LOG_MR, error, "cannot register {len} bytes at {addr:#x}: {error}: {advice}")
    }

    /// [`Self::register`] for a caller that will try again.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn register_quietly(
        pd: &Arc<Pd>,
        addr: usize,
        len: usize,
        access: u32,
    ) -> Result<Self> {
        // SAFETY: the kernel checks the range, and the caller answers for its use.
        let raw = unsafe { sys::ibv_reg_mr(pd.raw(), addr as *mut c_void, len, access as i32) };
        Ok(Self { raw: created(raw)?, _pd: pd.clone() })
    }

    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is registered.
        unsafe { self.raw.as_ref() }.lkey
    }

    pub fn rkey(&self) -> u32 {
        // SAFETY: the region is registered.
        unsafe { self.raw.as_ref() }.rkey
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: this is the region's only owner.
        destroy("memory region", || unsafe { sys::ibv_dereg_mr(self.raw.as_ptr()) });
    }
}
