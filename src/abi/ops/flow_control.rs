//! `ofix_flow_ctrl_v1`, the domain extension through which rxm runs its flow control.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use super::ep_handle::{EndpointHandle, Variant};
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{Fid, Table};
use crate::base::error::{Error, Result};
use crate::ep::msg::credits::Credits;
use crate::ep::msg::{MsgEndpoint, Reliable};
use crate::ffi::sys::{fid_domain, fid_ep};
use crate::object::domain::{CreditSender, Domain};

pub const NAME: &CStr = c"ofix_flow_ctrl_v1";

/// The same in libfabric 1.17 to 2.6. rxm passes only its own domain and MSG endpoints.
#[repr(C)]
pub struct Ops {
    size: usize,
    available: Option<unsafe extern "C" fn(*mut fid_ep) -> bool>,
    enable: Option<unsafe extern "C" fn(*mut fid_ep, u64) -> c_int>,
    add_credits: Option<unsafe extern "C" fn(*mut fid_ep, u64)>,
    set_send_handler: Option<unsafe extern "C" fn(*mut fid_domain, CreditSender)>,
}

pub static OPS: Table<Ops> = Table(Ops {
    size: size_of::<Ops>(),
    available: entry(available),
    enable: entry(enable),
    add_credits: entry(add_credits),
    set_send_handler: entry(set_send_handler),
});

type Ep<'a> = Fid<'a, EndpointHandle<Reliable>>;

fn available(ep: Ep<'_>) -> Result<bool> {
    Ok(ep.endpoint.credits().is_some())
}

fn enable(ep: Ep<'_>, threshold: u64) -> Result<()> {
    ep.endpoint.credits().ok_or(Error::NOSYS)?.enable(threshold);
    report(&ep.endpoint);
    Ok(())
}

fn add_credits(ep: Ep<'_>, count: u64) -> Result<()> {
    ep.endpoint.credits().ok_or(Error::NOSYS).map(|credits| credits.add(count))
}

fn set_send_handler(domain: Fid<'_, Arc<Domain>>, sender: CreditSender) -> Result<()> {
    domain.credit_sender.get_or_init(|| sender);
    Ok(())
}

/// A MSG endpoint that may have rxm's flow control.
pub struct Credited;

impl Variant for Credited {
    type Service = Reliable;

    #[inline(always)]
    fn credits(endpoint: &MsgEndpoint) -> Option<&Credits> {
        endpoint.credits()
    }

    #[inline(always)]
    fn receive_posted(endpoint: &MsgEndpoint) {
        endpoint.credits().inspect(|credits| credits.posted(1));
        report(endpoint);
    }
}

/// Has rxm tell the peer of new receives, if there are enough. rxm then sends on the endpoint, so
/// no lock may be held.
#[inline(always)]
fn report(endpoint: &MsgEndpoint) {
    if let Some(credits) = endpoint.credits()
        && let Some(count) = credits.due()
        && let Some(sender) = endpoint.domain.credit_sender.get()
        && !endpoint.connection.has_ended()
        // SAFETY: rxm gave the function for the endpoints of this domain, and this is one's handle.
        && unsafe { sender(endpoint.connection.context() as *mut fid_ep, count) } != 0
    {
        credits.posted(count);
    }
}
