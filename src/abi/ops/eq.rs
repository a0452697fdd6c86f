//! `fi_eq(3)`.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

use super::fabric_handle::OpenFabric;
use super::requests;
use crate::abi::convert::args::{error_data, null, require_no_flags};
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Table, count, object, shared_objects};
use crate::abi::convert::pointers::{Bytes, NewHandle, TextBuffer};
use crate::abi::convert::unsupported::base_ops;
use crate::abi::convert::wait;
use crate::base::error::{Error, Result};
use crate::ffi::os::cancel;
use crate::ffi::sys;
use crate::object::eq::Eq;
use crate::object::eq::event::{Body, Event};
use crate::transport::sink::{Cause, Failure};

shared_objects!(Eq => sys::fid_eq);

pub static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { control: entry(control), ..base_ops::<Arc<Eq>>() });

static OPS: Table<sys::fi_ops_eq> = Table(sys::fi_ops_eq {
    size: size_of::<sys::fi_ops_eq>(),
    read: Some(read),
    readerr: Some(readerr),
    write: entry(write),
    sread: Some(sread),
    strerror: entry(strerror),
});

pub fn open(
    fabric: Fid<'_, OpenFabric>,
    attr: &mut sys::fi_eq_attr,
    out: NewHandle<sys::fid_eq>,
    context: *mut c_void,
) -> Result<()> {
    let eq = Arc::new(Eq::open(&fabric.0, attr, fabric.header().api_version)?);
    let fid = handle::fid(sys::FI_CLASS_EQ, &FID_OPS, context);
    out.set(handle::publish(sys::fid_eq { fid, ops: OPS.as_ptr() }, eq));
    Ok(())
}

fn control(eq: Fid<'_, Arc<Eq>>, control: Control) -> Result<()> {
    control.on_wait(&eq.wait)
}

/// Where a read puts its event.
struct Destination {
    kind: *mut u32,
    buffer: *mut u8,
    len: usize,
    peek: bool,
}

impl Destination {
    /// # Safety
    /// `kind` is NULL or writable, and `buffer` is NULL or holds `len` bytes, while the result lives.
    unsafe fn new(kind: *mut u32, buffer: *mut c_void, len: usize, flags: u64) -> Result<Self> {
        require_no_flags(flags & !sys::FI_PEEK)?;
        if kind.is_null() || (buffer.is_null() && len > 0) {
            return Err(null("event or buf"));
        }
        Ok(Self { kind, buffer: buffer.cast(), len, peek: flags != 0 })
    }

    /// Writes `header`, and then as much of `data` as fits. `header` is not called unless it fits.
    fn fill<H>(&self, kind: u32, header: impl FnOnce() -> Result<H>, data: &[u8]) -> Result<usize> {
        let room = self.len.checked_sub(size_of::<H>()).ok_or(Error::TOOSMALL)?;
        let (header, kept) = (header()?, data.len().min(room));
        // SAFETY: `new` was promised `len` bytes, and no more are written.
        unsafe {
            self.kind.write(kind);
            if self.len > 0 {
                self.buffer.cast::<H>().write_unaligned(header);
                self.buffer.add(size_of::<H>()).copy_from(data.as_ptr(), kept);
            }
        }
        Ok(size_of::<H>() + kept)
    }

    fn read(&self, eq: &Eq, may_sleep: bool) -> Result<usize> {
        eq.read(self.peek, may_sleep, |event| self.copy(event))
    }

    fn copy(&self, event: &mut Event) -> Result<usize> {
        let fid = event.fid as *mut sys::fid;
        let connection = |info| sys::fi_eq_cm_entry { fid, info, data: Default::default() };
        match &mut event.body {
            Body::Error(_) | Body::Inserted { error: Some(_), .. } => Err(Error::AVAIL),
            &mut Body::Inserted { context, data, .. } => {
                let entry = sys::fi_eq_entry { fid, context: context as _, data: data as u64 };
                self.fill(sys::FI_AV_COMPLETE, || Ok(entry), &[])
            }
            Body::Connected(data) => {
                self.fill(sys::FI_CONNECTED, || Ok(connection(ptr::null_mut())), data)
            }
            Body::Shutdown => self.fill(sys::FI_SHUTDOWN, || Ok(connection(ptr::null_mut())), &[]),
            Body::Request(entry) => {
                let data = entry.data.clone();
                let header = || requests::present(entry, self.peek).map(connection);
                self.fill(sys::FI_CONNREQ, header, &data)
            }
            Body::Complete { kind } => {
                // SAFETY: a handle takes its events off the queue before it closes.
                let context = unsafe { (*fid).context };
                self.fill(*kind, || Ok(sys::fi_eq_entry { fid, context, data: 0 }), &[])
            }
            Body::User { bytes, .. } if bytes.len() > self.len => Err(Error::TOOSMALL),
            Body::User { kind, bytes } => self.fill(*kind, || Ok(()), bytes),
        }
    }
}

fn uncancelled(call: impl FnOnce() -> Result<usize>) -> isize {
    cancel::disabled(|| count(call))
}

unsafe extern "C" fn read(
    fid: *mut sys::fid_eq,
    kind: *mut u32,
    buffer: *mut c_void,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are as fi_eq(3) describes them. A thread that only polls can be
    // cancelled here, as it can on stock, and the stack is plain.
    unsafe {
        cancel::point();
        uncancelled(|| {
            Destination::new(kind, buffer, len, flags)?.read(object::<Arc<Eq>>(fid), false)
        })
    }
}

unsafe extern "C" fn sread(
    fid: *mut sys::fid_eq,
    kind: *mut u32,
    buffer: *mut c_void,
    len: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are as fi_eq(3) describes them, and nothing here needs dropping.
    let result = unsafe {
        let eq = object::<Arc<Eq>>(fid);
        wait::retry(&eq.wait, timeout, &|| {
            Destination::new(kind, buffer, len, flags)?.read(eq, true)
        })
    };
    count(|| result)
}

unsafe extern "C" fn readerr(
    fid: *mut sys::fid_eq,
    out: *mut sys::fi_eq_err_entry,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are as fi_eq(3) describes them, and a handle takes its events off the
    // queue before it closes. The entry's length depends on the API version, so its fields are
    // written one by one.
    uncancelled(|| unsafe {
        require_no_flags(flags & !sys::FI_PEEK)?;
        if out.is_null() {
            return Err(null("buf"));
        }
        let eq = object::<Arc<Eq>>(fid);
        eq.read(flags != 0, false, |event| {
            let fid = event.fid as *mut sys::fid;
            let (failure, context, data) = match event.body {
                Body::Error(ref failure) => (failure.clone(), (*fid).context, 0),
                Body::Inserted { context, data, error: Some(error) } => {
                    (Failure::system(error), context as _, data as u64)
                }
                _ => return Err(Error::AGAIN),
            };
            out.cast::<sys::fi_eq_entry>().write(sys::fi_eq_entry { fid, context, data });
            (*out).err = failure.error.number();
            (*out).prov_errno = failure.cause.0;
            let lent = &mut eq.lent.lock()[..failure.data.len()];
            lent.copy_from_slice(&failure.data);
            let size = out.wrapping_byte_add(offset_of!(sys::fi_eq_err_entry, err_data_size));
            error_data(lent, eq.api_version, &raw mut (*out).err_data, size.cast());
            Ok(size_of::<sys::fi_eq_err_entry>())
        })
    })
}

fn write(eq: Fid<'_, Arc<Eq>>, kind: u32, event: Bytes<'_>, _flags: u64) -> Result<usize> {
    let len = event.len();
    eq.write(kind, len, || event.first(len, "buf")).map(|()| len)
}

fn strerror(
    _: *mut sys::fid_eq,
    cause: c_int,
    _data: *const c_void,
    buffer: TextBuffer,
) -> Result<*const c_char> {
    Ok(buffer.explain(&Cause(cause).explain()))
}
