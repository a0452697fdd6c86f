//! `fi_cntr(3)`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::convert::args::require_no_flags;
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Table, guard, object, shared_objects, status};
use crate::abi::convert::pointers::NewHandle;
use crate::abi::convert::unsupported::base_ops;
use crate::abi::convert::wait;
use crate::base::error::{Error, Result};
use crate::base::lock::Level;
use crate::ffi::sys;
use crate::object::cntr::Counter;
use crate::object::domain::Domain;
use crate::transport::counter::Outcome;

shared_objects!(Counter => sys::fid_cntr);

pub static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { control: entry(control), ..base_ops::<Arc<Counter>>() });

static OPS: Table<sys::fi_ops_cntr> = Table(sys::fi_ops_cntr {
    size: size_of::<sys::fi_ops_cntr>(),
    read: Some(read::<false>),
    readerr: Some(read::<true>),
    add: Some(add::<false>),
    adderr: Some(add::<true>),
    set: entry(set::<false>),
    seterr: entry(set::<true>),
    wait: Some(wait),
});

const fn outcome(errors: bool) -> Outcome {
    if errors { Outcome::Error } else { Outcome::Success }
}

pub fn open(
    domain: Fid<'_, Arc<Domain>>,
    attr: &mut sys::fi_cntr_attr,
    out: NewHandle<sys::fid_cntr>,
    context: *mut c_void,
) -> Result<()> {
    let counter = Arc::new(Counter::open(&domain, attr)?);
    let fid = handle::fid(sys::FI_CLASS_CNTR, &FID_OPS, context);
    out.set(handle::publish(sys::fid_cntr { fid, ops: OPS.as_ptr() }, counter));
    Ok(())
}

fn control(counter: Fid<'_, Arc<Counter>>, control: Control) -> Result<()> {
    // No flag is defined for a counter.
    match control {
        Control::GetOpsFlag { out, .. } => out.set(0),
        Control::SetOpsFlag(flags) => require_no_flags(flags)?,
        control => control.on_wait(&counter.values.wait)?,
    }
    Ok(())
}

/// # Safety
/// `fid` is open, and this is a data call on it.
unsafe fn called<'a>(fid: *mut sys::fid_cntr) -> (&'a Counter, Level) {
    // SAFETY: the caller's promise.
    unsafe {
        let counter = object::<Arc<Counter>>(fid);
        (counter, counter.domain.threading.of_data_call())
    }
}

unsafe extern "C" fn read<const ERRORS: bool>(fid: *mut sys::fid_cntr) -> u64 {
    // SAFETY: the counter is open.
    let (counter, threading) = unsafe { called(fid) };
    // The call has no way to fail, so after a panic it gives the value as it stands.
    guard(|| Ok(counter.read(threading, outcome(ERRORS))))
        .unwrap_or_else(|_| counter.values.get(outcome(ERRORS)))
}

unsafe extern "C" fn add<const ERRORS: bool>(fid: *mut sys::fid_cntr, amount: u64) -> c_int {
    // SAFETY: the counter is open.
    let (counter, threading) = unsafe { called(fid) };
    status(|| {
        counter.values.add(threading, outcome(ERRORS), amount);
        Ok(())
    })
}

fn set<const ERRORS: bool>(counter: Fid<'_, Arc<Counter>>, value: u64) -> Result<()> {
    counter.values.set(outcome(ERRORS), value);
    Ok(())
}

unsafe extern "C" fn wait(fid: *mut sys::fid_cntr, threshold: u64, timeout: c_int) -> c_int {
    // SAFETY: the counter is open, and nothing here needs dropping.
    let answer = unsafe {
        let (counter, threading) = called(fid);
        let (sleepers, errors) = (&counter.values.wait, counter.values.get(Outcome::Error));
        let reached = || counter.has_reached(threshold, errors);
        // Arming takes system calls, so a look that can do without goes first.
        let look = || {
            sleepers.require_blocking()?;
            counter.sources.progress(threading);
            reached()
        };
        let attempt = || counter.sources.arm(threading).and_then(|()| reached());
        match wait::step(look) {
            Ok(None) => wait::block(sleepers, timeout, &attempt),
            answer => answer,
        }
    };
    status(|| answer?.ok_or(Error::TIMEDOUT))
}
