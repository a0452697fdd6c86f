//! The lists and the hash that a matcher is built from.

use std::collections::TryReserveError;

use super::Source;

/// A vector of `len` made items, or an error where an ordinary one would abort.
pub fn extend_to<T>(
    items: &mut Vec<T>,
    len: usize,
    make: impl FnMut(usize) -> T,
) -> Result<(), TryReserveError> {
    items.try_reserve_exact(len - items.len())?;
    items.extend((items.len()..len).map(make));
    Ok(())
}

/// No node has this index, so the bounds check of a node is also the test for a list's end.
pub const END: u32 = u32::MAX;

/// A node's place in one list.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// It means nothing in the first node, so that taking the first touches no other.
    previous: u32,
    pub next: u32,
}

/// A node that can be in several lists at once, with a link for each `WAY`.
pub trait Linked<const WAY: usize> {
    fn link(&mut self) -> &mut Link;
    fn next(&self) -> u32;
}

/// Some of a slice of nodes, in the order in which they were added. Nothing here can panic, since the
/// fast paths run without a guard.
#[derive(Clone, Copy)]
pub struct List<const WAY: usize = 0> {
    first: u32,
    /// It means nothing while the list is empty.
    last: u32,
}

impl<const WAY: usize> List<WAY> {
    pub const EMPTY: Self = Self { first: END, last: END };

    pub fn many(count: usize) -> Result<Vec<Self>, TryReserveError> {
        let mut lists = Vec::new();
        extend_to(&mut lists, count, |_| Self::EMPTY).map(|()| lists)
    }

    #[inline(always)]
    pub fn push(&mut self, nodes: &mut [impl Linked<WAY>], index: u32) -> Option<()> {
        let previous = std::mem::replace(&mut self.last, index);
        *nodes.get_mut(index as usize)?.link() = Link { previous, next: END };
        if self.first == END {
            self.first = index;
        } else {
            nodes.get_mut(previous as usize)?.link().next = index;
        }
        Some(())
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut [impl Linked<WAY>], index: u32) -> Option<()> {
        let link = *nodes.get_mut(index as usize)?.link();
        if self.first == index {
            self.first = link.next;
            return Some(());
        }
        std::hint::cold_path();
        nodes.get_mut(link.previous as usize)?.link().next = link.next;
        match nodes.get_mut(link.next as usize) {
            Some(next) => next.link().previous = link.previous,
            None => self.last = link.previous,
        }
        Some(())
    }

    /// Removes the first node that `picks`, if there is one, and gives it. `None` if it is not
    /// `wanted`, and stays.
    #[inline(always)]
    pub fn take_if<'a, N: Linked<WAY>>(
        &mut self,
        nodes: &'a mut [N],
        picks: impl Fn(&N) -> bool,
        wanted: impl FnOnce(&N) -> bool,
    ) -> Option<Option<(u32, &'a mut N)>> {
        let Some((index, node)) = self.find(nodes, picks) else { return Some(None) };
        if !wanted(node) {
            return None;
        }
        self.remove(nodes, index);
        Some(Some((index, nodes.get_mut(index as usize)?)))
    }

    /// The first node that `wanted` picks.
    #[inline(always)]
    pub fn find<'a, N: Linked<WAY>>(
        &self,
        nodes: &'a [N],
        wanted: impl Fn(&N) -> bool,
    ) -> Option<(u32, &'a N)> {
        let mut index = self.first;
        loop {
            let node = nodes.get(index as usize)?;
            if wanted(node) {
                return Some((index, node));
            }
            std::hint::cold_path();
            index = node.next();
        }
    }

    pub fn iter(self, nodes: &[impl Linked<WAY>]) -> impl Iterator<Item = u32> {
        let valid = |index: u32| (index != END).then_some(index);
        std::iter::successors(valid(self.first), move |&index| valid(nodes[index as usize].next()))
    }
}

/// 2^64 over the golden ratio spaces consecutive numbers evenly, wherever their bits lie.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Spreads tags and sources over two buckets for each item.
#[derive(Clone, Copy)]
pub struct Buckets {
    /// The bits of a tag that are hashed. A receive that ignores any of them has no bucket.
    pub hashed: u64,
    /// [`GOLDEN`]. As a constant it would take a register in every loop that hashes.
    factor: u64,
    shift: u32,
}

impl Buckets {
    /// `items` is a power of two, or zero.
    pub fn new(items: usize, hashed: u64) -> Self {
        Self { hashed, factor: GOLDEN, shift: u64::BITS - 1 - items.max(1).ilog2() }
    }

    pub fn count(self) -> usize {
        1 << (u64::BITS - self.shift)
    }

    #[inline(always)]
    pub fn of(self, tag: u64, source: Source) -> usize {
        let key = (tag & self.hashed) ^ u64::from(!source).wrapping_mul(self.factor);
        key.wrapping_mul(self.factor).wrapping_shr(self.shift) as usize
    }
}

/// The number of items after `items`. Links have 32 bits, so past a point the answer is a number
/// that cannot be allocated.
pub fn doubled(items: usize) -> usize {
    if items < 1 << 29 { (2 * items).max(64) } else { 1 << (usize::BITS - 3) }
}
