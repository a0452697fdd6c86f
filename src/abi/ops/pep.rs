//! Passive endpoints.

use std::ffi::c_void;
use std::sync::Arc;

use super::cm::connection_data;
use super::fabric_handle::OpenFabric;
use super::options::{OptionName, no_option};
use super::requests;
use crate::abi::convert::args::require_no_flags;
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Object, Table};
use crate::abi::convert::info::socket_name;
use crate::abi::convert::pointers::{Bytes, NewHandle, Reply};
use crate::abi::convert::unsupported::{NO_CM, NO_EP, base_ops};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ep::msg::passive::PassiveEndpoint;
use crate::ep::queue_pair::options;
use crate::ffi::sys;
use crate::info::Info;

struct Passive(PassiveEndpoint);

// SAFETY: `fid_pep` starts with a `struct fid`.
unsafe impl Object for Passive {
    type Fid = sys::fid_pep;

    fn in_use(&self) -> bool {
        false
    }
}

impl Drop for Passive {
    fn drop(&mut self) {
        requests::remove_listener(&self.0.listener);
    }
}

static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { bind: entry(bind), control: entry(control), ..base_ops::<Passive>() });

static OPS: Table<sys::fi_ops_ep> =
    Table(sys::fi_ops_ep { getopt: entry(getopt), setopt: Some(no_option), ..NO_EP });

static CM_OPS: Table<sys::fi_ops_cm> = Table(sys::fi_ops_cm {
    setname: entry(setname),
    getname: entry(getname),
    listen: entry(listen),
    reject: entry(reject),
    ..NO_CM
});

pub fn open(
    fabric: Fid<'_, OpenFabric>,
    mut info: Info,
    out: NewHandle<sys::fid_pep>,
    context: *mut c_void,
) -> Result<()> {
    info.fabric.api_version = fabric.header().api_version;
    let passive = PassiveEndpoint::open(&fabric.0, info)?;
    let listener = Arc::clone(&passive.listener);
    let fid = handle::fid(sys::FI_CLASS_PEP, &FID_OPS, context);
    let fid = sys::fid_pep { fid, ops: OPS.as_ptr(), cm: CM_OPS.as_ptr() };
    let pep = handle::publish(fid, Passive(passive));
    requests::add_listener(pep as usize, listener);
    out.set(pep);
    Ok(())
}

fn bind(pep: Fid<'_, Passive>, other: Option<Binding<'_>>, flags: u64) -> Result<()> {
    let Some(Binding::Eq(eq)) = other else {
        let error = Error::INVAL;
        return Err(refuse!(
            FI_LOG_EP_CTRL,
            error,
            "a passive endpoint binds only to one of our EQs"
        ));
    };
    // As on an active endpoint, the directions are ignored.
    require_no_flags(flags & !(sys::FI_TRANSMIT | sys::FI_RECV))?;
    pep.0.bind_eq(eq, pep.addr())
}

fn control(pep: Fid<'_, Passive>, control: Control) -> Result<()> {
    let Control::Backlog(backlog) = control else { return Err(Error::NOSYS) };
    pep.0.set_backlog(backlog)
}

fn getopt(_: Fid<'_, Passive>, OptionName(name): OptionName, reply: Reply<'_>) -> Result<()> {
    reply.set(&options::passive(name)?.to_ne_bytes())
}

fn setname(pep: Fid<'_, Passive>, name: Bytes<'_>) -> Result<()> {
    pep.0.set_name(socket_name(name)?)
}

fn getname(pep: Fid<'_, Passive>, reply: Reply<'_>) -> Result<()> {
    reply.set(&pep.0.listener.local_address()?.to_bytes())
}

fn listen(pep: Fid<'_, Passive>) -> Result<()> {
    pep.0.listen()
}

fn reject(_: Fid<'_, Passive>, request: sys::fid_t, data: Bytes<'_>) -> Result<()> {
    requests::reject(request as usize, connection_data(data)?)
}
