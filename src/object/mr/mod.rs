//! Memory registration: what a request may ask for, and which rights the device gets for it.

mod cache;
mod entries;
mod monitor;

use std::sync::Arc;

use self::entries::Key;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::{Pd, Region};

/// The flag with which rxm and rxd register their own buffer pools.
const NO_CACHE: u64 = 1 << 60;

/// The arguments of `fi_mr_reg` that matter here. Keys are the device's, never the caller's.
pub struct MrAttr {
    pub addr: usize,
    pub len: usize,
    pub access: u64,
    pub offset: u64,
    pub flags: u64,
}

impl MrAttr {
    fn check(&self) -> Result<()> {
        let Self { addr, len, offset, flags, .. } = *self;
        if flags & !(NO_CACHE | sys::FI_HMEM_HOST_ALLOC) != 0 {
            return Err(refuse!(
                FI_LOG_MR,
                Error::BADFLAGS,
                "registration flags {flags:#x} are not supported: pass 0"
            ));
        }
        if offset != 0 {
            return Err(refuse!(FI_LOG_MR, Error::INVAL, "offset is {offset}, but must be 0"));
        }
        if addr.checked_add(len).is_none() {
            return Err(refuse!(
                FI_LOG_MR,
                Error::INVAL,
                "{len} bytes at {addr:#x} run past the end of memory"
            ));
        }
        Ok(())
    }
}

/// Registers memory for one domain.
pub struct Registry {
    pd: Arc<Pd>,
}

impl Registry {
    pub fn new(pd: &Arc<Pd>) -> Self {
        Self { pd: pd.clone() }
    }

    /// An empty range has no region, since most devices refuse one.
    ///
    /// # Safety
    /// The memory is the program's, which lends it to the device.
    pub unsafe fn register(&self, request: &MrAttr) -> Result<Option<Arc<Region>>> {
        request.check()?;
        if request.len == 0 {
            return Ok(None);
        }
        let context = self.pd.context();
        let atomics = context.attr().atomic_cap != sys::IBV_ATOMIC_NONE;
        let rights = rights(request.access, atomics, context.is_iwarp());
        let MrAttr { addr, len, flags, .. } = *request;
        // SAFETY: the caller's promise. The cache prolongs only rights that let no peer write.
        let register = || unsafe {
            Region::register_quietly(&self.pd, addr, len, rights)
                .or_else(|error| {
                    // What is cached counts against the memlock limit too.
                    if error == Error::NOMEM && cache::release_all() {
                        return Region::register_quietly(&self.pd, addr, len, rights);
                    }
                    Err(error)
                })
                .map_err(|error| Region::explain(error, addr, len))
                .map(Arc::new)
        };
        if flags & NO_CACHE != 0 || rights & sys::IBV_ACCESS_REMOTE_WRITE != 0 {
            cache::forget_unmapped();
            return register().map(Some);
        }
        cache::find_or(Key { domain: self.id(), range: addr..addr + len, rights }, register)
            .map(Some)
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.pd).addr()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        cache::close_domain(self.id());
    }
}

/// The fewest `IBV_ACCESS_*` rights that allow `access`. A local read needs none.
fn rights(access: u64, atomics: bool, iwarp: bool) -> u32 {
    let asked = |any| access & any != 0;
    let grant = |right, needed| if needed { right } else { 0 };
    let remote_write = asked(sys::FI_REMOTE_WRITE);
    // On iWARP the answer to a read arrives as a remote write.
    grant(sys::IBV_ACCESS_REMOTE_WRITE, remote_write || iwarp && asked(sys::FI_READ))
        | grant(sys::IBV_ACCESS_LOCAL_WRITE, remote_write || asked(sys::FI_RECV | sys::FI_READ))
        | grant(sys::IBV_ACCESS_REMOTE_ATOMIC, remote_write && atomics)
        | grant(sys::IBV_ACCESS_REMOTE_READ, asked(sys::FI_REMOTE_READ))
}

#[cfg(test)]
mod tests {
    use super::rights;
    use crate::ffi::sys::*;

    #[test]
    fn each_access_gets_only_its_own_rights() {
        let written = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
        assert_eq!(rights(FI_SEND | FI_WRITE, true, false), 0);
        assert_eq!(rights(FI_RECV, true, true), IBV_ACCESS_LOCAL_WRITE);
        assert_eq!(rights(FI_READ, true, false), IBV_ACCESS_LOCAL_WRITE);
        assert_eq!(rights(FI_READ, true, true), written);
        assert_eq!(rights(FI_REMOTE_READ, true, false), IBV_ACCESS_REMOTE_READ);
        assert_eq!(rights(FI_REMOTE_WRITE, false, false), written);
        assert_eq!(rights(FI_REMOTE_WRITE, true, false), written | IBV_ACCESS_REMOTE_ATOMIC);
    }
}
