//! Entry points that answer `-FI_ENOSYS`. libfabric calls most slots blindly, so none is NULL.

use std::ffi::c_int;

use super::handle::{Object, close};
use crate::sys;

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

/// The base table of a handle that can only be closed; others override its slots.
pub const fn base_ops<T: Object>() -> sys::fi_ops {
    sys::fi_ops {
        size: size_of::<sys::fi_ops>(),
        close: Some(close::<T>),
        bind: enosys(),
        control: enosys(),
        ops_open: enosys(),
        tostr: enosys(),
        ops_set: enosys(),
    }
}
