//! `fi_domain(3)`.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use super::atomic;
use super::av;
use super::cntr;
use super::cq;
use super::ep;
use super::fabric_handle::OpenFabric;
use super::flow_control;
use super::mr;
use super::shared;
use crate::abi::convert::args::{Out, require_no_flags};
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Table, shared_objects};
use crate::abi::convert::pointers::NewHandle;
use crate::abi::convert::unsupported::{base_ops, enosys};
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ffi::sys;
use crate::info::{EpType, Info};
use crate::object::domain::Domain;

shared_objects!(Domain => sys::fid_domain);

pub static FID_OPS: Table<sys::fi_ops> = Table(sys::fi_ops {
    bind: entry(bind),
    control: Some(mr::domain_control),
    ops_open: entry(ops_open),
    ..base_ops::<Arc<Domain>>()
});

static OPS: Table<sys::fi_ops_domain> = Table(sys::fi_ops_domain {
    size: size_of::<sys::fi_ops_domain>(),
    av_open: entry(av::open),
    cq_open: entry(cq::open),
    endpoint: entry(ep::open),
    scalable_ep: enosys(),
    cntr_open: entry(cntr::open),
    poll_open: enosys(),
    stx_ctx: entry(shared::open_transmit),
    srx_ctx: entry(shared::open_receive),
    query_atomic: entry(atomic::query),
    query_collective: enosys(),
    endpoint2: entry(ep::open_with_flags),
});

pub fn open(
    fabric: Fid<'_, OpenFabric>,
    info: Info,
    out: NewHandle<sys::fid_domain>,
    context: *mut c_void,
) -> Result<()> {
    open_with_flags(fabric, info, out, 0, context)
}

pub fn open_with_flags(
    fabric: Fid<'_, OpenFabric>,
    info: Info,
    out: NewHandle<sys::fid_domain>,
    flags: u64,
    context: *mut c_void,
) -> Result<()> {
    require_no_flags(flags)?;
    // An RDM endpoint's thread would pay for a barrier at every message.
    let threaded = info.ep.kind == Some(EpType::Rdm) && info.automatic_data_progress();
    let locks = threaded || info.domain.threading != sys::FI_THREAD_DOMAIN;
    // SAFETY: the level is this domain's alone.
    let threading = unsafe { Level::new(locks) };
    let domain = Arc::new(Domain::open(&fabric.0, info, fabric.header().api_version, threading)?);
    let fid = handle::fid(sys::FI_CLASS_DOMAIN, &FID_OPS, context);
    let fid = sys::fid_domain { fid, ops: OPS.as_ptr(), mr: mr::OPS.as_ptr() };
    out.set(handle::publish(fid, domain));
    Ok(())
}

fn bind(domain: Fid<'_, Arc<Domain>>, other: Option<Binding<'_>>, flags: u64) -> Result<()> {
    let Some(Binding::Eq(eq)) = other else {
        return Err(refuse!(FI_LOG_DOMAIN, Error::INVAL, "a domain binds only to one of our EQs"));
    };
    domain.bind_eq(eq, flags)
}

fn ops_open(
    _: sys::fid_t,
    name: &CStr,
    flags: u64,
    out: Out<*mut c_void>,
    _context: *mut c_void,
) -> Result<()> {
    if name != flow_control::NAME {
        return Err(Error::NOSYS);
    }
    require_no_flags(flags)?;
    out.set(flow_control::OPS.as_ptr().cast());
    Ok(())
}
