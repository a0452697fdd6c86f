//! `fi_srx_context` and `fi_stx_context`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::ep_handle::{OpFlags, ReceiveContext};
use super::msg;
use super::options::{get_size_option, no_option};
use crate::abi::convert::args::Out;
use crate::abi::convert::handle::{self, Table, count, object, shared_objects, status};
use crate::abi::convert::info;
use crate::abi::convert::unsupported::{NO_EP, bare_endpoint, base_ops};
use crate::base::error::Error;
use crate::base::lock::Threading;
use crate::ep::shared::{SharedReceive, SharedTransmit};
use crate::ffi::sys;
use crate::info::EpType;
use crate::object::domain::Domain;

shared_objects!(SharedTransmit => sys::fid_stx);

pub static RECEIVE_FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { control: Some(control), ..base_ops::<ReceiveContext>() });

pub static TRANSMIT_FID_OPS: Table<sys::fi_ops> = Table(base_ops::<Arc<SharedTransmit>>());

const NO_OPTIONS: sys::fi_ops_ep =
    sys::fi_ops_ep { getopt: Some(getopt), setopt: Some(no_option), ..NO_EP };

static RECEIVE_OPS: Table<sys::fi_ops_ep> =
    Table(sys::fi_ops_ep { rx_size_left: Some(rx_size_left), ..NO_OPTIONS });

static TRANSMIT_OPS: Table<sys::fi_ops_ep> = Table(NO_OPTIONS);

pub unsafe extern "C" fn open_receive(
    domain: *mut sys::fid_domain,
    attr: *mut sys::fi_rx_attr,
    ep: *mut *mut sys::fid_ep,
    context: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the arguments are as fi_endpoint(3) describes them.
        let (domain, attr, out) =
            unsafe { (object::<Arc<Domain>>(domain), info::read_rx(attr), Out::new(ep, "rx_ep")?) };
        let shared = Arc::new(SharedReceive::open(domain, &attr)?);
        let tables = if domain.kind == EpType::Dgram {
            msg::shared_ops::<true>
        } else {
            msg::shared_ops::<false>
        };
        let fid = sys::fid_ep {
            ops: RECEIVE_OPS.as_ptr(),
            msg: tables(domain.threading.locks()),
            ..bare_endpoint(handle::fid(sys::FI_CLASS_SRX_CTX, &RECEIVE_FID_OPS, context))
        };
        out.set(handle::publish(
            fid,
            ReceiveContext { shared, flags: OpFlags::new(attr.op_flags) },
        ));
        Ok(())
    })
}

pub unsafe extern "C" fn open_transmit(
    domain: *mut sys::fid_domain,
    attr: *mut sys::fi_tx_attr,
    stx: *mut *mut sys::fid_stx,
    context: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the arguments are as fi_endpoint(3) describes them.
        let (domain, attr, out) =
            unsafe { (object::<Arc<Domain>>(domain), info::read_tx(attr), Out::new(stx, "stx")?) };
        let shared = Arc::new(SharedTransmit::open(domain, attr)?);
        let fid = handle::fid(sys::FI_CLASS_STX_CTX, &TRANSMIT_FID_OPS, context);
        out.set(handle::publish(sys::fid_stx { fid, ops: TRANSMIT_OPS.as_ptr() }, shared));
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| match command as u32 {
        // It takes receives from the start.
        sys::FI_ENABLE => Ok(()),
        // SAFETY: the context is open, and these commands take a `uint64_t`.
        command @ (sys::FI_GETOPSFLAG | sys::FI_SETOPSFLAG) => unsafe {
            let flags = &object::<ReceiveContext>(fid.cast()).flags;
            OpFlags::control(command, argument, |direction| {
                if direction & sys::FI_TRANSMIT == 0 { Ok(flags) } else { Err(Error::INVAL) }
            })
        },
        _ => Err(Error::NOSYS),
    })
}

unsafe extern "C" fn getopt(
    _: sys::fid_t,
    level: c_int,
    _: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: `value` holds `*len` bytes.
    unsafe { get_size_option(level, || Err(Error::NOPROTOOPT), value, len) }
}

unsafe extern "C" fn rx_size_left(fid: *mut sys::fid_ep) -> isize {
    // SAFETY: the context is open. Like a post, this is a data call.
    count(|| unsafe {
        let shared = &object::<ReceiveContext>(fid).shared;
        Ok(shared.left(shared.domain.threading.of_data_call()))
    })
}
