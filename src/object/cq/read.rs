//! Reading a CQ, in three tiers. Each hands what it cannot do to the next, in order:
//!
//! 1. one poll, and entries for all but shared receives and remote CQ data;
//! 2. any number of polls, and entries for every plain success;
//! 3. the backlog.

use std::ops::Range;

use super::Cq;
use super::entry::Output;
use super::state::{BATCH, State};
use crate::base::error::{Error, Result};
use crate::base::lock::Threading;
use crate::base::log::refuse;

/// What came of the first tier.
pub enum Attempt {
    Read(usize),
    Empty,
    /// It did not poll, and the read is up to [`Cq::read`].
    Declined,
    /// It polled, and [`Cq::read`] should go on for so many more entries. There is always room for
    /// them, which spares the first tier from keeping the number that was asked for.
    Unfinished(usize),
}

impl Cq {
    /// The first tier. It cannot panic.
    #[inline(always)]
    pub fn try_read(&self, threading: impl Threading, out: &mut impl Output) -> Attempt {
        let asked = out.room();
        if asked.wrapping_sub(1) >= BATCH {
            return Attempt::Declined;
        }
        let Some(mut state) = self.state.try_enter(threading) else { return Attempt::Declined };
        let State { direct: Some(device), batch, table, idle, .. } = &mut *state else {
            return Attempt::Declined;
        };
        let first = batch.as_ptr().addr();
        match device.poll(&mut batch[..asked]) {
            Ok([]) => {
                *idle = idle.wrapping_add(1);
                if *idle != 0 {
                    return Attempt::Empty;
                }
            }
            Ok(mut rest) => {
                while let [wc, later @ ..] = rest {
                    if table.deliver_simply(threading, wc, out).is_none() {
                        std::hint::cold_path();
                        let start = (rest.as_ptr().addr() - first) / size_of_val(wc);
                        let left = rest.len();
                        state.leave(start..start + left);
                        return Attempt::Unfinished(left);
                    }
                    rest = later;
                }
            }
            Err(_) => {}
        }
        match out.written() {
            0 => Attempt::Unfinished(1),
            written => Attempt::Read(written),
        }
    }

    /// Reads from the second tier on.
    pub fn read(&self, threading: impl Threading, mut out: impl Output) -> Result<usize> {
        let state = &mut *self.state.enter(threading);
        // If the first tier has only just polled, what it left is enough.
        let mut dry = !state.unsettled.is_empty();
        loop {
            let Range { start, end } = state.unsettled;
            let batch = &state.batch[start..end.min(start.saturating_add(out.room()))];
            let stuck =
                batch.iter().position(|wc| state.table.deliver(threading, wc, &mut out).is_none());
            state.unsettled.start += stuck.unwrap_or(batch.len());
            if stuck.is_some() {
                return self.read_backlog(state, out);
            }
            if state.direct.is_none() {
                state.refresh();
            }
            if out.written() > 0 && (dry || out.room() == 0) {
                return Ok(out.written());
            }
            let asked = out.room().min(BATCH);
            let device = state.direct.as_ref().filter(|_| asked > 0);
            match device.map(|device| device.poll(&mut state.batch[..asked]).map(<[_]>::len)) {
                Some(Ok(0)) if out.written() == 0 => {
                    state.tick(&self.domain.monitor);
                    return Err(Error::AGAIN);
                }
                Some(Ok(polled)) => (state.unsettled, dry) = (0..polled, polled < asked),
                Some(Err(_)) | None => return self.read_backlog(state, out),
            }
        }
    }

    /// The third tier.
    #[inline(never)]
    fn read_backlog(&self, state: &mut State, mut out: impl Output) -> Result<usize> {
        state.ring_all_doorbells();
        // A read of no entries is how programs ask for progress alone.
        let polled =
            state.collect(if out.room() + out.written() == 0 { usize::MAX } else { out.room() });
        if state.backlog.len() == 0 {
            match polled {
                Ok(()) => state.tick(&self.domain.monitor),
                Err(_) => self.domain.monitor.read(),
            }
            state.check_device(&self.domain.monitor);
        }
        let error_is_next = state.backlog.hand_over(&state.table, &mut out);
        state.refresh();
        match (out.written(), polled) {
            (0, _) if error_is_next => Err(Error::AVAIL),
            (0, _) if state.backlog.len() > 0 => Ok(0),
            (0, Ok(())) => Err(Error::AGAIN),
            (0, Err(error)) => Err(refuse!(FI_LOG_CQ, error, "the device failed to poll a CQ")),
            (written, _) => Ok(written),
        }
    }
}
