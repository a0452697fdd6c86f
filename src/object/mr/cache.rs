//! The process's registration cache. `docs/registration-cache.md` says why it cannot go stale.
//!
//! An entry and each open `fid_mr` share the region, so dropping an entry disturbs no user of it.

#![forbid(unsafe_code)]

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use rustc_hash::FxHashSet;

use super::entries::{Entries, Key, Limits};
use super::monitor::Monitor;
use crate::base::error::Result;
use crate::base::log::log;
use crate::base::settings;
use crate::ffi::os::fork::{PerProcess, Private, around_fork, lock};
use crate::ffi::os::memory::{anonymous_mappings, footprint, lock_limit};
use crate::ffi::verbs::Region;

/// One for all domains, because a mapping can have only one watcher.
static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new();

/// Forced before the cache's lock is taken to add anything, which arms the fork handlers in time.
static LIMITS: LazyLock<Limits> = LazyLock::new(|| {
    around_fork(before_fork, after_fork);
    let settings = settings::get();
    // Queues need pinned memory too.
    let spare = lock_limit().map_or(usize::MAX, |limit| limit / 2);
    Limits {
        count: if settings.mr_cache_enabled { settings.mr_cache_max_count } else { 0 },
        bytes: settings.mr_cache_max_size.min(spare),
    }
});

#[derive(Default)]
struct Cache {
    entries: Entries<Arc<Region>>,
    monitoring: Monitoring,
    /// The domains that keep the monitor running.
    domains: FxHashSet<usize>,
    /// Counted when they begin and when they end.
    forks: (u64, u64),
}

#[derive(Default)]
enum Monitoring {
    #[default]
    NotStarted,
    Running(Private<Monitor>),
    Impossible,
}

fn cache() -> MutexGuard<'static, Cache> {
    lock(CACHE.get())
}

/// The cached region for `key`, or the one that `register` makes, which is kept if it can be.
pub fn find_or(key: Key, register: impl FnOnce() -> Result<Arc<Region>>) -> Result<Arc<Region>> {
    let (limits, bytes) = (*LIMITS, footprint(&key.range));
    if !limits.admit(bytes) {
        forget_unmapped();
        return register();
    }
    if let Some(region) = cache().find(&key) {
        return Ok(region);
    }
    // The watch comes first, so that no change can fall between it and the pinning.
    let watched_since = watch(&key);
    let region = register()?;
    let mut cache = cache();
    if watched_since == Some(cache.forks) && cache.forks.0 == cache.forks.1 {
        cache.entries.insert(key, region.clone(), bytes, limits);
    }
    Ok(region)
}

/// Has the memory of `key` watched, and tells the count of forks at that time.
fn watch(key: &Key) -> Option<(u64, u64)> {
    cache().monitor_for(key.domain)?;
    // A file or shared memory can lose its pages with no event, even to another process.
    let mappings = anonymous_mappings(&key.range).ok()??;
    let mut cache = cache();
    cache.monitor_for(key.domain)?.watch(&mappings).ok()?;
    Some(cache.forks)
}

/// Drops the entries whose memory has changed. With fork protection on, libibverbs would otherwise
/// take a new mapping at the same address for one that it has protected already.
pub fn forget_unmapped() {
    LazyLock::force(&LIMITS);
    cache().apply_changes();
}

/// Drops every entry, and tells whether there was one.
pub fn release_all() -> bool {
    !std::mem::take(&mut cache().entries).is_empty()
}

pub fn close_domain(domain: usize) {
    let mut cache = cache();
    cache.entries.remove_if(|key| key.domain == domain);
    cache.domains.remove(&domain);
    if cache.domains.is_empty() && matches!(cache.monitoring, Monitoring::Running(_)) {
        cache.monitoring = Monitoring::NotStarted;
    }
}

/// Before Linux 5.12 a fork can leave pinned pages to the child, and `ibv_fork_init` hides
/// registered memory from it. So nothing stays cached across a fork, or is added during one.
extern "C" fn before_fork() {
    let mut cache = cache();
    cache.forks.0 += 1;
    cache.entries = Entries::default();
}

extern "C" fn after_fork() {
    cache().forks.1 += 1;
}

impl Cache {
    fn apply_changes(&mut self) {
        if let Monitoring::Running(monitor) = &self.monitoring {
            self.entries.apply(&monitor.take_changes());
        }
    }

    fn find(&mut self, key: &Key) -> Option<Arc<Region>> {
        let Monitoring::Running(monitor) = &self.monitoring else { return None };
        let settled = monitor.is_settled();
        self.apply_changes();
        self.entries.get(key).filter(|_| settled).cloned()
    }

    fn monitor_for(&mut self, domain: usize) -> Option<&Monitor> {
        if let Monitoring::NotStarted = self.monitoring {
            self.monitoring = Private::open(Monitor::start).map_or_else(
                |error| {
                    log!(
                        FI_LOG_WARN,
                        FI_LOG_MR,
                        "running uncached, since userfaultfd cannot watch memory ({error}); the \
                         registration cache needs Linux 5.11 or later, and a seccomp profile that \
                         permits the call"
                    );
                    Monitoring::Impossible
                },
                Monitoring::Running,
            );
        }
        let Monitoring::Running(monitor) = &self.monitoring else { return None };
        self.domains.insert(domain);
        Some(monitor)
    }
}
