//! `fi_fabric(3)`, and `fi_trywait`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::cntr;
use super::cq;
use super::domain;
use super::eq;
use super::fabric_handle::OpenFabric;
use super::pep;
use crate::abi::convert::args::array;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Table, downcast, status};
use crate::abi::convert::pointers::NewHandle;
use crate::abi::convert::unsupported::{base_ops, enosys};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::object::cntr::Counter;
use crate::object::cq::Cq;
use crate::object::eq::Eq;
use crate::object::fabric::Fabric;

static FID_OPS: Table<sys::fi_ops> = Table(base_ops::<OpenFabric>());

static OPS: Table<sys::fi_ops_fabric> = Table(sys::fi_ops_fabric {
    size: size_of::<sys::fi_ops_fabric>(),
    domain: entry(domain::open),
    passive_ep: entry(pep::open),
    eq_open: entry(eq::open),
    wait_open: enosys(),
    trywait: Some(trywait),
    domain2: entry(domain::open_with_flags),
});

/// A fabric has no state, so any name will do; a wildcard listener's is on no device at all.
pub fn open(
    _: *mut sys::fi_fabric_attr,
    out: NewHandle<sys::fid_fabric>,
    context: *mut c_void,
) -> Result<()> {
    let fid = handle::fid(sys::FI_CLASS_FABRIC, &FID_OPS, context);
    let fid = sys::fid_fabric { fid, ops: OPS.as_ptr(), api_version: 0 };
    out.set(handle::publish(fid, OpenFabric(Arc::new(Fabric))));
    Ok(())
}

unsafe extern "C" fn trywait(
    _: *mut sys::fid_fabric,
    fids: *mut *mut sys::fid,
    count: c_int,
) -> c_int {
    // SAFETY: `fids` holds `count` handles, each NULL or open.
    status(|| unsafe {
        for &fid in array(fids, usize::try_from(count).map_err(|_| Error::INVAL)?, "fids")? {
            if let Some(cq) = downcast::<Arc<Cq>>(fid, &cq::FID_OPS) {
                cq.wait.require_descriptor().and_then(|()| cq.prepare_to_sleep())?;
            } else if let Some(eq) = downcast::<Arc<Eq>>(fid, &eq::FID_OPS) {
                eq.wait.require_descriptor().and_then(|()| eq.prepare_to_sleep())?;
            } else if let Some(counter) = downcast::<Arc<Counter>>(fid, &cntr::FID_OPS) {
                counter
                    .values
                    .wait
                    .require_descriptor()
                    .and_then(|()| counter.prepare_to_sleep())?;
            } else {
                return Err(refuse!(
                    FI_LOG_FABRIC,
                    Error::INVAL,
                    "fi_trywait takes our CQs, EQs and counters"
                ));
            }
        }
        Ok(())
    })
}
