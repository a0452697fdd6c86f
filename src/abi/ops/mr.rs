//! `fi_mr(3)`: the domain's registration calls, and the region's handle.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::convert::args::{Out, array, input, null, require_no_flags};
use crate::abi::convert::handle::{self, Object, Table, object, status};
use crate::abi::convert::unsupported::base_ops;
use crate::base::alloc::require_headroom;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::ffi::verbs::Dmabuf;
use crate::info::version;
use crate::object::domain::Domain;
use crate::object::eq::Reporter;
use crate::object::eq::event::Body;
use crate::object::mr::{Memory, MrAttr, Registration};

/// A raw key is the rkey, least significant byte first.
type RawKey = [u8; size_of::<u32>()];

struct Mr {
    registration: Registration,
    addr: usize,
    /// Present if the domain's EQ is told of registrations.
    reporter: Option<Reporter>,
    domain: Arc<Domain>,
}

// SAFETY: `fid_mr` starts with a `struct fid`.
unsafe impl Object for Mr {
    type Fid = sys::fid_mr;

    fn in_use(&self) -> bool {
        false
    }

    fn release(&self) -> Result<()> {
        self.domain.registry.deregister(&self.registration)
    }
}

pub static OPS: Table<sys::fi_ops_mr> = Table(sys::fi_ops_mr {
    size: size_of::<sys::fi_ops_mr>(),
    reg: Some(reg),
    regv: Some(regv),
    regattr: Some(regattr),
});

static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { control: Some(control), ..base_ops::<Mr>() });

/// From API 1.20: `fi_mr_attr.mr_iov` points at a [`DmabufAttr`].
const FI_MR_DMABUF: u64 = 1 << 40;

/// `struct fi_mr_dmabuf`.
#[repr(C)]
struct DmabufAttr {
    fd: c_int,
    offset: u64,
    len: usize,
    base_addr: *mut c_void,
}

/// # Safety
/// `domain` is open, `mr` is NULL or writable, and the memory is the program's.
unsafe extern "C" fn reg(
    domain: *mut sys::fid,
    buf: *const c_void,
    len: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    mr: *mut *mut sys::fid_mr,
    context: *mut c_void,
) -> c_int {
    let iov = libc::iovec { iov_base: buf.cast_mut(), iov_len: len };
    // SAFETY: the caller's promise.
    unsafe { regv(domain, &iov, 1, access, offset, requested_key, flags, mr, context) }
}

/// # Safety
/// As for [`reg`], and `iov` is NULL or holds `count` entries.
unsafe extern "C" fn regv(
    domain: *mut sys::fid,
    iov: *const libc::iovec,
    count: usize,
    access: u64,
    _offset: u64,
    _requested_key: u64,
    flags: u64,
    mr: *mut *mut sys::fid_mr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise. Only our domains carry `OPS`.
    status(|| unsafe {
        let (domain, out) = (object::<Arc<Domain>>(domain.cast()), Out::new(mr, "mr")?);
        let (addr, len) = only(array(iov, count, "iov")?)?.map_or((0, 0), range);
        let attr = MrAttr { addr, len, access, flags, memory: Memory::Host };
        open(domain, &attr, out, context)
    })
}

/// # Safety
/// As for [`regv`], and `attr` is NULL or as long as the program's API version makes it.
unsafe extern "C" fn regattr(
    domain: *mut sys::fid,
    attr: *const sys::fi_mr_attr,
    flags: u64,
    mr: *mut *mut sys::fid_mr,
) -> c_int {
    // SAFETY: as in `regv`. Fields are read one by one, and only those that the API version has.
    status(|| unsafe {
        let (domain, out) = (object::<Arc<Domain>>(domain.cast()), Out::new(mr, "mr")?);
        if attr.is_null() {
            return Err(null("attr"));
        }
        if domain.api_version >= version(1, 5) && (*attr).auth_key_size != 0 {
            return Err(refuse!(
                FI_LOG_MR,
                Error::INVAL,
                "verbs has no authorization keys: set auth_key_size to 0"
            ));
        }
        let (list, count) = ((*attr).mr_iov, (*attr).iov_count);
        let ((addr, len), memory) = if flags & FI_MR_DMABUF != 0 {
            // Programs leave the count unset, since stock does not read it here.
            only(array(list.cast(), count.max(1), "dmabuf")?)?
                .map(DmabufAttr::describe)
                .ok_or(Error::INVAL)?
        } else {
            // fi_mr(3) gives `iface` a meaning only under FI_HMEM.
            let on_device = domain.info.caps & sys::FI_HMEM != 0
                && (*attr).iface != sys::FI_HMEM_SYSTEM
                && flags & sys::FI_HMEM_HOST_ALLOC == 0;
            let memory = if on_device { Memory::Device } else { Memory::Host };
            (only(array(list, count, "mr_iov")?)?.map_or((0, 0), range), memory)
        };
        let (access, flags) = ((*attr).access, flags & !FI_MR_DMABUF);
        open(domain, &MrAttr { addr, len, access, flags, memory }, out, (*attr).context)
    })
}

fn only<T>(list: &[T]) -> Result<Option<&T>> {
    match list.len() {
        0 | 1 => Ok(list.first()),
        count => Err(refuse!(
            FI_LOG_MR,
            Error::INVAL,
            "{count} buffers exceed the mr_iov_limit of 1: register each on its own"
        )),
    }
}

fn range(iov: &libc::iovec) -> (usize, usize) {
    (iov.iov_base.addr(), iov.iov_len)
}

impl DmabufAttr {
    fn describe(&self) -> ((usize, usize), Memory) {
        let Self { fd, offset, len, base_addr } = *self;
        let addr = base_addr.addr().wrapping_add(offset as usize);
        ((addr, len), Memory::Dmabuf(Dmabuf { fd, offset }))
    }
}

/// # Safety
/// The memory is the program's.
unsafe fn open(
    domain: &Arc<Domain>,
    attr: &MrAttr,
    out: Out<*mut sys::fid_mr>,
    context: *mut c_void,
) -> Result<()> {
    require_headroom()?;
    let eq = domain.eq().filter(|bound| bound.reports_registrations);
    let reporter = eq.map(|bound| bound.eq.reporter()).transpose()?;
    // SAFETY: the caller's promise.
    let registration = unsafe { domain.registry.register(attr) }?;
    let fid = sys::fid_mr {
        fid: handle::fid(sys::FI_CLASS_MR, &FID_OPS, context),
        mem_desc: std::ptr::without_provenance_mut(registration.descriptor().bits() as usize),
        key: registration.key(),
    };
    let mr = Mr { registration, addr: attr.addr, reporter, domain: domain.clone() };
    let fid = handle::publish(fid, mr);
    out.set(fid);
    // SAFETY: with a reporter, the program may not use the handle until it has read the event.
    if let Some(reporter) = &unsafe { object::<Mr>(fid) }.reporter {
        reporter.post(fid.addr(), Body::Complete { kind: sys::FI_MR_COMPLETE });
    }
    Ok(())
}

/// # Safety
/// `mr` is open, and `argument` is what `command` takes.
unsafe extern "C" fn control(mr: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| match command as u32 {
        // A region is usable from the start.
        sys::FI_ENABLE => Ok(()),
        // SAFETY: the caller's promise.
        sys::FI_GET_RAW_MR => unsafe { raw_attr(object(mr.cast()), argument.cast()) },
        _ => Err(Error::NOSYS),
    })
}

/// # Safety
/// `attr` and each pointer in it are NULL or valid, and `raw_key` holds `*key_size` bytes.
unsafe fn raw_attr(mr: &Mr, attr: *const sys::fi_mr_raw_attr) -> Result<()> {
    // SAFETY: the caller's promise, and the key is written only where it fits.
    unsafe {
        let attr = input(attr, "the argument")?;
        require_no_flags(attr.flags)?;
        let room = *input(attr.key_size, "key_size")?;
        attr.key_size.write(size_of::<RawKey>());
        if room < size_of::<RawKey>() {
            return Err(Error::TOOSMALL);
        }
        Out::new(attr.raw_key.cast::<RawKey>(), "raw_key")?
            .set((mr.registration.key() as u32).to_le_bytes());
        Out::new(attr.base_addr, "base_addr")?.set(mr.addr as u64);
    }
    Ok(())
}

/// The domain's `fi_control`, whose only commands are `fi_mr_map_raw` and `fi_mr_unmap_key`.
///
/// # Safety
/// `argument` is what `command` takes.
pub unsafe extern "C" fn domain_control(
    _domain: *mut sys::fid,
    command: c_int,
    argument: *mut c_void,
) -> c_int {
    status(|| match command as u32 {
        // SAFETY: the caller's promise.
        sys::FI_MAP_RAW_MR => unsafe { map_raw(argument.cast()) },
        sys::FI_UNMAP_KEY => Ok(()),
        _ => Err(Error::NOSYS),
    })
}

/// # Safety
/// `map` and each pointer in it are NULL or valid, and `raw_key` holds `key_size` bytes.
unsafe fn map_raw(map: *const sys::fi_mr_map_raw) -> Result<()> {
    // SAFETY: the caller's promise.
    let (flags, raw, key) = unsafe {
        let map = input(map, "the argument")?;
        (map.flags, array(map.raw_key, map.key_size, "raw_key")?, Out::new(map.key, "key")?)
    };
    require_no_flags(flags)?;
    let raw = RawKey::try_from(raw).map_err(|_| {
        refuse!(FI_LOG_MR, Error::INVAL, "a raw key has 4 bytes, not {}", raw.len())
    })?;
    key.set(u32::from_le_bytes(raw).into());
    Ok(())
}
