//! A thread of the provider's own, which takes no signal and ends with its owner.

use std::io;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread::{self, Builder, JoinHandle};

use super::fork::Origin;

/// Dropping it ends the thread's input, and waits for the thread.
pub struct Worker {
    socket: UnixStream,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

impl Worker {
    /// `work` gets a socket, and must return when that reads as ended.
    pub fn start(name: &str, work: impl FnOnce(UnixStream) + Send + 'static) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let builder = Builder::new().name(name.into());
        let thread = without_signals(|| builder.spawn(|| work(theirs)))?;
        Ok(Self { socket, thread: Some(thread), origin: Origin::here() })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.origin.is_here() {
            let _ = self.socket.shutdown(Shutdown::Both);
            // The thread may have held the last reference to its owner.
            thread.filter(|it| it.thread().id() != thread::current().id()).map(JoinHandle::join);
        } else {
            // The thread and the connection are the parent's.
            std::mem::forget(thread);
        }
    }
}

/// A new thread inherits its creator's mask, so it never runs with a signal unblocked.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        result
    }
}
