//! `fi_msg(3)`, specialised by threading level and endpoint type.
//!
//! Every function here takes its arguments as that page describes them, and is only reachable
//! through the table that matches its parameters.

use std::ffi::c_void;

use super::args::{input, null};
use super::ep::View;
use super::handle::{Table, count, object};
use super::post::{Call, Operation, Receiver, Vector, buffer, receive, transmit, unregistered};
use super::shared::ReceiveContext;
use super::unsupported::NO_MSG;
use crate::info::Kind;
use crate::sys::{self, fi_addr_t, fid_ep};
use crate::verbs::send::Verb;

struct Specialised<const LOCKS: bool, const DGRAM: bool>;

impl<const LOCKS: bool, const DGRAM: bool> Specialised<LOCKS, DGRAM> {
    const fn receives<R: Receiver>() -> sys::fi_ops_msg {
        sys::fi_ops_msg {
            recv: Some(Self::recv::<R>),
            recvv: Some(Self::recvv::<R>),
            recvmsg: Some(Self::recvmsg::<R>),
            ..NO_MSG
        }
    }

    /// The tables of an endpoint, and of a shared receive context.
    const TABLES: &'static [Table<sys::fi_ops_msg>; 2] = &[
        Table(sys::fi_ops_msg {
            send: Some(Self::send),
            sendv: Some(Self::sendv),
            sendmsg: Some(Self::sendmsg),
            inject: Some(Self::inject),
            senddata: Some(Self::senddata),
            injectdata: Some(Self::injectdata),
            ..Self::receives::<View>()
        }),
        Table(Self::receives::<ReceiveContext>()),
    ];

    unsafe extern "C" fn recv<R: Receiver>(
        fid: *mut fid_ep,
        buf: *mut c_void,
        len: usize,
        desc: *mut c_void,
        _source: fi_addr_t,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe { receive::<LOCKS, DGRAM, R>(fid, buffer(buf, len, desc), context, None) }
    }

    unsafe extern "C" fn recvv<R: Receiver>(
        fid: *mut fid_ep,
        iov: *const libc::iovec,
        desc: *mut *mut c_void,
        len: usize,
        _source: fi_addr_t,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe { receive::<LOCKS, DGRAM, R>(fid, Vector::new(iov, desc, len), context, None) }
    }

    unsafe extern "C" fn recvmsg<R: Receiver>(
        fid: *mut fid_ep,
        msg: *const sys::fi_msg,
        flags: u64,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            let Some(msg) = msg.as_ref() else {
                return count(|| {
                    object::<R>(fid).recv(Err::<Vector, _>(null("msg")), 0, flags).map(|()| 0)
                });
            };
            let local = Vector::new(msg.msg_iov, msg.desc, msg.iov_count);
            receive::<LOCKS, DGRAM, R>(fid, local, msg.context, Some(flags))
        }
    }

    unsafe extern "C" fn send(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        desc: *mut c_void,
        to: fi_addr_t,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, DGRAM, _>(fid, || {
                Ok((send(Call::Plain(context), None, to), buffer(buf, len, desc)))
            })
        }
    }

    unsafe extern "C" fn sendv(
        fid: *mut fid_ep,
        iov: *const libc::iovec,
        desc: *mut *mut c_void,
        len: usize,
        to: fi_addr_t,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, DGRAM, _>(fid, || {
                Ok((send(Call::Plain(context), None, to), Vector::new(iov, desc, len)))
            })
        }
    }

    unsafe extern "C" fn sendmsg(fid: *mut fid_ep, msg: *const sys::fi_msg, flags: u64) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, DGRAM, _>(fid, || {
                let msg = input(msg, "msg")?;
                let operation = send(Call::Flagged(msg.context, flags), Some(msg.data), msg.addr);
                Ok((operation, Vector::new(msg.msg_iov, msg.desc, msg.iov_count)))
            })
        }
    }

    unsafe extern "C" fn senddata(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        desc: *mut c_void,
        data: u64,
        to: fi_addr_t,
        context: *mut c_void,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, DGRAM, _>(fid, || {
                Ok((send(Call::Plain(context), Some(data), to), buffer(buf, len, desc)))
            })
        }
    }

    unsafe extern "C" fn inject(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        to: fi_addr_t,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, DGRAM, _>(fid, || {
                Ok((send(Call::Inject, None, to), unregistered(buf, len)))
            })
        }
    }

    unsafe extern "C" fn injectdata(
        fid: *mut fid_ep,
        buf: *const c_void,
        len: usize,
        data: u64,
        to: fi_addr_t,
    ) -> isize {
        // SAFETY: see the top of the file.
        unsafe {
            transmit::<LOCKS, DGRAM, _>(fid, || {
                Ok((send(Call::Inject, Some(data), to), unregistered(buf, len)))
            })
        }
    }
}

#[inline(always)]
fn send(call: Call, data: Option<u64>, destination: fi_addr_t) -> Operation {
    Operation { call, verb: Verb::Send, class: sys::FI_MSG | sys::FI_SEND, data, destination }
}

fn tables(kind: Kind, locks: bool) -> &'static [Table<sys::fi_ops_msg>; 2] {
    match (locks, kind) {
        (false, Kind::Msg) => Specialised::<false, false>::TABLES,
        (false, Kind::Dgram) => Specialised::<false, true>::TABLES,
        (true, Kind::Msg) => Specialised::<true, false>::TABLES,
        (true, Kind::Dgram) => Specialised::<true, true>::TABLES,
    }
}

pub fn ops(kind: Kind, locks: bool) -> *mut sys::fi_ops_msg {
    tables(kind, locks)[0].as_ptr()
}

pub fn shared_ops(kind: Kind, locks: bool) -> *mut sys::fi_ops_msg {
    tables(kind, locks)[1].as_ptr()
}
