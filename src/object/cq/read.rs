//! Reading a CQ, in three tiers. Each hands what it cannot do to the next, in order:
//!
//! 1. one poll, and entries for all but shared receives and remote CQ data;
//! 2. any number of polls, and entries for every plain success;
//! 3. the backlog.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Cq;
use super::direct::Delivered;
use super::output::Output;
use super::state::State;
use crate::base::error::{Error, Result};
use crate::base::lock::{Guard, Level, Threading};
use crate::base::log::refuse;
use crate::transport::poller::{Direct, Poller};

/// How far [`Cq::try_read`] got.
pub enum Begun<'a, M: Threading> {
    /// It did not poll, and the read is up to [`Cq::read`].
    Declined,
    Several(Several<'a, M>),
    Done(Attempt),
}

/// What came of the first tier's poll.
pub enum Attempt {
    Read(usize),
    Empty,
    /// It polled and has `written` entries, and [`Cq::read`] should go on for `left` more. There is
    /// always room for them, which spares the first tier from keeping the number that was asked for.
    Unfinished {
        written: usize,
        left: usize,
    },
    /// It polled, and has no entry and nothing left. [`Cq::read`] should try for one.
    Fruitless,
}

/// A poll that found several completions, with the CQ still entered.
#[repr(C)]
pub struct Several<'a, M: Threading> {
    state: Guard<'a, State, M>,
    pub count: usize,
}

impl<M: Threading> Several<'_, M> {
    /// The rest of the first tier, which takes more registers than one completion does.
    #[inline(always)]
    pub fn deliver(mut self, out: &mut impl Output) -> Attempt {
        let Poller { batch, table, .. } = &mut self.state.poller;
        let (written, left) = table.deliver_all(batch.get(..self.count).unwrap_or_default(), out);
        if left > 0 {
            self.state.poller.leave(self.count - left..self.count);
            return Attempt::Unfinished { written, left };
        }
        if written > 0 { Attempt::Read(written) } else { Attempt::Fruitless }
    }
}

impl Cq {
    /// The first tier. It cannot panic.
    #[inline(always)]
    pub fn try_read<O: Output, M: Threading>(&self, threading: M, out: &mut O) -> Begun<'_, M> {
        let Some(mut state) = self.state.try_enter(threading) else {
            return Begun::Declined;
        };
        let State { poller, idle, parked, .. } = &mut *state;
        let Poller { direct, device, batch, table, .. } = poller;
        let asked = out.room();
        if asked.wrapping_sub(1) >= *direct as usize {
            return Begun::Declined;
        }
        let polled =
            out.parked_during(parked, || device.fill(batch.get_mut(..asked).unwrap_or_default()));
        if polled != 1 {
            std::hint::cold_path();
            if polled == 0 {
                *idle = idle.wrapping_add(1);
                return Begun::Done(if *idle != 0 { Attempt::Empty } else { Attempt::Fruitless });
            }
            std::hint::cold_path();
            return match polled {
                ..0 => Begun::Done(Attempt::Fruitless),
                count => Begun::Several(Several { state, count: count as usize }),
            };
        }
        Begun::Done(match table.deliver_one(&batch[0], out) {
            Some(Delivered::Entry) => Attempt::Read(1),
            Some(Delivered::Nothing) => Attempt::Fruitless,
            None => {
                std::hint::cold_path();
                poller.leave(0..1);
                Attempt::Unfinished { written: 0, left: 1 }
            }
        })
    }

    /// Drives the endpoints that complete in software, and reads from the second tier on.
    #[inline(always)]
    pub fn read(&self, threading: impl Threading, mut out: impl Output) -> Result<usize> {
        self.driven.progress(threading);
        let state = &mut *self.state.enter(threading);
        if state.poller.devices.len() > 0 {
            return self.read_devices(threading, state, out);
        }
        let read = self.hand_over(state, &mut out);
        self.only_driven.store(state.backlog.is_empty(), Relaxed);
        read
    }

    /// The second tier.
    #[inline(never)]
    fn read_devices(
        &self,
        threading: impl Threading,
        state: &mut State,
        mut out: impl Output,
    ) -> Result<usize> {
        // If the first tier has only just polled, what it left is enough.
        let mut dry = !state.poller.unsettled.is_empty();
        loop {
            let Poller { unsettled, batch, table, .. } = &mut state.poller;
            let Range { start, end } = *unsettled;
            // Entries that software wrote since the poll come first.
            let room = if state.backlog.is_empty() { out.room() } else { 0 };
            let batch = &batch[start..end.min(start.saturating_add(room))];
            let stuck =
                batch.iter().position(|wc| table.deliver(threading, wc, &mut out).is_none());
            unsettled.start += stuck.unwrap_or(batch.len());
            if stuck.is_some() {
                return self.read_backlog(threading.level(), state, out);
            }
            if state.poller.direct == Direct::Closed {
                state.refresh();
            }
            if out.written() > 0 && (dry || out.room() == 0) {
                return Ok(out.written());
            }
            let Poller { direct, device, batch, unsettled, .. } = &mut state.poller;
            let asked = out.room().min(*direct as usize);
            let device = Some(device).filter(|_| asked > 0);
            match device.map(|device| device.poll(&mut batch[..asked]).map(<[_]>::len)) {
                Some(Ok(0)) if out.written() == 0 => {
                    state.tick(threading.level(), &self.domain.monitor);
                    return Err(Error::AGAIN);
                }
                Some(Ok(polled)) => (*unsettled, dry) = (0..polled, polled < asked),
                Some(Err(_)) | None => return self.read_backlog(threading.level(), state, out),
            }
        }
    }

    /// The third tier.
    #[inline(never)]
    fn read_backlog(
        &self,
        threading: Level,
        state: &mut State,
        mut out: impl Output,
    ) -> Result<usize> {
        let monitor = &self.domain.monitor;
        // A read of no entries is how programs ask for progress alone.
        let enough = if out.room() + out.written() == 0 { usize::MAX } else { out.room() };
        let polled = state.collect(threading, enough);
        if state.backlog.is_empty() {
            match polled {
                Ok(()) => state.tick(threading, monitor),
                Err(_) => monitor.read(),
            }
            state.check_device(threading, monitor);
        }
        let read = self.hand_over(state, &mut out);
        state.refresh();
        match (read, polled) {
            (Err(Error::AGAIN), Err(error)) => {
                Err(refuse!(FI_LOG_CQ, error, "the device failed to poll a CQ"))
            }
            _ => read,
        }
    }

    #[inline(always)]
    fn hand_over(&self, state: &mut State, out: &mut impl Output) -> Result<usize> {
        let error_is_next = state.backlog.hand_over(&mut state.poller.table, out);
        if self.congested.load(Relaxed) {
            self.congested.store(!state.backlog.admits(), Relaxed);
        }
        match out.written() {
            0 if error_is_next => Err(Error::AVAIL),
            0 if state.backlog.is_empty() => Err(Error::AGAIN),
            written => Ok(written),
        }
    }
}
