//! `fi_rma(3)`.

use std::ffi::c_void;

use libc::iovec;

use super::{Style, buffers, describe, transfer};
use crate::abi::convert::args::array;
use crate::abi::convert::handle::{Table, count};
use crate::abi::ops::post::{Local, Vector, buffer, message, unregistered};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys::{self, fi_addr_t, fid_ep};
use crate::proto::rdm::wire::{IOV_LIMIT, RemoteIov, RemoteIovs};

pub static OPS: Table<sys::fi_ops_rma> = Table(sys::fi_ops_rma {
    size: size_of::<sys::fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
});

/// The peer's side of a read, a write or an atomic.
#[derive(Clone, Copy)]
pub enum Target {
    /// An address and a key, for as much as the local side has.
    One(u64, u64),
    /// An array of `fi_rma_iov` or `fi_rma_ioc`, which are laid out as the wire's, and its length.
    Vector(*const RemoteIov, usize),
}

impl Target {
    /// Its ranges, which must be as long as `len` together.
    ///
    /// # Safety
    /// A vector is NULL or has its length.
    pub unsafe fn ranges(self, len: usize) -> Result<RemoteIovs> {
        let ranges = match self {
            Self::One(address, key) => &[RemoteIov { address, len: len as u64, key }][..],
            Self::Vector(_, count) if count > IOV_LIMIT => {
                let error = Error::INVAL;
                return Err(refuse!(
                    FI_LOG_EP_DATA,
                    error,
                    "{count} ranges exceed rma_iov_limit, {IOV_LIMIT}"
                ));
            }
            // SAFETY: the caller's promise.
            Self::Vector(ranges, count) => unsafe { array(ranges, count, "rma_iov")? },
        };
        // Programs give a range that is longer than their buffers, and other providers let them.
        let mut left = len as u64;
        let cut = |range: &RemoteIov| {
            let len = range.len.min(left);
            left -= len;
            RemoteIov { len, ..*range }
        };
        let ranges = ranges.iter().map(cut).collect();
        if left > 0 {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::INVAL,
                "the remote ranges are shorter than the buffers"
            ));
        }
        Ok(ranges)
    }
}

/// # Safety
/// `fid` is an open RDM endpoint, and `target` is as [`Target::ranges`] demands.
unsafe fn rma<const READ: bool>(
    fid: *mut fid_ep,
    how: (Style, fi_addr_t, Option<u64>),
    local: impl Local,
    target: Target,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let mut call = describe(fid, how);
        // As a default flag it is meant for what goes out. A read has no buffer to give back early.
        call.flags &= if READ { !sys::FI_INJECT } else { !0 };
        transfer(fid, call.flags, |engine| {
            let local = buffers(local)?;
            engine.rma(call, READ, &local, target.ranges(local.iter().map(|one| one.len()).sum())?)
        })
    }
}

/// # Safety
/// As for [`rma`], with the arrays of `msg`, which is NULL or valid.
unsafe fn rma_message<const READ: bool>(
    fid: *mut fid_ep,
    msg: *const sys::fi_msg_rma,
    flags: u64,
) -> isize {
    // SAFETY: the caller's promise.
    let msg = match unsafe { message(msg) } {
        Ok(msg) => msg,
        Err(malformed) => return count(|| Err(malformed.into())),
    };
    let how = (Style::Flagged(msg.context, flags), msg.addr, Some(msg.data));
    let target = Target::Vector(msg.rma_iov.cast(), msg.rma_iov_count);
    // SAFETY: the caller's promise.
    unsafe { rma::<READ>(fid, how, Vector::new(msg.msg_iov, msg.desc, msg.iov_count), target) }
}

/// Defines entry points from their arguments and their bodies, in which `$fid` is the endpoint.
macro_rules! rma_calls {
    ($fid:ident; $($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {$(
        unsafe extern "C" fn $name($fid: *mut fid_ep, $($argument: $type),*) -> isize {
            // SAFETY: the arguments are as fi_rma(3) describes them, and only the table of an RDM
            // endpoint leads here.
            unsafe { $body }
        }
    )*};
}

rma_calls! {
    fid;
    read(buf: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, addr: u64, key: u64,
         context: *mut c_void)
        => rma::<true>(fid, (Style::Plain(context), from, None), buffer(buf, len, desc), Target::One(addr, key));
    readv(iov: *const iovec, desc: *mut *mut c_void, n: usize, from: fi_addr_t, addr: u64, key: u64,
          context: *mut c_void)
        => rma::<true>(fid, (Style::Plain(context), from, None), Vector::new(iov, desc, n), Target::One(addr, key));
    readmsg(msg: *const sys::fi_msg_rma, flags: u64)
        => rma_message::<true>(fid, msg, flags);
    write(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, addr: u64, key: u64,
          context: *mut c_void)
        => rma::<false>(fid, (Style::Plain(context), to, None), buffer(buf, len, desc), Target::One(addr, key));
    writev(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, addr: u64, key: u64,
           context: *mut c_void)
        => rma::<false>(fid, (Style::Plain(context), to, None), Vector::new(iov, desc, n), Target::One(addr, key));
    writemsg(msg: *const sys::fi_msg_rma, flags: u64)
        => rma_message::<false>(fid, msg, flags);
    writedata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t, addr: u64,
              key: u64, context: *mut c_void)
        => rma::<false>(fid, (Style::Plain(context), to, Some(data)), buffer(buf, len, desc), Target::One(addr, key));
    inject(buf: *const c_void, len: usize, to: fi_addr_t, addr: u64, key: u64)
        => rma::<false>(fid, (Style::Inject, to, None), unregistered(buf, len), Target::One(addr, key));
    injectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t, addr: u64, key: u64)
        => rma::<false>(fid, (Style::Inject, to, Some(data)), unregistered(buf, len), Target::One(addr, key));
}
