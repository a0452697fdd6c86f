//! Living with `pthread_cancel`, which is how daemons stop their threads.
//!
//! A cancellation unwinds the stack from inside a system call. That aborts the process if it meets
//! the panic guard, and would leave locks held. So the provider works with cancellation disabled,
//! and lets it in only where the stack holds nothing: at the start of a read, and while asleep.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

const DISABLE: c_int = 1;

/// `struct _pthread_cleanup_buffer`.
type CleanupBuffer = [usize; 4];

unsafe extern "C" {
    fn _pthread_cleanup_push(
        buffer: *mut CleanupBuffer,
        routine: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    );
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: c_int);
    safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}

unsafe extern "C-unwind" {
    /// Ends the thread here if it has been cancelled.
    ///
    /// # Safety
    /// The stack is *plain*: back to the program's own code, no frame holds a value that needs
    /// dropping, or catches panics.
    #[link_name = "pthread_testcancel"]
    pub fn point();
}

/// Runs `call` with cancellation put off until the next cancellation point after it.
#[inline]
pub fn disabled<T>(call: impl FnOnce() -> T) -> T {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            pthread_setcancelstate(self.0, &mut 0);
        }
    }
    let mut restore = Restore(0);
    pthread_setcancelstate(DISABLE, &mut restore.0);
    call()
}

/// Lends `value` to `body`, and drops it when that returns or the thread is cancelled in it. The
/// stack stays plain.
///
/// # Safety
/// `body` does not panic.
pub unsafe fn holding<V, T>(value: V, body: impl FnOnce(&mut V) -> T) -> T {
    unsafe extern "C" fn release<V>(value: *mut c_void) {
        // SAFETY: it is called once, while the frame of `holding` is still there.
        unsafe { value.cast::<V>().drop_in_place() }
    }
    let (mut value, mut buffer) = (ManuallyDrop::new(value), CleanupBuffer::default());
    let (value, buffer) = (&raw mut *value, &raw mut buffer);
    // SAFETY: the buffer stays in place until it is popped, here or by the cancellation.
    unsafe {
        _pthread_cleanup_push(buffer, release::<V>, value.cast());
        let result = body(&mut *value);
        _pthread_cleanup_pop(buffer, 1);
        result
    }
}
