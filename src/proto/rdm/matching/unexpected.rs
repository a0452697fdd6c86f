//! Messages that wait for a receive.

use std::collections::TryReserveError;

use super::rings::{Buckets, Rings, doubled, extend_to};
use super::{ANY_SOURCE, Selector, Source};

#[derive(Default)]
struct Node<M> {
    tag: u64,
    source: Source,
    next_free: u32,
    message: M,
}

/// A message is in three lists, each in the order of arrival: that of all, the bucket of its tag,
/// and the bucket of its tag and source. Its index stays the same until it is released, and its
/// node keeps the `M`, so that the next message can reuse whatever that has allocated.
pub struct Unexpected<M> {
    nodes: Vec<Node<M>>,
    arrivals: Rings,
    by_tag: Rings,
    /// Only an endpoint with directed receives pays for it.
    by_source: Option<Rings>,
    buckets: Buckets,
    free: usize,
    queued: usize,
}

impl<M: Default> Unexpected<M> {
    pub(super) fn new(directed: bool) -> Self {
        Self {
            nodes: Vec::new(),
            arrivals: Rings::default(),
            by_tag: Rings::default(),
            by_source: directed.then(Rings::default),
            buckets: Buckets::new(0, u64::MAX),
            free: 0,
            queued: 0,
        }
    }

    /// The place of the next message, to fill before [`Self::push`].
    #[inline(always)]
    pub fn vacancy(&mut self) -> Result<&mut M, TryReserveError> {
        if self.free >= self.nodes.len() {
            self.rebuild(doubled(self.nodes.len()), self.buckets.hashed)?;
        }
        Ok(&mut self.nodes[self.free].message)
    }

    /// Queues the message in the vacancy, and returns its index.
    #[inline(always)]
    pub fn push(&mut self, tag: u64, source: Source) -> usize {
        let index = self.free;
        let node = &mut self.nodes[index];
        (node.tag, node.source, self.free) = (tag, source, node.next_free as usize);
        self.queued += 1;
        self.link(index, tag, source);
        index
    }

    #[inline(always)]
    fn link(&mut self, index: usize, tag: u64, source: Source) {
        self.arrivals.push(self.nodes.len(), index);
        self.by_tag.push(self.buckets.head(tag, ANY_SOURCE), index);
        if let Some(by_source) = &mut self.by_source {
            by_source.push(self.buckets.head(tag, source), index);
        }
    }

    /// The earliest message that a receive takes.
    #[inline(always)]
    pub fn find(&self, selector: Selector) -> Option<usize> {
        let (Selector { tag, ignore, source }, items) = (selector, self.nodes.len());
        if self.queued == 0 {
            return None;
        }
        let (lists, head) = match &self.by_source {
            _ if ignore & self.buckets.hashed != 0 => (&self.arrivals, items),
            Some(lists) if source != ANY_SOURCE => (lists, self.buckets.head(tag, source)),
            _ => (&self.by_tag, self.buckets.head(tag, ANY_SOURCE)),
        };
        lists
            .find(head, &self.nodes, |node| selector.matches(node.tag, node.source))
            .map(|found| found.0)
    }

    pub fn get(&mut self, index: usize) -> (Source, &mut M) {
        let node = &mut self.nodes[index];
        (node.source, &mut node.message)
    }

    #[inline(always)]
    pub fn peek(&self, index: usize) -> Option<(Source, &M)> {
        self.nodes.get(index).map(|node| (node.source, &node.message))
    }

    /// Takes a message out of the queue, so that no receive finds it.
    #[inline(always)]
    pub fn claim(&mut self, index: usize) {
        self.queued = self.queued.wrapping_sub(1);
        self.arrivals.remove(index);
        self.by_tag.remove(index);
        if let Some(by_source) = &mut self.by_source {
            by_source.remove(index);
        }
    }

    /// Frees the node of a claimed message.
    #[inline(always)]
    pub fn release(&mut self, index: usize) {
        let Some(node) = self.nodes.get_mut(index) else { return };
        (node.source, node.next_free) = (ANY_SOURCE, self.free as u32);
        self.free = index;
    }

    /// The source of each message, claimed or not.
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.nodes.iter().map(|node| node.source).filter(|&source| source != ANY_SOURCE)
    }

    #[inline(always)]
    pub(super) fn hashed(&self) -> u64 {
        self.buckets.hashed
    }

    pub(super) fn rehash(&mut self, hashed: u64) -> Result<(), TryReserveError> {
        self.rebuild(self.nodes.len(), hashed)
    }

    #[cold]
    fn rebuild(&mut self, items: usize, hashed: u64) -> Result<(), TryReserveError> {
        let (before, buckets) = (self.nodes.len(), Buckets::new(items, hashed));
        let (arrivals, by_tag) = (Rings::new(items, 1)?, Rings::new(items, buckets.count())?);
        let by_source = self.by_source.as_ref().map(|_| Rings::new(items, buckets.count()));
        let by_source = by_source.transpose()?;
        // The free list ends at the old length, which is where the new nodes carry it on.
        let node = |at| Node { source: ANY_SOURCE, next_free: at as u32 + 1, ..Node::default() };
        extend_to(&mut self.nodes, items, node)?;
        let old = std::mem::replace(&mut self.arrivals, arrivals);
        (self.by_tag, self.by_source, self.buckets) = (by_tag, by_source, buckets);
        for index in old.iter(before, before) {
            self.link(index, self.nodes[index].tag, self.nodes[index].source);
        }
        Ok(())
    }
}
