//! `fi_rma(3)`, specialised by threading level. Only connected endpoints have it.
//!
//! Every function here takes its arguments as that page describes them, and is only reachable
//! through the table that matches its parameter.

use std::ffi::c_void;

use super::args::{array, input};
use super::handle::Table;
use super::post::{Call, Local, Operation, Vector, buffer, remote, transmit, unregistered};
use crate::error::{Error, Result};
use crate::log::refuse;
use crate::sys::{self, fi_addr_t, fid_ep};
use crate::verbs::send::Verb;

struct Specialised<const LOCKS: bool>;

impl<const LOCKS: bool> Specialised<LOCKS> {
    const TABLE: &'static Table<sys::fi_ops_rma> = &Table(sys::fi_ops_rma {
        size: size_of::<sys::fi_ops_rma>(),
        read: Some(Self::read),
        readv: Some(Self::vector::<false>),
        readmsg: Some(Self::message::<false>),
        write: Some(Self::write),
        writev: Some(Self::vector::<true>),
        writemsg: Some(Self::message::<true>),
        inject: Some(Self::inject),
        writedata: Some(Self::writedata),
        injectdata: Some(Self::injectdata),
    });

    #[inline(always)]
    unsafe fn post<const WRITE: bool>(
        fid: *mut fid_ep,
        call: Call,
        local: impl Local,
        (address, key): (u64, u64),
        data: Option<u64>,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, false, _>(fid, || {
                Ok((operation::<WRITE>(call, address, key, data)?, local))
            })
        }
    }

    unsafe extern "C" fn read(
        fid: *mut fid_ep,
        buf: *mut c_void,
        len: usize,
        desc: *mut c_void,
        _: fi_addr_t,
        address: u64,
        key: u64,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            Self::post::<false>(
                fid,
                Call::Plain(context),
                buffer(buf, len, desc),
                (address, key),
                None,
            )
        }
    }

    unsafe extern "C" fn write(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        desc: *mut c_void,
        _: fi_addr_t,
        address: u64,
        key: u64,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            Self::post::<true>(
                fid,
                Call::Plain(context),
                buffer(buf, len, desc),
                (address, key),
                None,
            )
        }
    }

    unsafe extern "C" fn vector<const WRITE: bool>(
        fid: *mut fid_ep,
        iov: *const libc::iovec,
        desc: *mut *mut c_void,
        len: usize,
        _: fi_addr_t,
        address: u64,
        key: u64,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            Self::post::<WRITE>(
                fid,
                Call::Plain(context),
                Vector::new(iov, desc, len),
                (address, key),
                None,
            )
        }
    }

    unsafe extern "C" fn message<const WRITE: bool>(
        fid: *mut fid_ep,
        msg: *const sys::fi_msg_rma,
        flags: u64,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, false, _>(fid, || {
                let msg = input(msg, "msg")?;
                let target = only(array(msg.rma_iov, msg.rma_iov_count, "rma_iov")?)?;
                let call = Call::Flagged(msg.context, flags);
                let operation = operation::<WRITE>(call, target.addr, target.key, Some(msg.data))?;
                Ok((operation, Vector::new(msg.msg_iov, msg.desc, msg.iov_count)))
            })
        }
    }

    unsafe extern "C" fn writedata(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        desc: *mut c_void,
        data: u64,
        _: fi_addr_t,
        address: u64,
        key: u64,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            Self::post::<true>(
                fid,
                Call::Plain(context),
                buffer(buf, len, desc),
                (address, key),
                Some(data),
            )
        }
    }

    unsafe extern "C" fn inject(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        _: fi_addr_t,
        address: u64,
        key: u64,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            Self::post::<true>(fid, Call::Inject, unregistered(buf, len), (address, key), None)
        }
    }

    unsafe extern "C" fn injectdata(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        data: u64,
        _: fi_addr_t,
        address: u64,
        key: u64,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            Self::post::<true>(
                fid,
                Call::Inject,
                unregistered(buf, len),
                (address, key),
                Some(data),
            )
        }
    }
}

#[inline(always)]
fn operation<const WRITE: bool>(
    call: Call,
    address: u64,
    key: u64,
    data: Option<u64>,
) -> Result<Operation> {
    let target = remote(address, key)?;
    let (verb, access) = if WRITE {
        (Verb::Write(target), sys::FI_WRITE)
    } else {
        (Verb::Read(target), sys::FI_READ)
    };
    Ok(Operation {
        call,
        verb,
        class: sys::FI_RMA | access,
        data,
        destination: sys::FI_ADDR_UNSPEC,
    })
}

/// The one remote range that an operation has.
#[inline(always)]
pub fn only<T>(ranges: &[T]) -> Result<&T> {
    match ranges {
        [range] => Ok(range),
        _ => Err(refuse!(
            FI_LOG_EP_DATA,
            Error::INVAL,
            "exactly one range is needed, not {}",
            ranges.len()
        )),
    }
}

pub fn ops(locks: bool) -> *mut sys::fi_ops_rma {
    if locks { Specialised::<true>::TABLE } else { Specialised::<false>::TABLE }.as_ptr()
}
