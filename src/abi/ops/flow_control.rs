//! `ofix_flow_ctrl_v1`, the domain extension through which rxm runs its flow control.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use super::ep_handle::{Variant, endpoint};
use crate::abi::convert::handle::{Table, object};
use crate::base::error::Error;
use crate::ep::msg::credits::Credits;
use crate::ep::msg::{MsgEndpoint, Reliable};
use crate::ffi::sys::{fid_domain, fid_ep};
use crate::object::domain::{CreditSender, Domain};

pub const NAME: &CStr = c"ofix_flow_ctrl_v1";

/// The same in libfabric 1.17 to 2.6. rxm passes only its own domain and MSG endpoints.
#[repr(C)]
pub struct Ops {
    size: usize,
    available: unsafe extern "C" fn(*mut fid_ep) -> bool,
    enable: unsafe extern "C" fn(*mut fid_ep, u64) -> c_int,
    add_credits: unsafe extern "C" fn(*mut fid_ep, u64),
    set_send_handler: unsafe extern "C" fn(*mut fid_domain, CreditSender),
}

pub static OPS: Table<Ops> =
    Table(Ops { size: size_of::<Ops>(), available, enable, add_credits, set_send_handler });

unsafe extern "C" fn available(fid: *mut fid_ep) -> bool {
    // SAFETY: see `Ops`.
    unsafe { endpoint::<Reliable>(fid) }.credits().is_some()
}

unsafe extern "C" fn enable(fid: *mut fid_ep, threshold: u64) -> c_int {
    // SAFETY: see `Ops`.
    let endpoint = unsafe { endpoint::<Reliable>(fid) };
    let Some(credits) = endpoint.credits() else { return -Error::NOSYS.number() };
    credits.enable(threshold);
    report(endpoint);
    0
}

unsafe extern "C" fn add_credits(fid: *mut fid_ep, count: u64) {
    // SAFETY: see `Ops`.
    unsafe { endpoint::<Reliable>(fid) }.credits().inspect(|credits| credits.add(count));
}

unsafe extern "C" fn set_send_handler(fid: *mut fid_domain, sender: CreditSender) {
    // SAFETY: see `Ops`.
    unsafe { object::<Arc<Domain>>(fid) }.credit_sender.get_or_init(|| sender);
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
