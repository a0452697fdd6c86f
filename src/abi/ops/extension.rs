//! The CQ extension's C interface. `make header` turns this file, comments included, into
//! `include/rdma/fi_ext_rustverbs.h`.

use std::ffi::{CStr, c_int, c_void};

use libc::{size_t, ssize_t};

use crate::ffi::sys::{fi_cq_err_entry, fid_cq, fid_ep};

/// The name under which `fi_open_ops` on a CQ gives a `struct fi_rustverbs_ops_cq`.
pub const FI_RUSTVERBS_CQ_OPS_1: &CStr = c"rustverbs_cq_ops_1";

/// Reads that also set `src_ep[i]` to the local endpoint of entry `i`: for a receive on a shared
/// context, the connection that it arrived on. `src_ep[i]` is NULL if that endpoint has been
/// closed or the entry belongs to none. On a hook's wrapper each call returns `-FI_ENOSYS`.
#[repr(C)]
#[allow(non_camel_case_types)]
pub struct fi_rustverbs_ops_cq {
    /// The size of this structure in the provider.
    pub size: size_t,
    /// As `fi_cq_read`. `src_ep` has room for `count` pointers.
    pub readfromconn: Option<
        unsafe extern "C" fn(
            cq: *mut fid_cq,
            buf: *mut c_void,
            count: size_t,
            src_ep: *mut *mut fid_ep,
        ) -> ssize_t,
    >,
    /// As `fi_cq_sread`. `src_ep` has room for `count` pointers.
    pub sreadfromconn: Option<
        unsafe extern "C" fn(
            cq: *mut fid_cq,
            buf: *mut c_void,
            count: size_t,
            src_ep: *mut *mut fid_ep,
            cond: *const c_void,
            timeout: c_int,
        ) -> ssize_t,
    >,
    /// As `fi_cq_readerr`. `src_ep` has room for one pointer.
    pub readerrfromconn: Option<
        unsafe extern "C" fn(
            cq: *mut fid_cq,
            buf: *mut fi_cq_err_entry,
            src_ep: *mut *mut fid_ep,
            flags: u64,
        ) -> ssize_t,
    >,
}
