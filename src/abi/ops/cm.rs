//! `fi_cm(3)` on active endpoints.

use std::ffi::c_void;

use super::ep_handle::EndpointHandle;
use crate::abi::convert::args::require_no_flags;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Object, Table};
use crate::abi::convert::info::{AddressPointer, socket_name};
use crate::abi::convert::pointers::{Bytes, NewHandle, Reply};
use crate::abi::convert::unsupported::{NO_CM, base_ops};
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::ep::dgram::Unreliable;
use crate::ep::dgram::multicast::Multicast;
use crate::ep::msg::Reliable;
use crate::ffi::sys;
use crate::info::EpType;
use crate::proto::addr::{Address, UdAddr};
use crate::proto::private_data::MAX_DATA;

pub static CONNECTED_OPS: Table<sys::fi_ops_cm> = Table(sys::fi_ops_cm {
    setname: entry(setname),
    getname: entry(getname),
    getpeer: entry(getpeer),
    connect: entry(connect),
    accept: entry(accept),
    shutdown: entry(shutdown),
    ..NO_CM
});

pub static DATAGRAM_OPS: Table<sys::fi_ops_cm> = Table(sys::fi_ops_cm {
    setname: entry(set_service),
    getname: entry(get_datagram_name),
    join: entry(join),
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

type Connected<'a> = Fid<'a, EndpointHandle<Reliable>>;
type Datagram<'a> = Fid<'a, EndpointHandle<Unreliable>>;

/// fi_cm(3) has connection data that is too long cut short, with no error.
pub fn connection_data<'a>(data: Bytes<'a>) -> Result<&'a [u8]> {
    if data.len() > MAX_DATA {
        log!(
            FI_LOG_WARN,
            FI_LOG_EP_CTRL,
            "connection data is cut to FI_OPT_CM_DATA_SIZE, {MAX_DATA} bytes"
        );
    }
    data.first(MAX_DATA, "param")
}

fn setname(ep: Connected<'_>, name: Bytes<'_>) -> Result<()> {
    ep.endpoint.connection.bind(socket_name(name)?)
}

/// The device picks a datagram endpoint's address, so only the service is taken.
fn set_service(ep: Datagram<'_>, name: Bytes<'_>) -> Result<()> {
    let bytes = name.first(UdAddr::LEN, "addr")?.first_chunk().ok_or_else(|| {
        refuse!(FI_LOG_EP_CTRL, Error::INVAL, "{} bytes are too few for the address", name.len())
    })?;
    ep.endpoint.setup_to_change()?.service = UdAddr::from_bytes(bytes).service;
    Ok(())
}

fn getname(ep: Connected<'_>, reply: Reply<'_>) -> Result<()> {
    reply.set(&ep.endpoint.connection.local_address()?.to_bytes())
}

fn get_datagram_name(ep: Datagram<'_>, reply: Reply<'_>) -> Result<()> {
    // The address has its length before `fi_enable` gives it a value.
    let name = match reply.room() {
        0 => UdAddr::default(),
        _ => ep.endpoint.enabled()?.service.name,
    };
    reply.set(&Address::Ud(name).to_bytes())
}

fn getpeer(ep: Connected<'_>, reply: Reply<'_>) -> Result<()> {
    reply.set(&ep.endpoint.connection.peer().ok_or(Error::NOTCONN)?.to_bytes())
}

fn connect(ep: Connected<'_>, peer: AddressPointer, data: Bytes<'_>) -> Result<()> {
    let peer = (!peer.is_null()).then(|| peer.read(EpType::Msg)?.socket().ok_or(Error::INVAL));
    ep.endpoint.connect(peer.transpose()?, connection_data(data)?)
}

fn accept(ep: Connected<'_>, data: Bytes<'_>) -> Result<()> {
    ep.endpoint.accept(connection_data(data)?)
}

fn shutdown(ep: Connected<'_>, flags: u64) -> Result<()> {
    require_no_flags(flags)?;
    ep.endpoint.shut_down()
}

fn join(
    ep: Datagram<'_>,
    group: AddressPointer,
    flags: u64,
    out: NewHandle<sys::fid_mc>,
    context: *mut c_void,
) -> Result<()> {
    let Address::Ud(group) = group.read(EpType::Dgram)? else { return Err(Error::INVAL) };
    let multicast = Multicast::open(&ep.endpoint, group, flags)?;
    let fid = sys::fid_mc {
        fid: handle::fid(sys::FI_CLASS_MC, &MULTICAST_OPS, context),
        fi_addr: multicast.fi_addr(),
    };
    out.set(handle::try_publish(fid, multicast, Multicast::join)?);
    Ok(())
}
