//! `fi_getopt` and `fi_setopt`. Every option that is supported is a size.

use super::{Endpoint, Service};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::info::EpType;
use crate::proto::private_data::MAX_DATA;

// Options that libfabric added after 1.17, whose headers the bindings come from.
const MAX_MSG_SIZE: u32 = 12;
const MAX_RMA_SIZE: u32 = 14;
const MAX_ATOMIC_SIZE: u32 = 15;
const INJECT_MSG_SIZE: u32 = 16;
const INJECT_RMA_SIZE: u32 = 18;
const INJECT_ATOMIC_SIZE: u32 = 19;

/// The sizes that `fi_setopt` has lowered, by option.
pub type Lowered = Vec<(u32, usize)>;

/// The options of a passive endpoint.
pub fn passive(name: u32) -> Result<usize> {
    if name == sys::FI_OPT_CM_DATA_SIZE { Ok(MAX_DATA) } else { Err(Error::NOPROTOOPT) }
}

impl<S: Service> Endpoint<S> {
    /// A size that the program may lower.
    fn size_limit(&self, name: u32) -> Result<usize> {
        match (name, S::KIND) {
            (MAX_MSG_SIZE, _) | (MAX_RMA_SIZE, EpType::Msg) => {
                Ok(self.limits.max_msg_size as usize)
            }
            (INJECT_MSG_SIZE, _) | (INJECT_RMA_SIZE, EpType::Msg) => {
                Ok(self.limits.inject_size.into())
            }
            (MAX_ATOMIC_SIZE, EpType::Msg) => Ok(size_of::<u64>()),
            (INJECT_ATOMIC_SIZE, EpType::Msg) => {
                Ok(size_of::<u64>().min(self.limits.inject_size.into()))
            }
            _ => Err(Error::NOPROTOOPT),
        }
    }

    pub fn option(&self, name: u32) -> Result<usize> {
        let setup = self.setup.lock();
        let enabled = || Some(&self.if_enabled()?.retained.as_ref()?.setup.lowered);
        let lowered = setup.as_ref().map(|setup| &setup.lowered).or_else(enabled);
        match lowered.into_iter().flatten().find(|(lowered, _)| *lowered == name) {
            Some(&(_, value)) => Ok(value),
            None if S::KIND == EpType::Msg => passive(name).or_else(|_| self.size_limit(name)),
            None => self.size_limit(name),
        }
    }

    /// A lowered size is the program's promise to stay below it. Nothing is gained by holding it to
    /// that, so the size is only read back.
    pub fn set_option(&self, name: u32, value: impl FnOnce() -> Result<usize>) -> Result<()> {
        let (limit, value) = (self.size_limit(name)?, value()?);
        if value > limit {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "{value} exceeds the endpoint's limit, {limit}"
            ));
        }
        let lowered = &mut self.setup_to_change()?.lowered;
        lowered.retain(|(other, _)| *other != name);
        lowered.push((name, value));
        Ok(())
    }
}
