//! The thread that hears of changes to watched memory.
//!
//! A thread that changes watched memory sleeps until this one has read the event, perhaps inside
//! `free` with the allocator locked. So this thread never allocates, frees, logs or deregisters,
//! and takes only one lock, whose other holders do none of that either.

#![forbid(unsafe_code)]

use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use super::entries::Changes;
use crate::ffi::os::fork::lock;
use crate::ffi::os::poll::{poll, readable};
use crate::ffi::os::userfault::Userfault;
use crate::ffi::os::worker::{self, Worker};

struct Shared {
    events: Userfault,
    changes: Mutex<Changes>,
}

pub struct Monitor {
    /// Declared first, so that the thread's reference is the last.
    shared: Arc<Shared>,
    _worker: Worker,
}

impl Monitor {
    pub fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared { events: Userfault::open()?, changes: Mutex::default() });
        let theirs = shared.clone();
        let worker = Worker::start("rustverbs-mr", |owner| listen(theirs, owner))?;
        // A starting thread allocates, so nothing may be watched until it is past that.
        worker.socket().read_exact(&mut [0])?;
        Ok(Self { shared, _worker: worker })
    }

    /// `mappings` are whole: watching part of one would split it, and `mremap` could then fail.
    pub fn watch(&self, mappings: &Range<usize>) -> io::Result<()> {
        self.shared.events.watch(mappings)
    }

    /// Whether a following [`Self::take_changes`] misses nothing.
    ///
    /// The kernel frees an address before it sends the event. So while one thread is still inside
    /// `munmap`, another can map that address anew and register it. Only a system call reveals
    /// that, and it is spared when the caller and the monitor are the only threads.
    pub fn is_settled(&self) -> bool {
        worker::thread_count() == Some(2) || self.shared.events.is_settled()
    }

    /// Every change since the last call whose system call has returned.
    pub fn take_changes(&self) -> Changes {
        std::mem::take(&mut lock(&self.shared.changes))
    }
}

impl AsRawFd for Monitor {
    fn as_raw_fd(&self) -> RawFd {
        self.shared.events.as_raw_fd()
    }
}

fn listen(shared: Arc<Shared>, mut owner: UnixStream) {
    let mut running = owner.write_all(&[0]).is_ok();
    while running {
        let mut inputs = [owner.as_raw_fd(), shared.events.as_raw_fd()].map(readable);
        running = poll(&mut inputs, None).is_err() || inputs[0].revents == 0;
        // The read lets `munmap` return. With the lock taken first, its caller cannot look
        // before the change is recorded.
        let mut changes = lock(&shared.changes);
        if let Some(range) = shared.events.next_change() {
            changes.record(range);
        }
    }
    // An ending thread frees memory. Closing the descriptor first ends every watch.
    drop(shared);
}
