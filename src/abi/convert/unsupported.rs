//! Entry points that answer `-FI_ENOSYS`. libfabric calls most slots blindly, so none is NULL.

use std::ffi::c_int;

use super::entry::entry;
use super::handle::{Object, Table, close};
use super::pointers::TextBuffer;
use crate::base::error::{Error, Result};
use crate::ffi::sys;

/// A function pointer type that has a `-FI_ENOSYS` implementation.
pub trait Slot: Sized {
    const UNSUPPORTED: Self;
}

macro_rules! slots {
    ($result:ty:) => {};
    ($result:ty: $first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Slot for unsafe extern "C" fn($first, $($rest),*) -> $result {
            const UNSUPPORTED: Self = {
                extern "C" fn answer<$first, $($rest),*>(_: $first, $(_: $rest),*) -> $result {
                    -libc::ENOSYS as $result
                }
                answer
            };
        }
        slots!($result: $($rest)*);
    };
}

slots!(c_int: A B C D E F G H I J);
slots!(isize: A B C D E F G H I J K L M N O P Q R);

/// Fills a slot of any signature.
pub const fn enosys<F: Slot>() -> Option<F> {
    Some(F::UNSUPPORTED)
}

/// `fi_tostr` prints whatever this leaves in the buffer, and so has no way to hear `-FI_ENOSYS`.
pub fn tostr(fid: *const sys::fid, buffer: TextBuffer) -> Result<()> {
    if buffer.fill(&format!("{fid:p}\n")).is_null() { Err(Error::INVAL) } else { Ok(()) }
}

/// The base table of a handle that can only be closed; others override its slots.
pub const fn base_ops<T: Object>() -> sys::fi_ops {
    sys::fi_ops {
        size: size_of::<sys::fi_ops>(),
        close: Some(close::<T>),
        bind: enosys(),
        control: enosys(),
        ops_open: enosys(),
        tostr: entry(tostr),
        ops_set: enosys(),
    }
}

/// A whole ops table of `-FI_ENOSYS`.
macro_rules! unsupported {
    ($table:ident: $($slot:ident)+) => {
        sys::$table { size: size_of::<sys::$table>(), $($slot: enosys()),+ }
    };
}

pub const NO_EP: sys::fi_ops_ep =
    unsupported!(fi_ops_ep: cancel getopt setopt tx_ctx rx_ctx rx_size_left tx_size_left);

pub const NO_CM: sys::fi_ops_cm =
    unsupported!(fi_ops_cm: setname getname getpeer connect listen accept reject shutdown join);

pub const NO_MSG: sys::fi_ops_msg =
    unsupported!(fi_ops_msg: recv recvv recvmsg send sendv sendmsg inject senddata injectdata);

/// An endpoint's tables with nothing in them, and `fid` in front.
pub fn bare_endpoint(fid: sys::fid) -> sys::fid_ep {
    static EP: Table<sys::fi_ops_ep> = Table(NO_EP);
    static CM: Table<sys::fi_ops_cm> = Table(NO_CM);
    static MSG: Table<sys::fi_ops_msg> = Table(NO_MSG);
    static RMA: Table<sys::fi_ops_rma> = Table(unsupported!(
        fi_ops_rma: read readv readmsg write writev writemsg inject writedata injectdata
    ));
    static TAGGED: Table<sys::fi_ops_tagged> = Table(unsupported!(
        fi_ops_tagged: recv recvv recvmsg send sendv sendmsg inject senddata injectdata
    ));
    static ATOMIC: Table<sys::fi_ops_atomic> = Table(unsupported!(
        fi_ops_atomic: write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg writevalid readwritevalid compwritevalid
    ));
    static COLLECTIVE: Table<sys::fi_ops_collective> = Table(unsupported!(
        fi_ops_collective: barrier broadcast alltoall allreduce allgather reduce_scatter reduce
        scatter gather msg barrier2
    ));
    sys::fid_ep {
        fid,
        ops: EP.as_ptr(),
        cm: CM.as_ptr(),
        msg: MSG.as_ptr(),
        rma: RMA.as_ptr(),
        tagged: TAGGED.as_ptr(),
        atomic: ATOMIC.as_ptr(),
        collective: COLLECTIVE.as_ptr(),
    }
}
