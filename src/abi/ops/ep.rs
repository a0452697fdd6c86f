//! `fi_endpoint(3)` on active endpoints and their aliases.

use std::ffi::c_void;
use std::sync::Arc;

use super::ep_handle::{EndpointHandle, OpFlags, endpoint};
use super::flow_control::Credited;
use super::options::{self, OptionName};
use super::requests::{self, RequestFid};
use super::{atomic, binding, cm, msg, rdm, rma};
use crate::abi::convert::args::require_no_flags;
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Table, count};
use crate::abi::convert::pointers::{Bytes, NewHandle, Reply};
use crate::abi::convert::unsupported::{NO_EP, bare_endpoint, base_ops};
use crate::base::error::Result;
use crate::base::lock::Threading;
use crate::ep::bindings::Binding;
use crate::ep::dgram::{DgramEndpoint, Unreliable};
use crate::ep::msg::{MsgEndpoint, Reliable};
use crate::ep::queue_pair::{Endpoint, Service};
use crate::ffi::sys;
use crate::info::{EpType, Info, locate};
use crate::object::cq::lanes::Lanes;
use crate::object::domain::Domain;

/// The tables of one endpoint type.
trait Tables: Service {
    const FID_OPS: &'static Table<sys::fi_ops> = &Table(sys::fi_ops {
        bind: entry(bind::<Self>),
        control: entry(control::<Self>),
        ..base_ops::<EndpointHandle<Self>>()
    });

    const OPS: &'static Table<sys::fi_ops_ep> = &Table(sys::fi_ops_ep {
        getopt: entry(getopt::<Self>),
        setopt: entry(setopt::<Self>),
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
    let lanes = Lanes::shut(&connection);
    let fid = publish(
        EndpointHandle { lanes, endpoint, tx_flags, rx_flags, is_alias: false, _request },
        context,
    );
    connection.set_context(fid as usize);
    fid
}

pub fn open(
    domain: Fid<'_, Arc<Domain>>,
    info: Info,
    out: NewHandle<sys::fid_ep>,
    context: *mut c_void,
) -> Result<()> {
    open_with_flags(domain, info, out, 0, context)
}

pub fn open_with_flags(
    domain: Fid<'_, Arc<Domain>>,
    info: Info,
    out: NewHandle<sys::fid_ep>,
    flags: u64,
    context: *mut c_void,
) -> Result<()> {
    require_no_flags(flags)?;
    out.set(match locate(&info)? {
        (EpType::Msg, port) => {
            let endpoint = MsgEndpoint::open(&domain, &port, &info)?;
            // Last of what can fail, so that a request can still be rejected after an error.
            let request =
                if info.handle == 0 { None } else { requests::hand_to(&endpoint, info.handle)? };
            publish_first(endpoint, &info, request, context)
        }
        (EpType::Rdm, port) => {
            rdm::publish(crate::ep::rdm::Endpoint::open(&domain, &port, &info)?, &info, context)
        }
        (EpType::Dgram, port) => {
            publish_first(DgramEndpoint::open(&domain, &port, &info)?, &info, None, context)
        }
    });
    Ok(())
}

type Ep<'a, S> = Fid<'a, EndpointHandle<S>>;

fn bind<S: Service>(ep: Ep<'_, S>, other: Option<Binding<'_>>, flags: u64) -> Result<()> {
    binding::bind_endpoint(other, &ep.tx_flags, |binding| ep.endpoint.bind(binding, flags))
        .map(|()| ep.vet_defaults())
}

fn control<S: Tables>(ep: Ep<'_, S>, control: Control) -> Result<()> {
    match control {
        Control::Enable => ep.endpoint.enable(),
        Control::Alias { flags, out } => {
            let alias = EndpointHandle {
                lanes: Lanes::shut(&ep.endpoint.connection),
                endpoint: Arc::clone(&ep.endpoint),
                tx_flags: OpFlags::new(ep.tx_flags.get()),
                rx_flags: OpFlags::new(ep.rx_flags.get()),
                is_alias: true,
                _request: None,
            };
            alias.flags_of(flags)?.set(flags)?;
            out.set(publish(alias, ep.header().fid.context).cast());
            Ok(())
        }
        control => OpFlags::control(control, |direction| ep.flags_of(direction))
            .map(|()| ep.vet_defaults()),
    }
}

fn getopt<S: Service>(ep: Ep<'_, S>, OptionName(name): OptionName, reply: Reply<'_>) -> Result<()> {
    reply.set(&ep.endpoint.option(name)?.to_ne_bytes())
}

fn setopt<S: Service>(ep: Ep<'_, S>, OptionName(name): OptionName, value: Bytes<'_>) -> Result<()> {
    ep.endpoint.set_option(name, || options::size(value))
}

unsafe extern "C" fn size_left<S: Service, const TX: bool>(fid: *mut sys::fid_ep) -> isize {
    // SAFETY: the endpoint is open. Like a post, this is a data call.
    count(|| unsafe {
        let endpoint = endpoint::<S>(fid);
        let threading = endpoint.domain.threading.of_data_call();
        if TX { endpoint.tx_size_left(threading) } else { endpoint.rx_size_left(threading) }
    })
}
