//! Tries what no attribute tells. A driver's attributes are the kernel's, and its library may do less.

use std::ptr::{self, NonNull};

use super::Context;
use crate::base::error::{Error, Result};
use crate::ffi::sys;
use crate::ffi::verbs::created;
use crate::ffi::verbs::memory::REGISTER_DMABUF;

/// What came of the trials. One that failed for a shortage tells nothing, and leaves `false`.
#[derive(Clone, Copy, Default)]
pub struct Trials {
    pub refuses_datagrams: bool,
    pub refuses_shared_queues: bool,
    pub takes_dmabuf: bool,
    pub pages_on_demand: bool,
    /// The first of `INLINE_SIZES` that a queue pair was given.
    pub inline_size: Option<u32>,
}

const INLINE_SIZES: [u32; 5] = [256, 192, 128, 96, 64];

const UNSUPPORTED: [i32; 4] = [libc::EOPNOTSUPP, libc::ENOSYS, libc::EINVAL, libc::EPROTONOSUPPORT];

fn failed_with<T>(result: Result<T>, numbers: &[i32]) -> bool {
    result.is_err_and(|error| numbers.contains(&error.number()))
}

impl Context {
    /// Creates and destroys the smallest shared receive queue, queue pairs and, if `paging`,
    /// region that is not pinned.
    pub fn probe(&self, paging: bool) -> Trials {
        let mut trials = Trials::default();
        // SAFETY: the context is open. Each object is used only if it was created, and is
        // destroyed before those that it was created on. No region's keys are used.
        unsafe {
            let Ok(pd) = created(|| sys::ibv_alloc_pd(self.raw())).map(NonNull::as_ptr) else {
                return trials;
            };
            if self.attr().max_srq > 0 {
                let attr = sys::ibv_srq_attr { max_wr: 1, max_sge: 1, srq_limit: 0 };
                let mut attr = sys::ibv_srq_init_attr { attr, ..Default::default() };
                let srq = created(|| sys::ibv_create_srq(pd, &mut attr));
                trials.refuses_shared_queues =
                    failed_with(srq.map(|srq| sys::ibv_destroy_srq(srq.as_ptr())), &UNSUPPORTED);
            }
            let create_cq =
                || sys::ibv_create_cq(self.raw(), 2, ptr::null_mut(), ptr::null_mut(), 0);
            if let Ok(cq) = created(create_cq) {
                let try_qp = |qp_type, inline| {
                    let mut attr = smallest_qp(cq.as_ptr(), qp_type, inline);
                    sys::ibv_destroy_qp(created(|| sys::ibv_create_qp(pd, &mut attr))?.as_ptr());
                    Ok(attr.cap.max_inline_data)
                };
                trials.refuses_datagrams =
                    !self.is_iwarp() && failed_with(try_qp(sys::IBV_QPT_UD, 0), &UNSUPPORTED);
                trials.inline_size = inline_size(|size| try_qp(sys::IBV_QPT_RC, size));
                sys::ibv_destroy_cq(cq.as_ptr());
            }
            // A driver that has the call gets as far as looking the descriptor up.
            trials.takes_dmabuf = REGISTER_DMABUF.is_some_and(|register| {
                failed_with(created(|| register(pd, 0, 1, 0, -1, 0)), &[libc::EBADF])
            });
            // The kernel refuses the flag unless the device reports on-demand paging.
            let (mut byte, access) = (0_u8, sys::IBV_ACCESS_ON_DEMAND as i32);
            trials.pages_on_demand = paging
                && created(|| sys::ibv_reg_mr(pd, (&raw mut byte).cast(), 1, access))
                    .is_ok_and(|region| sys::ibv_dereg_mr(region.as_ptr()) == 0);
            sys::ibv_dealloc_pd(pd);
        }
        trials
    }
}

/// hfi1 grants any queue pair and reports no inline data, and bnxt_re refuses with no reason.
fn inline_size(try_qp: impl Fn(u32) -> Result<u32>) -> Option<u32> {
    let mut trials = INLINE_SIZES.into_iter().map(|size| (size, try_qp(size)));
    let (size, granted) = trials.find(|trial| !matches!(trial.1, Err(Error::INVAL | Error::IO)))?;
    granted.is_ok_and(|granted| granted >= size).then_some(size)
}

fn smallest_qp(cq: *mut sys::ibv_cq, qp_type: u32, max_inline_data: u32) -> sys::ibv_qp_init_attr {
    sys::ibv_qp_init_attr {
        send_cq: cq,
        recv_cq: cq,
        cap: sys::ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data,
        },
        qp_type,
        ..Default::default()
    }
}
