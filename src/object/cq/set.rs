//! The CQs on which a counter's or a shared receive context's operations complete.

use std::sync::Arc;

use super::Cq;
use crate::base::error::Result;
use crate::base::lock::{Level, Lock};
use crate::ffi::os::wait::{Wait, Watch};

pub struct CqSet {
    threading: Level,
    /// Whose sleepers the CQs' descriptors must wake.
    wait: Option<Arc<Wait>>,
    members: Lock<Vec<Member>>,
}

struct Member {
    _watches: Option<[Watch; 2]>,
    cq: Arc<Cq>,
    uses: usize,
}

/// Keeps a CQ in a set.
pub struct Membership {
    set: Arc<CqSet>,
    cq: Arc<Cq>,
}

impl CqSet {
    pub fn new(threading: Level, wait: Option<Arc<Wait>>) -> Arc<Self> {
        Arc::new(Self { threading, wait, members: Lock::new(Vec::new()) })
    }

    pub fn add(self: &Arc<Self>, cq: &Arc<Cq>) -> Result<Membership> {
        let mut members = self.members.enter(self.threading);
        if let Some(member) = members.iter_mut().find(|member| Arc::ptr_eq(&member.cq, cq)) {
            member.uses += 1;
        } else {
            let _watches = self.wait.as_ref().map(|wait| cq.watch(wait)).transpose()?;
            members.push(Member { _watches, cq: Arc::clone(cq), uses: 1 });
        }
        Ok(Membership { set: Arc::clone(self), cq: Arc::clone(cq) })
    }

    /// Takes in whatever has completed.
    pub fn progress(&self) {
        self.members.enter(self.threading).iter().for_each(|member| member.cq.progress());
    }

    /// As [`Self::progress`], and has the next completion wake the set's sleepers.
    pub fn arm(&self) -> Result<()> {
        let Some(wait) = &self.wait else { return Ok(()) };
        self.members.enter(self.threading).iter().try_for_each(|member| member.cq.arm(wait))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.set.members.enter(self.set.threading).retain_mut(|member| {
            member.uses -= usize::from(Arc::ptr_eq(&member.cq, &self.cq));
            member.uses > 0
        });
    }
}
