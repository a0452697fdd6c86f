//! `fi_msg(3)` and `fi_tagged(3)`. Each call tries the fast path, then the general one.

use std::ffi::c_void;

use libc::iovec;

use super::calls::{entry_points, with_message};
use super::{Handle, Style, buffers, transfer};
use crate::abi::convert::handle::{Table, guard, object};
use crate::abi::ops::post::{Local, Vector, buffer, unregistered};
use crate::base::lock::Fixed;
use crate::ep::rdm::{Call, RecvCall};
use crate::ffi::sys::{self, fi_addr_t, fid_ep};
use crate::ffi::verbs::buffer::Buffer;
use crate::transport::poller::chains_are_held;

/// The one buffer of a call, if the CPU can simply copy it.
#[inline(always)]
fn plain(local: impl Local) -> Option<Buffer> {
    local
        .single()
        .filter(|_| !chains_are_held())
        .filter(|buffer| (!buffer.is_null() || buffer.len() == 0) && !buffer.is_device_memory())
}

/// # Safety
/// `fid` is an open RDM endpoint, whose domain locks if `LOCKS`.
#[inline(always)]
unsafe fn transmit<const LOCKS: bool>(
    fid: *mut fid_ep,
    (style, to, data): (Style, fi_addr_t, Option<u64>),
    tag: Option<u64>,
    local: impl Local,
) -> isize {
    #[cold]
    #[inline(never)]
    unsafe fn generally(
        fid: *mut fid_ep,
        call: Call,
        tag: Option<u64>,
        local: impl Local,
    ) -> isize {
        // SAFETY: the caller's promise.
        unsafe { transfer(fid, call.flags, |engine| engine.send(call, tag, &buffers(local)?)) }
    }
    // SAFETY: the caller's promise.
    unsafe {
        let (shared, threading) = (&object::<Handle>(fid).shared, Fixed::<LOCKS>::assume());
        let call = style.call(fid, to, data);
        let fast = |buffer| shared.try_with(threading, |engine| engine.try_send(call, tag, buffer));
        match guard(|| Ok(plain(local).and_then(fast))) {
            Ok(Some(())) => 0,
            Ok(None) => generally(fid, call, tag, local),
            Err(error) => -(error.number() as isize),
        }
    }
}

/// Without `flags` it takes the endpoint's.
///
/// # Safety
/// As for [`transmit`].
#[inline(always)]
unsafe fn receive<const LOCKS: bool>(
    fid: *mut fid_ep,
    (context, source, flags): (*mut c_void, fi_addr_t, Option<u64>),
    tag: Option<(u64, u64)>,
    local: impl Local,
) -> isize {
    #[cold]
    #[inline(never)]
    unsafe fn generally(fid: *mut fid_ep, call: RecvCall, local: impl Local) -> isize {
        let searches =
            if call.tag.is_some() { sys::FI_PEEK | sys::FI_CLAIM | sys::FI_DISCARD } else { 0 };
        // These calls use no buffer, so programs leave that part of the message unset.
        let bare = call.flags & (sys::FI_PEEK | sys::FI_DISCARD) != 0;
        let buffers = || if bare { Ok(Default::default()) } else { buffers(local) };
        // SAFETY: the caller's promise.
        unsafe { transfer(fid, call.flags & !searches, |engine| engine.recv(call, buffers()?)) }
    }
    // SAFETY: the caller's promise.
    unsafe {
        let (handle, threading) = (object::<Handle>(fid), Fixed::<LOCKS>::assume());
        let flags = flags.unwrap_or_else(|| handle.rx_flags.get());
        let call = RecvCall { tag, source, context: context as usize, flags };
        let fast = |buffer| {
            handle.shared.try_with(threading, |engine| engine.try_recv(threading, call, buffer))
        };
        let simple = flags & !(sys::FI_COMPLETION | sys::FI_MORE) == 0;
        match guard(|| Ok(simple.then(|| plain(local)).flatten().and_then(fast))) {
            Ok(Some(())) => 0,
            Ok(None) => generally(fid, call, local),
            Err(error) => -(error.number() as isize),
        }
    }
}

entry_points! {
    [LOCKS] fid;
    recv(buf: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, context: *mut c_void)
        => receive::<LOCKS>(fid, (context, from, None), None, buffer(buf, len, desc));
    recvv(iov: *const iovec, desc: *mut *mut c_void, n: usize, from: fi_addr_t, context: *mut c_void)
        => receive::<LOCKS>(fid, (context, from, None), None, Vector::new(iov, desc, n));
    recvmsg(msg: *const sys::fi_msg, flags: u64) => with_message!(msg => {
        let local = Vector::new(msg.msg_iov, msg.desc, msg.iov_count);
        receive::<LOCKS>(fid, (msg.context, msg.addr, Some(flags)), None, local)
    });
    send(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, context: *mut c_void)
        => transmit::<LOCKS>(fid, (Style::Plain(context), to, None), None, buffer(buf, len, desc));
    sendv(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, context: *mut c_void)
        => transmit::<LOCKS>(fid, (Style::Plain(context), to, None), None, Vector::new(iov, desc, n));
    sendmsg(msg: *const sys::fi_msg, flags: u64) => with_message!(msg => {
        let how = (Style::Flagged(msg.context, flags), msg.addr, Some(msg.data));
        transmit::<LOCKS>(fid, how, None, Vector::new(msg.msg_iov, msg.desc, msg.iov_count))
    });
    senddata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t,
             context: *mut c_void)
        => transmit::<LOCKS>(fid, (Style::Plain(context), to, Some(data)), None, buffer(buf, len, desc));
    inject(buf: *const c_void, len: usize, to: fi_addr_t)
        => transmit::<LOCKS>(fid, (Style::Inject, to, None), None, unregistered(buf, len));
    injectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t)
        => transmit::<LOCKS>(fid, (Style::Inject, to, Some(data)), None, unregistered(buf, len));
}

entry_points! {
    [LOCKS] fid;
    trecv(buf: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, tag: u64, ignore: u64,
         context: *mut c_void)
        => receive::<LOCKS>(fid, (context, from, None), Some((tag, ignore)), buffer(buf, len, desc));
    trecvv(iov: *const iovec, desc: *mut *mut c_void, n: usize, from: fi_addr_t, tag: u64, ignore: u64,
          context: *mut c_void)
        => receive::<LOCKS>(fid, (context, from, None), Some((tag, ignore)), Vector::new(iov, desc, n));
    trecvmsg(msg: *const sys::fi_msg_tagged, flags: u64) => with_message!(msg => {
        let local = Vector::new(msg.msg_iov, msg.desc, msg.iov_count);
        let tag = Some((msg.tag, msg.ignore));
        receive::<LOCKS>(fid, (msg.context, msg.addr, Some(flags)), tag, local)
    });
    tsend(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, tag: u64, context: *mut c_void)
        => transmit::<LOCKS>(fid, (Style::Plain(context), to, None), Some(tag), buffer(buf, len, desc));
    tsendv(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, tag: u64,
          context: *mut c_void)
        => transmit::<LOCKS>(fid, (Style::Plain(context), to, None), Some(tag), Vector::new(iov, desc, n));
    tsendmsg(msg: *const sys::fi_msg_tagged, flags: u64) => with_message!(msg => {
        let how = (Style::Flagged(msg.context, flags), msg.addr, Some(msg.data));
        transmit::<LOCKS>(fid, how, Some(msg.tag), Vector::new(msg.msg_iov, msg.desc, msg.iov_count))
    });
    tsenddata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t, tag: u64,
             context: *mut c_void)
        => transmit::<LOCKS>(fid, (Style::Plain(context), to, Some(data)), Some(tag), buffer(buf, len, desc));
    tinject(buf: *const c_void, len: usize, to: fi_addr_t, tag: u64)
        => transmit::<LOCKS>(fid, (Style::Inject, to, None), Some(tag), unregistered(buf, len));
    tinjectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t, tag: u64)
        => transmit::<LOCKS>(fid, (Style::Inject, to, Some(data)), Some(tag), unregistered(buf, len));
}

type Tables = (Table<sys::fi_ops_msg>, Table<sys::fi_ops_tagged>);

const fn tables<const LOCKS: bool>() -> Tables {
    (
        Table(sys::fi_ops_msg {
            size: size_of::<sys::fi_ops_msg>(),
            recv: Some(recv::<LOCKS>),
            recvv: Some(recvv::<LOCKS>),
            recvmsg: Some(recvmsg::<LOCKS>),
            send: Some(send::<LOCKS>),
            sendv: Some(sendv::<LOCKS>),
            sendmsg: Some(sendmsg::<LOCKS>),
            senddata: Some(senddata::<LOCKS>),
            inject: Some(inject::<LOCKS>),
            injectdata: Some(injectdata::<LOCKS>),
        }),
        Table(sys::fi_ops_tagged {
            size: size_of::<sys::fi_ops_tagged>(),
            recv: Some(trecv::<LOCKS>),
            recvv: Some(trecvv::<LOCKS>),
            recvmsg: Some(trecvmsg::<LOCKS>),
            send: Some(tsend::<LOCKS>),
            sendv: Some(tsendv::<LOCKS>),
            sendmsg: Some(tsendmsg::<LOCKS>),
            senddata: Some(tsenddata::<LOCKS>),
            inject: Some(tinject::<LOCKS>),
            injectdata: Some(tinjectdata::<LOCKS>),
        }),
    )
}

pub fn ops(locks: bool) -> (*mut sys::fi_ops_msg, *mut sys::fi_ops_tagged) {
    static TABLES: [Tables; 2] = [tables::<false>(), tables::<true>()];
    let (untagged, tagged) = &TABLES[usize::from(locks)];
    (untagged.as_ptr(), tagged.as_ptr())
}
