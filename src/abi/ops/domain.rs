//! `fi_domain(3)`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;

use super::atomic;
use super::av;
use super::cntr;
use super::cq;
use super::ep;
use super::eq;
use super::fabric_handle;
use super::flow_control;
use super::mr;
use super::shared;
use crate::abi::convert::args::{Out, input, require_no_flags};
use crate::abi::convert::handle::{self, Table, downcast, object, shared_objects, status};
use crate::abi::convert::info;
use crate::abi::convert::unsupported::{base_ops, enosys};
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::object::domain::Domain;
use crate::object::eq::Eq;

shared_objects!(Domain => sys::fid_domain);

pub static FID_OPS: Table<sys::fi_ops> = Table(sys::fi_ops {
    bind: Some(bind),
    control: Some(mr::domain_control),
    ops_open: Some(ops_open),
    ..base_ops::<Arc<Domain>>()
});

static OPS: Table<sys::fi_ops_domain> = Table(sys::fi_ops_domain {
    size: size_of::<sys::fi_ops_domain>(),
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(ep::open),
    scalable_ep: enosys(),
    cntr_open: Some(cntr::open),
    poll_open: enosys(),
    stx_ctx: Some(shared::open_transmit),
    srx_ctx: Some(shared::open_receive),
    query_atomic: Some(atomic::query),
    query_collective: enosys(),
    endpoint2: Some(ep::open_with_flags),
});

pub unsafe extern "C" fn open(
    fabric: *mut sys::fid_fabric,
    info: *mut sys::fi_info,
    domain: *mut *mut sys::fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are as fi_domain(3) describes them.
    unsafe { open_with_flags(fabric, info, domain, 0, context) }
}

pub unsafe extern "C" fn open_with_flags(
    fabric: *mut sys::fid_fabric,
    info: *mut sys::fi_info,
    domain: *mut *mut sys::fid_domain,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    status(|| {
        require_no_flags(flags)?;
        // SAFETY: the arguments are as fi_domain(3) describes them.
        let ((fabric, api_version), info, out) = unsafe {
            (fabric_handle::parts(fabric), info::read(info)?, Out::new(domain, "domain")?)
        };
        // An RDM endpoint's thread would pay for a barrier at every message.
        let threaded =
            info.ep.kind == Some(crate::info::EpType::Rdm) && info.automatic_data_progress();
        let locks = threaded || info.domain.threading != sys::FI_THREAD_DOMAIN;
        // SAFETY: the level is this domain's alone.
        let threading = unsafe { Level::new(locks) };
        let domain = Arc::new(Domain::open(fabric, info, api_version, threading)?);
        let fid = handle::fid(sys::FI_CLASS_DOMAIN, &FID_OPS, context);
        out.set(handle::publish(
            sys::fid_domain { fid, ops: OPS.as_ptr(), mr: mr::OPS.as_ptr() },
            domain,
        ));
        Ok(())
    })
}

unsafe extern "C" fn bind(domain: *mut sys::fid, other: *mut sys::fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: `domain` is open, and `other` is NULL or open.
        let (domain, eq) = unsafe {
            (object::<Arc<Domain>>(domain.cast()), downcast::<Arc<Eq>>(other, &eq::FID_OPS))
        };
        let refusal =
            || refuse!(FI_LOG_DOMAIN, Error::INVAL, "a domain binds only to one of our EQs");
        domain.bind_eq(eq.ok_or_else(refusal)?, flags)
    })
}

unsafe extern "C" fn ops_open(
    _: *mut sys::fid,
    name: *const c_char,
    flags: u64,
    ops: *mut *mut c_void,
    _context: *mut c_void,
) -> c_int {
    // SAFETY: `name` is NULL or terminated, and `ops` is NULL or writable.
    status(|| unsafe {
        input(name, "name")?;
        if CStr::from_ptr(name) != flow_control::NAME {
            return Err(Error::NOSYS);
        }
        require_no_flags(flags)?;
        Out::new(ops, "ops")?.set(flow_control::OPS.as_ptr().cast());
        Ok(())
    })
}
