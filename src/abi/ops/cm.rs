//! `fi_cm(3)` on active endpoints.

use std::ffi::{c_int, c_void};

use super::ep_handle::endpoint;
use crate::abi::convert::args::{Out, array, copy_all_out, require_no_flags};
use crate::abi::convert::handle::{self, Object, Table, object, status};
use crate::abi::convert::info::{read_address, sized_address};
use crate::abi::convert::unsupported::{NO_CM, base_ops};
use crate::base::error::{Error, Result};
use crate::base::log::log;
use crate::ep::dgram::Unreliable;
use crate::ep::dgram::multicast::Multicast;
use crate::ep::msg::Reliable;
use crate::ffi::sys;
use crate::info::EpType;
use crate::proto::addr::{Address, UdAddr};
use crate::proto::private_data::MAX_DATA;

pub static CONNECTED_OPS: Table<sys::fi_ops_cm> = Table(sys::fi_ops_cm {
    setname: Some(setname),
    getname: Some(getname),
    getpeer: Some(getpeer),
    connect: Some(connect),
    accept: Some(accept),
    shutdown: Some(shutdown),
    ..NO_CM
});

pub static DATAGRAM_OPS: Table<sys::fi_ops_cm> = Table(sys::fi_ops_cm {
    setname: Some(set_service),
    getname: Some(get_datagram_name),
    join: Some(join),
    ..NO_CM
});

// SAFETY: `fid_mc` starts with a `struct fid`.
unsafe impl Object for Multicast {
    type Fid = sys::fid_mc;

    fn in_use(&self) -> bool {
        false
    }
}

static MULTICAST_OPS: Table<sys::fi_ops> = Table(base_ops::<Multicast>());

/// fi_cm(3) has connection data that is too long cut short, with no error.
///
/// # Safety
/// `data` is NULL or holds `len` bytes for `'a`.
pub unsafe fn connection_data<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    if len > MAX_DATA {
        log!(
            FI_LOG_WARN,
            FI_LOG_EP_CTRL,
            "connection data is cut to FI_OPT_CM_DATA_SIZE, {MAX_DATA} bytes"
        );
    }
    // SAFETY: the caller's promise.
    unsafe { array(data.cast(), len.min(MAX_DATA), "param") }
}

unsafe extern "C" fn setname(fid: sys::fid_t, address: *mut c_void, len: usize) -> c_int {
    // SAFETY: the endpoint is open, and `address` holds `len` bytes.
    status(|| unsafe {
        let address = sized_address(EpType::Msg, address, len)?.socket().ok_or(Error::INVAL)?;
        endpoint::<Reliable>(fid).connection.bind(address)
    })
}

/// The device picks a datagram endpoint's address, so only the service is taken.
unsafe extern "C" fn set_service(fid: sys::fid_t, address: *mut c_void, len: usize) -> c_int {
    // SAFETY: the endpoint is open, and `address` holds `len` bytes.
    status(|| unsafe {
        let Address::Ud(address) = sized_address(EpType::Dgram, address, len)? else {
            return Err(Error::INVAL);
        };
        endpoint::<Unreliable>(fid)
            .setup_to_change()
            .map(|mut setup| setup.service = address.service)
    })
}

unsafe extern "C" fn getname(fid: sys::fid_t, address: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the endpoint is open, and `address` holds `*len` bytes.
    status(|| unsafe {
        copy_all_out(
            &endpoint::<Reliable>(fid).connection.local_address()?.to_bytes(),
            address,
            len,
        )
    })
}

unsafe extern "C" fn get_datagram_name(
    fid: sys::fid_t,
    address: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `address` holds `*len` bytes.
    status(|| unsafe {
        // The address has its length before `fi_enable` gives it a value.
        let name = match len.as_ref() {
            Some(0) => UdAddr::default(),
            _ => endpoint::<Unreliable>(fid).enabled()?.service.name,
        };
        copy_all_out(&Address::Ud(name).to_bytes(), address, len)
    })
}

unsafe extern "C" fn getpeer(
    fid: *mut sys::fid_ep,
    address: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `address` holds `*len` bytes.
    status(|| unsafe {
        copy_all_out(
            &endpoint::<Reliable>(fid).connection.peer().ok_or(Error::NOTCONN)?.to_bytes(),
            address,
            len,
        )
    })
}

unsafe extern "C" fn connect(
    fid: *mut sys::fid_ep,
    peer: *const c_void,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the arguments are as fi_cm(3) describes them.
    status(|| unsafe {
        let peer = (!peer.is_null())
            .then(|| read_address(EpType::Msg, peer)?.socket().ok_or(Error::INVAL));
        endpoint::<Reliable>(fid).connect(peer.transpose()?, connection_data(data, len)?)
    })
}

unsafe extern "C" fn accept(fid: *mut sys::fid_ep, data: *const c_void, len: usize) -> c_int {
    // SAFETY: the endpoint is open, and `data` holds `len` bytes.
    status(|| unsafe { endpoint::<Reliable>(fid).accept(connection_data(data, len)?) })
}

unsafe extern "C" fn shutdown(fid: *mut sys::fid_ep, flags: u64) -> c_int {
    // SAFETY: the endpoint is open.
    status(|| {
        require_no_flags(flags).and_then(|()| unsafe { endpoint::<Reliable>(fid) }.shut_down())
    })
}

unsafe extern "C" fn join(
    fid: *mut sys::fid_ep,
    group: *const c_void,
    flags: u64,
    mc: *mut *mut sys::fid_mc,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are as fi_cm(3) describes them, and the new handle is ours alone until
    // it is returned.
    status(|| unsafe {
        let out = Out::new(mc, "mc")?;
        let Address::Ud(group) = read_address(EpType::Dgram, group)? else {
            return Err(Error::INVAL);
        };
        let multicast = Multicast::open(endpoint::<Unreliable>(fid), group, flags)?;
        let fid = sys::fid_mc {
            fid: handle::fid(sys::FI_CLASS_MC, &MULTICAST_OPS, context),
            fi_addr: multicast.fi_addr(),
        };
        let mc = handle::publish(fid, multicast);
        object::<Multicast>(mc).join(mc as usize).inspect_err(|_| {
            handle::close::<Multicast>(mc.cast());
        })?;
        out.set(mc);
        Ok(())
    })
}
