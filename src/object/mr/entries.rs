//! The cache's bookkeeping: what is kept, what a change of mappings drops, and what makes room.

#![forbid(unsafe_code)]

use std::ops::Range;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

/// A hit matches all of it, so its keys reach no byte and carry no right that was not asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub domain: usize,
    pub range: Range<usize>,
    pub rights: u32,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub count: usize,
    pub bytes: usize,
}

impl Limits {
    pub fn admit(self, bytes: usize) -> bool {
        self.count > 0 && bytes <= self.bytes
    }
}

struct Entry<V> {
    value: V,
    bytes: usize,
    last_use: u64,
}

pub struct Entries<V> {
    map: FxHashMap<Key, Entry<V>>,
    bytes: usize,
    clock: u64,
}

impl<V> Default for Entries<V> {
    fn default() -> Self {
        Self { map: FxHashMap::default(), bytes: 0, clock: 0 }
    }
}

impl<V> Entries<V> {
    pub fn is_empty(&self) -> bool {
        self.map.is_empty()
    }

    pub fn get(&mut self, key: &Key) -> Option<&V> {
        let entry = self.map.get_mut(key)?;
        self.clock += 1;
        entry.last_use = self.clock;
        Some(&entry.value)
    }

    /// Makes room by dropping what was used longest ago. The search is linear, but only a miss
    /// pays for it, beside a registration that costs far more.
    pub fn insert(&mut self, key: Key, value: V, bytes: usize, limits: Limits) {
        self.remove(&key);
        if !limits.admit(bytes) {
            return;
        }
        while (self.map.len() >= limits.count || self.bytes > limits.bytes - bytes)
            && let Some((oldest, _)) = self.map.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.remove(&oldest.clone());
        }
        self.clock += 1;
        self.bytes += bytes;
        self.map.insert(key, Entry { value, bytes, last_use: self.clock });
    }

    fn remove(&mut self, key: &Key) {
        self.bytes -= self.map.remove(key).map_or(0, |entry| entry.bytes);
    }

    pub fn remove_if(&mut self, doomed: impl Fn(&Key) -> bool) {
        for (_, entry) in self.map.extract_if(|key, _| doomed(key)) {
            self.bytes -= entry.bytes;
        }
    }

    /// Drops whatever lies even partly in memory that has changed.
    pub fn apply(&mut self, changes: &Changes) {
        if !changes.0.is_empty() {
            self.remove_if(|key| changes.0.iter().any(|changed| overlap(changed, &key.range)));
        }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Ranges that have lost their pages. Recording never allocates, and never loses one: without
/// room, the nearest range grows to cover it.
#[derive(Default)]
pub struct Changes(ArrayVec<Range<usize>, 32>);

impl Changes {
    pub fn record(&mut self, new: Range<usize>) {
        let gap =
            |old: &Range<usize>| old.start.max(new.start).saturating_sub(old.end.min(new.end));
        let full = self.0.is_full();
        match self.0.iter_mut().min_by_key(|old| gap(old)) {
            Some(old) if full || gap(old) == 0 => {
                *old = old.start.min(new.start)..old.end.max(new.end);
            }
            _ => self.0.push(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const ROOMY: Limits = Limits { count: usize::MAX, bytes: usize::MAX };

    fn key(range: Range<usize>) -> Key {
        Key { domain: 1, range, rights: 0 }
    }

    fn range(space: usize) -> impl Strategy<Value = Range<usize>> {
        (0..space, 1..5usize).prop_map(|(start, len)| start..start + len)
    }

    #[test]
    fn only_the_same_domain_range_and_rights_hit() {
        let mut entries = Entries::default();
        entries.insert(key(10..20), 'a', 10, ROOMY);
        let (elsewhere, stronger) =
            (Key { domain: 2, ..key(10..20) }, Key { rights: 1, ..key(10..20) });
        for other in [key(10..19), key(11..20), key(10..21), elsewhere, stronger] {
            assert_eq!(entries.get(&other), None, "{other:?}");
        }
        assert_eq!(entries.get(&key(10..20)), Some(&'a'));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The model is a list in order of use.
        #[test]
        fn entries_follow_the_model(
            count in 0..8usize,
            bytes in 0..20usize,
            steps in vec((range(12), 0..8), 0..200),
        ) {
            let mut entries = Entries::default();
            let mut model: Vec<(Range<usize>, usize)> = Vec::new();
            for (serial, (range, choice)) in steps.into_iter().enumerate() {
                if choice == 0 {
                    model.retain(|(kept, _)| !kept.clone().any(|byte| range.contains(&byte)));
                    let mut changes = Changes::default();
                    changes.record(range);
                    entries.apply(&changes);
                    continue;
                }
                let index = model.iter().position(|(kept, _)| *kept == range);
                let hit = index.map(|index| model.remove(index).1);
                prop_assert_eq!(entries.get(&key(range.clone())).copied(), hit);
                if hit.is_none() {
                    entries.insert(key(range.clone()), serial, range.len(), Limits { count, bytes });
                }
                if range.len() <= bytes {
                    model.push((range, hit.unwrap_or(serial)));
                }
                let size = |model: &[(Range<usize>, usize)]| -> usize {
                    model.iter().map(|(range, _)| range.len()).sum()
                };
                while model.len() > count || size(&model) > bytes {
                    model.remove(0);
                }
                prop_assert_eq!((entries.map.len(), entries.bytes), (model.len(), size(&model)));
            }
        }

        #[test]
        fn no_change_is_lost_and_few_are_exact(ranges in vec(range(1000), 0..100)) {
            let mut changes = Changes::default();
            ranges.iter().for_each(|range| changes.record(range.clone()));
            for byte in 0..1005 {
                let changed = ranges.iter().any(|range| range.contains(&byte));
                let recorded = changes.0.iter().any(|range| range.contains(&byte));
                prop_assert!(recorded == changed || recorded && ranges.len() > changes.0.capacity());
            }
        }
    }
}
