//! Makes an entry point for an ops table out of a safe function.
//!
//! Each of the function's parameters is an [`Argument`], which takes its value from the next one or
//! two of the slot's C arguments. The entry point converts them and calls it under the panic guard.
//! So what libfabric promises about a kind of argument is relied on in one place, by its type.
//!
//! Calls on the data path, and those in which a thread can be cancelled, are written out instead.

use std::ffi::{c_char, c_int};

use super::handle::{count, guard, status};
use crate::base::error::Result;
use crate::ffi::os::cancel;

/// A parameter that is made from the start of `C`, a list of C arguments such as `(A, (B, ()))`.
pub trait Argument<C>: Sized {
    type Rest;

    /// # Safety
    /// The arguments are as the call's man page describes them, and stay so until it returns.
    unsafe fn take(arguments: C) -> Result<(Self, Self::Rest)>;
}

/// A number, or a pointer that is not followed.
impl<T, Rest> Argument<(T, Rest)> for T {
    type Rest = Rest;

    unsafe fn take(arguments: (T, Rest)) -> Result<(T, Rest)> {
        Ok(arguments)
    }
}

/// A list of parameters that uses up `C`.
pub trait Arguments<C>: Sized {
    /// # Safety
    /// As for [`Argument::take`].
    unsafe fn take_all(arguments: C) -> Result<Self>;
}

impl Arguments<()> for () {
    unsafe fn take_all((): ()) -> Result<()> {
        Ok(())
    }
}

impl<C, First: Argument<C>, Others: Arguments<First::Rest>> Arguments<C> for (First, Others) {
    unsafe fn take_all(arguments: C) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let (first, rest) = First::take(arguments)?;
            Ok((first, Others::take_all(rest)?))
        }
    }
}

/// What a function returns, if an entry point can return it as `C`.
pub trait Outcome<C>: Sized {
    fn guarded(call: impl FnOnce() -> Result<Self>) -> C;
}

impl Outcome<c_int> for () {
    fn guarded(call: impl FnOnce() -> Result<()>) -> c_int {
        status(call)
    }
}

impl Outcome<isize> for usize {
    fn guarded(call: impl FnOnce() -> Result<usize>) -> isize {
        cancel::disabled(|| count(call))
    }
}

impl Outcome<*const c_char> for *const c_char {
    fn guarded(call: impl FnOnce() -> Result<Self>) -> Self {
        cancel::disabled(|| guard(call)).unwrap_or_default()
    }
}

impl Outcome<bool> for bool {
    fn guarded(call: impl FnOnce() -> Result<bool>) -> bool {
        guard(call).unwrap_or(false)
    }
}

impl Outcome<()> for () {
    fn guarded(call: impl FnOnce() -> Result<()>) {
        let _ = guard(call);
    }
}

/// A function of the parameters `List`.
pub trait Function<List>: Copy {
    type Output;

    fn call(self, parameters: List) -> Result<Self::Output>;
}

/// The type of a slot that the function `F` can serve.
pub trait Slot<F, List> {
    const ENTRY: Self;
}

/// The value of a slot that `function` serves.
pub const fn entry<S: Slot<F, List>, F: Function<List>, List>(_function: F) -> Option<S> {
    Some(S::ENTRY)
}

/// # Safety
/// As for [`Argument::take`], and `F` is a function that was passed to [`entry`].
unsafe fn serve<F: Function<List>, List: Arguments<C>, C, R>(arguments: C) -> R
where
    F::Output: Outcome<R>,
{
    const { assert!(size_of::<F>() == 0, "an entry point is a function that captures nothing") };
    // SAFETY: the caller's promise. The one value of `F` has no bytes, and may be copied.
    Outcome::guarded(|| unsafe { std::mem::zeroed::<F>().call(List::take_all(arguments)?) })
}

macro_rules! list {
    () => { () };
    ($first:ident $($rest:ident)*) => { ($first, list!($($rest)*)) };
}

macro_rules! arities {
    () => {};
    ($first:ident $($rest:ident)*) => {
        arities!(@ $first $($rest)*);
        arities!($($rest)*);
    };
    (@ $($name:ident)+) => {
        #[allow(non_snake_case)]
        impl<F: Copy + Fn($($name),+) -> Result<R>, R, $($name),+> Function<list!($($name)+)> for F {
            type Output = R;

            fn call(self, list!($($name)+): list!($($name)+)) -> Result<R> {
                self($($name),+)
            }
        }

        #[allow(non_snake_case)]
        impl<F, List, R, $($name),+> Slot<F, List> for unsafe extern "C" fn($($name),+) -> R
        where
            F: Function<List, Output: Outcome<R>>,
            List: Arguments<list!($($name)+)>,
        {
            const ENTRY: Self = {
                unsafe extern "C" fn point<F, List, R, $($name),+>($($name: $name),+) -> R
                where
                    F: Function<List, Output: Outcome<R>>,
                    List: Arguments<list!($($name)+)>,
                {
                    // SAFETY: libfabric calls a slot as its man page says.
                    unsafe { serve::<F, List, _, R>(list!($($name)+)) }
                }
                point::<F, List, R, $($name),+>
            };
        }
    };
}

arities!(A B C D E G H I J);
