//! What a CQ, a counter or a shared receive context must drive for its operations to complete.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use crate::base::error::Result;
use crate::base::lock::{Level, Lock, Threading};
use crate::ffi::os::wait::{Wait, Watch};

/// Something that polls a device: a CQ, or an endpoint that completes in software.
pub trait ProgressSource: Send + Sync {
    /// Takes in whatever has completed.
    fn progress(&self, threading: Level);
    /// The address of an RDM endpoint's shared state, which a read of its CQ enters without a call
    /// through this trait. Any other source leaves it zero.
    fn rdm_address(&self) -> usize {
        0
    }
    /// As `progress`, to make room for a post. It stops while too many entries go unread.
    fn reap(&self, threading: Level) {
        self.progress(threading);
    }
    /// As `progress`, and has the next completion wake `sleepers`.
    fn arm(&self, threading: Level, sleepers: &Wait) -> Result<()>;
    /// Has its descriptors wake `wait`'s sleepers.
    fn watch(&self, wait: &Arc<Wait>) -> Result<Vec<Watch>>;
}

pub struct ProgressSet {
    members: Lock<Vec<Member>>,
    any: AtomicBool,
    /// Kept even after it has left, so that a read can reach it without entering `members`.
    first: OnceLock<Arc<dyn ProgressSource>>,
    only_rdm: AtomicUsize,
    /// The domain's.
    threading: Level,
    /// Whose sleepers the sources must wake, if anyone can sleep.
    wait: Option<Arc<Wait>>,
}

struct Member {
    _watches: Vec<Watch>,
    source: Arc<dyn ProgressSource>,
    uses: usize,
}

/// Keeps a source in a set.
pub struct Membership {
    set: Arc<ProgressSet>,
    source: Arc<dyn ProgressSource>,
}

impl ProgressSet {
    pub fn new(threading: Level, wait: Option<&Arc<Wait>>) -> Arc<Self> {
        let wait = wait.filter(|wait| wait.can_block()).cloned();
        Arc::new(Self {
            members: Lock::new(Vec::new()),
            any: AtomicBool::new(false),
            first: OnceLock::new(),
            only_rdm: AtomicUsize::new(0),
            threading,
            wait,
        })
    }

    pub fn add(self: &Arc<Self>, source: Arc<dyn ProgressSource>) -> Result<Membership> {
        let mut members = self.members.enter(self.threading);
        if let Some(member) = members.iter_mut().find(|member| Arc::ptr_eq(&member.source, &source))
        {
            member.uses += 1;
        } else {
            members.try_reserve(1)?;
            let _watches = self.wait.as_ref().map_or(Ok(Vec::new()), |wait| source.watch(wait))?;
            members.push(Member { _watches, source: Arc::clone(&source), uses: 1 });
            self.note(&members);
            // A thread that is asleep has not armed it.
            self.wait.as_ref().inspect(|wait| wait.ring());
        }
        Ok(Membership { set: Arc::clone(self), source })
    }

    #[inline(always)]
    pub fn progress(&self, threading: impl Threading) {
        if self.any.load(Relaxed) {
            let members = self.members.enter(threading);
            members.iter().for_each(|member| member.source.progress(threading.level()));
        }
    }

    /// The [`ProgressSource::rdm_address`] of its first source while that is its only one, or zero.
    /// What is at that address lives as long as the set.
    #[inline(always)]
    pub fn only_rdm(&self) -> usize {
        self.only_rdm.load(Acquire)
    }

    fn note(&self, members: &[Member]) {
        let only = match members {
            [Member { source, .. }] if source.rdm_address() != 0 => {
                let first = self.first.get_or_init(|| Arc::clone(source));
                if Arc::ptr_eq(first, source) { source.rdm_address() } else { 0 }
            }
            _ => 0,
        };
        self.only_rdm.store(only, Release);
        self.any.store(!members.is_empty(), Relaxed);
    }

    pub fn reap(&self, threading: Level) {
        self.members.enter(threading).iter().for_each(|member| member.source.reap(threading));
    }

    pub fn arm(&self, threading: Level) -> Result<()> {
        let Some(wait) = self.wait.as_ref().filter(|_| self.any.load(Relaxed)) else {
            return Ok(());
        };
        self.members
            .enter(threading)
            .iter()
            .try_for_each(|member| member.source.arm(threading, wait))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut members = self.set.members.enter(self.set.threading);
        members.retain_mut(|member| {
            member.uses -= usize::from(Arc::ptr_eq(&member.source, &self.source));
            member.uses > 0
        });
        self.set.note(&members);
    }
}
