//! `fi_rma(3)`, specialised by threading level. Only connected endpoints have it.

use std::ffi::c_void;

use libc::iovec;

use super::ep_handle::Variant;
use super::post::{
    Call, Malformed, Operation, Vector, buffer, message, only, remote, transmit_calls, unregistered,
};
use crate::abi::convert::handle::Table;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::send::Verb;

/// The operation for one direction, `FI_READ` or `FI_WRITE`.
#[inline(always)]
fn access(
    direction: u64,
    call: Call,
    address: u64,
    key: u64,
    data: Option<u64>,
) -> Result<Operation, Malformed> {
    let target = remote(address, key)?;
    let verb = if direction == sys::FI_WRITE { Verb::Write(target) } else { Verb::Read(target) };
    Ok(Operation {
        call,
        verb,
        class: sys::FI_RMA | direction,
        data,
        destination: sys::FI_ADDR_UNSPEC,
    })
}

/// # Safety
/// `msg` is NULL or as fi_rma(3) describes it.
#[inline(always)]
unsafe fn access_by_message(
    direction: u64,
    msg: *const sys::fi_msg_rma,
    flags: u64,
) -> Result<(Operation, Vector), Malformed> {
    // SAFETY: the caller's promise.
    unsafe {
        let msg = message(msg)?;
        let target = only(msg.rma_iov, msg.rma_iov_count)?;
        let call = Call::Flagged(msg.context, flags);
        let operation = access(direction, call, target.addr, target.key, Some(msg.data))?;
        Ok((operation, Vector::new(msg.msg_iov, msg.desc, msg.iov_count)))
    }
}

use Call::{Inject, Plain};
use sys::{FI_READ, FI_WRITE};

transmit_calls! {
    read(buf: *mut c_void, len: usize, desc: *mut c_void, to: fi_addr_t, addr: u64, key: u64,
         context: *mut c_void)
        => Ok((access(FI_READ, Plain(context), addr, key, None)?, buffer(buf, len, desc)));
    readv(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, addr: u64, key: u64,
          context: *mut c_void)
        => Ok((access(FI_READ, Plain(context), addr, key, None)?, Vector::new(iov, desc, n)));
    readmsg(msg: *const sys::fi_msg_rma, flags: u64) => access_by_message(FI_READ, msg, flags);

    write(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, addr: u64, key: u64,
          context: *mut c_void)
        => Ok((access(FI_WRITE, Plain(context), addr, key, None)?, buffer(buf, len, desc)));
    writev(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, addr: u64, key: u64,
           context: *mut c_void)
        => Ok((access(FI_WRITE, Plain(context), addr, key, None)?, Vector::new(iov, desc, n)));
    writemsg(msg: *const sys::fi_msg_rma, flags: u64) => access_by_message(FI_WRITE, msg, flags);
    writedata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t,
              addr: u64, key: u64, context: *mut c_void)
        => Ok((access(FI_WRITE, Plain(context), addr, key, Some(data))?, buffer(buf, len, desc)));

    inject(buf: *const c_void, len: usize, to: fi_addr_t, addr: u64, key: u64)
        => Ok((access(FI_WRITE, Inject, addr, key, None)?, unregistered(buf, len)));
    injectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t, addr: u64, key: u64)
        => Ok((access(FI_WRITE, Inject, addr, key, Some(data))?, unregistered(buf, len)));
}

const fn table<const LOCKS: bool, V: Variant>() -> Table<sys::fi_ops_rma> {
    Table(sys::fi_ops_rma {
        size: size_of::<sys::fi_ops_rma>(),
        read: Some(read::<LOCKS, V>),
        readv: Some(readv::<LOCKS, V>),
        readmsg: Some(readmsg::<LOCKS, V>),
        write: Some(write::<LOCKS, V>),
        writev: Some(writev::<LOCKS, V>),
        writemsg: Some(writemsg::<LOCKS, V>),
        inject: Some(inject::<LOCKS, V>),
        writedata: Some(writedata::<LOCKS, V>),
        injectdata: Some(injectdata::<LOCKS, V>),
    })
}

pub fn ops<V: Variant>(locks: bool) -> *mut sys::fi_ops_rma {
    let tables: &'static _ = &const { [table::<false, V>(), table::<true, V>()] };
    tables[usize::from(locks)].as_ptr()
}
