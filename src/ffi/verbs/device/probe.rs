//! Tries what no attribute tells. A driver's attributes are the kernel's, and its library may do less.

use std::ptr;

use super::Context;
use crate::base::error::Error;
use crate::ffi::sys;
use crate::ffi::verbs::memory::REGISTER_DMABUF;

/// What came of the trials. One that failed for a shortage tells nothing, and leaves `false`.
#[derive(Clone, Copy, Default)]
pub struct Trials {
    pub refuses_datagrams: bool,
    pub refuses_shared_queues: bool,
    pub takes_dmabuf: bool,
    pub pages_on_demand: bool,
}

/// Whether the call that gave `object` was refused as such. `errno` was clear before it.
fn refused<T>(object: *mut T) -> bool {
    let unsupported = [libc::EOPNOTSUPP, libc::ENOSYS, libc::EINVAL, libc::EPROTONOSUPPORT];
    object.is_null() && unsupported.contains(&Error::last().number())
}

impl Context {
    /// Creates and destroys the smallest shared receive queue, UD queue pair and, if `paging`,
    /// region that is not pinned.
    pub fn probe(&self, paging: bool) -> Trials {
        let mut trials = Trials::default();
        // SAFETY: the context is open, and `errno` is this thread's. Each object is used only if
        // it was created, and is destroyed before those that it was created on.
        unsafe {
            let pd = sys::ibv_alloc_pd(self.raw());
            if pd.is_null() {
                return trials;
            }
            if self.attr().max_srq > 0 {
                let attr = sys::ibv_srq_attr { max_wr: 1, max_sge: 1, srq_limit: 0 };
                *libc::__errno_location() = 0;
                let srq = sys::ibv_create_srq(
                    pd,
                    &mut sys::ibv_srq_init_attr { attr, ..Default::default() },
                );
                trials.refuses_shared_queues = refused(srq);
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
                trials.refuses_datagrams = refused(qp);
                if !qp.is_null() {
                    sys::ibv_destroy_qp(qp);
                }
                sys::ibv_destroy_cq(cq);
            }
            if let Some(register) = *REGISTER_DMABUF {
                // A driver that has the call gets as far as looking the descriptor up.
                *libc::__errno_location() = 0;
                trials.takes_dmabuf =
                    register(pd, 0, 1, 0, -1, 0).is_null() && Error::last().number() == libc::EBADF;
            }
            if paging {
                // The kernel refuses the flag unless the device reports on-demand paging.
                let (mut byte, access) = (0_u8, sys::IBV_ACCESS_ON_DEMAND as i32);
                let region = sys::ibv_reg_mr(pd, (&raw mut byte).cast(), 1, access);
                trials.pages_on_demand = !region.is_null() && sys::ibv_dereg_mr(region) == 0;
            }
            sys::ibv_dealloc_pd(pd);
        }
        trials
    }
}
