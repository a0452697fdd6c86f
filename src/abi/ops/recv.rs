//! The receive calls of `fi_msg(3)`, on endpoints and on shared receive contexts.
//!
//! Every function here takes its arguments as that page describes them, and is only reachable
//! through the table that matches its parameters.

use std::ffi::c_void;

use super::ep::View;
use super::post::{Local, Vector, buffer, refused};
use super::shared::ReceiveContext;
use crate::abi::convert::args::input;
use crate::abi::convert::handle::{Object, count, object};
use crate::abi::convert::unsupported::NO_MSG;
use crate::base::error::Result;
use crate::base::lock::{Fixed, Threading};
use crate::ffi::sys::{self, fi_addr_t, fid_ep};
use crate::ffi::verbs::buffer::Buffer;

/// A handle that takes receives.
pub trait Receiver: Object<Fid = fid_ep> {
    fn default_flags(&self) -> u64;
    /// The fast path, which gives the call's return value.
    fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<isize>;
    /// The general path, from the buffers, context and flags, or what was wrong with them.
    fn recv(&self, described: Result<(impl Local, usize, u64)>) -> Result<()>;
}

impl Receiver for View {
    #[inline(always)]
    fn default_flags(&self) -> u64 {
        self.rx_flags.get()
    }

    #[inline(always)]
    fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<isize> {
        let endpoint = &*self.endpoint;
        let status = endpoint.try_recv::<DGRAM>(threading, buffer, context, flags)?;
        // Checked after the post, so that a receive cannot slip in behind the flush.
        Some(match status.is_ok() {
            true if endpoint.link.has_ended() => too_late(endpoint),
            true => 0,
            false => refused(status),
        })
    }

    fn recv(&self, described: Result<(impl Local, usize, u64)>) -> Result<()> {
        let endpoint = &*self.endpoint;
        let post = |(local, context, flags)| {
            endpoint.recv(&Local::all(local, endpoint.rx_iov_limit())?, context, flags)
        };
        described.and_then(post).inspect_err(|_| endpoint.release_chain())
    }
}

#[cold]
#[inline(never)]
extern "C" fn too_late(endpoint: &crate::ep::Endpoint) -> isize {
    count(|| {
        endpoint.flush_late_receives();
        Ok(0)
    })
}

impl Receiver for ReceiveContext {
    #[inline(always)]
    fn default_flags(&self) -> u64 {
        self.flags.get()
    }

    #[inline(always)]
    fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<isize> {
        let status = self.shared.try_recv::<DGRAM>(threading, buffer, context, flags)?;
        Some(if status.is_ok() { 0 } else { refused(status) })
    }

    fn recv(&self, described: Result<(impl Local, usize, u64)>) -> Result<()> {
        let (local, context, flags) = described?;
        self.shared.recv(&local.all(self.shared.iov_limit)?, context, flags)
    }
}

/// A table with the three receive calls.
pub const fn ops<const LOCKS: bool, const DGRAM: bool, R: Receiver>() -> sys::fi_ops_msg {
    sys::fi_ops_msg {
        recv: Some(recv::<LOCKS, DGRAM, R>),
        recvv: Some(recvv::<LOCKS, DGRAM, R>),
        recvmsg: Some(recvmsg::<LOCKS, DGRAM, R>),
        ..NO_MSG
    }
}

unsafe extern "C" fn recv<const LOCKS: bool, const DGRAM: bool, R: Receiver>(
    fid: *mut fid_ep,
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    _source: fi_addr_t,
    context: *mut c_void,
) -> isize {
    // SAFETY: see the top of the file.
    unsafe {
        let (receiver, threading) = (object::<R>(fid), Fixed::<LOCKS>::assume());
        let flags = receiver.default_flags();
        match receiver.try_recv::<DGRAM>(threading, buffer(buf, len, desc), context as usize, flags)
        {
            Some(returned) => returned,
            None => recv_generally(receiver, buf, len, desc, context),
        }
    }
}

/// Takes the arguments one by one, so that the fast path can jump here with nothing saved.
#[cold]
#[inline(never)]
unsafe extern "C" fn recv_generally<R: Receiver>(
    receiver: &R,
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    context: *mut c_void,
) -> isize {
    // SAFETY: see the top of the file.
    let buffer = unsafe { buffer(buf, len, desc) };
    count(|| receiver.recv(Ok((buffer, context as usize, receiver.default_flags()))).map(|()| 0))
}

unsafe extern "C" fn recvv<const LOCKS: bool, const DGRAM: bool, R: Receiver>(
    fid: *mut fid_ep,
    msg_iov: *const libc::iovec,
    desc: *mut *mut c_void,
    iov_count: usize,
    addr: fi_addr_t,
    context: *mut c_void,
) -> isize {
    let msg = sys::fi_msg { msg_iov, desc, iov_count, addr, context, data: 0 };
    // SAFETY: see the top of the file.
    unsafe { recvmsg::<LOCKS, DGRAM, R>(fid, &msg, object::<R>(fid).default_flags()) }
}

unsafe extern "C" fn recvmsg<const LOCKS: bool, const DGRAM: bool, R: Receiver>(
    fid: *mut fid_ep,
    msg: *const sys::fi_msg,
    flags: u64,
) -> isize {
    // SAFETY: see the top of the file.
    let (receiver, threading) = unsafe { (object::<R>(fid), Fixed::<LOCKS>::assume()) };
    count(|| {
        // SAFETY: as above.
        let described = unsafe {
            input(msg, "msg").map(|msg| {
                (Vector::new(msg.msg_iov, msg.desc, msg.iov_count), msg.context as usize, flags)
            })
        };
        if flags & !(sys::FI_COMPLETION | sys::FI_MORE) == 0
            && let Ok((local, context, _)) = described
            && let Some(buffer) = local.single()
            && let Some(returned) = receiver.try_recv::<DGRAM>(threading, buffer, context, flags)
        {
            return crate::abi::convert::handle::counted(returned);
        }
        receiver.recv(described).map(|()| 0)
    })
}
