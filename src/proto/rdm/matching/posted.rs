//! Receives that wait for a message.

use std::collections::TryReserveError;

use super::lists::{Buckets, Link, Linked, List, doubled, extend_to};
use super::{ANY_SOURCE, Selector, Source};

/// The order of a node that holds no receive.
const FREE: u64 = u64::MAX;

#[derive(Default)]
struct Node<R> {
    selector: Selector,
    /// Its place in its list. In a free node, `next` is the next free one.
    link: Link,
    order: u64,
    receive: R,
}

impl<R> Node<R> {
    /// Puts it, the node at `index`, at the front of the free ones, and gives the receive that it held.
    #[inline(always)]
    fn release(&mut self, index: u32, free: &mut u32) -> &R {
        (self.order, self.link.next) = (FREE, std::mem::replace(free, index));
        &self.receive
    }
}

impl<R> Linked<0> for Node<R> {
    #[inline(always)]
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    #[inline(always)]
    fn next(&self) -> u32 {
        self.link.next
    }
}

/// Where a receive is. It holds until the next change.
#[derive(Clone, Copy)]
pub struct Place {
    list: usize,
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
        let list = self.list_for(selector);
        let (index, nodes, list) = (self.free, &mut self.nodes[..], self.lists.get_mut(list)?);
        let node = nodes.get_mut(index as usize)?;
        self.free = node.link.next;
        (node.selector, node.order, node.receive) = (selector, self.posts, receive);
        self.posts = self.posts.wrapping_add(1);
        list.push(nodes, index);
        Some(())
    }

    #[inline(always)]
    fn list_for(&mut self, Selector { tag, ignore, source }: Selector) -> usize {
        if ignore & self.buckets.hashed != 0 {
            std::hint::cold_path();
            self.varied = true;
            return self.buckets.count();
        }
        if source != ANY_SOURCE {
            self.varied = true;
        }
        self.buckets.of(tag, source)
    }

    /// The first node of a list that `wanted` picks.
    #[inline(always)]
    fn first(&self, list: usize, wanted: impl Fn(&Node<R>) -> bool) -> Option<(Place, &Node<R>)> {
        let (index, node) = self.lists.get(list)?.find(&self.nodes, wanted)?;
        Some((Place { list, index }, node))
    }

    /// Whether every receive so far has been for any source, and has had a bucket.
    #[inline(always)]
    pub fn is_undirected(&self) -> bool {
        !self.varied
    }

    /// Removes the earliest receive for a message, if there is one, and gives it. `None` if it is not
    /// `wanted`, and stays. `UNDIRECTED` is a promise that [`Self::is_undirected`].
    #[inline(always)]
    pub fn take_if<const UNDIRECTED: bool>(
        &mut self,
        tag: u64,
        source: Source,
        wanted: impl FnOnce(&R) -> bool,
    ) -> Option<Option<&R>> {
        if !UNDIRECTED {
            let Some((place, receive)) = self.find(tag, source) else { return Some(None) };
            return if wanted(receive) { self.remove(place).map(Some) } else { None };
        }
        let Some(list) = self.lists.get_mut(self.buckets.of(tag, ANY_SOURCE)) else {
            return Some(None);
        };
        let picks = |node: &Node<R>| node.selector.matches_tag(tag);
        let taken = list.take_if(
            &mut self.nodes,
            picks,
            #[inline(always)]
            |node| wanted(&node.receive),
        )?;
        Some(taken.map(|(index, node)| node.release(index, &mut self.free)))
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
    pub fn remove(&mut self, Place { list, index }: Place) -> Option<&R> {
        self.lists.get_mut(list)?.remove(&mut self.nodes, index);
        Some(self.nodes.get_mut(index as usize)?.release(index, &mut self.free))
    }

    /// Some receive that `wanted` picks. Programs cancel receives in runs, and those that were posted
    /// together are neighbours, so this looks outwards from the last that it found.
    pub fn search(&mut self, wanted: impl Fn(&R) -> bool) -> Option<(Place, &R)> {
        let (nodes, start) = (&self.nodes, self.searched);
        let around = |distance| [start + distance, start.wrapping_sub(distance + 1)];
        let picked = |node: &Node<R>| node.order != FREE && wanted(&node.receive);
        self.searched =
            (0..nodes.len()).flat_map(around).find(|&at| nodes.get(at).is_some_and(picked))?;
        let (index, list) = (self.searched, self.list_for(self.nodes[self.searched].selector));
        Some((Place { list, index: index as u32 }, &self.nodes[index].receive))
    }

    fn indices(&self) -> impl Iterator<Item = u32> {
        self.lists.iter().flat_map(|list| list.iter(&self.nodes))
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
        let (mut waiting, buckets) = (Vec::new(), Buckets::new(items, hashed));
        waiting.try_reserve_exact(self.nodes.len())?;
        waiting.extend(self.indices());
        waiting.sort_unstable_by_key(|&index| self.nodes[index as usize].order);
        let lists = List::many(buckets.count() + 1)?;
        // The free list ends at the old length, which is where the new nodes carry it on.
        extend_to(&mut self.nodes, items, |at| {
            let mut node = Node { order: FREE, ..Node::default() };
            node.link.next = at as u32 + 1;
            node
        })?;
        (self.lists, self.buckets) = (lists, buckets);
        for index in waiting {
            let list = self.list_for(self.nodes[index as usize].selector);
            self.lists[list].push(&mut self.nodes, index);
        }
        Ok(())
    }
}
