//! `fi_msg(3)` and `fi_tagged(3)`. Each call tries the fast path, then the general one.

use std::ffi::c_void;

use libc::iovec;

use super::{Handle, Style, buffers, describe, transfer, usable};
use crate::abi::convert::handle::{Table, count, object};
use crate::abi::ops::post::{Local, Vector, buffer, message, unregistered};
use crate::base::error::Error;
use crate::base::lock::Fixed;
use crate::ep::rdm::RecvCall;
use crate::ffi::sys::{self, fi_addr_t, fid_ep};
use crate::ffi::verbs::buffer::Buffer;

/// The one buffer of a call, if the CPU can simply copy it.
#[inline(always)]
fn plain(local: impl Local) -> Option<Buffer> {
    local.single().filter(|buffer| !buffer.is_null() && !buffer.is_device_memory())
}

/// How a call is run. Nothing on the fast paths can panic, so they go without the guard.
#[derive(Clone, Copy)]
enum Path<const LOCKS: bool> {
    /// It may decline.
    Fast,
    General,
}

/// # Safety
/// `fid` is an open RDM endpoint, whose domain locks if `LOCKS`.
#[inline(always)]
unsafe fn transmit<const LOCKS: bool>(
    (path, fid): (Path<LOCKS>, *mut fid_ep),
    how: (Style, fi_addr_t, Option<u64>),
    tag: Option<u64>,
    local: impl Local,
) -> Option<isize> {
    // SAFETY: the caller's promise.
    unsafe {
        let call = describe(fid, how);
        if let Path::General = path {
            return Some(transfer(fid, call.flags, |engine| {
                match local.single().filter(|only| only.len() > 0) {
                    Some(only) => engine.send(call, tag, &[usable(only)?]),
                    None => engine.send(call, tag, &buffers(local)?),
                }
            }));
        }
        let (buffer, threading) = (plain(local)?, Fixed::<LOCKS>::assume());
        let posted = object::<Handle>(fid)
            .shared
            .try_enter(threading)?
            .as_mut()?
            .try_send(call, tag, buffer)?;
        Some(if posted { 0 } else { -(Error::AGAIN.number() as isize) })
    }
}

/// Without `flags` it takes the endpoint's.
///
/// # Safety
/// As for [`transmit`].
#[inline(always)]
unsafe fn receive<const LOCKS: bool>(
    (path, fid): (Path<LOCKS>, *mut fid_ep),
    (context, source, flags): (*mut c_void, fi_addr_t, Option<u64>),
    tag: Option<(u64, u64)>,
    local: impl Local,
) -> Option<isize> {
    // SAFETY: the caller's promise.
    unsafe {
        let handle = object::<Handle>(fid);
        let flags = flags.unwrap_or_else(|| handle.rx_flags.get());
        let call = RecvCall { tag, source, context: context as usize, flags };
        if let Path::General = path {
            let searches = tag.map_or(0, |_| sys::FI_PEEK | sys::FI_CLAIM | sys::FI_DISCARD);
            // These calls use no buffer, so programs leave that part of the message unset.
            let bare = flags & (sys::FI_PEEK | sys::FI_DISCARD) != 0;
            let buffers = || if bare { Ok(Default::default()) } else { buffers(local) };
            return Some(transfer(fid, flags & !searches, |engine| engine.recv(call, buffers()?)));
        }
        if flags & !(sys::FI_COMPLETION | sys::FI_MORE) != 0 {
            return None;
        }
        let (buffer, threading) = (plain(local)?, Fixed::<LOCKS>::assume());
        handle.shared.try_enter(threading)?.as_mut()?.try_recv(call, buffer).map(|()| 0)
    }
}

/// Runs a call that takes its arguments in a structure, which may be NULL.
///
/// # Safety
/// `msg` is NULL or valid.
#[inline(always)]
unsafe fn with<const LOCKS: bool, T>(
    (path, _): (Path<LOCKS>, *mut fid_ep),
    msg: *const T,
    run: impl FnOnce(&T) -> Option<isize>,
) -> Option<isize> {
    // SAFETY: the caller's promise.
    match (unsafe { message(msg) }, path) {
        (Ok(msg), _) => run(msg),
        (Err(_), Path::Fast) => None,
        (Err(malformed), Path::General) => Some(count(|| Err(malformed.into()))),
    }
}

/// Defines entry points, each from a body in which `$on` is the path and the endpoint. The general
/// path is a function with the very same arguments, so the fast path jumps to it with nothing saved.
macro_rules! two_paths {
    ($on:ident; $($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {$(
        unsafe extern "C" fn $name<const LOCKS: bool>(fid: *mut fid_ep, $($argument: $type),*) -> isize {
            #[inline(always)]
            #[allow(clippy::too_many_arguments, reason = "they are the C call's")]
            unsafe fn run<const LOCKS: bool>($on: (Path<LOCKS>, *mut fid_ep), $($argument: $type),*) -> Option<isize> {
                // SAFETY: the arguments are as the call's man page describes them, and only the table
                // of an RDM endpoint with this threading level leads here.
                unsafe { $body }
            }

            #[cold]
            #[inline(never)]
            unsafe extern "C" fn general(fid: *mut fid_ep, $($argument: $type),*) -> isize {
                // SAFETY: as above. This path finds the threading level out for itself.
                unsafe { run::<true>((Path::General, fid), $($argument),*).unwrap_or(0) }
            }

            // SAFETY: as above.
            unsafe {
                match run::<LOCKS>((Path::Fast, fid), $($argument),*) {
                    Some(returned) => returned,
                    None => general(fid, $($argument),*),
                }
            }
        }
    )*};
}

two_paths! {
    on;
    recv(buf: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, context: *mut c_void)
        => receive(on, (context, from, None), None, buffer(buf, len, desc));
    recvv(iov: *const iovec, desc: *mut *mut c_void, n: usize, from: fi_addr_t, context: *mut c_void)
        => receive(on, (context, from, None), None, Vector::new(iov, desc, n));
    recvmsg(msg: *const sys::fi_msg, flags: u64) => with(on, msg, #[inline(always)] |msg| {
        let local = Vector::new(msg.msg_iov, msg.desc, msg.iov_count);
        receive(on, (msg.context, msg.addr, Some(flags)), None, local)
    });
    send(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, context: *mut c_void)
        => transmit(on, (Style::Plain(context), to, None), None, buffer(buf, len, desc));
    sendv(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, context: *mut c_void)
        => transmit(on, (Style::Plain(context), to, None), None, Vector::new(iov, desc, n));
    sendmsg(msg: *const sys::fi_msg, flags: u64) => with(on, msg, #[inline(always)] |msg| {
        let how = (Style::Flagged(msg.context, flags), msg.addr, Some(msg.data));
        transmit(on, how, None, Vector::new(msg.msg_iov, msg.desc, msg.iov_count))
    });
    senddata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t,
             context: *mut c_void)
        => transmit(on, (Style::Plain(context), to, Some(data)), None, buffer(buf, len, desc));
    inject(buf: *const c_void, len: usize, to: fi_addr_t)
        => transmit(on, (Style::Inject, to, None), None, unregistered(buf, len));
    injectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t)
        => transmit(on, (Style::Inject, to, Some(data)), None, unregistered(buf, len));
}

two_paths! {
    on;
    trecv(buf: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, tag: u64, ignore: u64,
         context: *mut c_void)
        => receive(on, (context, from, None), Some((tag, ignore)), buffer(buf, len, desc));
    trecvv(iov: *const iovec, desc: *mut *mut c_void, n: usize, from: fi_addr_t, tag: u64, ignore: u64,
          context: *mut c_void)
        => receive(on, (context, from, None), Some((tag, ignore)), Vector::new(iov, desc, n));
    trecvmsg(msg: *const sys::fi_msg_tagged, flags: u64) => with(on, msg, #[inline(always)] |msg| {
        let local = Vector::new(msg.msg_iov, msg.desc, msg.iov_count);
        let tag = Some((msg.tag, msg.ignore));
        receive(on, (msg.context, msg.addr, Some(flags)), tag, local)
    });
    tsend(buf: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, tag: u64, context: *mut c_void)
        => transmit(on, (Style::Plain(context), to, None), Some(tag), buffer(buf, len, desc));
    tsendv(iov: *const iovec, desc: *mut *mut c_void, n: usize, to: fi_addr_t, tag: u64,
          context: *mut c_void)
        => transmit(on, (Style::Plain(context), to, None), Some(tag), Vector::new(iov, desc, n));
    tsendmsg(msg: *const sys::fi_msg_tagged, flags: u64) => with(on, msg, #[inline(always)] |msg| {
        let how = (Style::Flagged(msg.context, flags), msg.addr, Some(msg.data));
        transmit(on, how, Some(msg.tag), Vector::new(msg.msg_iov, msg.desc, msg.iov_count))
    });
    tsenddata(buf: *const c_void, len: usize, desc: *mut c_void, data: u64, to: fi_addr_t, tag: u64,
             context: *mut c_void)
        => transmit(on, (Style::Plain(context), to, Some(data)), Some(tag), buffer(buf, len, desc));
    tinject(buf: *const c_void, len: usize, to: fi_addr_t, tag: u64)
        => transmit(on, (Style::Inject, to, None), Some(tag), unregistered(buf, len));
    tinjectdata(buf: *const c_void, len: usize, data: u64, to: fi_addr_t, tag: u64)
        => transmit(on, (Style::Inject, to, Some(data)), Some(tag), unregistered(buf, len));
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
