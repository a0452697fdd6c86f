//! `fi_cntr(3)`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::convert::args::{Out, input, require_no_flags};
use crate::abi::convert::handle::{self, Table, guard, object, shared_objects, status};
use crate::abi::convert::unsupported::base_ops;
use crate::abi::convert::wait;
use crate::base::error::Error;
use crate::base::lock::Level;
use crate::ffi::sys;
use crate::object::cntr::Counter;
use crate::object::domain::Domain;
use crate::transport::counter::Outcome;

shared_objects!(Counter => sys::fid_cntr);

pub static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { control: Some(control), ..base_ops::<Arc<Counter>>() });

static OPS: Table<sys::fi_ops_cntr> = Table(sys::fi_ops_cntr {
    size: size_of::<sys::fi_ops_cntr>(),
    read: Some(read::<false>),
    readerr: Some(read::<true>),
    add: Some(add::<false>),
    adderr: Some(add::<true>),
    set: Some(set::<false>),
    seterr: Some(set::<true>),
    wait: Some(wait),
});

const fn outcome(errors: bool) -> Outcome {
    if errors { Outcome::Error } else { Outcome::Success }
}

pub unsafe extern "C" fn open(
    domain: *mut sys::fid_domain,
    attr: *mut sys::fi_cntr_attr,
    counter: *mut *mut sys::fid_cntr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are as fi_cntr(3) describes them.
    status(|| unsafe {
        let out = Out::new(counter, "cntr")?;
        let counter = Arc::new(Counter::open(object::<Arc<Domain>>(domain), input(attr, "attr")?)?);
        let fid = handle::fid(sys::FI_CLASS_CNTR, &FID_OPS, context);
        out.set(handle::publish(sys::fid_cntr { fid, ops: OPS.as_ptr() }, counter));
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the counter is open, and `argument` is what `command` takes.
    status(|| unsafe {
        let wait = &object::<Arc<Counter>>(fid.cast()).values.wait;
        // No flag is defined for a counter.
        match command as u32 {
            sys::FI_GETOPSFLAG => Out::new(argument.cast(), "flags").map(|out| out.set(0_u64)),
            sys::FI_SETOPSFLAG => require_no_flags(*input(argument.cast(), "flags")?),
            _ => wait::control(wait, command, argument),
        }
    })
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

unsafe extern "C" fn set<const ERRORS: bool>(fid: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the counter is open.
    let (counter, _) = unsafe { called(fid) };
    status(|| {
        counter.values.set(outcome(ERRORS), value);
        Ok(())
    })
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
