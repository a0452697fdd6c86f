//! Messages that wait for a receive.

use std::collections::TryReserveError;

use super::lists::{Buckets, Link, Linked, List, doubled, extend_to};
use super::{ANY_SOURCE, Selector, Source};

const BY_TAG: usize = 0;
const BY_SOURCE: usize = 1;
const BY_ARRIVAL: usize = 2;

#[derive(Default)]
struct Node<M> {
    tag: u64,
    source: Source,
    /// Its place in the order of arrival, or the next free node.
    order: u64,
    links: [Link; 3],
    message: M,
}

impl<const WAY: usize, M> Linked<WAY> for Node<M> {
    #[inline(always)]
    fn link(&mut self) -> &mut Link {
        &mut self.links[WAY]
    }

    #[inline(always)]
    fn next(&self) -> u32 {
        self.links[WAY].next
    }
}

impl<M> Node<M> {
    /// Puts it, the node at `index`, at the front of the free ones, and gives the message that it held.
    #[inline(always)]
    fn release(&mut self, index: u32, free: &mut u32) -> &M {
        (self.source, self.order) = (ANY_SOURCE, std::mem::replace(free, index).into());
        &self.message
    }
}

/// A message is in the bucket of its tag, and perhaps in the list of all and the bucket of its tag and
/// source. Each is in the order of arrival. Its index stays the same until it is released, and its
/// node keeps the `M`, so that the next message can reuse whatever that has allocated.
pub struct Unexpected<M> {
    nodes: Vec<Node<M>>,
    by_tag: Vec<List<BY_TAG>>,
    by_source: Vec<List<BY_SOURCE>>,
    arrivals: List<BY_ARRIVAL>,
    /// Whether those two are kept. Only masked and directed receives need them.
    varied: bool,
    buckets: Buckets,
    free: u32,
    /// Both wrap. They are equal when no message is queued.
    pushes: u64,
    claims: u64,
}

impl<M: Default> Unexpected<M> {
    pub(super) fn new() -> Self {
        let (nodes, by_tag, by_source, varied, free, pushes, claims) = Default::default();
        let (arrivals, buckets) = (List::EMPTY, Buckets::new(0, u64::MAX));
        Self { nodes, by_tag, by_source, arrivals, varied, buckets, free, pushes, claims }
    }

    /// Makes room for one message.
    pub fn reserve(&mut self) -> Result<(), TryReserveError> {
        if (self.free as usize) < self.nodes.len() {
            return Ok(());
        }
        self.rebuild(doubled(self.nodes.len()), self.buckets.hashed, self.varied)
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
        let list = self.by_tag.get_mut(self.buckets.of(tag, ANY_SOURCE))?;
        let (index, nodes) = (self.free, &mut self.nodes[..]);
        let node = nodes.get_mut(index as usize)?;
        fill(&mut node.message)?;
        self.free = std::mem::replace(&mut node.order, self.pushes) as u32;
        (node.tag, node.source) = (tag, source);
        self.pushes = self.pushes.wrapping_add(1);
        list.push(nodes, index);
        if self.varied {
            std::hint::cold_path();
            self.link_varied(index);
        }
        Some(index as usize)
    }

    #[inline(never)]
    fn link_varied(&mut self, index: u32) -> Option<()> {
        let &Node { tag, source, .. } = self.nodes.get(index as usize)?;
        self.arrivals.push(&mut self.nodes, index);
        self.by_source.get_mut(self.buckets.of(tag, source))?.push(&mut self.nodes, index)
    }

    /// Whether [`Self::find`] has the list that suits a selector.
    #[inline(always)]
    pub(super) fn serves(&self, Selector { ignore, source, .. }: Selector) -> bool {
        ignore & self.buckets.hashed == 0 && source == ANY_SOURCE || self.varied
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pushes == self.claims
    }

    /// The index of the earliest message that a receive takes. The matcher must have learnt the selector.
    #[inline(always)]
    pub fn find(&self, selector: Selector) -> Option<usize> {
        let (Selector { tag, ignore, source }, nodes) = (selector, &self.nodes[..]);
        let wanted = |node: &Node<M>| selector.matches(node.tag, node.source);
        let found = match source {
            _ if ignore & self.buckets.hashed != 0 => self.arrivals.find(nodes, wanted),
            ANY_SOURCE => self.by_tag.get(self.buckets.of(tag, source))?.find(nodes, wanted),
            _ => self.by_source.get(self.buckets.of(tag, source))?.find(nodes, wanted),
        };
        found.map(|(index, _)| index as usize)
    }

    /// Releases the earliest message that a receive takes, if there is one, and gives it. `None` if it
    /// is not `wanted`, which is also told its source, and stays.
    #[inline(always)]
    pub fn take_if(
        &mut self,
        selector: Selector,
        wanted: impl FnOnce(Source, &M) -> bool,
    ) -> Option<Option<&M>> {
        if self.varied {
            std::hint::cold_path();
            let Some(index) = self.find(selector) else { return Some(None) };
            let node = self.nodes.get(index)?;
            if !wanted(node.source, &node.message) {
                return None;
            }
            self.claim(index);
            return self.release(index).map(Some);
        }
        let list = self.by_tag.get_mut(self.buckets.of(selector.tag, ANY_SOURCE))?;
        let picks = |node: &Node<M>| selector.matches_tag(node.tag);
        let taken = list.take_if(
            &mut self.nodes,
            picks,
            #[inline(always)]
            |node| wanted(node.source, &node.message),
        )?;
        let Some((index, node)) = taken else { return Some(None) };
        self.claims = self.claims.wrapping_add(1);
        Some(Some(node.release(index, &mut self.free)))
    }

    pub fn get(&mut self, index: usize) -> (Source, &mut M) {
        let node = &mut self.nodes[index];
        (node.source, &mut node.message)
    }

    /// Takes a message out of the queue, so that no receive finds it.
    #[inline(never)]
    pub fn claim(&mut self, index: usize) -> Option<()> {
        let nodes = &mut self.nodes[..];
        let (&Node { tag, source, .. }, index) = (nodes.get(index)?, index as u32);
        self.claims = self.claims.wrapping_add(1);
        self.by_tag.get_mut(self.buckets.of(tag, ANY_SOURCE))?.remove(nodes, index);
        if self.varied {
            self.arrivals.remove(nodes, index);
            self.by_source.get_mut(self.buckets.of(tag, source))?.remove(nodes, index);
        }
        Some(())
    }

    /// Frees the node of a claimed message.
    #[inline(always)]
    pub fn release(&mut self, index: usize) -> Option<&M> {
        Some(self.nodes.get_mut(index)?.release(index as u32, &mut self.free))
    }

    /// The source of each message, claimed or not.
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.nodes.iter().map(|node| node.source).filter(|&source| source != ANY_SOURCE)
    }

    #[inline(always)]
    pub(super) fn hashed(&self) -> u64 {
        self.buckets.hashed
    }

    pub(super) fn rehash(&mut self, hashed: u64, varied: bool) -> Result<(), TryReserveError> {
        self.rebuild(self.nodes.len(), hashed, varied || self.varied)
    }

    #[cold]
    fn rebuild(&mut self, items: usize, hashed: u64, varied: bool) -> Result<(), TryReserveError> {
        let (mut waiting, buckets) = (Vec::new(), Buckets::new(items, hashed));
        waiting.try_reserve_exact(self.nodes.len())?;
        waiting.extend(self.by_tag.iter().flat_map(|list| list.iter(&self.nodes)));
        waiting.sort_unstable_by_key(|&index| self.nodes[index as usize].order);
        let by_tag = List::many(buckets.count())?;
        let by_source = List::many(if varied { buckets.count() } else { 0 })?;
        // The free list ends at the old length, which is where the new nodes carry it on.
        extend_to(&mut self.nodes, items, |at| Node {
            source: ANY_SOURCE,
            order: at as u64 + 1,
            ..Node::default()
        })?;
        (self.by_tag, self.by_source, self.arrivals) = (by_tag, by_source, List::EMPTY);
        (self.varied, self.buckets) = (varied, buckets);
        for index in waiting {
            let list = buckets.of(self.nodes[index as usize].tag, ANY_SOURCE);
            self.by_tag[list].push(&mut self.nodes, index);
            if varied {
                self.link_varied(index);
            }
        }
        Ok(())
    }
}
