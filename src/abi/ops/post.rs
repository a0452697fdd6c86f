//! What every transfer call does: turn its arguments into buffers and an operation, try the fast
//! path, and fall back to the general one.

use std::ffi::c_void;

use super::ep_handle::{EndpointHandle, Variant};
use crate::abi::convert::args::array;
use crate::abi::convert::handle::{count, object};
use crate::base::error::{Error, Result};
use crate::base::lock::{Fixed, Level};
use crate::base::log::refuse;
use crate::ep::msg::credits::PRIORITY;
use crate::ep::queue_pair::Service;
use crate::ffi::sys;
use crate::ffi::verbs::buffer::{Buffer, Buffers};
use crate::ffi::verbs::send::{Remote, Verb};
use crate::ffi::verbs::{Descriptor, Status};
use crate::transport::queue;
use crate::transport::queue::transmit::{Flags, Transmit};

/// # Safety
/// `address` is NULL, or the memory stays valid until the operation completes.
#[inline(always)]
pub unsafe fn buffer(address: *const c_void, len: usize, descriptor: *mut c_void) -> Buffer {
    // SAFETY: the caller's promise.
    let buffer = unsafe { Buffer::new(address as usize, len, 0) };
    buffer.with_descriptor(Descriptor::from_bits(descriptor.addr() as u64))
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

/// What is wrong with a call's arguments. It is only logged when it becomes an [`Error`], which the
/// fast path leaves to the general one.
pub struct Malformed(&'static str);

impl From<Malformed> for Error {
    fn from(Malformed(reason): Malformed) -> Self {
        refuse!(FI_LOG_EP_DATA, Error::INVAL, "{reason}")
    }
}

type Checked<T> = std::result::Result<T, Malformed>;

/// # Safety
/// `msg` is NULL or valid for `'a`.
#[inline(always)]
pub unsafe fn message<'a, T>(msg: *const T) -> Checked<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { msg.as_ref() }.ok_or(Malformed("msg is NULL"))
}

/// The element of a list that must have exactly one, as remote ranges and atomics' vectors must.
///
/// # Safety
/// `list` is NULL or holds `len` elements for `'a`.
#[inline(always)]
pub unsafe fn only<'a, T>(list: *const T, len: usize) -> Checked<&'a T> {
    // SAFETY: the caller's promise.
    let only = if len == 1 { unsafe { list.as_ref() } } else { None };
    only.ok_or(Malformed("a remote range or an atomic's vector must have exactly one element"))
}

/// A place in the peer's memory.
#[inline(always)]
pub fn remote(address: u64, key: u64) -> Checked<Remote> {
    let key =
        key.try_into().map_err(|_| Malformed("a key has 32 bits: pass the peer's fi_mr_key"))?;
    Ok(Remote { address, key })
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
    /// Adds them all to `buffers`.
    fn add_to(self, buffers: &mut Buffers, iov_limit: usize) -> Result<()>;
}

impl Local for Buffer {
    #[inline(always)]
    fn single(self) -> Option<Buffer> {
        Some(self)
    }

    #[inline(always)]
    fn add_to(self, buffers: &mut Buffers, _: usize) -> Result<()> {
        buffers.push(self);
        Ok(())
    }
}

impl Local for Vector {
    #[inline(always)]
    fn single(self) -> Option<Buffer> {
        // SAFETY: both conditions are checked first.
        (self.count == 1 && !self.iov.is_null()).then(|| unsafe { self.get(0) })
    }

    #[inline(always)]
    fn add_to(self, buffers: &mut Buffers, iov_limit: usize) -> Result<()> {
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
            (0..array(self.iov, count, "iov")?.len())
                .for_each(|index| buffers.push(self.get(index)));
        }
        Ok(())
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
    /// Takes what [`Call::resolve`] gives.
    #[inline(always)]
    fn transmit(self, (context, flags): (*mut c_void, u64)) -> Transmit {
        let unflagged = !matches!(self.call, Call::Flagged(..));
        let data = self.data.filter(|_| unflagged || flags & sys::FI_REMOTE_CQ_DATA != 0);
        let (verb, class, injected) = (self.verb, self.class, matches!(self.call, Call::Inject));
        Transmit { verb, class, context: context as usize, flags, data, injected }
    }
}

impl Call {
    /// Its context and flags.
    ///
    /// # Safety
    /// `fid` is an open endpoint of ours with this service.
    #[inline(always)]
    pub unsafe fn resolve<S: Service>(self, fid: *mut sys::fid_ep) -> (*mut c_void, u64) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Plain(context) => (context, object::<EndpointHandle<S>>(fid).tx_flags.get()),
                Self::Flagged(context, flags) => (context, flags),
                // fi_endpoint(3): an operation with no context fails under the endpoint's.
                Self::Inject => ((*fid).fid.context, sys::FI_INJECT),
            }
        }
    }
}

/// Tries a transmit call on the fast path. `None` leaves it to [`transmit`].
///
/// Nothing on the fast paths can panic, so they run without the guard, whose bookkeeping would add
/// a fifth to their cost. Whatever they leave to other code is guarded there.
///
/// # Safety
/// `fid` is an open endpoint of ours, whose tables are specialised as the parameters say.
#[inline(always)]
pub unsafe fn try_transmit<const LOCKS: bool, V: Variant, const ANY: bool>(
    fid: *mut sys::fid_ep,
    described: Option<(Operation, impl Local)>,
) -> Option<isize> {
    let (operation, local) = described?;
    // SAFETY: the caller's promise.
    let (handle, threading, (screen, resolved)) = unsafe {
        let resolve = || operation.call.resolve::<V::Service>(fid);
        let screened = match operation.call {
            _ if ANY => (Flags::Any, resolve()),
            // The lanes take it only if the defaults come to this.
            Call::Plain(context) => (Flags::Vetted, (context, sys::FI_COMPLETION)),
            _ => (Flags::Usual, resolve()),
        };
        (object::<EndpointHandle<V::Service>>(fid), Fixed::<LOCKS>::assume(), screened)
    };
    let transmit = operation.transmit(resolved);
    let buffer = local.single()?;
    let address = || Service::try_address(&handle.endpoint, transmit, operation.destination);
    let credits = V::credits(&handle.endpoint).filter(|_| transmit.takes_a_receive());
    if credits.is_some_and(|credits| !credits.take(transmit.flags)) {
        return None;
    }
    let status = match ANY && transmit.flags & sys::FI_MORE != 0 {
        true => address()
            .and_then(|transmit| handle.lanes.try_hold(threading, transmit, buffer))
            .map(|()| Status::OK),
        false => handle.lanes.try_send(threading, address, screen, buffer),
    };
    if !status.is_some_and(Status::is_ok) {
        credits.inspect(|credits| credits.add(1));
    }
    status.map(|status| if status.is_ok() { 0 } else { refused(status) })
}

#[cold]
#[inline(never)]
pub extern "C" fn refused(status: Status) -> isize {
    count(|| queue::accepted(status).map(|()| 0))
}

/// Takes the flags of a post that succeeded. By fi_msg(3), one that fails ends the batch too.
pub fn ends_batch(posted: Result<u64>) -> bool {
    !posted.is_ok_and(|flags| flags & sys::FI_MORE != 0)
}

/// Runs any transmit call.
///
/// # Safety
/// `fid` is an open endpoint of ours, of this variant.
pub unsafe fn transmit<V: Variant, L: Local>(
    fid: *mut sys::fid_ep,
    describe: impl FnOnce(Level) -> Result<(Operation, L)>,
) -> isize {
    // SAFETY: the caller's promise, and this is a data call.
    let (endpoint, threading) = unsafe {
        let endpoint = object::<EndpointHandle<V::Service>>(fid).endpoint_for_post();
        (endpoint, endpoint.domain.threading.of_data_call())
    };
    let send = || {
        let (operation, local) = describe(threading)?;
        // SAFETY: as above.
        let transmit = operation.transmit(unsafe { operation.call.resolve::<V::Service>(fid) });
        let mut buffers = Buffers::new();
        local.add_to(&mut buffers, endpoint.limits.tx_iov_limit.into())?;
        let credits = V::credits(endpoint).filter(|_| transmit.takes_a_receive());
        let credit = credits.filter(|credits| credits.take(transmit.flags));
        // rxm cannot handle an error from a credit message. It drops one with its connection.
        let grants = credits.is_some() && transmit.flags & PRIORITY != 0;
        let held_back = match endpoint.connection.is_open() {
            true => credits.is_some() && credit.is_none(),
            false => grants,
        };
        let sent = match held_back {
            true => Err(Error::AGAIN),
            false => endpoint.send(threading, transmit, operation.destination, &buffers),
        };
        let sent = sent.map_err(|error| if grants { Error::AGAIN } else { error });
        credit.filter(|_| sent.is_err()).inspect(|credits| credits.add(1));
        sent.map(|()| transmit.flags)
    };
    count(|| {
        let sent = send();
        if ends_batch(sent) {
            endpoint.end_batch(threading);
        }
        sent.map(|_| 0)
    })
}

/// Defines transmit entry points, each from an expression that gives its [`Operation`] and its
/// buffers, or `Err` with a [`Malformed`].
///
/// The general path is a function with the very same arguments, so that the fast path can jump to
/// it with nothing saved. It first tries the fast path again for the less usual flags, `FI_MORE`
/// among them, which would cost every call a register.
macro_rules! transmit_calls {
    ($($name:ident($($argument:ident: $type:ty),*) => $describe:expr;)*) => {$(
        #[allow(unused_unsafe, reason = "some calls only convert their arguments")]
        unsafe extern "C" fn $name<const LOCKS: bool, V: $crate::abi::ops::ep_handle::Variant>(
            fid: *mut $crate::ffi::sys::fid_ep,
            $($argument: $type),*
        ) -> isize {
            use $crate::abi::ops::post::{Local, Malformed, Operation, transmit, try_transmit};

            #[inline(always)]
            #[allow(unused_variables, clippy::too_many_arguments, reason = "they are the C call's")]
            unsafe fn describe($($argument: $type),*) -> Result<(Operation, impl Local), Malformed> {
                // SAFETY: the arguments are as the call's man page describes them.
                unsafe { $describe }
            }

            #[cold]
            #[inline(never)]
            unsafe extern "C" fn general<const LOCKS: bool, V: $crate::abi::ops::ep_handle::Variant>(fid: *mut $crate::ffi::sys::fid_ep, $($argument: $type),*) -> isize {
                // SAFETY: as above.
                unsafe {
                    try_transmit::<LOCKS, V, true>(fid, describe($($argument),*).ok())
                        .unwrap_or_else(|| transmit::<V, _>(fid, |_| Ok(describe($($argument),*)?)))
                }
            }

            // SAFETY: as above, and only the table that matches the parameters leads here.
            unsafe {
                match try_transmit::<LOCKS, V, false>(fid, describe($($argument),*).ok()) {
                    Some(returned) => returned,
                    None => general::<LOCKS, V>(fid, $($argument),*),
                }
            }
        }
    )*};
}

pub(super) use transmit_calls;
