//! Macros for the entry points of RMA and atomics.

/// Defines entry points from their arguments and their bodies, in which `$fid` is the endpoint.
macro_rules! entry_points {
    ($fid:ident; $($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {$(
        unsafe extern "C" fn $name($fid: *mut $crate::ffi::sys::fid_ep, $($argument: $type),*) -> isize {
            // SAFETY: the arguments are as the call's man page describes them, and only the table
            // of an RDM endpoint leads here.
            unsafe { $body }
        }
    )*};
}

/// Runs a call that takes its arguments in the structure `$msg`, which may be NULL.
macro_rules! with_message {
    ($msg:ident => $body:expr) => {
        match $crate::abi::ops::post::message($msg) {
            Ok($msg) => $body,
            Err(malformed) => $crate::abi::convert::handle::count(|| Err(malformed.into())),
        }
    };
}

pub(super) use {entry_points, with_message};
