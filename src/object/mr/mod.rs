//! Memory regions. `fi_mr_reg` registers and `fi_close` deregisters, so no key outlives its region.
//!
//! Closed registrations are not kept for reuse, since nothing tells a library of every change to
//! the pages behind an address: the kernel reports neither `SHM_REMAP` nor `MADV_GUARD_INSTALL` to
//! a userfaultfd, and hooks in libc miss direct system calls.

mod rights;
mod targets;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::rights::{Regions, Rights};
use self::targets::{Target, Targets};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::device::abilities::Abilities;
use crate::ffi::sys;
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::{Descriptor, Dmabuf, Pd, Region};
use crate::info::{EpType, Info, version};

/// The flag with which rxm and rxd register their own buffer pools.
const NO_CACHE: u64 = 1 << 60;
/// These change nothing here. Any other flag may narrow what a key allows, as `FI_MR_SINGLE_USE`
/// and `FI_AUTH_KEY` do, so to ignore it could give access away.
const ADVISORY_FLAGS: u64 = (NO_CACHE | sys::FI_RMA_EVENT | sys::FI_RMA_PMEM)
    | (sys::FI_HMEM_HOST_ALLOC | sys::FI_HMEM_DEVICE_ONLY)
    | (sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE)
    | (sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE);

/// Where a region's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Host,
    /// A GPU's or another device's, which a peer-memory module finds by its address.
    Device,
    Dmabuf(Dmabuf),
}

/// The arguments of `fi_mr_reg` that matter here. Keys are the device's, never the caller's, and
/// peers name bytes by their virtual address whatever the offset.
pub struct MrAttr {
    pub addr: usize,
    pub len: usize,
    pub access: u64,
    pub flags: u64,
    pub memory: Memory,
}

impl MrAttr {
    fn check(&self) -> Result<()> {
        let Self { addr, len, flags, .. } = *self;
        if flags & !ADVISORY_FLAGS != 0 {
            return Err(refuse!(
                FI_LOG_MR,
                Error::BADFLAGS,
                "registration flags {flags:#x} are not supported: pass 0"
            ));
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

    /// Logs why the device refused this, and what to do about it.
    fn explain(&self, error: Error) -> Error {
        let Self { addr, len, .. } = *self;
        let advice = match self.memory {
            Memory::Host => return Region::explain(error, addr, len),
            Memory::Device => {
                "load a peer-memory module such as nvidia_peermem, or use FI_MR_DMABUF"
            }
            Memory::Dmabuf(_) => {
                "the descriptor must be a dma-buf that holds the range, and base_addr a page's start"
            }
        };
        refuse!(
            FI_LOG_MR,
            error,
            "cannot register {len} bytes of device memory at {addr:#x}: {error}: {advice}"
        )
    }
}

/// What stands behind a `fid_mr`. An empty range has no region, since most devices refuse one.
pub struct Registration {
    regions: Regions<Region>,
    descriptor: Descriptor,
    key: u64,
    /// Whether [`Targets`] lists it.
    is_target: bool,
}

impl Registration {
    pub fn descriptor(&self) -> Descriptor {
        self.descriptor
    }

    pub fn key(&self) -> u64 {
        self.key
    }
}

/// A registration of the provider's own, for one transfer. Dropping it ends its keys.
pub struct Temporary {
    region: Region,
    buffer: Buffer,
}

impl Temporary {
    /// The buffer, with this registration's local key.
    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    pub fn key(&self) -> u32 {
        self.region.rkey()
    }
}

/// Memory of a region that stays open for `'a`.
#[derive(Clone, Copy)]
pub struct Exposed<'a>(Buffer, PhantomData<&'a ()>);

impl Exposed<'_> {
    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        Self(self.0.part(offset, len), PhantomData)
    }

    /// See [`Buffer::update`].
    pub fn update(self, before: &mut [u8], change: impl Fn(&mut [u8])) {
        self.0.update(before, change);
    }
}

/// Registers memory for one domain, and finds the regions that peers may use.
pub struct Registry {
    pd: Arc<Pd>,
    abilities: Abilities,
    /// The domain is rxm's or rxd's.
    layered: bool,
    /// A leaf lock.
    targets: Mutex<Targets>,
    /// Every open region by its local key, if the program may pass any descriptor with any buffer.
    /// That is so without `FI_MR_LOCAL`, before libfabric 1.22. It is taken before `targets`.
    ranges: Option<Mutex<FxHashMap<u32, Range<usize>>>>,
    /// How many regions have had no public registration.
    keyless: AtomicU32,
}

impl Registry {
    pub fn new(
        pd: &Arc<Pd>,
        kind: EpType,
        mut abilities: Abilities,
        info: &Info,
        api_version: u32,
    ) -> Self {
        // No device can fault pages in for a datagram that has arrived.
        abilities.on_demand_paging &= kind != EpType::Dgram;
        // The CPU copies or reads what the other endpoint types carry.
        abilities.dmabuf &= kind == EpType::Msg;
        let registers =
            info.domain.mr_mode & sys::FI_MR_LOCAL != 0 || info.mode & sys::FI_LOCAL_MR != 0;
        let careless = kind == EpType::Rdm && !registers && api_version < version(1, 22);
        Self {
            pd: pd.clone(),
            abilities,
            layered: info.is_layered(),
            targets: Mutex::default(),
            ranges: careless.then(Mutex::default),
            keyless: AtomicU32::new(0),
        }
    }

    /// # Safety
    /// The memory is the program's, which lends it to the device and to [`Self::with_target`]
    /// until [`Self::deregister`].
    pub unsafe fn register(&self, attr: &MrAttr) -> Result<Registration> {
        attr.check()?;
        let MrAttr { addr, len, access, memory, .. } = *attr;
        let (dmabuf, paging, on_device) = match memory {
            Memory::Host if self.abilities.on_demand_paging => {
                (None, sys::IBV_ACCESS_ON_DEMAND, false)
            }
            Memory::Host => (None, 0, false),
            Memory::Device => (None, 0, true),
            Memory::Dmabuf(dmabuf) if self.abilities.dmabuf => (Some(dmabuf), 0, true),
            Memory::Dmabuf(_) => {
                return Err(refuse!(
                    FI_LOG_MR,
                    Error::NOSYS,
                    "FI_MR_DMABUF needs FI_EP_MSG, a driver and an rdma-core that have \
                     ibv_reg_dmabuf_mr, and neither FI_VERBS_USE_DMABUF=0 nor FI_HMEM_DISABLE_P2P=1"
                ));
            }
        };
        // SAFETY: the caller's promise.
        let register =
            |rights| unsafe { Region::register_in(&self.pd, dmabuf, addr, len, rights | paging) };
        let mut rights = Rights::new(access, &self.abilities);
        // So rxm registers the source of each large message, which a peer must not be able to write.
        if self.layered && access == sys::FI_REMOTE_READ {
            rights = rights.without_spare_reads();
        }
        let regions = match len {
            0 => Regions { public: None, private: None },
            _ => rights.obtain(register).map_err(|error| attr.explain(error))?,
        };
        let lkey = regions.private.as_ref().or(regions.public.as_ref()).map_or(0, Region::lkey);
        // The wire has the low half of a key, and there zero opens nothing. rxm needs them to differ.
        let key = match &regions.public {
            Some(region) => region.rkey().into(),
            None => u64::from(self.keyless.fetch_add(1, Relaxed)) << u32::BITS,
        };
        // The CPU serves those that are listed, for an RDM endpoint, which a layer's domain never has.
        let is_target = len > 0
            && !on_device
            && !self.layered
            && access & (sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE) != 0;
        let mut ranges = self.ranges.as_ref().map(Mutex::lock);
        ranges.iter_mut().try_for_each(|ranges| ranges.try_reserve(1))?;
        if is_target {
            let target = Target { range: addr..addr + len, access, lkey, key: key as u32 };
            self.targets.lock().insert(target)?;
        }
        ranges.iter_mut().for_each(|ranges| _ = ranges.insert(lkey, addr..addr + len));
        let facts = match (on_device, is_target && access & sys::FI_REMOTE_READ != 0) {
            (true, _) => Descriptor::DEVICE_MEMORY,
            (false, true) => Descriptor::READABLE_BY_PEERS,
            (false, false) => 0,
        };
        let descriptor = Descriptor::from_bits(u64::from(lkey) | facts);
        Ok(Registration { regions, descriptor, key, is_target })
    }

    /// After an error the call may be repeated.
    pub fn deregister(&self, registration: &Registration) -> Result<()> {
        // The device may hand these keys to another region as soon as they are free.
        if registration.is_target {
            self.targets.lock().remove(registration.key as u32, registration.descriptor.lkey());
        }
        self.ranges.iter().for_each(|all| _ = all.lock().remove(&registration.descriptor.lkey()));
        let mut regions = registration.regions.private.iter().chain(&registration.regions.public);
        regions.try_for_each(Region::deregister).map_err(|error| {
            refuse!(
                FI_LOG_MR,
                error,
                "cannot deregister the region with key {:#x}: {error}; it stays open, and peers \
                 may still reach its memory",
                registration.key()
            )
        })
    }

    /// Whether the device can reach `buffer` by its descriptor.
    #[inline]
    pub fn has_registered(&self, buffer: Buffer) -> bool {
        let (start, end) = (buffer.address(), buffer.address().saturating_add(buffer.len()));
        let covers = |range: &Range<usize>| range.start <= start && end <= range.end;
        buffer.has_key()
            && (self.ranges.as_ref())
                .is_none_or(|all| all.lock().get(&buffer.descriptor().lkey()).is_some_and(covers))
    }

    /// The key under which peers can read `buffer`, if it lies in the region of its descriptor.
    #[inline(always)]
    pub fn readable_key(&self, buffer: Buffer) -> Option<u32> {
        let descriptor = buffer.descriptor();
        if !descriptor.is_readable_by_peers() {
            return None;
        }
        let targets = self.targets.lock();
        let target = targets.by_lkey(descriptor.lkey())?;
        let range = buffer.address()..buffer.address().checked_add(buffer.len())?;
        target.allows(range, sys::FI_REMOTE_READ).then_some(target.key)
    }

    /// Gives `work` the memory that a peer names, if its key has every right in `access` there.
    /// Meanwhile the region cannot close, and no other such call on the domain runs.
    pub fn with_target<T>(
        &self,
        key: u64,
        addr: u64,
        len: usize,
        access: u64,
        work: impl FnOnce(Exposed<'_>) -> T,
    ) -> Result<T> {
        let range = usize::try_from(addr).ok().and_then(|addr| Some(addr..addr.checked_add(len)?));
        let range = range.ok_or(Error::ACCES)?;
        let targets = self.targets.lock();
        let target = targets.by_key(key).filter(|target| target.allows(range.clone(), access));
        let lkey = target.ok_or(Error::ACCES)?.lkey;
        // SAFETY: `register` was lent the memory until `deregister`, which waits for the lock,
        // and `work` cannot keep what it is given.
        Ok(work(Exposed(unsafe { Buffer::new(range.start, len, lkey) }, PhantomData)))
    }

    /// Registers a buffer that is not empty with the fewest rights that allow `access`. A failure
    /// is not logged, since the caller may copy instead.
    pub fn temporary(&self, buffer: Buffer, access: u64) -> Result<Temporary> {
        let (addr, len) = (buffer.address(), buffer.len());
        let rights = Rights::new(access, &self.abilities).fewest();
        // SAFETY: a buffer is lent for its operation, and these are the rights that it needs.
        unsafe {
            let region = Region::register_quietly(&self.pd, addr, len, rights)?;
            Ok(Temporary { buffer: Buffer::new(addr, len, region.lkey()), region })
        }
    }
}
