//! `fi_endpoint(3)` and `fi_cm(3)` on RDM endpoints, and what their transfer calls have in common.
//!
//! Every entry point in this folder takes its arguments as its man page describes them, and is only
//! reachable through a table that matches its threading level.

pub mod atomic;
mod msg;
mod rma;

use std::ffi::c_void;
use std::sync::Arc;

use super::binding;
use super::ep_handle::OpFlags;
use super::options::{self, OptionName};
use super::post::{Call as Style, Local, ends_batch};
use crate::abi::convert::args::null;
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Object, Table, count, object};
use crate::abi::convert::info::socket_name;
use crate::abi::convert::pointers::{Bytes, Reply};
use crate::abi::convert::unsupported::{NO_CM, NO_EP, bare_endpoint, base_ops};
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ep::flags::require_flags;
use crate::ep::rdm::{Buffers, Call, Endpoint, Engine, Shared};
use crate::ffi::sys::{self, fi_addr_t, fid_ep};
use crate::ffi::verbs::buffer::Buffer;
use crate::info::Info;
use crate::object::cq::in_use::end_batch;
use crate::proto::rdm::wire::IOV_LIMIT;
use crate::transport::poller::chains_are_held;

/// The flags that these endpoints take in any call, beside those that the others take.
const OWN_FLAGS: u64 = sys::FI_MATCH_COMPLETE | sys::FI_MULTI_RECV | sys::FI_TAGGED;

/// One handle on an endpoint: the first, or an alias with other default flags.
struct Handle {
    shared: Arc<Shared>,
    tx_flags: OpFlags,
    rx_flags: OpFlags,
    endpoint: Arc<Endpoint>,
    /// The address of the first handle, in an alias.
    first: Option<usize>,
}

// SAFETY: `fid_ep` starts with a `struct fid`.
unsafe impl Object for Handle {
    type Fid = fid_ep;

    /// Entries name the first handle, so that must be the last to close.
    fn in_use(&self) -> bool {
        self.first.is_none() && Arc::strong_count(&self.endpoint) > 1
    }
}

impl Handle {
    fn new(endpoint: Arc<Endpoint>, (tx, rx): (u64, u64), first: Option<usize>) -> Self {
        let [tx_flags, rx_flags] = [tx, rx].map(|flags| OpFlags::new(flags).allowing(OWN_FLAGS));
        Self { shared: Arc::clone(&endpoint.shared), tx_flags, rx_flags, endpoint, first }
    }

    fn flags_of(&self, direction: u64) -> Result<&OpFlags> {
        OpFlags::of_direction(direction, &self.tx_flags, &self.rx_flags)
    }

    fn publish(self, context: *mut c_void) -> *mut fid_ep {
        let (msg, tagged) = msg::ops(self.shared.threading.locks());
        let fid = fid_ep {
            ops: OPS.as_ptr(),
            cm: CM_OPS.as_ptr(),
            msg,
            tagged,
            rma: rma::OPS.as_ptr(),
            atomic: atomic::OPS.as_ptr(),
            ..bare_endpoint(handle::fid(sys::FI_CLASS_EP, &FID_OPS, context))
        };
        handle::publish(fid, self)
    }
}

/// Makes an endpoint's first handle.
pub fn publish(endpoint: Endpoint, info: &Info, context: *mut c_void) -> *mut fid_ep {
    Handle::new(Arc::new(endpoint), (info.tx.op_flags, info.rx.op_flags), None).publish(context)
}

/// What a transmit call comes to. A flagged one sends `data` only if its flags say so.
///
/// # Safety
/// `fid` is an open RDM endpoint.
#[inline(always)]
unsafe fn describe(
    fid: *mut fid_ep,
    (style, destination, data): (Style, fi_addr_t, Option<u64>),
) -> Call {
    // SAFETY: the caller's promise.
    let (defaults, own) = unsafe { (object::<Handle>(fid).tx_flags.get(), (*fid).fid.context) };
    let defaults = defaults & !sys::FI_REMOTE_CQ_DATA | data.map_or(0, |_| sys::FI_REMOTE_CQ_DATA);
    let (context, flags) = match style {
        Style::Plain(context) => (context, defaults),
        Style::Flagged(context, flags) => (context, flags),
        // fi_endpoint(3): an operation with no context fails under the endpoint's.
        Style::Inject => (own, defaults | sys::FI_INJECT),
    };
    let injected = matches!(style, Style::Inject);
    Call { destination, context: context as usize, injected, flags, data: data.unwrap_or(0) }
}

/// Runs a data call in the general way.
///
/// # Safety
/// `fid` is an open RDM endpoint.
unsafe fn transfer(
    fid: *mut fid_ep,
    flags: u64,
    work: impl FnOnce(&mut Engine) -> Result<()>,
) -> isize {
    // SAFETY: the caller's promise, and this is a data call.
    let (handle @ Handle { shared, .. }, threading) = unsafe {
        let handle = object::<Handle>(fid);
        (handle, handle.shared.threading.of_data_call())
    };
    count(|| {
        let done = require_flags(flags & !OWN_FLAGS).and_then(|()| shared.call(threading, work));
        // Any post ends a batch that this thread has begun on an endpoint of another type.
        if chains_are_held() && ends_batch(done.map(|()| flags)) {
            end_batch(&handle.endpoint.domain, threading);
        }
        done.map(|()| 0)
    })
}

/// A buffer that is not empty, if the CPU can use it.
#[inline(always)]
fn usable(mut buffer: Buffer) -> Result<Buffer> {
    if buffer.is_null() {
        return Err(null("a buffer"));
    }
    // Without `FI_MR_LOCAL` a descriptor may be anything, before libfabric 1.22.
    if !buffer.descriptor().is_well_formed() {
        buffer = buffer.with_descriptor(Default::default());
    }
    if buffer.is_device_memory() {
        let error = Error::OPNOTSUPP;
        return Err(refuse!(FI_LOG_EP_DATA, error, "for device memory, name rustverbs;ofi_rxm"));
    }
    Ok(buffer)
}

/// The buffers of a call, less the empty ones.
fn buffers(local: impl Local) -> Result<Buffers> {
    let (mut buffers, mut total) = (Buffers::new(), 0_usize);
    let mut given = crate::ffi::verbs::buffer::Buffers::new();
    local.add_to(&mut given, IOV_LIMIT)?;
    for buffer in given.iter().copied().filter(|buffer| buffer.len() > 0) {
        let buffer = usable(buffer)?;
        total = total
            .checked_add(buffer.len())
            .filter(|&total| total <= isize::MAX as usize)
            .ok_or_else(|| {
                refuse!(FI_LOG_EP_DATA, Error::MSGSIZE, "the buffers are longer than memory")
            })?;
        buffers.push(buffer);
    }
    Ok(buffers)
}

static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { bind: entry(bind), control: entry(control), ..base_ops::<Handle>() });

static OPS: Table<sys::fi_ops_ep> = Table(sys::fi_ops_ep {
    cancel: Some(cancel),
    getopt: entry(getopt),
    setopt: entry(setopt),
    rx_size_left: entry(rx_size_left),
    tx_size_left: entry(tx_size_left),
    ..NO_EP
});

static CM_OPS: Table<sys::fi_ops_cm> =
    Table(sys::fi_ops_cm { setname: entry(setname), getname: entry(getname), ..NO_CM });

fn bind(ep: Fid<'_, Handle>, other: Option<Binding<'_>>, flags: u64) -> Result<()> {
    binding::bind_endpoint(other, &ep.tx_flags, |binding| ep.endpoint.bind(binding, flags))
}

fn control(ep: Fid<'_, Handle>, control: Control) -> Result<()> {
    let first = ep.first.unwrap_or(ep.addr());
    match control {
        Control::Enable => ep.endpoint.enable(first),
        Control::Alias { flags, out } => {
            let defaults = (ep.tx_flags.get(), ep.rx_flags.get());
            let alias = Handle::new(Arc::clone(&ep.endpoint), defaults, Some(first));
            alias.flags_of(flags)?.set(flags)?;
            out.set(alias.publish(ep.header().fid.context).cast());
            Ok(())
        }
        control => OpFlags::control(control, |direction| ep.flags_of(direction)),
    }
}

unsafe extern "C" fn cancel(fid: sys::fid_t, context: *mut c_void) -> isize {
    let work = |engine: &mut Engine| {
        engine.cancel(context as usize);
        Ok(())
    };
    // SAFETY: the endpoint is open.
    unsafe { transfer(fid.cast(), 0, work) }
}

fn getopt(ep: Fid<'_, Handle>, OptionName(name): OptionName, reply: Reply<'_>) -> Result<()> {
    reply.set(&ep.endpoint.option(name)?.to_ne_bytes())
}

fn setopt(ep: Fid<'_, Handle>, OptionName(name): OptionName, value: Bytes<'_>) -> Result<()> {
    ep.endpoint.set_option(name, || options::size(value))
}

/// Receives are kept in software, and only memory limits them.
fn rx_size_left(ep: Fid<'_, Handle>) -> Result<usize> {
    ep.shared.call(ep.shared.threading, |_| Ok(ep.endpoint.limits.rx_size))
}

fn tx_size_left(ep: Fid<'_, Handle>) -> Result<usize> {
    ep.shared.call(ep.shared.threading, |engine| Ok(engine.tx_size_left()))
}

fn setname(ep: Fid<'_, Handle>, name: Bytes<'_>) -> Result<()> {
    ep.endpoint.set_name(socket_name(name)?)
}

fn getname(ep: Fid<'_, Handle>, reply: Reply<'_>) -> Result<()> {
    reply.set(&ep.endpoint.name()?.to_bytes())
}
