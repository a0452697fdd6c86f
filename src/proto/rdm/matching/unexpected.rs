//! Messages that wait for a receive.

use std::collections::TryReserveError;

use super::rings::{Buckets, Rings, doubled, extend_to};
use super::{ANY_SOURCE, Selector, Source};

#[derive(Default)]
struct Node<M> {
    tag: u64,
    source: Source,
    /// Its place in the order of arrival, or the next free node.
    order: u64,
    message: M,
}

/// The lists that only masked and directed receives need, and that wait for the first of them.
struct Extras {
    arrivals: Rings,
    by_source: Rings,
}

/// A message is in the bucket of its tag, and perhaps in the list of all and the bucket of its tag and
/// source. Each is in the order of arrival. Its index stays the same until it is released, and its
/// node keeps the `M`, so that the next message can reuse whatever that has allocated.
pub struct Unexpected<M> {
    nodes: Vec<Node<M>>,
    by_tag: Rings,
    extras: Option<Extras>,
    buckets: Buckets,
    free: usize,
    /// Both wrap. They are equal when no message is queued.
    pushes: u64,
    claims: u64,
}

impl<M: Default> Unexpected<M> {
    pub(super) fn new() -> Self {
        let (nodes, by_tag, buckets) = (Vec::new(), Rings::default(), Buckets::new(0, u64::MAX));
        Self { nodes, by_tag, extras: None, buckets, free: 0, pushes: 0, claims: 0 }
    }

    /// Makes room for one message.
    pub fn reserve(&mut self) -> Result<(), TryReserveError> {
        if self.free < self.nodes.len() {
            return Ok(());
        }
        self.rebuild(doubled(self.nodes.len()), self.buckets.hashed, self.extras.is_some())
    }

    /// Queues the message that `fill` writes over an old one, and returns its index. `None` if there
    /// is no room, or if `fill` gives that.
    #[inline(always)]
    pub fn push(
        &mut self,
        tag: u64,
        source: Source,
        fill: impl FnOnce(&mut M) -> Option<()>,
    ) -> Option<usize> {
        let index = self.free;
        let node = self.nodes.get_mut(index)?;
        fill(&mut node.message)?;
        self.free = std::mem::replace(&mut node.order, self.pushes) as usize;
        (node.tag, node.source) = (tag, source);
        self.pushes = self.pushes.wrapping_add(1);
        self.link(index, tag, source);
        Some(index)
    }

    #[inline(always)]
    fn link(&mut self, index: usize, tag: u64, source: Source) {
        self.by_tag.push(self.buckets.head(tag, ANY_SOURCE), index);
        if let Some(Extras { arrivals, by_source }) = &mut self.extras {
            std::hint::cold_path();
            arrivals.push(self.nodes.len(), index);
            by_source.push(self.buckets.head(tag, source), index);
        }
    }

    /// Whether [`Self::find`] has the list that suits a selector.
    #[inline(always)]
    pub(super) fn serves(&self, Selector { ignore, source, .. }: Selector) -> bool {
        ignore & self.buckets.hashed == 0 && source == ANY_SOURCE || self.extras.is_some()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pushes == self.claims
    }

    /// The earliest message that a receive takes: its index, its source and itself. The matcher must
    /// have learnt the selector.
    #[inline(always)]
    pub fn find(&self, selector: Selector) -> Option<(usize, Source, &M)> {
        let Selector { tag, ignore, source } = selector;
        let (lists, head) = match &self.extras {
            Some(extras) if ignore & self.buckets.hashed != 0 => {
                (&extras.arrivals, self.nodes.len())
            }
            Some(extras) if source != ANY_SOURCE => {
                (&extras.by_source, self.buckets.head(tag, source))
            }
            _ => (&self.by_tag, self.buckets.head(tag, ANY_SOURCE)),
        };
        let (index, node) =
            lists.find(head, &self.nodes, |node| selector.matches(node.tag, node.source))?;
        Some((index, node.source, &node.message))
    }

    pub fn get(&mut self, index: usize) -> (Source, &mut M) {
        let node = &mut self.nodes[index];
        (node.source, &mut node.message)
    }

    /// Takes a message out of the queue, so that no receive finds it.
    #[inline(always)]
    pub fn claim(&mut self, index: usize) {
        self.claims = self.claims.wrapping_add(1);
        self.by_tag.remove(index);
        if let Some(Extras { arrivals, by_source }) = &mut self.extras {
            std::hint::cold_path();
            arrivals.remove(index);
            by_source.remove(index);
        }
    }

    /// Frees the node of a claimed message.
    #[inline(always)]
    pub fn release(&mut self, index: usize) {
        let Some(node) = self.nodes.get_mut(index) else { return };
        (node.source, node.order) = (ANY_SOURCE, std::mem::replace(&mut self.free, index) as u64);
    }

    /// The source of each message, claimed or not.
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.nodes.iter().map(|node| node.source).filter(|&source| source != ANY_SOURCE)
    }

    #[inline(always)]
    pub(super) fn hashed(&self) -> u64 {
        self.buckets.hashed
    }

    pub(super) fn rehash(&mut self, hashed: u64, extras: bool) -> Result<(), TryReserveError> {
        self.rebuild(self.nodes.len(), hashed, extras || self.extras.is_some())
    }

    #[cold]
    fn rebuild(&mut self, items: usize, hashed: u64, extras: bool) -> Result<(), TryReserveError> {
        let (before, mut waiting) = (self.nodes.len(), Vec::new());
        waiting.try_reserve_exact(before)?;
        waiting.extend(
            (before..before + self.buckets.count()).flat_map(|head| self.by_tag.iter(head, before)),
        );
        waiting.sort_unstable_by_key(|&index| self.nodes[index].order);
        let buckets = Buckets::new(items, hashed);
        let (by_tag, rings) =
            (Rings::new(items, buckets.count())?, |heads| Rings::new(items, heads));
        let extras = if extras {
            Some(Extras { arrivals: rings(1)?, by_source: rings(buckets.count())? })
        } else {
            None
        };
        // The free list ends at the old length, which is where the new nodes carry it on.
        extend_to(&mut self.nodes, items, |at| Node {
            source: ANY_SOURCE,
            order: at as u64 + 1,
            ..Node::default()
        })?;
        (self.by_tag, self.extras, self.buckets) = (by_tag, extras, buckets);
        for index in waiting {
            self.link(index, self.nodes[index].tag, self.nodes[index].source);
        }
        Ok(())
    }
}
