//! The fast path's way from an endpoint's handle to its two work queues.
//!
//! A handle holds its lanes by value, so a post is one load from the lock and one from the queue.
//! It need not ask whether the endpoint is enabled, since until then a lane's door is shut. Nor need
//! it ask whether the queue is still in the poller, since one that leaves declines every post.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use parking_lot::Mutex;

use super::handle::{Installed, QueueHandle};
use super::in_use;
use super::state::State;
use crate::base::lock::{Door, Threading};
use crate::base::stable::Shortcut;
use crate::ffi::verbs::Status;
use crate::ffi::verbs::buffer::Buffer;
use crate::transport::connection::Connection;
use crate::transport::poller::held_chains;
use crate::transport::queue::recv::{OwnReceives, Posted};
use crate::transport::queue::send::SendQueue;
use crate::transport::queue::transmit::{Flags, Transmit};

struct Lane<Q> {
    /// To the lock of the queue's CQ.
    door: Door<State>,
    /// Set before the door opens.
    queue: AtomicPtr<Q>,
}

impl<Q> Lane<Q> {
    fn shut() -> Self {
        Self { door: Door::shut(), queue: AtomicPtr::default() }
    }

    /// # Safety
    /// As for [`Lanes::open`], and `queue` is `handle`'s.
    unsafe fn open(&self, handle: &QueueHandle, queue: &Shortcut<Q>) {
        self.queue.store(queue.as_ptr(), Relaxed);
        // SAFETY: the caller's promise; the handle keeps its CQ.
        unsafe { self.door.open(&handle.cq.state) };
    }

    /// # Safety
    /// Borrowing `_table` shuts the other ways to the queue: it is from behind this lane's door.
    #[inline(always)]
    unsafe fn queue<'a, T>(&self, _table: &'a mut T) -> &'a mut Q {
        // SAFETY: the door is open, so the pointer is set, and its shortcut is alive.
        unsafe { &mut *self.queue.load(Relaxed) }
    }
}

pub struct Lanes {
    sends: Lane<SendQueue>,
    receives: Lane<OwnReceives>,
    pub connection: Arc<Connection>,
    /// The veto for sends under the handle's default flags: the connection's if those are usual, and
    /// else [`ALWAYS`]. So such a send need not look at them.
    default_veto: AtomicPtr<AtomicU32>,
    vetting: Mutex<()>,
}

static ALWAYS: AtomicU32 = AtomicU32::new(1);

impl Lanes {
    pub fn shut(connection: &Arc<Connection>) -> Self {
        Self {
            sends: Lane::shut(),
            receives: Lane::shut(),
            connection: Arc::clone(connection),
            default_veto: AtomicPtr::new(std::ptr::from_ref(&ALWAYS).cast_mut()),
            vetting: Mutex::new(()),
        }
    }

    /// Follows every change of the default flags. Calls take turns, so the last answer stands.
    pub fn vet_defaults(&self, are_usual: impl FnOnce() -> bool) {
        let _turn = self.vetting.lock();
        let veto = if are_usual() { self.connection.veto() } else { &ALWAYS };
        self.default_veto.store(std::ptr::from_ref(veto).cast_mut(), Relaxed);
    }

    #[inline(always)]
    pub fn are_open(&self) -> bool {
        self.sends.door.is_open()
    }

    /// Receives that go to a shared context have no lane.
    ///
    /// # Safety
    /// Every call gives the same handles, and they stay as they are for as long as the lanes are used.
    pub unsafe fn open(&self, handles: [&QueueHandle; 2]) {
        for handle in handles {
            // SAFETY: the caller's promise.
            unsafe {
                match &handle.installed {
                    Installed::Sends(queue) => self.sends.open(handle, queue),
                    Installed::Receives(queue) => self.receives.open(handle, queue),
                    Installed::Shared(_) | Installed::Nothing => {}
                }
            }
        }
    }

    /// See [`SendQueue::try_post`]. It also declines unless the connection is open.
    /// [`Flags::Vetted`] is for the default flags.
    #[inline(always)]
    pub fn try_send(
        &self,
        threading: impl Threading,
        address: impl FnOnce() -> Option<Transmit>,
        screen: Flags,
        buffer: Buffer,
    ) -> Option<Status> {
        let veto = match screen {
            // SAFETY: it is static, or in the connection that this keeps.
            Flags::Vetted => unsafe { &*self.default_veto.load(Relaxed) },
            _ => self.connection.veto(),
        };
        let veto = veto.load(Acquire) | held_chains();
        let poller = &mut self.sends.door.try_enter_unless(threading, veto)?.poller;
        let transmit = address()?;
        let request = poller.request.aim(transmit.verb);
        // SAFETY: the table is from behind the door.
        let queue = unsafe { self.sends.queue(&mut poller.table) };
        let status = queue.try_post(request, transmit, screen, buffer)?;
        if !status.is_ok() {
            std::hint::cold_path();
            poller.retract();
        }
        Some(status)
    }

    /// See [`SendQueue::try_hold`]. It also declines unless the connection is open, and the batch is
    /// this thread's.
    #[inline(always)]
    pub fn try_hold(
        &self,
        threading: impl Threading,
        transmit: Transmit,
        buffer: Buffer,
    ) -> Option<()> {
        let lane = Some(&self.sends).filter(|lane| in_use::has_batch_at(&lane.door))?;
        let mut state =
            lane.door.try_enter_unless(threading, self.connection.veto().load(Acquire))?;
        // SAFETY: the state is from behind the door.
        unsafe { lane.queue(&mut state) }.try_hold(transmit, buffer)
    }

    /// See [`crate::transport::queue::recv::RecvQueue::try_post`].
    #[inline(always)]
    pub fn try_recv<const DGRAM: bool>(
        &self,
        threading: impl Threading,
        buffer: Buffer,
        context: usize,
    ) -> Option<Posted> {
        let lane = &self.receives;
        let mut state = lane.door.try_enter_unless(threading, held_chains())?;
        // SAFETY: the state is from behind the door.
        let status = unsafe { lane.queue(&mut state) }.try_post::<DGRAM>(buffer, context, 0)?;
        let posted = if status.is_ok() {
            Ok(())
        } else {
            std::hint::cold_path();
            // SAFETY: as above.
            Err((status, unsafe { lane.queue(&mut state) }.retract()))
        };
        // SAFETY: as above.
        unsafe { lane.door.leave(state) };
        Some(posted)
    }
}
