//! `fi_getopt` and `fi_setopt`. Every option that is supported is a size.

use super::{Endpoint, Service};
use crate::base::error::{Error, Result};
use crate::ep::sizes::{
    INJECT_ATOMIC_SIZE, INJECT_MSG_SIZE, INJECT_RMA_SIZE, MAX_ATOMIC_SIZE, MAX_MSG_SIZE,
    MAX_RMA_SIZE, require_within,
};
use crate::ffi::sys;
use crate::info::EpType;
use crate::proto::private_data::MAX_DATA;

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
        match lowered.and_then(|lowered| lowered.get(name)) {
            Some(value) => Ok(value),
            None if S::KIND == EpType::Msg => passive(name).or_else(|_| self.size_limit(name)),
            None => self.size_limit(name),
        }
    }

    pub fn set_option(&self, name: u32, value: impl FnOnce() -> Result<usize>) -> Result<()> {
        let (limit, value) = (self.size_limit(name)?, value()?);
        require_within(value, limit)?;
        self.setup_to_change().map(|mut setup| setup.lowered.set(name, value))
    }
}
