//! `fi_srx_context` and `fi_stx_context`.

use std::ffi::c_void;
use std::sync::Arc;

use super::ep_handle::{OpFlags, ReceiveContext};
use super::msg;
use super::options::no_option;
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Table, count, object, shared_objects};
use crate::abi::convert::info;
use crate::abi::convert::pointers::NewHandle;
use crate::abi::convert::unsupported::{NO_EP, bare_endpoint, base_ops};
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::ep::shared::{SharedReceive, SharedTransmit};
use crate::ffi::sys;
use crate::info::EpType;
use crate::object::domain::Domain;

shared_objects!(SharedTransmit => sys::fid_stx);

pub static RECEIVE_FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { control: entry(control), ..base_ops::<ReceiveContext>() });

pub static TRANSMIT_FID_OPS: Table<sys::fi_ops> = Table(base_ops::<Arc<SharedTransmit>>());

const NO_OPTIONS: sys::fi_ops_ep =
    sys::fi_ops_ep { getopt: Some(no_option), setopt: Some(no_option), ..NO_EP };

static RECEIVE_OPS: Table<sys::fi_ops_ep> =
    Table(sys::fi_ops_ep { rx_size_left: Some(rx_size_left), ..NO_OPTIONS });

static TRANSMIT_OPS: Table<sys::fi_ops_ep> = Table(NO_OPTIONS);

pub fn open_receive(
    domain: Fid<'_, Arc<Domain>>,
    attr: Option<&sys::fi_rx_attr>,
    out: NewHandle<sys::fid_ep>,
    context: *mut c_void,
) -> Result<()> {
    let attr = info::read_rx(attr);
    let shared = Arc::new(SharedReceive::open(&domain, &attr)?);
    let datagrams = domain.kind == EpType::Dgram;
    let tables = if datagrams { msg::shared_ops::<true> } else { msg::shared_ops::<false> };
    let fid = sys::fid_ep {
        ops: RECEIVE_OPS.as_ptr(),
        msg: tables(domain.threading.locks()),
        ..bare_endpoint(handle::fid(sys::FI_CLASS_SRX_CTX, &RECEIVE_FID_OPS, context))
    };
    out.set(handle::publish(fid, ReceiveContext { shared, flags: OpFlags::new(attr.op_flags) }));
    Ok(())
}

pub fn open_transmit(
    domain: Fid<'_, Arc<Domain>>,
    attr: Option<&sys::fi_tx_attr>,
    out: NewHandle<sys::fid_stx>,
    context: *mut c_void,
) -> Result<()> {
    let shared = Arc::new(SharedTransmit::open(&domain, info::read_tx(attr))?);
    let fid = handle::fid(sys::FI_CLASS_STX_CTX, &TRANSMIT_FID_OPS, context);
    out.set(handle::publish(sys::fid_stx { fid, ops: TRANSMIT_OPS.as_ptr() }, shared));
    Ok(())
}

fn control(context: Fid<'_, ReceiveContext>, control: Control) -> Result<()> {
    match control {
        // It takes receives from the start.
        Control::Enable => Ok(()),
        control => OpFlags::control(control, |direction| {
            if direction & sys::FI_TRANSMIT == 0 { Ok(&context.flags) } else { Err(Error::INVAL) }
        }),
    }
}

unsafe extern "C" fn rx_size_left(fid: *mut sys::fid_ep) -> isize {
    // SAFETY: the context is open. Like a post, this is a data call.
    count(|| unsafe {
        let shared = &object::<ReceiveContext>(fid).shared;
        Ok(shared.left(shared.domain.threading.of_data_call()))
    })
}
