//! The send calls of `fi_msg(3)`, and its tables, specialised by threading level and endpoint type.

use std::ffi::c_void;

use libc::iovec;

use super::ep_handle::Variant;
use super::post::{Call, Operation, Vector, buffer, message, transmit_calls, unregistered};
use super::recv::{self, ToContext, ToEndpoint};
use crate::abi::convert::handle::Table;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::send::Verb;

#[inline(always)]
fn sending(call: Call, data: Option<u64>, destination: fi_addr_t) -> Operation {
    Operation { call, verb: Verb::Send, class: sys::FI_MSG | sys::FI_SEND, data, destination }
}

transmit_calls! {
    send(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, context: *mut c_void)
        => Ok((sending(Call::Plain(context), None, to), buffer(buf, len, desc)));
    sendv(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, context: *mut c_void)
        => Ok((sending(Call::Plain(context), None, to), Vector::new(iov, desc, n)));
    sendmsg(msg: *const sys::fi_msg, flags: u64) => message(msg).map(|msg| (
        sending(Call::Flagged(msg.context, flags), Some(msg.data), msg.addr),
        Vector::new(msg.msg_iov, msg.desc, msg.iov_count),
    ));
    senddata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t,
             context: *mut c_void)
        => Ok((sending(Call::Plain(context), Some(data), to), buffer(buf, len, desc)));
    inject(buf: *const c_void, len: usize, to: fi_addr_t)
        => Ok((sending(Call::Inject, None, to), unregistered(buf, len)));
    injectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t)
        => Ok((sending(Call::Inject, Some(data), to), unregistered(buf, len)));
}

const fn table<const LOCKS: bool, V: Variant>() -> Table<sys::fi_ops_msg> {
    Table(sys::fi_ops_msg {
        send: Some(send::<LOCKS, V>),
        sendv: Some(sendv::<LOCKS, V>),
        sendmsg: Some(sendmsg::<LOCKS, V>),
        inject: Some(inject::<LOCKS, V>),
        senddata: Some(senddata::<LOCKS, V>),
        injectdata: Some(injectdata::<LOCKS, V>),
        ..recv::ops::<LOCKS, ToEndpoint<V>>()
    })
}

pub fn ops<V: Variant>(locks: bool) -> *mut sys::fi_ops_msg {
    let tables: &'static _ = &const { [table::<false, V>(), table::<true, V>()] };
    tables[usize::from(locks)].as_ptr()
}

/// The table of a shared receive context.
pub fn shared_ops<const DGRAM: bool>(locks: bool) -> *mut sys::fi_ops_msg {
    let tables: &'static _ = &const {
        [
            Table(recv::ops::<false, ToContext<DGRAM>>()),
            Table(recv::ops::<true, ToContext<DGRAM>>()),
        ]
    };
    tables[usize::from(locks)].as_ptr()
}
