//! Receives that wait for a message.

use std::collections::TryReserveError;

use super::rings::{Buckets, Rings, doubled, extend_to};
use super::{ANY_SOURCE, Selector, Source};

#[derive(Default)]
struct Node<R> {
    selector: Selector,
    /// Its place in the order of posting, or the next free node.
    order: u64,
    receive: R,
}

/// A receive is in the bucket of its tag and source, or else in one list of masked receives. Each
/// list is in the order of posting, so the match is the earliest of three first matches.
pub struct Posted<R> {
    nodes: Vec<Node<R>>,
    lists: Rings,
    buckets: Buckets,
    free: usize,
    posts: u64,
    /// Some receive has named a source or had no bucket, so one list is not all there is to search.
    varied: bool,
}

impl<R: Copy + Default> Posted<R> {
    pub(super) fn new() -> Self {
        let (nodes, lists, buckets) = (Vec::new(), Rings::default(), Buckets::new(0, u64::MAX));
        Self { nodes, lists, buckets, free: 0, posts: 0, varied: false }
    }

    fn masked(&self) -> usize {
        self.nodes.len() + self.buckets.count()
    }

    #[inline(always)]
    fn link(&mut self, index: usize, selector: Selector) {
        let hashed = selector.ignore & self.buckets.hashed == 0;
        let head =
            if hashed { self.buckets.head(selector.tag, selector.source) } else { self.masked() };
        if !hashed || selector.source != ANY_SOURCE {
            self.varied = true;
        }
        self.lists.push(head, index);
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.free < self.nodes.len()
    }

    /// Makes room for one receive.
    pub fn reserve(&mut self) -> Result<(), TryReserveError> {
        if self.has_room() {
            Ok(())
        } else {
            self.rebuild(doubled(self.nodes.len()), self.buckets.hashed)
        }
    }

    /// There must be room.
    #[inline(always)]
    pub fn push(&mut self, selector: Selector, receive: R) {
        let index = self.free;
        let Some(node) = self.nodes.get_mut(index) else { return };
        self.free = node.order as usize;
        *node = Node { selector, order: self.posts, receive };
        self.posts += 1;
        self.link(index, selector);
    }

    /// The earliest receive that takes a message, with its index.
    #[inline(always)]
    pub fn find(&self, tag: u64, source: Source) -> Option<(usize, &R)> {
        let takes = |node: &Node<R>| node.selector.matches(tag, source);
        let mut found = self.lists.find(self.buckets.head(tag, ANY_SOURCE), &self.nodes, takes);
        if self.varied {
            for head in [self.buckets.head(tag, source), self.masked()] {
                if let Some(other) = self.lists.find(head, &self.nodes, takes)
                    && found.is_none_or(|found| other.1.order < found.1.order)
                {
                    found = Some(other);
                }
            }
        }
        found.map(|(index, node)| (index, &node.receive))
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> R {
        self.nodes[index].receive
    }

    #[inline(always)]
    pub fn remove(&mut self, index: usize) {
        self.nodes[index].order = std::mem::replace(&mut self.free, index) as u64;
        self.lists.remove(index);
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        let items = self.nodes.len();
        (items..=self.masked()).flat_map(move |head| self.lists.iter(head, items))
    }

    /// The earliest receive that `wanted` picks. This visits them all.
    pub fn search(&self, wanted: impl Fn(&R) -> bool) -> Option<usize> {
        let picked = self.indices().filter(|&index| wanted(&self.nodes[index].receive));
        picked.min_by_key(|&index| self.nodes[index].order)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Source, R)> {
        self.indices().map(|index| (self.nodes[index].selector.source, self.get(index)))
    }

    /// Removes every receive, and returns them.
    pub fn take_all(&mut self) -> Self {
        std::mem::replace(self, Self::new())
    }

    pub(super) fn rehash(&mut self, hashed: u64) -> Result<(), TryReserveError> {
        self.rebuild(self.nodes.len(), hashed)
    }

    #[cold]
    fn rebuild(&mut self, items: usize, hashed: u64) -> Result<(), TryReserveError> {
        let mut waiting = Vec::new();
        waiting.try_reserve_exact(self.nodes.len())?;
        waiting.extend(self.indices());
        waiting.sort_unstable_by_key(|&index| self.nodes[index].order);
        let buckets = Buckets::new(items, hashed);
        let lists = Rings::new(items, buckets.count() + 1)?;
        // The free list ends at the old length, which is where the new nodes carry it on.
        extend_to(&mut self.nodes, items, |at| Node { order: at as u64 + 1, ..Node::default() })?;
        (self.lists, self.buckets) = (lists, buckets);
        waiting.into_iter().for_each(|index| self.link(index, self.nodes[index].selector));
        Ok(())
    }
}
