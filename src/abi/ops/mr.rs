//! `fi_mr(3)`: the domain's registration calls, and the region's handle.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::convert::args::{Out, input, null, require_no_flags};
use crate::abi::convert::handle::{self, Object, Table, object, status};
use crate::abi::convert::unsupported::base_ops;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::info::version;
use crate::object::domain::Domain;
use crate::object::eq::Reporter;
use crate::object::eq::event::Body;
use crate::object::mr::{MrAttr, Registration};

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

/// # Safety
/// `domain` is open, `mr` is NULL or writable, and the memory is the program's.
unsafe extern "C" fn reg(
    domain: *mut sys::fid,
    buf: *const c_void,
    len: usize,
    access: u64,
    _offset: u64,
    _requested_key: u64,
    flags: u64,
    mr: *mut *mut sys::fid_mr,
    context: *mut c_void,
) -> c_int {
    let request = MrAttr { addr: buf as usize, len, access, flags };
    // SAFETY: the caller's promise.
    status(|| unsafe { open(domain, &request, mr, context) })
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
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let (addr, len) = only_range(iov, count)?;
        open(domain, &MrAttr { addr, len, access, flags }, mr, context)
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
    // SAFETY: fields are read one by one, and only those that the API version has.
    status(|| unsafe {
        if attr.is_null() {
            return Err(null("attr"));
        }
        if object::<Arc<Domain>>(domain.cast()).api_version >= version(1, 5)
            && (*attr).auth_key_size != 0
        {
            return Err(refuse!(
                FI_LOG_MR,
                Error::INVAL,
                "verbs has no authorization keys: set auth_key_size to 0"
            ));
        }
        let (addr, len) = only_range((*attr).mr_iov, (*attr).iov_count)?;
        let request = MrAttr { addr, len, access: (*attr).access, flags };
        open(domain, &request, mr, (*attr).context)
    })
}

/// # Safety
/// `iov` is NULL or holds `count` entries.
unsafe fn only_range(iov: *const libc::iovec, count: usize) -> Result<(usize, usize)> {
    match count {
        0 => Ok((0, 0)),
        // SAFETY: the caller's promise.
        1 => unsafe { input(iov, "iov") }.map(|iov| (iov.iov_base as usize, iov.iov_len)),
        _ => Err(refuse!(
            FI_LOG_MR,
            Error::INVAL,
            "{count} buffers exceed the mr_iov_limit of 1: register each on its own"
        )),
    }
}

/// # Safety
/// As for [`reg`].
unsafe fn open(
    domain: *mut sys::fid,
    request: &MrAttr,
    handle: *mut *mut sys::fid_mr,
    context: *mut c_void,
) -> Result<()> {
    // SAFETY: only our domains carry `OPS`, and `handle` is NULL or writable.
    let (domain, out) = unsafe { (object::<Arc<Domain>>(domain.cast()), Out::new(handle, "mr")?) };
    let eq = domain.eq().filter(|bound| bound.reports_registrations);
    let reporter = eq.map(|bound| bound.eq.reporter()).transpose()?;
    // SAFETY: the memory is the program's.
    let registration = unsafe { domain.registry.register(request) }?;
    let fid = sys::fid_mr {
        fid: handle::fid(sys::FI_CLASS_MR, &FID_OPS, context),
        mem_desc: std::ptr::without_provenance_mut(registration.descriptor().bits() as usize),
        key: registration.key().into(),
    };
    let mr = Mr { registration, addr: request.addr, reporter, domain: domain.clone() };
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
            .set(mr.registration.key().to_le_bytes());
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
    let map = unsafe { input(map, "the argument") }?;
    require_no_flags(map.flags)?;
    if map.key_size != size_of::<RawKey>() {
        let size = map.key_size;
        return Err(refuse!(FI_LOG_MR, Error::INVAL, "a raw key has 4 bytes, not {size}"));
    }
    // SAFETY: the caller's promise, and the size was checked.
    let (raw, key) =
        unsafe { (input(map.raw_key.cast::<RawKey>(), "raw_key")?, Out::new(map.key, "key")?) };
    key.set(u32::from_le_bytes(*raw).into());
    Ok(())
}
