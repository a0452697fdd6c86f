//! The device CQs of one poller, sized so that none can overrun.
//!
//! Every work queue reserves its whole depth, since even unsignalled requests complete when they
//! are flushed. When the newest device CQ has too little left it grows, or another joins it. They
//! shrink and go again as work queues close.

use std::num::NonZeroU32;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::verbs::Context;
use crate::ffi::verbs::cq::{CompletionChannel, CqPoll, DeviceCq};

/// The room that one work queue needs.
#[derive(Clone, Copy)]
pub struct CqReservation {
    pub entries: u32,
    /// Names a shared receive queue, whose room is reserved once however many QPs it feeds.
    pub shared: Option<NonZeroU32>,
}

/// How device CQs are made.
pub struct CqPlan {
    pub context: Arc<Context>,
    /// The least size.
    pub initial: u32,
    /// The device's limit.
    pub most: u32,
    pub vector: i32,
    pub resizes: bool,
}

impl CqPlan {
    /// Each device CQ adds a poll to an empty read. So where they cannot grow, the first takes so
    /// many work queues, and each later one so many times what there was.
    const FIXED_SIZE_FACTOR: u32 = 16;

    /// The size of a new device CQ, for a work queue of `entries` when `reserved` are taken.
    fn size(&self, reserved: u32, entries: u32) -> u32 {
        let wanted = match self.resizes {
            true => entries,
            false => reserved.max(entries).saturating_mul(Self::FIXED_SIZE_FACTOR),
        };
        wanted.max(self.initial).min(self.most)
    }
}

struct Device {
    cq: Arc<DeviceCq>,
    capacity: u32,
    reserved: u32,
    queues: u32,
    /// How many QPs each shared receive queue feeds here.
    shared: FxHashMap<NonZeroU32, u32>,
}

impl Device {
    /// What would be reserved with `reservation` granted.
    fn with(&self, reservation: CqReservation) -> u32 {
        let counted = reservation.shared.is_some_and(|queue| self.shared.contains_key(&queue));
        self.reserved + if counted { 0 } else { reservation.entries }
    }

    fn resize(&mut self, capacity: u32) -> bool {
        self.cq.resize(capacity).inspect(|()| self.capacity = capacity).is_ok()
    }
}

pub struct DeviceCqs {
    list: Vec<Device>,
    plan: CqPlan,
}

impl DeviceCqs {
    pub fn new(plan: CqPlan) -> Self {
        Self { list: Vec::new(), plan }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn get(&self, index: usize) -> &Arc<DeviceCq> {
        &self.list[index].cq
    }

    pub fn first(&self) -> CqPoll {
        self.list.first().map(|device| CqPoll::new(&device.cq)).unwrap_or_default()
    }

    /// Asks for a notification from each that can give one.
    pub fn arm(&self) -> Result<()> {
        self.list
            .iter()
            .filter(|device| device.cq.has_channel())
            .try_for_each(|device| device.cq.arm())
    }

    /// Reserves room on a device CQ, which notifies `channel` if there is one.
    pub fn reserve(
        &mut self,
        channel: Option<&Arc<CompletionChannel>>,
        reservation: CqReservation,
    ) -> Result<Arc<DeviceCq>> {
        let suits = |device: &Device| channel.is_none() || device.cq.has_channel();
        let fits = |device: &Device| suits(device) && device.with(reservation) <= device.capacity;
        let CqPlan { resizes, most, .. } = self.plan;
        let grows = |device: &mut Device| {
            let needed = device.with(reservation);
            let doubled = device.capacity.saturating_mul(2).clamp(needed.min(most), most);
            resizes && suits(device) && needed <= most && device.resize(doubled)
        };
        let index = match self.list.iter().position(fits) {
            Some(index) => index,
            None if self.list.last_mut().is_some_and(grows) => self.list.len() - 1,
            None => self.add(channel, reservation.entries)?,
        };
        let device = &mut self.list[index];
        if let Some(queue) = reservation.shared {
            device.shared.try_reserve(1)?;
            device.reserved = device.with(reservation);
            *device.shared.entry(queue).or_default() += 1;
        } else {
            device.reserved = device.with(reservation);
        }
        device.queues += 1;
        Ok(Arc::clone(&device.cq))
    }

    fn add(&mut self, channel: Option<&Arc<CompletionChannel>>, entries: u32) -> Result<usize> {
        let CqPlan { ref context, most, vector, .. } = self.plan;
        if entries > most {
            return Err(refuse!(
                FI_LOG_CQ,
                Error::INVAL,
                "a queue of {entries} exceeds the device's CQ limit, {most}"
            ));
        }
        self.list.try_reserve(1)?;
        let reserved = self.list.iter().fold(0, |sum, device| device.reserved.saturating_add(sum));
        let mut capacity = self.plan.size(reserved, entries);
        let needed = entries.max(self.plan.initial);
        let cq = loop {
            match DeviceCq::new(context, channel, capacity, vector) {
                Ok(cq) => break cq,
                // The room to spare is not worth a failure.
                Err(_) if capacity > needed => capacity = needed.max(capacity / 2),
                Err(error) => {
                    return Err(refuse!(
                        FI_LOG_CQ,
                        error,
                        "cannot create a CQ of {capacity} entries: {error}; check the memlock limit (ulimit -l)"
                    ));
                }
            }
        };
        // A thread may be asleep already.
        channel.map_or(Ok(()), |_| cq.arm())?;
        self.list.push(Device {
            cq,
            capacity,
            reserved: 0,
            queues: 0,
            shared: FxHashMap::default(),
        });
        Ok(self.list.len() - 1)
    }

    /// Gives room back. The QP that used it is gone, and its completions have been polled.
    pub fn release(&mut self, cq: &Arc<DeviceCq>, reservation: CqReservation) {
        let Some(index) = self.list.iter().position(|device| Arc::ptr_eq(&device.cq, cq)) else {
            return;
        };
        let device = &mut self.list[index];
        device.queues -= 1;
        let sharers =
            reservation.shared.and_then(|queue| Some((queue, device.shared.remove(&queue)?)));
        match sharers {
            Some((queue, count @ 2..)) => drop(device.shared.insert(queue, count - 1)),
            _ => device.reserved -= reservation.entries,
        }
        let half = device.capacity / 2;
        if device.queues == 0 {
            self.list.remove(index);
        } else if self.plan.resizes && device.reserved <= half / 4 && half >= self.plan.initial {
            device.resize(half);
        }
    }
}
