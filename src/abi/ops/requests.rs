//! What `fi_info.handle` can name: a connection request, or a passive endpoint.
//!
//! Programs pass handles that they have used up already, as when they reject after a failed accept.
//! So a handle is looked up here by its address, and never followed.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Table, status};
use crate::abi::convert::info;
use crate::abi::convert::unsupported::{enosys, tostr};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::msg::MsgEndpoint;
use crate::ffi::sys;
use crate::object::eq::event::{PendingRequest, RequestEntry, SeenRequest};
use crate::object::fabric::Fabric;
use crate::transport::connection::Connection;
use crate::transport::listener::Listener;

enum Named {
    Request(Box<Fid>, Box<PendingRequest>),
    /// An endpoint has been opened from the request, which can be rejected until it is accepted.
    Adopted(Arc<Connection>),
    Listener(Arc<Listener>),
}

static HANDLES: Mutex<BTreeMap<usize, Named>> = Mutex::new(BTreeMap::new());

#[repr(transparent)]
struct Fid(sys::fid);

// SAFETY: its pointers are NULL and a static table.
unsafe impl Send for Fid {}

/// The handle of a request. Hooks and `fi_tostr` read it, so the endpoint that takes the request
/// keeps it.
pub struct RequestFid(Box<Fid>);

impl Drop for RequestFid {
    fn drop(&mut self) {
        HANDLES.lock().remove(&(std::ptr::from_ref(&*self.0) as usize));
    }
}

static FID_OPS: Table<sys::fi_ops> = Table(sys::fi_ops {
    size: size_of::<sys::fi_ops>(),
    close: Some(close),
    bind: enosys(),
    control: enosys(),
    ops_open: enosys(),
    tostr: entry(tostr),
    ops_set: enosys(),
});

/// A request's `fi_info` while its event is still on the queue, after a peek.
struct Presented {
    info: *mut sys::fi_info,
    handle: usize,
}

// SAFETY: the `fi_info` is plain heap memory that the event owns.
unsafe impl Send for Presented {}

impl Drop for Presented {
    fn drop(&mut self) {
        if !self.info.is_null() {
            // SAFETY: the event was dropped unread, so the program never came to own the info.
            unsafe { sys::fi_freeinfo(self.info) };
            drop(take_request(self.handle));
        }
    }
}

impl SeenRequest for Presented {
    fn info(&mut self, give: bool) -> *mut sys::fi_info {
        if give { std::mem::take(&mut self.info) } else { self.info }
    }
}

/// The `fi_info` for an `FI_CONNREQ` entry. Unless `peek` is set, the program owns it.
pub fn present(entry: &mut RequestEntry, peek: bool) -> Result<*mut sys::fi_info> {
    if let Some(pending) = &mut entry.unseen {
        let fid = handle::fid(sys::FI_CLASS_CONNREQ, &FID_OPS, std::ptr::null_mut());
        let fid = Box::new(Fid(fid));
        let handle = std::ptr::from_ref(&*fid) as usize;
        pending.info.handle = handle;
        entry.seen = Some(Box::new(Presented { info: info::write(&pending.info)?, handle }));
        HANDLES.lock().extend(entry.unseen.take().map(|it| (handle, Named::Request(fid, it))));
    }
    Ok(entry.seen.as_mut().ok_or(Error::OTHER)?.info(!peek))
}

pub fn add_listener(fid: usize, listener: Arc<Listener>) {
    HANDLES.lock().insert(fid, Named::Listener(listener));
}

pub fn remove_listener(listener: &Arc<Listener>) {
    HANDLES
        .lock()
        .retain(|_, named| !matches!(named, Named::Listener(it) if Arc::ptr_eq(it, listener)));
}

fn take_request(handle: usize) -> Option<(Box<Fid>, Box<PendingRequest>)> {
    let mut handles = HANDLES.lock();
    match handles.remove(&handle)? {
        Named::Request(fid, request) => Some((fid, request)),
        other => {
            handles.insert(handle, other);
            None
        }
    }
}

fn used_up() -> Error {
    refuse!(
        FI_LOG_EP_CTRL,
        Error::INVAL,
        "the handle is no open request: each is accepted or rejected once"
    )
}

pub fn reject(handle: usize, data: &[u8]) -> Result<()> {
    let adopted = match HANDLES.lock().get(&handle) {
        Some(Named::Adopted(connection)) => Some(Arc::clone(connection)),
        _ => None,
    };
    match adopted {
        Some(connection) => connection.reject(data),
        None => take_request(handle).ok_or_else(used_up)?.1.request.reject(data),
    }
}

/// Closing a request rejects it, unless an endpoint has it.
extern "C" fn close(fid: *mut sys::fid) -> c_int {
    status(|| take_request(fid as usize).ok_or_else(used_up)?.1.request.reject(&[]))
}

/// Rejects the requests that the program read but never answered.
pub fn reject_all(fabric: &Arc<Fabric>) {
    let fabric = Arc::as_ptr(fabric) as usize;
    HANDLES.lock().retain(
        |_, named| !matches!(named, Named::Request(_, request) if request.fabric == fabric),
    );
}

/// Gives a new endpoint what `handle` names.
pub fn hand_to(endpoint: &MsgEndpoint, handle: usize) -> Result<Option<RequestFid>> {
    let device = &endpoint.domain.port.device;
    let listener = match HANDLES.lock().get(&handle).ok_or_else(used_up)? {
        Named::Adopted(_) => return Err(used_up()),
        Named::Listener(listener) => Some(Arc::clone(listener)),
        Named::Request(_, pending) if pending.request.device == *device => None,
        Named::Request(_, pending) => {
            let other = &pending.request.device;
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the request came through {other}, not {device}"
            ));
        }
    };
    if let Some(listener) = listener {
        endpoint.connection.take_address(&listener)?;
        return Ok(None);
    }
    let (fid, pending) = take_request(handle).ok_or_else(used_up)?;
    endpoint.connection.adopt(pending.request);
    HANDLES.lock().insert(handle, Named::Adopted(Arc::clone(&endpoint.connection)));
    Ok(Some(RequestFid(fid)))
}
