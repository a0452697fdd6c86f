//! Protection domains and memory regions.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use once_cell::sync::Lazy;

use super::{Context, checked, created, destroy};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::memory::lock_limit;
use crate::ffi::sys;

type RegisterDmabuf =
    unsafe extern "C" fn(*mut sys::ibv_pd, u64, usize, u64, c_int, c_int) -> *mut sys::ibv_mr;

/// `ibv_reg_dmabuf_mr`, from rdma-core 34. To link it would keep the library from loading on 33.
pub(super) static REGISTER_DMABUF: Lazy<Option<RegisterDmabuf>> = Lazy::new(|| {
    // SAFETY: the name is terminated, and the symbol is NULL or a function of this type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr());
        std::mem::transmute::<*mut c_void, Option<RegisterDmabuf>>(symbol)
    }
});

/// A place in a dma-buf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dmabuf {
    pub fd: c_int,
    pub offset: u64,
}

pub struct Pd {
    raw: NonNull<sys::ibv_pd>,
    context: Arc<Context>,
}

thread_safe!(Pd);

impl Pd {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = created(|| unsafe { sys::ibv_alloc_pd(context.raw()) }).map_err(|error| {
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

/// What `fi_mr_desc` gives: the local key and a few facts, and no pointer. A post then needs no
/// look-up, and a stale descriptor cannot be followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor(u64);

impl Descriptor {
    /// The CPU may not touch the region.
    pub const DEVICE_MEMORY: u64 = 1 << 32;
    /// The region has `FI_REMOTE_READ`.
    pub const READABLE_BY_PEERS: u64 = 1 << 33;

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn lkey(self) -> u32 {
        self.0 as u32
    }

    /// Whether `fi_mr_desc` could have given it.
    pub fn is_well_formed(self) -> bool {
        self.0 & !(Self::DEVICE_MEMORY | Self::READABLE_BY_PEERS) <= u32::MAX.into()
    }

    #[inline(always)]
    pub fn is_device_memory(self) -> bool {
        self.0 & Self::DEVICE_MEMORY != 0
    }

    #[inline(always)]
    pub fn is_readable_by_peers(self) -> bool {
        self.0 & Self::READABLE_BY_PEERS != 0
    }
}

/// Memory that the device can reach by its keys.
pub struct Region {
    /// NULL once it is deregistered.
    raw: AtomicPtr<sys::ibv_mr>,
    lkey: u32,
    rkey: u32,
    pd: Arc<Pd>,
}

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
        // SAFETY: the caller's promise.
        unsafe { Self::register_in(pd, None, addr, len, access) }
    }

    /// The same for memory that may be a dma-buf's, to which `addr` then only gives its addresses.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn register_in(
        pd: &Arc<Pd>,
        dmabuf: Option<Dmabuf>,
        addr: usize,
        len: usize,
        access: u32,
    ) -> Result<Self> {
        // SAFETY: the kernel checks the range, and the caller answers for its use. What a
        // registration returns is NULL or a new region.
        unsafe {
            let raw = match dmabuf {
                None => {
                    created(|| sys::ibv_reg_mr(pd.raw(), addr as *mut c_void, len, access as i32))?
                }
                Some(Dmabuf { fd, offset }) => {
                    let register = REGISTER_DMABUF.ok_or(Error::NOSYS)?;
                    created(|| register(pd.raw(), offset, len, addr as u64, fd, access as i32))?
                }
            };
            let sys::ibv_mr { lkey, rkey, .. } = *raw.as_ptr();
            Ok(Self { raw: raw.as_ptr().into(), lkey, rkey, pd: pd.clone() })
        }
    }

    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    pub fn rkey(&self) -> u32 {
        self.rkey
    }

    /// Ends the keys. After an error they still work, and the call may be repeated.
    pub fn deregister(&self) -> Result<()> {
        let raw = self.raw.swap(ptr::null_mut(), Relaxed);
        if raw.is_null() {
            return Ok(());
        }
        // SAFETY: the swap made this the pointer's only holder.
        match checked(unsafe { sys::ibv_dereg_mr(raw) }) {
            // The kernel has destroyed every object of a device that was removed.
            Err(Error::IO) if self.pd.context().port(1).is_err() => Ok(()),
            result => result.inspect_err(|_| self.raw.store(raw, Relaxed)),
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        destroy("memory region", || self.deregister().map_or_else(Error::number, |()| 0));
    }
}
