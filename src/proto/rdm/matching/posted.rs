//! Receives that wait for a message.

use std::collections::TryReserveError;

use super::rings::{Buckets, doubled, extend_to};
use super::{ANY_SOURCE, Selector, Source};

/// No node has this index, so the bounds check of a node is also the test for a list's end.
const END: u32 = u32::MAX;
/// The order of a node that holds no receive.
const FREE: u64 = u64::MAX;

#[derive(Default)]
struct Node<R> {
    selector: Selector,
    /// The next in its list, or the next free node.
    next: u32,
    order: u64,
    receive: R,
}

#[derive(Clone, Copy)]
struct List {
    first: u32,
    /// It means nothing while the list is empty.
    last: u32,
}

impl<R> Node<R> {
    /// Puts it, the node at `index`, on the free list, and gives what followed it in its own.
    #[inline(always)]
    fn free(&mut self, index: u32, free: &mut u32) -> u32 {
        self.order = FREE;
        std::mem::replace(&mut self.next, std::mem::replace(free, index))
    }
}

impl List {
    /// Joins the neighbours of a node that has left.
    #[inline(always)]
    fn close_gap<R>(&mut self, nodes: &mut [Node<R>], previous: u32, next: u32) -> Option<()> {
        if previous == END {
            self.first = next;
        } else {
            std::hint::cold_path();
            nodes.get_mut(previous as usize)?.next = next;
            self.last = if next == END { previous } else { self.last };
        }
        Some(())
    }
}

/// Where a receive is. It holds until the next change.
#[derive(Clone, Copy)]
pub struct Place {
    list: usize,
    previous: u32,
    index: u32,
}

/// A receive is in the bucket of its tag and source, or else in one list of masked receives. Each
/// list is in the order of posting, so the match is the earliest of three first matches.
///
/// Nothing that the fast paths call can panic, since they run without a guard.
pub struct Posted<R> {
    nodes: Vec<Node<R>>,
    /// The buckets, then the masked receives.
    lists: Vec<List>,
    buckets: Buckets,
    free: u32,
    posts: u64,
    /// The node that [`Self::search`] last found.
    searched: usize,
    /// Some receive has named a source or had no bucket, so one list is not all there is to search.
    varied: bool,
}

impl<R: Copy + Default> Posted<R> {
    pub(super) fn new(hashed: u64) -> Self {
        let (nodes, lists, buckets) = (Vec::new(), Vec::new(), Buckets::new(0, hashed));
        Self { nodes, lists, buckets, free: 0, posts: 0, searched: 0, varied: false }
    }

    /// Makes room for one receive.
    pub fn reserve(&mut self) -> Result<(), TryReserveError> {
        if (self.free as usize) < self.nodes.len() {
            return Ok(());
        }
        self.rebuild(doubled(self.nodes.len()), self.buckets.hashed)
    }

    /// `None` if there is no room.
    #[inline(always)]
    pub fn push(&mut self, selector: Selector, receive: R) -> Option<()> {
        let index = self.free;
        let node = self.nodes.get_mut(index as usize)?;
        self.free = node.next;
        *node = Node { selector, next: END, order: self.posts, receive };
        self.posts = self.posts.wrapping_add(1);
        self.link(index, selector);
        Some(())
    }

    #[inline(always)]
    fn link(&mut self, index: u32, Selector { tag, ignore, source }: Selector) -> Option<()> {
        let mut list = self.buckets.of(tag, source);
        if ignore & self.buckets.hashed != 0 {
            std::hint::cold_path();
            (list, self.varied) = (self.buckets.count(), true);
        } else if source != ANY_SOURCE {
            self.varied = true;
        }
        let list = self.lists.get_mut(list)?;
        let last = std::mem::replace(&mut list.last, index);
        *if list.first == END {
            &mut list.first
        } else {
            &mut self.nodes.get_mut(last as usize)?.next
        } = index;
        Some(())
    }

    /// The first node of a list that `wanted` picks.
    #[inline(always)]
    fn first(&self, list: usize, wanted: impl Fn(&Node<R>) -> bool) -> Option<(Place, &Node<R>)> {
        let (mut previous, mut index) = (END, self.lists.get(list)?.first);
        loop {
            let node = self.nodes.get(index as usize)?;
            if wanted(node) {
                return Some((Place { list, previous, index }, node));
            }
            (previous, index) = (index, node.next);
        }
    }

    /// Whether every receive so far has been for any source, and has had a bucket.
    #[inline(always)]
    pub fn is_undirected(&self) -> bool {
        !self.varied
    }

    /// Offers `take` the earliest receive for a message, if there is one, and removes it unless that
    /// declines with `None`. `UNDIRECTED` is a promise that [`Self::is_undirected`].
    #[inline(always)]
    pub fn offer<const UNDIRECTED: bool, T>(
        &mut self,
        tag: u64,
        source: Source,
        take: impl FnOnce(&R) -> Option<T>,
    ) -> Option<Option<T>> {
        if !UNDIRECTED {
            let Some((place, receive)) = self.find(tag, source) else { return Some(None) };
            let taken = take(receive)?;
            self.remove(place);
            return Some(Some(taken));
        }
        // This is `find` and `remove` in one, which spares looking the list and the node up twice.
        let Some(list) = self.lists.get_mut(self.buckets.of(tag, ANY_SOURCE)) else {
            return Some(None);
        };
        let (mut previous, mut index) = (END, list.first);
        let node = loop {
            let Some(node) = self.nodes.get_mut(index as usize) else { return Some(None) };
            if node.selector.matches_tag(tag) {
                break node;
            }
            std::hint::cold_path();
            (previous, index) = (index, node.next);
        };
        let taken = take(&node.receive)?;
        let next = node.free(index, &mut self.free);
        list.close_gap(&mut self.nodes, previous, next);
        Some(Some(taken))
    }

    /// The earliest receive that takes a message.
    #[inline(always)]
    pub fn find(&self, tag: u64, source: Source) -> Option<(Place, &R)> {
        if self.is_undirected() {
            let found =
                self.first(self.buckets.of(tag, ANY_SOURCE), |node| node.selector.matches_tag(tag));
            return found.map(|(place, node)| (place, &node.receive));
        }
        let mut found: Option<(Place, &Node<R>)> = None;
        for list in
            [self.buckets.of(tag, source), self.buckets.of(tag, ANY_SOURCE), self.buckets.count()]
        {
            if let Some(other) = self.first(list, |node| node.selector.matches(tag, source))
                && found.is_none_or(|found| other.1.order < found.1.order)
            {
                found = Some(other);
            }
        }
        found.map(|(place, node)| (place, &node.receive))
    }

    #[inline(always)]
    pub fn remove(&mut self, Place { list, previous, index }: Place) -> Option<()> {
        let next = self.nodes.get_mut(index as usize)?.free(index, &mut self.free);
        self.lists.get_mut(list)?.close_gap(&mut self.nodes, previous, next)
    }

    /// Some receive that `wanted` picks. Programs cancel receives in runs, and those that were posted
    /// together are neighbours, so this looks outwards from the last that it found.
    pub fn search(&mut self, wanted: impl Fn(&R) -> bool) -> Option<(Place, &R)> {
        let (nodes, start) = (&self.nodes, self.searched);
        let around = |distance| [start + distance, start.wrapping_sub(distance + 1)];
        let picked = |node: &Node<R>| node.order != FREE && wanted(&node.receive);
        self.searched =
            (0..nodes.len()).flat_map(around).find(|&at| nodes.get(at).is_some_and(picked))?;
        let Node { selector: Selector { tag, ignore, source }, order, .. } = nodes[self.searched];
        let masked = ignore & self.buckets.hashed != 0;
        let list = if masked { self.buckets.count() } else { self.buckets.of(tag, source) };
        self.first(list, |node| node.order == order).map(|(place, node)| (place, &node.receive))
    }

    fn indices(&self) -> impl Iterator<Item = u32> {
        let valid = |index: u32| (index != END).then_some(index);
        let after = move |&index: &u32| valid(self.nodes[index as usize].next);
        self.lists.iter().flat_map(move |list| std::iter::successors(valid(list.first), after))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Source, R)> {
        self.indices()
            .map(|index| &self.nodes[index as usize])
            .map(|node| (node.selector.source, node.receive))
    }

    /// Removes every receive, and returns them.
    pub fn take_all(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.buckets.hashed))
    }

    pub(super) fn rehash(&mut self, hashed: u64) -> Result<(), TryReserveError> {
        self.rebuild(self.nodes.len(), hashed)
    }

    #[cold]
    fn rebuild(&mut self, items: usize, hashed: u64) -> Result<(), TryReserveError> {
        let (mut waiting, mut lists, buckets) =
            (Vec::new(), Vec::new(), Buckets::new(items, hashed));
        waiting.try_reserve_exact(self.nodes.len())?;
        waiting.extend(self.indices());
        waiting.sort_unstable_by_key(|&index| self.nodes[index as usize].order);
        extend_to(&mut lists, buckets.count() + 1, |_| List { first: END, last: END })?;
        // The free list ends at the old length, which is where the new nodes carry it on.
        extend_to(&mut self.nodes, items, |at| Node {
            next: at as u32 + 1,
            order: FREE,
            ..Node::default()
        })?;
        (self.lists, self.buckets) = (lists, buckets);
        for index in waiting {
            self.nodes[index as usize].next = END;
            self.link(index, self.nodes[index as usize].selector);
        }
        Ok(())
    }
}
