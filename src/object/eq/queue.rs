//! The unread entries of an event queue, with room set aside for those that are still to come.
//!
//! Every connection has room set aside for its `FI_SHUTDOWN` all its life. So those have a list of
//! their own, whose entries are a fifth of the size, and serial numbers keep the two in order.

use std::num::NonZeroUsize;

use super::event::{Body, Event};
use super::list::List;
use crate::base::error::Result;

/// Numbers of entries.
#[derive(Clone, Copy)]
pub struct Room {
    pub shutdowns: u8,
    pub others: u8,
}

impl Room {
    pub const ONE: Self = Self { shutdowns: 0, others: 1 };
}

#[derive(Default)]
pub struct Queue {
    /// The address of each one's handle.
    shutdowns: List<NonZeroUsize>,
    others: List<Event>,
    last_serial: u64,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.shutdowns.first_serial().or(self.others.first_serial()).is_none()
    }

    fn shutdown_is_next(&self) -> bool {
        let other = self.others.first_serial().unwrap_or(u64::MAX);
        self.shutdowns.first_serial().is_some_and(|shutdown| shutdown < other)
    }

    /// Shows the oldest entry to `show`.
    pub fn front<T>(&mut self, show: impl FnOnce(&mut Event) -> T) -> Option<T> {
        match self.shutdown_is_next() {
            true => {
                Some(show(&mut Event { fid: self.shutdowns.front()?.get(), body: Body::Shutdown }))
            }
            false => self.others.front().map(show),
        }
    }

    pub fn pop(&mut self) {
        if self.shutdown_is_next() { self.shutdowns.pop() } else { self.others.pop() }
    }

    pub fn reserve(&mut self, room: Room) -> Result<()> {
        self.others.reserve(room.others.into())?;
        let reserved = self.shutdowns.reserve(room.shutdowns.into());
        reserved.inspect_err(|_| self.others.release(room.others.into()))
    }

    pub fn release(&mut self, room: Room) {
        self.shutdowns.release(room.shutdowns.into());
        self.others.release(room.others.into());
    }

    /// Takes the entry out of `room`, which was reserved, and gives its serial number.
    pub fn push(&mut self, room: &mut Room, fid: usize, body: Body) -> Option<u64> {
        self.last_serial += 1;
        match (NonZeroUsize::new(fid), body) {
            (Some(fid), Body::Shutdown) if room.shutdowns > 0 => {
                room.shutdowns -= 1;
                self.shutdowns.push(self.last_serial, fid);
            }
            (_, body) => {
                room.others = room.others.checked_sub(1)?;
                self.others.push(self.last_serial, Event { fid, body });
            }
        }
        Some(self.last_serial)
    }

    /// Drops an entry, unless it has been read.
    pub fn withdraw(&mut self, serial: u64) {
        self.shutdowns.withdraw(serial);
        self.others.withdraw(serial);
    }

    /// Takes out every entry of the passive endpoint `fid`, the oldest first.
    pub fn withdraw_all(&mut self, fid: usize, mut take: impl FnMut(Body)) {
        self.others.withdraw_where(|event| event.fid == fid, |event| take(event.body));
    }
}

#[test]
fn shutdowns_keep_their_place_among_the_other_entries() {
    let (mut queue, mut room) = (Queue::default(), Room { shutdowns: 3, others: 2 });
    queue.reserve(room).unwrap();
    let serials = [1, 2, 3, 4, 5, 6].map(|fid| {
        let body = if fid % 2 == 1 { Body::Shutdown } else { Body::Complete { kind: 0 } };
        queue.push(&mut room, fid, body)
    });
    assert_eq!(serials[5], None, "there was no room for it");
    queue.withdraw(serials[2].unwrap());
    let read = || {
        let event = queue.front(|event| (event.fid, matches!(event.body, Body::Shutdown)));
        queue.pop();
        event
    };
    assert!(std::iter::from_fn(read).eq([(1, true), (2, false), (4, false), (5, true)]));
}
