//! The device CQs behind one `fid_cq`, sized so that none can overrun.
//!
//! Every work queue reserves its whole depth, since even unsignalled requests complete when they
//! are flushed. When the newest device CQ has too little left it grows, or another joins it.

use std::num::NonZeroU32;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::verbs::cq::{CompletionChannel, DeviceCq};

/// The room that one work queue needs.
#[derive(Clone, Copy)]
pub struct Claim {
    pub entries: u32,
    /// Names a shared receive queue, whose room is reserved once however many QPs it feeds.
    pub shared: Option<NonZeroU32>,
}

struct Device {
    cq: Arc<DeviceCq>,
    capacity: u32,
    reserved: u32,
    /// How many QPs each shared receive queue feeds here.
    shared: FxHashMap<NonZeroU32, u32>,
}

impl Device {
    /// What would be reserved with `claim` granted.
    fn with(&self, claim: Claim) -> u32 {
        let counted = claim.shared.is_some_and(|queue| self.shared.contains_key(&queue));
        self.reserved + if counted { 0 } else { claim.entries }
    }
}

pub struct Devices {
    list: Vec<Device>,
    /// The size of the first.
    initial: u32,
    /// The device's limit.
    most: u32,
    vector: i32,
}

impl Devices {
    pub fn new(initial: u32, most: u32, vector: i32) -> Self {
        Self { list: Vec::new(), initial, most, vector }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn get(&self, index: usize) -> &Arc<DeviceCq> {
        &self.list[index].cq
    }

    /// Reserves room, and says on which device CQ.
    pub fn reserve(&mut self, channel: &Arc<CompletionChannel>, claim: Claim) -> Result<u16> {
        let fits = |device: &Device| device.with(claim) <= device.capacity;
        let index = match self.list.iter().position(fits) {
            Some(index) => index,
            None => self.make_room(channel, claim)?,
        };
        let number = u16::try_from(index).map_err(|_| Error::NOSPC)?;
        let device = &mut self.list[index];
        device.reserved = device.with(claim);
        if let Some(queue) = claim.shared {
            *device.shared.entry(queue).or_default() += 1;
        }
        Ok(number)
    }

    fn make_room(&mut self, channel: &Arc<CompletionChannel>, claim: Claim) -> Result<usize> {
        let mut capacity = self.initial;
        if let Some(last) = self.list.last_mut() {
            let needed = last.with(claim);
            capacity = needed.max(last.capacity.saturating_mul(2)).min(self.most);
            if needed <= capacity && last.cq.resize(capacity).is_ok() {
                last.capacity = capacity;
                return Ok(self.list.len() - 1);
            }
        }
        let capacity = capacity.max(claim.entries);
        if capacity > self.most {
            let most = self.most;
            return Err(refuse!(
                FI_LOG_CQ,
                Error::INVAL,
                "a queue of {capacity} exceeds the device's CQ limit, {most}"
            ));
        }
        let cq = DeviceCq::new(channel, capacity, self.vector).map_err(|error| {
            refuse!(
                FI_LOG_CQ,
                error,
                "cannot create a CQ of {capacity} entries: {error}; check the memlock limit (ulimit -l)"
            )
        })?;
        // A thread may be asleep already.
        cq.arm()?;
        self.list.push(Device { cq, capacity, reserved: 0, shared: FxHashMap::default() });
        Ok(self.list.len() - 1)
    }

    pub fn release(&mut self, number: u16, claim: Claim) {
        let device = &mut self.list[usize::from(number)];
        if let Some(queue) = claim.shared {
            let users = device.shared.remove(&queue).unwrap_or(0);
            if users > 1 {
                device.shared.insert(queue, users - 1);
                return;
            }
        }
        device.reserved -= claim.entries;
    }
}
