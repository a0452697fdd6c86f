//! The one cast between C handles and Rust objects, and the guard around every entry point.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::pointers::argument;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::cancel;
use crate::ffi::sys;

/// A Rust object that C holds by a `fid_*` pointer.
///
/// # Safety
/// `Fid` is a C structure that starts with a `struct fid`.
pub unsafe trait Object: Sized {
    type Fid: Copy;

    /// Whether other objects depend on this one, so that closing it is `-FI_EBUSY`.
    fn in_use(&self) -> bool;

    /// The part of closing that can fail. After an error the handle stays open.
    fn release(&self) -> Result<()> {
        Ok(())
    }
}

/// What a `fid_*` pointer points at. libfabric and programs write to the C part.
#[repr(C)]
struct Handle<T: Object> {
    fid: UnsafeCell<T::Fid>,
    object: T,
}

/// A `struct fid` for a new handle.
pub fn fid(class: u32, ops: &'static Table<sys::fi_ops>, context: *mut c_void) -> sys::fid {
    sys::fid { fclass: class as usize, context, ops: ops.as_ptr() }
}

/// Hands `object` to C, until [`close`].
pub fn publish<T: Object>(fid: T::Fid, object: T) -> *mut T::Fid {
    Box::into_raw(Box::new(Handle { fid: UnsafeCell::new(fid), object })).cast()
}

/// [`publish`], if `start` succeeds. That learns the address which the handle will have.
pub fn try_publish<T: Object>(
    fid: T::Fid,
    object: T,
    start: impl FnOnce(&T, usize) -> Result<()>,
) -> Result<*mut T::Fid> {
    let handle = Box::new(Handle { fid: UnsafeCell::new(fid), object });
    start(&handle.object, std::ptr::from_ref(&*handle) as usize)?;
    Ok(Box::into_raw(handle).cast())
}

/// The object behind a handle.
///
/// # Safety
/// `fid` came from `publish::<T>`, and stays open for `'a`.
#[inline(always)]
pub unsafe fn object<'a, T: Object>(fid: *mut T::Fid) -> &'a T {
    // SAFETY: the C structure is the first field of a live `Handle<T>`.
    unsafe { &(*fid.cast::<Handle<T>>()).object }
}

/// A borrowed `Arc`, passed as the very pointer that it holds. Neither `&Arc<T>` nor `&T` is that,
/// so a fast path would keep a second register to hand one of those on.
#[repr(transparent)]
pub struct Lent<'a, T>(ManuallyDrop<Arc<T>>, PhantomData<&'a Arc<T>>);

impl<'a, T> Lent<'a, T> {
    #[inline(always)]
    pub fn new(shared: &'a Arc<T>) -> Self {
        // SAFETY: the copy is never dropped, and `shared` outlives it.
        Self(ManuallyDrop::new(unsafe { std::ptr::read(shared) }), PhantomData)
    }

    #[inline(always)]
    pub fn get(&self) -> &'a T {
        // SAFETY: the `Arc` is borrowed for `'a`.
        unsafe { &*Arc::as_ptr(&self.0) }
    }
}

/// The handle that a call is made on, which is of the type that the slot's table belongs to.
pub struct Fid<'a, T: Object>(*mut T::Fid, &'a T);

argument!([T: Object, C] Fid<'_, T> = (fid: *mut C) => {
    // SAFETY: only a handle that `publish::<T>` made leads to the table, and it stays open.
    Fid(fid.cast(), unsafe { object(fid.cast()) })
});

impl<T: Object> Fid<'_, T> {
    pub fn addr(&self) -> usize {
        self.0 as usize
    }

    /// The C structure as it is now.
    pub fn header(&self) -> T::Fid {
        // SAFETY: the handle is open, and the structure is plain data.
        unsafe { self.0.read() }
    }
}

impl<T: Object> std::ops::Deref for Fid<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.1
    }
}

/// The object behind a handle passed as an argument, if it is a `T` of ours: only those carry
/// the table `ops`.
///
/// # Safety
/// `fid` is NULL or some provider's handle that stays open for `'a`.
pub unsafe fn downcast<'a, T: Object>(
    fid: *mut sys::fid,
    ops: &'static Table<sys::fi_ops>,
) -> Option<&'a T> {
    // SAFETY: every handle starts with a `struct fid`, and its table proves its type.
    unsafe { (!fid.is_null() && (*fid).ops == ops.as_ptr()).then(|| object(fid.cast())) }
}

/// `fi_close`.
///
/// # Safety
/// `fid` came from `publish::<T>`, and no other thread is using it.
pub unsafe extern "C" fn close<T: Object>(fid: *mut sys::fid) -> c_int {
    status(|| {
        // SAFETY: the handle is open.
        let object = unsafe { object::<T>(fid.cast()) };
        if object.in_use() {
            return Err(refuse!(
                FI_LOG_CORE,
                Error::BUSY,
                "this object is still in use: close those opened on it or bound to it first"
            ));
        }
        object.release()?;
        // SAFETY: `publish` made this box, and the caller gives the handle up.
        drop(unsafe { Box::from_raw(fid.cast::<Handle<T>>()) });
        Ok(())
    })
}

/// Runs an entry point. A panic becomes `FI_EOTHER` and never unwinds into C.
#[inline(always)]
pub fn guard<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(panicked(panic)))
}

#[cold]
#[inline(never)]
fn panicked(_: Box<dyn std::any::Any + Send>) -> Error {
    refuse!(FI_LOG_CORE, Error::OTHER, "internal error: please report the message above")
}

/// [`guard`] for an entry point that returns zero or a negative code. These are control calls,
/// which make system calls, so a `pthread_cancel` waits until they have returned.
#[inline(always)]
pub fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    cancel::disabled(|| guard(call)).map_or_else(|error| -error.number(), |()| 0)
}

/// [`guard`] for an entry point that returns a count or a negative code.
#[inline(always)]
pub fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    guard(call).map_or_else(|error| -(error.number() as isize), |count| count as isize)
}

/// A static ops table. C wants a mutable pointer to it, but never writes.
#[repr(transparent)]
pub struct Table<T>(pub T);

impl<T> Table<T> {
    pub const fn as_ptr(&'static self) -> *mut T {
        std::ptr::from_ref(&self.0).cast_mut()
    }
}

/// Makes an `Arc` of each type an [`Object`], in use while another object holds a clone.
macro_rules! shared_objects {
    ($($object:ty => $fid:ty),+ $(,)?) => {$(
        // SAFETY: every `fid_*` structure starts with a `struct fid`.
        unsafe impl $crate::abi::convert::handle::Object for std::sync::Arc<$object> {
            type Fid = $fid;

            fn in_use(&self) -> bool {
                std::sync::Arc::strong_count(self) > 1
            }
        }
    )+};
}

pub(in crate::abi) use shared_objects;

/// The result behind an entry point's return value.
pub fn counted(returned: isize) -> Result<usize> {
    usize::try_from(returned).map_err(|_| Error::new(returned as i32))
}
