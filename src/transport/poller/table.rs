//! The work queues of a poller, and the way to each from its completions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::error::Result;
use crate::base::lock::Lock;
use crate::base::stable::{Shortcut, Stable};
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::ffi::verbs::qp::Srq;
use crate::transport::queue::recv::{Pool, RecvQueue, RecvSlot};
use crate::transport::queue::ring::Ring;
use crate::transport::queue::send::SendQueue;
use crate::transport::queue::{QueueIndex, WorkId};

/// A shared receive queue. Its QPs may be on many pollers, so it has a lock of its own.
pub struct SharedQueue {
    pub receives: Lock<RecvQueue<Pool>>,
    pub srq: Arc<Srq>,
}

#[derive(Default)]
#[repr(u8)]
pub enum Queue {
    Send(SendQueue),
    /// A connection's own receives.
    Recv(RecvQueue<Ring<RecvSlot>>),
    /// A datagram endpoint's own receives.
    Datagram(RecvQueue<Ring<RecvSlot>>),
    Shared(Arc<SharedQueue>),
    /// Before the QP exists, once it is gone, and for an owner that completes in software.
    #[default]
    Vacant,
}

/// A work queue, and what the poller's user keeps with it.
#[derive(Default)]
pub struct Row<O> {
    pub queue: Queue,
    pub owner: O,
}

#[derive(Default)]
pub struct Table<O> {
    rows: Vec<Stable<Row<O>>>,
    /// The lowest is used first, so that the table can shrink from its end.
    /// It has room for every row, and may also hold indices past their end.
    free: BinaryHeap<Reverse<QueueIndex>>,
    is_free: Vec<bool>,
    /// For each QP on a shared receive queue, the index that its `wr_id` cannot give.
    pub by_qp: FxHashMap<u32, QueueIndex>,
}

impl<O: Default> Table<O> {
    pub fn len(&self) -> QueueIndex {
        self.rows.len() as QueueIndex
    }

    /// Takes a row, which stays vacant until a queue is put there.
    pub fn add(&mut self, owner: O) -> Result<(QueueIndex, Shortcut<Row<O>>)> {
        let index = match self.free.pop() {
            Some(Reverse(index)) if index < self.len() => index,
            _ => {
                self.free.clear();
                self.free.try_reserve(self.rows.len() + 1)?;
                self.is_free.try_reserve(1)?;
                self.rows.try_reserve(1)?;
                self.is_free.push(false);
                self.rows.push(Stable::new(Row::default()));
                self.len() - 1
            }
        };
        self.is_free[index as usize] = false;
        let row = &mut self.rows[index as usize];
        row.owner = owner;
        Ok((index, row.shortcut()))
    }

    /// It takes no memory, so closing works when there is none.
    pub fn remove(&mut self, index: QueueIndex) {
        *self.rows[index as usize] = Row::default();
        self.is_free[index as usize] = true;
        self.free.push(Reverse(index));
        while self.is_free.pop_if(|is_free| *is_free).is_some() {
            self.rows.pop();
        }
        if self.rows.is_empty() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    pub fn get(&mut self, index: QueueIndex) -> Option<&mut Row<O>> {
        self.rows.get_mut(index as usize).map(|row| &mut **row)
    }

    /// The work queue that a completion is from, with its [`WorkId::INDIRECT`] mark.
    #[inline(always)]
    pub fn index_of(&self, wc: &Wc) -> Option<QueueIndex> {
        match WorkId(wc.wr_id).queue() {
            WorkId::SHARED => self.by_qp.get(&wc.qp_num).copied(),
            index => Some(index),
        }
    }

    /// The row that a completion is from, if it succeeded and is for the direct path.
    #[inline(always)]
    pub fn succeeded(&mut self, wc: &Wc, index: QueueIndex) -> Option<&mut Row<O>> {
        // Success is zero, so any other status puts the index out of range.
        const { assert!(sys::IBV_WC_SUCCESS == 0) };
        let index = u64::from(wc.status) << 32 | u64::from(index);
        self.rows.get_mut(usize::try_from(index).ok()?).map(|row| &mut **row)
    }
}
