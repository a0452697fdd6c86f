//! `fi_endpoint(3)` on active endpoints and their aliases.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::ep_handle::{EndpointHandle, OpFlags, endpoint};
use super::flow_control::Credited;
use super::options::{get_size_option, require_endpoint_level};
use super::requests::{self, RequestFid};
use super::{atomic, binding, cm, msg, rdm, rma};
use crate::abi::convert::args::{Out, input, require_no_flags};
use crate::abi::convert::handle::{self, Table, count, object, status};
use crate::abi::convert::info;
use crate::abi::convert::unsupported::{NO_EP, bare_endpoint, base_ops};
use crate::base::error::Error;
use crate::base::lock::Threading;
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ep::dgram::{DgramEndpoint, Unreliable};
use crate::ep::msg::{MsgEndpoint, Reliable};
use crate::ep::queue_pair::{Endpoint, Service};
use crate::ffi::sys;
use crate::info::{EpType, Info, locate};
use crate::object::domain::Domain;

/// The tables of one endpoint type.
trait Tables: Service {
    const FID_OPS: &'static Table<sys::fi_ops> = &Table(sys::fi_ops {
        bind: Some(bind::<Self>),
        control: Some(control::<Self>),
        ..base_ops::<EndpointHandle<Self>>()
    });

    const OPS: &'static Table<sys::fi_ops_ep> = &Table(sys::fi_ops_ep {
        getopt: Some(getopt::<Self>),
        setopt: Some(setopt::<Self>),
        rx_size_left: Some(size_left::<Self, false>),
        tx_size_left: Some(size_left::<Self, true>),
        ..NO_EP
    });

    /// Adds those that only this type has, specialised for `domain`.
    fn add_tables(fid: &mut sys::fid_ep, domain: &Domain);
}

impl Tables for Reliable {
    fn add_tables(fid: &mut sys::fid_ep, domain: &Domain) {
        let locks = domain.threading.locks();
        (fid.cm, fid.atomic) = (cm::CONNECTED_OPS.as_ptr(), atomic::OPS.as_ptr());
        (fid.msg, fid.rma) = match domain.under_rxm() {
            true => (msg::ops::<Credited>(locks), rma::ops::<Credited>(locks)),
            false => (msg::ops::<Self>(locks), rma::ops::<Self>(locks)),
        };
    }
}

impl Tables for Unreliable {
    fn add_tables(fid: &mut sys::fid_ep, domain: &Domain) {
        (fid.cm, fid.msg) = (cm::DATAGRAM_OPS.as_ptr(), msg::ops::<Self>(domain.threading.locks()));
    }
}

fn publish<S: Tables>(handle: EndpointHandle<S>, context: *mut c_void) -> *mut sys::fid_ep {
    let mut fid = bare_endpoint(handle::fid(sys::FI_CLASS_EP, S::FID_OPS, context));
    fid.ops = S::OPS.as_ptr();
    S::add_tables(&mut fid, &handle.endpoint.domain);
    handle::publish(fid, handle)
}

/// Makes an endpoint's first handle.
fn publish_first<S: Tables>(
    endpoint: Endpoint<S>,
    info: &Info,
    _request: Option<RequestFid>,
    context: *mut c_void,
) -> *mut sys::fid_ep {
    let (connection, endpoint) = (Arc::clone(&endpoint.connection), Arc::new(endpoint));
    let (tx_flags, rx_flags) = (OpFlags::new(info.tx.op_flags), OpFlags::new(info.rx.op_flags));
    let fid = publish(
        EndpointHandle { endpoint, tx_flags, rx_flags, is_alias: false, _request },
        context,
    );
    connection.set_context(fid as usize);
    fid
}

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
        out.set(match locate(&info)? {
            (EpType::Msg, port) => {
                let endpoint = MsgEndpoint::open(domain, &port, &info)?;
                // Last of what can fail, so that a request can still be rejected after an error.
                let request = if info.handle == 0 {
                    None
                } else {
                    requests::hand_to(&endpoint, info.handle)?
                };
                publish_first(endpoint, &info, request, context)
            }
            (EpType::Rdm, port) => {
                rdm::publish(crate::ep::rdm::Endpoint::open(domain, &port, &info)?, &info, context)
            }
            (EpType::Dgram, port) => {
                publish_first(DgramEndpoint::open(domain, &port, &info)?, &info, None, context)
            }
        });
        Ok(())
    })
}

unsafe extern "C" fn bind<S: Service>(
    fid: *mut sys::fid,
    other: *mut sys::fid,
    flags: u64,
) -> c_int {
    status(|| {
        // SAFETY: `fid` is open, and `other` is NULL or open.
        let (handle, binding) =
            unsafe { (object::<EndpointHandle<S>>(fid.cast()), binding::read(other)?) };
        let inherited = if let Binding::SharedTransmit(stx) = binding { stx.op_flags } else { 0 };
        handle.endpoint.bind(binding, flags)?;
        handle.tx_flags.set(handle.tx_flags.get() | inherited)
    })
}

unsafe extern "C" fn control<S: Tables>(
    fid: *mut sys::fid,
    command: c_int,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the endpoint is open, and `argument` is what `command` takes.
    status(|| unsafe {
        let handle = object::<EndpointHandle<S>>(fid.cast());
        match command as u32 {
            sys::FI_ENABLE => handle.endpoint.enable(),
            command @ (sys::FI_GETOPSFLAG | sys::FI_SETOPSFLAG) => {
                OpFlags::control(command, argument, |direction| handle.flags_of(direction))
            }
            sys::FI_ALIAS => {
                let request = input(argument.cast::<sys::fi_alias>(), "the argument")?;
                let out = Out::new(request.fid, "alias_ep")?;
                let alias = EndpointHandle {
                    endpoint: Arc::clone(&handle.endpoint),
                    tx_flags: OpFlags::new(handle.tx_flags.get()),
                    rx_flags: OpFlags::new(handle.rx_flags.get()),
                    is_alias: true,
                    _request: None,
                };
                alias.flags_of(request.flags)?.set(request.flags)?;
                out.set(publish(alias, (*fid).context).cast());
                Ok(())
            }
            _ => Err(Error::NOSYS),
        }
    })
}

unsafe extern "C" fn getopt<S: Service>(
    fid: sys::fid_t,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `value` holds `*len` bytes.
    unsafe { get_size_option(level, || endpoint::<S>(fid).option(name as u32), value, len) }
}

unsafe extern "C" fn setopt<S: Service>(
    fid: sys::fid_t,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `value` holds `len` bytes.
    status(|| unsafe {
        require_endpoint_level(level)?;
        endpoint::<S>(fid).set_option(name as u32, || match len == size_of::<usize>() {
            true => input(value.cast(), "optval").copied(),
            false => Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the option is a size_t, not {len} bytes"
            )),
        })
    })
}

unsafe extern "C" fn size_left<S: Service, const TX: bool>(fid: *mut sys::fid_ep) -> isize {
    // SAFETY: the endpoint is open. Like a post, this is a data call.
    count(|| unsafe {
        let endpoint = endpoint::<S>(fid);
        let threading = endpoint.domain.threading.of_data_call();
        if TX { endpoint.tx_size_left(threading) } else { endpoint.rx_size_left(threading) }
    })
}
