//! Passive endpoints.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::cm::connection_data;
use super::eq;
use super::fabric_handle;
use super::options::{get_size_option, no_option};
use super::requests;
use crate::abi::convert::args::{Out, copy_all_out, input, require_no_flags};
use crate::abi::convert::handle::{self, Object, Table, downcast, object, status};
use crate::abi::convert::info::{self, sized_address};
use crate::abi::convert::unsupported::{NO_CM, NO_EP, base_ops};
use crate::base::error::Error;
use crate::base::log::refuse;
use crate::ep::passive::PassiveEndpoint;
use crate::ep::queue_pair::options;
use crate::ffi::sys;
use crate::info::EpType;
use crate::object::eq::Eq;

struct Passive(PassiveEndpoint);

// SAFETY: `fid_pep` starts with a `struct fid`.
unsafe impl Object for Passive {
    type Fid = sys::fid_pep;

    fn in_use(&self) -> bool {
        false
    }
}

impl Drop for Passive {
    fn drop(&mut self) {
        requests::remove_listener(&self.0.listener);
    }
}

static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { bind: Some(bind), control: Some(control), ..base_ops::<Passive>() });

static OPS: Table<sys::fi_ops_ep> =
    Table(sys::fi_ops_ep { getopt: Some(getopt), setopt: Some(no_option), ..NO_EP });

static CM_OPS: Table<sys::fi_ops_cm> = Table(sys::fi_ops_cm {
    setname: Some(setname),
    getname: Some(getname),
    listen: Some(listen),
    reject: Some(reject),
    ..NO_CM
});

/// # Safety
/// `fid` is a passive endpoint of ours that stays open for `'a`.
unsafe fn passive<'a, F>(fid: *mut F) -> &'a PassiveEndpoint {
    // SAFETY: the caller's promise.
    unsafe { &object::<Passive>(fid.cast()).0 }
}

pub unsafe extern "C" fn open(
    fabric: *mut sys::fid_fabric,
    info: *mut sys::fi_info,
    pep: *mut *mut sys::fid_pep,
    context: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the arguments are as fi_endpoint(3) describes them.
        let ((fabric, api_version), mut info, out) =
            unsafe { (fabric_handle::parts(fabric), info::read(info)?, Out::new(pep, "pep")?) };
        info.fabric.api_version = api_version;
        let passive = PassiveEndpoint::open(fabric, info)?;
        let listener = Arc::clone(&passive.listener);
        let fid = handle::fid(sys::FI_CLASS_PEP, &FID_OPS, context);
        let fid = sys::fid_pep { fid, ops: OPS.as_ptr(), cm: CM_OPS.as_ptr() };
        let pep = handle::publish(fid, Passive(passive));
        requests::add_listener(pep as usize, listener);
        out.set(pep);
        Ok(())
    })
}

unsafe extern "C" fn bind(fid: *mut sys::fid, other: *mut sys::fid, flags: u64) -> c_int {
    // SAFETY: `fid` is open, and `other` is NULL or open.
    status(|| unsafe {
        let refusal = || {
            refuse!(FI_LOG_EP_CTRL, Error::INVAL, "a passive endpoint binds only to one of our EQs")
        };
        let eq = downcast::<Arc<Eq>>(other, &eq::FID_OPS).ok_or_else(refusal)?;
        // As on an active endpoint, the directions are ignored.
        require_no_flags(flags & !(sys::FI_TRANSMIT | sys::FI_RECV))?;
        passive(fid).bind_eq(eq, fid as usize)
    })
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| match command as u32 {
        // SAFETY: `fid` is open, and this command takes an `int`.
        sys::FI_BACKLOG => unsafe {
            passive(fid).set_backlog(*input(argument.cast(), "the backlog")?)
        },
        _ => Err(Error::NOSYS),
    })
}

unsafe extern "C" fn getopt(
    _: sys::fid_t,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: `value` holds `*len` bytes.
    unsafe { get_size_option(level, || options::passive(name as u32), value, len) }
}

unsafe extern "C" fn setname(fid: sys::fid_t, address: *mut c_void, len: usize) -> c_int {
    // SAFETY: `fid` is open, and `address` holds `len` bytes.
    status(|| unsafe {
        passive(fid)
            .set_name(sized_address(EpType::Msg, address, len)?.socket().ok_or(Error::INVAL)?)
    })
}

unsafe extern "C" fn getname(fid: sys::fid_t, address: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: `fid` is open, and `address` holds `*len` bytes.
    status(|| unsafe {
        copy_all_out(&passive(fid).listener.local_address()?.to_bytes(), address, len)
    })
}

unsafe extern "C" fn listen(fid: *mut sys::fid_pep) -> c_int {
    // SAFETY: `fid` is open.
    status(|| unsafe { passive(fid) }.listen())
}

unsafe extern "C" fn reject(
    _: *mut sys::fid_pep,
    request: sys::fid_t,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: `data` holds `len` bytes.
    status(|| requests::reject(request as usize, unsafe { connection_data(data, len) }?))
}
