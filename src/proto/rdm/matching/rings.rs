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

#[derive(Clone, Copy)]
struct Link {
    previous: u32,
    next: u32,
}

/// Circular lists of the items numbered below some count. Each list has a head, and heads are
/// numbered from that count on, so the bounds check of an item is also the test for a list's end.
#[derive(Default)]
pub struct Rings(Vec<Link>);

impl Rings {
    pub fn new(items: usize, heads: usize) -> Result<Self, TryReserveError> {
        let mut links = Vec::new();
        extend_to(&mut links, items + heads, |at| Link { previous: at as u32, next: at as u32 })?;
        Ok(Self(links))
    }

    /// What follows an item or a head. After a head that does not exist, that is no item.
    #[inline(always)]
    fn next(&self, at: usize) -> usize {
        self.0.get(at).map_or(usize::MAX, |link| link.next as usize)
    }

    /// Like `remove`, it has no way to panic, since the fast paths run without a guard.
    #[inline(always)]
    pub fn push(&mut self, head: usize, item: usize) -> Option<()> {
        let links = &mut self.0[..];
        let previous = std::mem::replace(&mut links.get_mut(head)?.previous, item as u32);
        links.get_mut(previous as usize)?.next = item as u32;
        *links.get_mut(item)? = Link { previous, next: head as u32 };
        Some(())
    }

    #[inline(always)]
    pub fn remove(&mut self, item: usize) -> Option<()> {
        let links = &mut self.0[..];
        let Link { previous, next } = *links.get(item)?;
        links.get_mut(previous as usize)?.next = next;
        links.get_mut(next as usize)?.previous = previous;
        Some(())
    }

    /// The first of `items` in a list that `wanted` picks.
    #[inline(always)]
    pub fn find<'a, T>(
        &self,
        head: usize,
        items: &'a [T],
        wanted: impl Fn(&T) -> bool,
    ) -> Option<(usize, &'a T)> {
        let mut at = head;
        loop {
            at = self.0.get(at)?.next as usize;
            let item = items.get(at)?;
            if wanted(item) {
                return Some((at, item));
            }
        }
    }

    /// The items of one list, given how many items there are in all.
    #[inline(always)]
    pub fn iter(&self, head: usize, items: usize) -> impl Iterator<Item = usize> {
        let mut at = head;
        std::iter::from_fn(move || {
            at = self.next(at);
            (at < items).then_some(at)
        })
    }
}

/// Spreads tags and sources over two buckets for each item.
#[derive(Clone, Copy)]
pub struct Buckets {
    /// The bits of a tag that are hashed. A receive that ignores any of them has no bucket.
    pub hashed: u64,
    shift: u32,
    items: usize,
}

impl Buckets {
    /// `items` is a power of two, or zero.
    pub fn new(items: usize, hashed: u64) -> Self {
        Self { hashed, shift: u64::BITS - 1 - items.max(1).ilog2(), items }
    }

    pub fn count(self) -> usize {
        1 << (u64::BITS - self.shift)
    }

    /// The head of a bucket in [`Rings`].
    #[inline(always)]
    pub fn head(self, tag: u64, source: Source) -> usize {
        self.items.wrapping_add(self.of(tag, source))
    }

    #[inline(always)]
    pub fn of(self, tag: u64, source: Source) -> usize {
        // 2^64 over the golden ratio spaces consecutive numbers evenly, wherever their bits lie.
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let key = (tag & self.hashed) ^ u64::from(!source).wrapping_mul(GOLDEN);
        key.wrapping_mul(GOLDEN).wrapping_shr(self.shift) as usize
    }
}

/// The number of items after `items`. Links have 32 bits, so past a point the answer is a number
/// that cannot be allocated.
pub fn doubled(items: usize) -> usize {
    if items < 1 << 29 { (2 * items).max(64) } else { 1 << (usize::BITS - 3) }
}
