//! The send calls of `fi_msg(3)`, and its tables, specialised by threading level and endpoint type.

use std::ffi::c_void;

use libc::iovec;

use super::ep::View;
use super::post::{Call, Operation, Vector, buffer, message, transmit_calls, unregistered};
use super::recv;
use super::shared::ReceiveContext;
use crate::abi::convert::handle::Table;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::send::Verb;
use crate::info::EpType;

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

struct Specialised<const LOCKS: bool, const DGRAM: bool>;

impl<const LOCKS: bool, const DGRAM: bool> Specialised<LOCKS, DGRAM> {
    /// The tables of an endpoint, and of a shared receive context.
    const TABLES: &'static [Table<sys::fi_ops_msg>; 2] = &[
        Table(sys::fi_ops_msg {
            send: Some(send::<LOCKS, DGRAM>),
            sendv: Some(sendv::<LOCKS, DGRAM>),
            sendmsg: Some(sendmsg::<LOCKS, DGRAM>),
            inject: Some(inject::<LOCKS, DGRAM>),
            senddata: Some(senddata::<LOCKS, DGRAM>),
            injectdata: Some(injectdata::<LOCKS, DGRAM>),
            ..recv::ops::<LOCKS, DGRAM, View>()
        }),
        Table(recv::ops::<LOCKS, DGRAM, ReceiveContext>()),
    ];
}

fn tables(kind: EpType, locks: bool) -> &'static [Table<sys::fi_ops_msg>; 2] {
    match (locks, kind) {
        (false, EpType::Msg) => Specialised::<false, false>::TABLES,
        (false, EpType::Dgram) => Specialised::<false, true>::TABLES,
        (true, EpType::Msg) => Specialised::<true, false>::TABLES,
        (true, EpType::Dgram) => Specialised::<true, true>::TABLES,
    }
}

pub fn ops(kind: EpType, locks: bool) -> *mut sys::fi_ops_msg {
    tables(kind, locks)[0].as_ptr()
}

pub fn shared_ops(kind: EpType, locks: bool) -> *mut sys::fi_ops_msg {
    tables(kind, locks)[1].as_ptr()
}
