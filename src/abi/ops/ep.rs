//! `fi_endpoint(3)` on active endpoints and their aliases.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::atomic;
use super::av;
use super::cm;
use super::cntr;
use super::cq;
use super::eq;
use super::msg;
use super::requests::{self, RequestFid};
use super::rma;
use super::shared::{self, ReceiveContext};
use crate::abi::convert::args::{Out, copy_all_out, input, require_no_flags};
use crate::abi::convert::handle::{self, Object, Table, count, downcast, object, status};
use crate::abi::convert::info;
use crate::abi::convert::unsupported::{NO_EP, bare_endpoint, base_ops};
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::base::log::refuse;
use crate::ep::transfer::require_flags;
use crate::ep::{Binding, Endpoint};
use crate::ffi::sys;
use crate::info::EpType;
use crate::object::domain::Domain;

/// One handle on an endpoint: the first, or an alias with other default flags.
pub struct View {
    pub endpoint: Arc<Endpoint>,
    pub tx_flags: OpFlags,
    pub rx_flags: OpFlags,
    is_alias: bool,
    _request: Option<RequestFid>,
}

// SAFETY: `fid_ep` starts with a `struct fid`.
unsafe impl Object for View {
    type Fid = sys::fid_ep;

    /// Entries and events name the first handle, so that must be the last to close.
    fn in_use(&self) -> bool {
        !self.is_alias && Arc::strong_count(&self.endpoint) > 1
    }
}

/// The flags of calls that take none.
pub struct OpFlags(AtomicU64);

impl OpFlags {
    /// These describe one operation, so they cannot be defaults.
    const NEVER: u64 = sys::FI_MORE | sys::FI_REMOTE_CQ_DATA | sys::FI_TRANSMIT | sys::FI_RECV;

    pub fn new(flags: u64) -> Self {
        Self(AtomicU64::new(flags & !Self::NEVER))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, flags: u64) -> Result<()> {
        require_flags(flags)?;
        if flags & sys::FI_DELIVERY_COMPLETE != 0 {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::BADFLAGS,
                "FI_DELIVERY_COMPLETE is not supported: use FI_TRANSMIT_COMPLETE"
            ));
        }
        self.0.store(flags & !Self::NEVER, Relaxed);
        Ok(())
    }

    /// `FI_GETOPSFLAG` or `FI_SETOPSFLAG`, on the flags that `choose` picks by direction.
    ///
    /// # Safety
    /// `argument` is NULL or a `uint64_t`.
    pub unsafe fn control<'a>(
        command: u32,
        argument: *mut c_void,
        choose: impl FnOnce(u64) -> Result<&'a Self>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (given, out) = unsafe {
            (*input(argument.cast::<u64>(), "flags")?, Out::new(argument.cast(), "flags")?)
        };
        let flags = choose(given)?;
        if command == sys::FI_SETOPSFLAG {
            return flags.set(given);
        }
        out.set(flags.get());
        Ok(())
    }
}

impl View {
    fn flags_of(&self, direction: u64) -> Result<&OpFlags> {
        match direction & (sys::FI_TRANSMIT | sys::FI_RECV) {
            sys::FI_TRANSMIT => Ok(&self.tx_flags),
            sys::FI_RECV => Ok(&self.rx_flags),
            _ => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "give exactly one of FI_TRANSMIT and FI_RECV"
            )),
        }
    }

    /// Makes a handle, with the tables for the endpoint's type and threading level.
    fn publish(self, context: *mut c_void) -> *mut sys::fid_ep {
        let (kind, locks) = (self.endpoint.kind, self.endpoint.domain.threading.locks());
        let mut fid = bare_endpoint(handle::fid(sys::FI_CLASS_EP, &FID_OPS, context));
        (fid.ops, fid.msg, fid.cm) =
            (OPS.as_ptr(), msg::ops(kind, locks), cm::DATAGRAM_OPS.as_ptr());
        if kind == EpType::Msg {
            (fid.cm, fid.rma, fid.atomic) =
                (cm::CONNECTED_OPS.as_ptr(), rma::ops(locks), atomic::OPS.as_ptr());
        }
        handle::publish(fid, self)
    }
}

/// # Safety
/// `fid` is an active endpoint of ours that stays open for `'a`.
pub unsafe fn endpoint<'a, F>(fid: *mut F) -> &'a Arc<Endpoint> {
    // SAFETY: the caller's promise.
    unsafe { &object::<View>(fid.cast()).endpoint }
}

static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { bind: Some(bind), control: Some(control), ..base_ops::<View>() });

static OPS: Table<sys::fi_ops_ep> = Table(sys::fi_ops_ep {
    getopt: Some(getopt),
    setopt: Some(setopt),
    rx_size_left: Some(rx_size_left),
    tx_size_left: Some(tx_size_left),
    ..NO_EP
});

pub unsafe extern "C" fn open(
    domain: *mut sys::fid_domain,
    info: *mut sys::fi_info,
    ep: *mut *mut sys::fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are as fi_endpoint(3) describes them.
    unsafe { open_with_flags(domain, info, ep, 0, context) }
}

pub unsafe extern "C" fn open_with_flags(
    domain: *mut sys::fid_domain,
    info: *mut sys::fi_info,
    ep: *mut *mut sys::fid_ep,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    status(|| {
        require_no_flags(flags)?;
        // SAFETY: the arguments are as fi_endpoint(3) describes them.
        let (domain, info, out) =
            unsafe { (object::<Arc<Domain>>(domain), info::read(info)?, Out::new(ep, "ep")?) };
        let endpoint = Arc::new(Endpoint::open(domain, &info)?);
        let link = Arc::clone(&endpoint.link);
        // Last of what can fail, so that a request can still be rejected after an error.
        let has_handle = info.handle != 0 && endpoint.kind == EpType::Msg;
        let _request = if has_handle { requests::hand_to(&endpoint, info.handle)? } else { None };
        let (tx_flags, rx_flags) = (OpFlags::new(info.tx.op_flags), OpFlags::new(info.rx.op_flags));
        let ep = View { endpoint, tx_flags, rx_flags, is_alias: false, _request }.publish(context);
        link.set_context(ep as usize);
        out.set(ep);
        Ok(())
    })
}

unsafe extern "C" fn bind(fid: *mut sys::fid, other: *mut sys::fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: `fid` is open, and `other` is NULL or open.
        let (view, binding) = unsafe {
            let receive_context = downcast::<ReceiveContext>(other, &shared::RECEIVE_FID_OPS);
            let binding = (downcast(other, &cq::FID_OPS).map(Binding::Cq))
                .or_else(|| downcast(other, &cntr::FID_OPS).map(Binding::Counter))
                .or_else(|| downcast(other, &eq::FID_OPS).map(Binding::Eq))
                .or_else(|| downcast(other, &av::FID_OPS).map(Binding::Av))
                .or_else(|| downcast(other, &shared::TRANSMIT_FID_OPS).map(Binding::SharedTransmit))
                .or_else(|| receive_context.map(|context| Binding::SharedReceive(&context.shared)));
            (object::<View>(fid.cast()), binding)
        };
        let refusal =
            || refuse!(FI_LOG_EP_CTRL, Error::INVAL, "an endpoint cannot be bound to that object");
        let binding = binding.ok_or_else(refusal)?;
        let inherited = if let Binding::SharedTransmit(stx) = binding { stx.op_flags } else { 0 };
        view.endpoint.bind(binding, flags)?;
        view.tx_flags.set(view.tx_flags.get() | inherited)
    })
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the endpoint is open, and `argument` is what `command` takes.
    status(|| unsafe {
        let view = object::<View>(fid.cast());
        match command as u32 {
            sys::FI_ENABLE => view.endpoint.enable(),
            command @ (sys::FI_GETOPSFLAG | sys::FI_SETOPSFLAG) => {
                OpFlags::control(command, argument, |direction| view.flags_of(direction))
            }
            sys::FI_ALIAS => {
                let request = input(argument.cast::<sys::fi_alias>(), "the argument")?;
                let out = Out::new(request.fid, "alias_ep")?;
                let alias = View {
                    endpoint: Arc::clone(&view.endpoint),
                    tx_flags: OpFlags::new(view.tx_flags.get()),
                    rx_flags: OpFlags::new(view.rx_flags.get()),
                    is_alias: true,
                    _request: None,
                };
                alias.flags_of(request.flags)?.set(request.flags)?;
                out.set(alias.publish((*fid).context).cast());
                Ok(())
            }
            _ => Err(Error::NOSYS),
        }
    })
}

fn require_endpoint_level(level: c_int) -> Result<()> {
    if level as u32 == sys::FI_OPT_ENDPOINT { Ok(()) } else { Err(Error::NOPROTOOPT) }
}

/// # Safety
/// `len` is NULL or valid, and `value` is NULL or holds `*len` bytes.
pub unsafe fn get_size_option(
    level: c_int,
    option: impl FnOnce() -> Result<usize>,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    status(|| {
        require_endpoint_level(level)?;
        // SAFETY: the caller's promise.
        unsafe { copy_all_out(&option()?.to_ne_bytes(), value, len) }
    })
}

/// `fi_setopt` where there is nothing to set.
pub extern "C" fn no_option(
    _: sys::fid_t,
    _: c_int,
    _: c_int,
    _: *const c_void,
    _: usize,
) -> c_int {
    -Error::NOPROTOOPT.number()
}

unsafe extern "C" fn getopt(
    fid: sys::fid_t,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `value` holds `*len` bytes.
    unsafe { get_size_option(level, || endpoint(fid).option(name as u32), value, len) }
}

unsafe extern "C" fn setopt(
    fid: sys::fid_t,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `value` holds `len` bytes.
    status(|| unsafe {
        require_endpoint_level(level)?;
        endpoint(fid).set_option(name as u32, || match len == size_of::<usize>() {
            true => input(value.cast(), "optval").copied(),
            false => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the option is a size_t, not {len} bytes"
            )),
        })
    })
}

unsafe extern "C" fn rx_size_left(fid: *mut sys::fid_ep) -> isize {
    // SAFETY: the endpoint is open.
    count(|| unsafe { endpoint(fid) }.rx_size_left())
}

unsafe extern "C" fn tx_size_left(fid: *mut sys::fid_ep) -> isize {
    // SAFETY: the endpoint is open.
    count(|| unsafe { endpoint(fid) }.tx_size_left())
}
