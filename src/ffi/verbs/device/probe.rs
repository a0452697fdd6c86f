//! Tries what no attribute tells. A driver's attributes are the kernel's, and its library may do less.

use std::ptr;

use super::Context;
use crate::base::error::Error;
use crate::ffi::sys;

/// What a device has refused to create for a reason other than a shortage.
#[derive(Clone, Copy, Default)]
pub struct Refusals {
    pub datagrams: bool,
    pub shared_queues: bool,
}

/// Whether the call that gave `object` was refused as such. `errno` was clear before it.
fn refused<T>(object: *mut T) -> bool {
    let unsupported = [libc::EOPNOTSUPP, libc::ENOSYS, libc::EINVAL, libc::EPROTONOSUPPORT];
    object.is_null() && unsupported.contains(&Error::last().number())
}

impl Context {
    /// Creates and destroys the smallest shared receive queue and UD queue pair.
    pub fn probe(&self) -> Refusals {
        let mut refusals = Refusals::default();
        // SAFETY: the context is open, and `errno` is this thread's. Each object is used only if
        // it was created, and is destroyed before those that it was created on.
        unsafe {
            let pd = sys::ibv_alloc_pd(self.raw());
            if pd.is_null() {
                return refusals;
            }
            if self.attr().max_srq > 0 {
                let attr = sys::ibv_srq_attr { max_wr: 1, max_sge: 1, srq_limit: 0 };
                *libc::__errno_location() = 0;
                let srq = sys::ibv_create_srq(
                    pd,
                    &mut sys::ibv_srq_init_attr { attr, ..Default::default() },
                );
                refusals.shared_queues = refused(srq);
                if !srq.is_null() {
                    sys::ibv_destroy_srq(srq);
                }
            }
            let cq = match self.is_iwarp() {
                true => ptr::null_mut(),
                false => sys::ibv_create_cq(self.raw(), 2, ptr::null_mut(), ptr::null_mut(), 0),
            };
            if !cq.is_null() {
                let cap = sys::ibv_qp_cap {
                    max_send_wr: 1,
                    max_recv_wr: 1,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                };
                let mut attr = sys::ibv_qp_init_attr {
                    send_cq: cq,
                    recv_cq: cq,
                    cap,
                    qp_type: sys::IBV_QPT_UD,
                    ..Default::default()
                };
                *libc::__errno_location() = 0;
                let qp = sys::ibv_create_qp(pd, &mut attr);
                refusals.datagrams = refused(qp);
                if !qp.is_null() {
                    sys::ibv_destroy_qp(qp);
                }
                sys::ibv_destroy_cq(cq);
            }
            sys::ibv_dealloc_pd(pd);
        }
        refusals
    }
}
