//! The work queues of a poller, and the way to each from its completions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::by_qp::ByQp;
use crate::base::alloc::sparing_growth;
use crate::base::error::Result;
use crate::base::lock::Lock;
use crate::base::stable::Stable;
use crate::ffi::verbs::cq::Wc;
use crate::ffi::verbs::qp::Srq;
use crate::transport::queue::recv::{OwnReceives, Pool, RecvQueue};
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
    Send(Stable<SendQueue>),
    /// A connection's own receives.
    Recv(Stable<OwnReceives>),
    /// A datagram endpoint's own receives.
    Datagram(Stable<OwnReceives>),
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
    rows: Vec<Row<O>>,
    /// The lowest is used first, so that the table can shrink from its end.
    /// It has room for every row, and may also hold indices past their end.
    free: BinaryHeap<Reverse<QueueIndex>>,
    is_free: Vec<bool>,
    pub by_qp: ByQp,
}

impl<O: Default> Table<O> {
    pub fn len(&self) -> QueueIndex {
        self.rows.len() as QueueIndex
    }

    /// Takes a row, which stays vacant until a queue is put there.
    pub fn add(&mut self, owner: O) -> Result<QueueIndex> {
        let index = match self.free.pop() {
            Some(Reverse(index)) if index < self.len() => index,
            _ => {
                self.free.clear();
                let capacity = sparing_growth(self.rows.capacity(), self.rows.len() + 1);
                self.free.try_reserve_exact(capacity)?;
                self.is_free.try_reserve(1)?;
                self.rows.try_reserve_exact(capacity - self.rows.len())?;
                self.is_free.push(false);
                self.rows.push(Row::default());
                self.len() - 1
            }
        };
        self.is_free[index as usize] = false;
        self[index].owner = owner;
        Ok(index)
    }

    /// It takes no memory, so closing works when there is none.
    pub fn remove(&mut self, index: QueueIndex) {
        self[index] = Row::default();
        self.is_free[index as usize] = true;
        self.free.push(Reverse(index));
        while self.is_free.pop_if(|is_free| *is_free).is_some() {
            self.rows.pop();
        }
        if self.rows.is_empty() {
            *self = Self::default();
        } else if self.rows.len() < self.rows.capacity() / 4 {
            self.rows.shrink_to(2 * self.rows.len());
        }
    }

    #[inline(always)]
    pub fn get(&mut self, index: QueueIndex) -> Option<&mut Row<O>> {
        self.rows.get_mut(index as usize)
    }

    /// The work queue that a completion is from, with its [`WorkId::INDIRECT`] mark.
    #[inline(always)]
    pub fn index_of(&mut self, wc: &Wc) -> Option<QueueIndex> {
        match *WorkId::parts_of(wc).0 {
            WorkId::SHARED => self.by_qp.get(wc.qp_num),
            index => Some(index),
        }
    }

    /// The row that a completion is from, if it succeeded and is for the direct path.
    #[inline(always)]
    pub fn succeeded(&mut self, wc: &Wc, index: QueueIndex) -> Option<&mut Row<O>> {
        self.rows.get_mut(usize::try_from(WorkId::unless_failed(wc, index)).ok()?)
    }
}

impl<O> Index<QueueIndex> for Table<O> {
    type Output = Row<O>;

    fn index(&self, index: QueueIndex) -> &Row<O> {
        &self.rows[index as usize]
    }
}

impl<O> IndexMut<QueueIndex> for Table<O> {
    fn index_mut(&mut self, index: QueueIndex) -> &mut Row<O> {
        &mut self.rows[index as usize]
    }
}
