//! What `fi_info.handle` can name: a connection request, or a passive endpoint.
//!
//! Programs pass handles that they have used up already, as when they reject after a failed accept.
//! So a handle is looked up here by its address, and never followed.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::abi::convert::handle::{self, Table, status};
use crate::abi::convert::info;
use crate::abi::convert::unsupported::{enosys, tostr};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::Endpoint;
use crate::ep::passive::{Listener, Request};
use crate::ffi::sys;
use crate::object::fabric::Fabric;

enum Named {
    Request(RequestFid, Box<Request>),
    Listener(Arc<Listener>),
}

static HANDLES: Mutex<BTreeMap<usize, Named>> = Mutex::new(BTreeMap::new());

/// The `struct fid` of a request. Hooks and `fi_tostr` read it, so the endpoint that takes the
/// request keeps it.
pub struct RequestFid(Box<sys::fid>);

// SAFETY: its pointers are NULL and a static table.
unsafe impl Send for RequestFid {}

static FID_OPS: Table<sys::fi_ops> = Table(sys::fi_ops {
    size: size_of::<sys::fi_ops>(),
    close: Some(close),
    bind: enosys(),
    control: enosys(),
    ops_open: enosys(),
    tostr: Some(tostr),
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

/// The `fi_info` for an `FI_CONNREQ` event's `request`. Unless `peek` is set, the program owns it.
pub fn present(request: &mut Box<dyn Any + Send>, peek: bool) -> Result<*mut sys::fi_info> {
    if let Some(Request { info, .. }) = request.downcast_mut() {
        let fid = RequestFid(Box::new(handle::fid(
            sys::FI_CLASS_CONNREQ,
            &FID_OPS,
            std::ptr::null_mut(),
        )));
        info.handle = std::ptr::from_ref(&*fid.0) as usize;
        let presented = Presented { info: info::write(info)?, handle: info.handle };
        let handle = presented.handle;
        let request =
            std::mem::replace(request, Box::new(presented)).downcast().map_err(|_| Error::OTHER)?;
        HANDLES.lock().insert(handle, Named::Request(fid, request));
    }
    let presented = request.downcast_mut::<Presented>().ok_or(Error::OTHER)?;
    Ok(if peek { presented.info } else { std::mem::take(&mut presented.info) })
}

pub fn add_listener(fid: usize, listener: &Arc<Listener>) {
    HANDLES.lock().insert(fid, Named::Listener(Arc::clone(listener)));
}

pub fn remove_listener(listener: &Arc<Listener>) {
    HANDLES.lock().retain(
        |_, named| !matches!(named, Named::Listener(other) if Arc::ptr_eq(other, listener)),
    );
}

fn take_request(handle: usize) -> Option<(RequestFid, Box<Request>)> {
    let mut handles = HANDLES.lock();
    match handles.remove(&handle)? {
        Named::Request(fid, request) => Some((fid, request)),
        listener => {
            handles.insert(handle, listener);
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
    take_request(handle).ok_or_else(used_up)?.1.reject(data)
}

/// Closing a request rejects it.
extern "C" fn close(fid: *mut sys::fid) -> c_int {
    status(|| reject(fid as usize, &[]))
}

/// Rejects the requests that the program read but never answered.
pub fn reject_all(fabric: &Arc<Fabric>) {
    let fabric = Arc::as_ptr(fabric) as usize;
    HANDLES.lock().retain(
        |_, named| !matches!(named, Named::Request(_, request) if request.fabric == fabric),
    );
}

/// Gives a new endpoint what `handle` names.
pub fn hand_to(endpoint: &Endpoint, handle: usize) -> Result<Option<RequestFid>> {
    let device = &endpoint.domain.port.device;
    let listener = match HANDLES.lock().get(&handle).ok_or_else(used_up)? {
        Named::Listener(listener) => Some(Arc::clone(listener)),
        Named::Request(_, request) if request.device == *device => None,
        Named::Request(_, request) => {
            let other = &request.device;
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the request came through {other}, not {device}"
            ));
        }
    };
    if let Some(listener) = listener {
        endpoint.link.adopt(listener.surrender()?, None);
        return Ok(None);
    }
    let (fid, request) = take_request(handle).ok_or_else(used_up)?;
    endpoint.link.adopt(request.id, Some(request.peer));
    Ok(Some(fid))
}
