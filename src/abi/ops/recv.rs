//! The receive calls of `fi_msg(3)`, on endpoints and on shared receive contexts.
//!
//! Every function here takes its arguments as that page describes them, and is only reachable
//! through the table that matches its parameters.

use std::ffi::c_void;
use std::marker::PhantomData;

use super::ep_handle::{EndpointHandle, ReceiveContext, Variant};
use super::post::{Local, Vector, buffer, ends_batch, refused};
use crate::abi::convert::args::input;
use crate::abi::convert::handle::{Object, count, counted, object};
use crate::abi::convert::unsupported::NO_MSG;
use crate::base::error::Result;
use crate::base::lock::{Fixed, Threading};
use crate::ep::queue_pair::Service;
use crate::ffi::sys::{self, fi_addr_t, fid_ep};
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::{Buffer, Buffers};

/// Posts receives on one kind of handle.
pub trait Receiver {
    type Handle: Object<Fid = fid_ep>;
    /// Whether its fast path has a use for the flags.
    const KEEPS_FLAGS: bool;

    fn default_flags(handle: &Self::Handle) -> u64;
    /// The fast path, which gives the call's return value.
    fn try_recv(
        handle: &Self::Handle,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<isize>;
    /// The general path, from the buffers, context and flags, or what was wrong with them.
    fn recv(
        handle: &Self::Handle,
        threading: impl Threading,
        described: Result<(impl Local, usize, u64)>,
    ) -> Result<()>;
}

pub struct ToEndpoint<V>(PhantomData<V>);

impl<V: Variant> Receiver for ToEndpoint<V> {
    type Handle = EndpointHandle<V::Service>;
    const KEEPS_FLAGS: bool = false;

    #[inline(always)]
    fn default_flags(handle: &Self::Handle) -> u64 {
        handle.rx_flags.get()
    }

    #[inline(always)]
    fn try_recv(
        handle: &Self::Handle,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        _: u64,
    ) -> Option<isize> {
        let posted = match V::Service::DATAGRAMS {
            true => handle.lanes.try_recv::<true>(threading, buffer, context),
            false => handle.lanes.try_recv::<false>(threading, buffer, context),
        };
        match posted? {
            Err((status, context)) => return Some(finish(handle, status, context, threading)),
            // Checked after the post, so that a receive cannot slip in behind the flush.
            Ok(()) if handle.lanes.connection.has_ended() => {
                return Some(finish(handle, Status::OK, 0, threading));
            }
            Ok(()) => {}
        }
        V::receive_posted(&handle.endpoint);
        Some(0)
    }

    fn recv(
        handle: &Self::Handle,
        threading: impl Threading,
        described: Result<(impl Local, usize, u64)>,
    ) -> Result<()> {
        let (endpoint, threading) = (handle.endpoint_for_post(), threading.level());
        let post = |(local, context, flags)| {
            let mut buffers = Buffers::new();
            Local::add_to(local, &mut buffers, endpoint.rx_iov_limit())?;
            endpoint.recv(threading, &buffers, context, flags).map(|()| flags)
        };
        let posted = described.and_then(post);
        if ends_batch(posted) {
            endpoint.end_batch(threading);
        }
        posted.map(|_| V::receive_posted(endpoint))
    }
}

#[cold]
#[inline(never)]
extern "C" fn finish<S: Service>(
    handle: &EndpointHandle<S>,
    status: Status,
    context: usize,
    threading: impl Threading,
) -> isize {
    let posted = if status.is_ok() { Ok(()) } else { Err((status, context)) };
    count(|| handle.endpoint.finish_recv(threading.level(), posted).map(|()| 0))
}

pub struct ToContext<const DGRAM: bool>;

impl<const DGRAM: bool> Receiver for ToContext<DGRAM> {
    type Handle = ReceiveContext;
    const KEEPS_FLAGS: bool = true;

    #[inline(always)]
    fn default_flags(handle: &ReceiveContext) -> u64 {
        handle.flags.get()
    }

    #[inline(always)]
    fn try_recv(
        handle: &ReceiveContext,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<isize> {
        let status = handle.shared.try_recv::<DGRAM>(threading, buffer, context, flags)?;
        Some(if status.is_ok() { 0 } else { refused(status) })
    }

    fn recv(
        handle: &ReceiveContext,
        threading: impl Threading,
        described: Result<(impl Local, usize, u64)>,
    ) -> Result<()> {
        let (shared, threading) = (&handle.shared, threading.level());
        let post = |(local, context, flags)| {
            let mut buffers = Buffers::new();
            Local::add_to(local, &mut buffers, shared.iov_limit)?;
            shared.recv(threading, &buffers, context, flags).map(|()| flags)
        };
        let posted = described.and_then(post);
        if ends_batch(posted) {
            shared.end_batch(threading);
        }
        posted.map(drop)
    }
}

/// A table with the three receive calls.
pub const fn ops<const LOCKS: bool, R: Receiver>() -> sys::fi_ops_msg {
    sys::fi_ops_msg {
        recv: Some(recv::<LOCKS, R>),
        recvv: Some(recvv::<LOCKS, R>),
        recvmsg: Some(recvmsg::<LOCKS, R>),
        ..NO_MSG
    }
}

unsafe extern "C" fn recv<const LOCKS: bool, R: Receiver>(
    fid: *mut fid_ep,
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    _source: fi_addr_t,
    context: *mut c_void,
) -> isize {
    // SAFETY: see the top of the file.
    unsafe {
        let (handle, threading) = (object::<R::Handle>(fid), Fixed::<LOCKS>::assume());
        let flags = if R::KEEPS_FLAGS { R::default_flags(handle) } else { 0 };
        match R::try_recv(handle, threading, buffer(buf, len, desc), context as usize, flags) {
            Some(returned) => returned,
            None => recv_generally::<LOCKS, R>(fid, buf, len, desc, _source, context),
        }
    }
}

/// Takes the very same arguments, so that the fast path can jump here with nothing saved.
#[cold]
#[inline(never)]
unsafe extern "C" fn recv_generally<const LOCKS: bool, R: Receiver>(
    fid: *mut fid_ep,
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    _source: fi_addr_t,
    context: *mut c_void,
) -> isize {
    // SAFETY: see the top of the file.
    let (handle, threading, buffer) =
        unsafe { (object::<R::Handle>(fid), Fixed::<LOCKS>::assume(), buffer(buf, len, desc)) };
    let described = (buffer, context as usize, R::default_flags(handle));
    count(|| R::recv(handle, threading, Ok(described)).map(|()| 0))
}

unsafe extern "C" fn recvv<const LOCKS: bool, R: Receiver>(
    fid: *mut fid_ep,
    msg_iov: *const libc::iovec,
    desc: *mut *mut c_void,
    iov_count: usize,
    addr: fi_addr_t,
    context: *mut c_void,
) -> isize {
    let msg = sys::fi_msg { msg_iov, desc, iov_count, addr, context, data: 0 };
    // SAFETY: see the top of the file.
    unsafe { recvmsg::<LOCKS, R>(fid, &msg, R::default_flags(object(fid))) }
}

unsafe extern "C" fn recvmsg<const LOCKS: bool, R: Receiver>(
    fid: *mut fid_ep,
    msg: *const sys::fi_msg,
    flags: u64,
) -> isize {
    // SAFETY: see the top of the file.
    count(|| unsafe {
        let (handle, threading) = (object::<R::Handle>(fid), Fixed::<LOCKS>::assume());
        let described = input(msg, "msg").map(|msg| {
            (Vector::new(msg.msg_iov, msg.desc, msg.iov_count), msg.context as usize, flags)
        });
        if flags & !(sys::FI_COMPLETION | sys::FI_MORE) == 0
            && let Ok((local, context, _)) = described
            && let Some(buffer) = local.single()
            && let Some(returned) = R::try_recv(handle, threading, buffer, context, flags)
        {
            return counted(returned);
        }
        R::recv(handle, threading, described).map(|()| 0)
    })
}
