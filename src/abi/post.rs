//! What every transfer call does: turn its arguments into buffers and an operation, try the fast
//! path, and fall back to the general one.

use std::ffi::c_void;
use std::hint::cold_path;

use super::args::array;
use super::ep::View;
use super::handle::{Object, count, object};
use super::shared::ReceiveContext;
use crate::ep::Endpoint;
use crate::error::{Error, Result};
use crate::lock::{Fixed, Threading};
use crate::log::refuse;
use crate::queue::send::Transmit;
use crate::sys;
use crate::verbs::buffer::{Buffer, Buffers};
use crate::verbs::send::{Remote, Verb};

/// # Safety
/// `address` is NULL, or the memory stays valid until the operation completes.
#[inline(always)]
pub unsafe fn buffer(address: *const c_void, len: usize, descriptor: *mut c_void) -> Buffer {
    // SAFETY: the caller's promise. A descriptor is the local key itself.
    unsafe { Buffer::new(address as usize, len, descriptor as usize as u32) }
}

/// A buffer that comes with no descriptor.
///
/// # Safety
/// `address` is NULL, or the memory stays valid until the call returns.
#[inline(always)]
pub unsafe fn unregistered(address: *const c_void, len: usize) -> Buffer {
    // SAFETY: a buffer without a key is copied, or refused, before the call returns.
    unsafe { buffer(address, len, std::ptr::null_mut()) }
}

/// A place in the peer's memory.
#[inline(always)]
pub fn remote(address: u64, key: u64) -> Result<Remote> {
    let refusal =
        |_| refuse!(FI_LOG_EP_DATA, Error::INVAL, "a key has 32 bits: pass the peer's fi_mr_key");
    Ok(Remote { address, key: key.try_into().map_err(refusal)? })
}

/// The three arguments that describe a vector of buffers.
#[derive(Clone, Copy)]
pub struct Vector {
    iov: *const libc::iovec,
    descriptors: *const *mut c_void,
    count: usize,
}

impl Vector {
    /// # Safety
    /// Both arrays are NULL or hold `count` elements, and each buffer is as [`buffer`] demands.
    #[inline(always)]
    pub unsafe fn new(
        iov: *const libc::iovec,
        descriptors: *mut *mut c_void,
        count: usize,
    ) -> Self {
        Self { iov, descriptors, count }
    }

    /// # Safety
    /// `iov` is not NULL, and `index` is below `count`.
    #[inline(always)]
    unsafe fn get(self, index: usize) -> Buffer {
        // SAFETY: the promises of the caller and of `new`.
        unsafe {
            let iov = &*self.iov.add(index);
            let descriptor = if self.descriptors.is_null() {
                std::ptr::null_mut()
            } else {
                *self.descriptors.add(index)
            };
            buffer(iov.iov_base, iov.iov_len, descriptor)
        }
    }
}

/// The local side of an operation.
pub trait Local: Copy {
    /// The buffer, if there is exactly one.
    fn single(self) -> Option<Buffer>;
    fn all(self, iov_limit: usize) -> Result<Buffers>;
}

impl Local for Buffer {
    #[inline(always)]
    fn single(self) -> Option<Buffer> {
        Some(self)
    }

    fn all(self, _: usize) -> Result<Buffers> {
        Ok(Buffers::from_iter([self]))
    }
}

impl Local for Vector {
    #[inline(always)]
    fn single(self) -> Option<Buffer> {
        // SAFETY: both conditions are checked first.
        (self.count == 1 && !self.iov.is_null()).then(|| unsafe { self.get(0) })
    }

    fn all(self, iov_limit: usize) -> Result<Buffers> {
        let count = self.count;
        if count > iov_limit {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::INVAL,
                "{count} buffers exceed iov_limit, {iov_limit}"
            ));
        }
        // SAFETY: `array` checks the pointer, and each index is in range.
        unsafe {
            Ok((0..array(self.iov, count, "iov")?.len()).map(|index| self.get(index)).collect())
        }
    }
}

/// Which flags a transmit call runs under.
#[derive(Clone, Copy)]
pub enum Call {
    /// The endpoint's default flags, with a context.
    Plain(*mut c_void),
    /// Its own flags, with a context.
    Flagged(*mut c_void, u64),
    Inject,
}

/// A transmit call, less its buffers.
#[derive(Clone, Copy)]
pub struct Operation {
    pub call: Call,
    pub verb: Verb,
    /// The flags of its completion.
    pub class: u64,
    /// Remote CQ data. A flagged call sends it only if its flags say so.
    pub data: Option<u64>,
    pub destination: sys::fi_addr_t,
}

impl Operation {
    /// # Safety
    /// `fid` is an open endpoint of ours.
    #[inline(always)]
    unsafe fn transmit(self, fid: *mut sys::fid_ep) -> Transmit {
        let with_data = if self.data.is_some() { sys::FI_REMOTE_CQ_DATA } else { 0 };
        // SAFETY: the caller's promise.
        let (context, flags) = unsafe {
            match self.call {
                Call::Plain(context) => (context, object::<View>(fid).tx_flags.get() | with_data),
                Call::Flagged(context, flags) => (context, flags),
                // fi_endpoint(3): an operation with no context fails under the endpoint's.
                Call::Inject => ((*fid).fid.context, sys::FI_INJECT | with_data),
            }
        };
        let (verb, class, silent) = (self.verb, self.class, matches!(self.call, Call::Inject));
        Transmit {
            verb,
            class,
            context: context as usize,
            flags,
            data: self.data.unwrap_or(0),
            silent,
        }
    }
}

/// Runs a transmit call.
///
/// # Safety
/// `fid` is an open endpoint of ours, whose tables are specialised as the parameters say.
#[inline(always)]
pub unsafe fn transmit<const LOCKS: bool, const DGRAM: bool, L: Local>(
    fid: *mut sys::fid_ep,
    describe: impl FnOnce() -> Result<(Operation, L)>,
) -> isize {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        let endpoint = &*object::<View>(fid).endpoint;
        let (operation, local) = describe().map_err(|error| failed(endpoint, error))?;
        let (transmit, destination) = (operation.transmit(fid), operation.destination);
        if let Some(buffer) = local.single()
            && let Some(posted) =
                endpoint.try_send::<DGRAM>(Fixed::<LOCKS>::assume(), transmit, destination, buffer)
        {
            return posted.map(|()| 0);
        }
        cold_path();
        // A copy made here keeps the fast path's operation in registers.
        transmit_generally(endpoint, Transmit { ..transmit }, destination, local)
    })
}

#[inline(never)]
fn transmit_generally(
    endpoint: &Endpoint,
    transmit: Transmit,
    destination: sys::fi_addr_t,
    local: impl Local,
) -> Result<usize> {
    let buffers = local.all(endpoint.limits.tx_iov_limit);
    let posted = buffers.and_then(|buffers| endpoint.send(transmit, destination, &buffers));
    posted.map(|()| 0).map_err(|error| failed(endpoint, error))
}

/// fi_msg(3): a call that fails sends off whatever `FI_MORE` has held.
#[cold]
fn failed(endpoint: &Endpoint, error: Error) -> Error {
    endpoint.release_chain();
    error
}

/// A handle that takes receives: an endpoint, or a shared receive context.
pub trait Receiver: Object<Fid = sys::fid_ep> {
    fn default_flags(&self) -> u64;
    fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Option<Result<()>>;
    fn recv(&self, local: Result<impl Local>, context: usize, flags: u64) -> Result<()>;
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
    ) -> Option<Result<()>> {
        self.endpoint.try_recv::<DGRAM>(threading, buffer, context, flags)
    }

    #[inline(never)]
    fn recv(&self, local: Result<impl Local>, context: usize, flags: u64) -> Result<()> {
        let endpoint = &*self.endpoint;
        let buffers = local.and_then(|local| local.all(endpoint.rx_iov_limit()));
        buffers
            .and_then(|buffers| endpoint.recv(&buffers, context, flags))
            .map_err(|error| failed(endpoint, error))
    }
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
    ) -> Option<Result<()>> {
        self.shared.try_recv::<DGRAM>(threading, buffer, context, flags)
    }

    #[inline(never)]
    fn recv(&self, local: Result<impl Local>, context: usize, flags: u64) -> Result<()> {
        self.shared.recv(&local?.all(self.shared.iov_limit)?, context, flags)
    }
}

/// Runs a receive call, under the handle's default flags unless it has `flags` of its own.
///
/// # Safety
/// `fid` is an open `R`, whose tables are specialised as the parameters say.
#[inline(always)]
pub unsafe fn receive<const LOCKS: bool, const DGRAM: bool, R: Receiver>(
    fid: *mut sys::fid_ep,
    local: impl Local,
    context: *mut c_void,
    flags: Option<u64>,
) -> isize {
    // SAFETY: the caller's promise.
    let (receiver, threading) = unsafe { (object::<R>(fid), Fixed::<LOCKS>::assume()) };
    count(|| {
        // Default flags were checked when they were set.
        let plain = flags.is_none_or(|flags| flags & !(sys::FI_COMPLETION | sys::FI_MORE) == 0);
        let flags = flags.unwrap_or_else(|| receiver.default_flags());
        if let Some(buffer) = local.single().filter(|_| plain)
            && let Some(posted) =
                receiver.try_recv::<DGRAM>(threading, buffer, context as usize, flags)
        {
            return posted.map(|()| 0);
        }
        cold_path();
        receiver.recv(Ok(local), context as usize, flags).map(|()| 0)
    })
}
