//! The size options of `fi_getopt` and `fi_setopt`.

use crate::base::error::{Error, Result};
use crate::base::log::refuse;

// libfabric added them after 1.17, whose headers the bindings come from.
pub const MAX_MSG_SIZE: u32 = 12;
pub const MAX_TAGGED_SIZE: u32 = 13;
pub const MAX_RMA_SIZE: u32 = 14;
pub const MAX_ATOMIC_SIZE: u32 = 15;
pub const INJECT_MSG_SIZE: u32 = 16;
pub const INJECT_TAGGED_SIZE: u32 = 17;
pub const INJECT_RMA_SIZE: u32 = 18;
pub const INJECT_ATOMIC_SIZE: u32 = 19;

/// The sizes that `fi_setopt` has lowered, by option. A lowered size is the program's promise to stay
/// below it. Nothing is gained by holding it to that, so the size is only read back.
#[derive(Default)]
pub struct Lowered(Vec<(u32, usize)>);

impl Lowered {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: u32) -> Option<usize> {
        self.0.iter().find(|one| one.0 == name).map(|one| one.1)
    }

    pub fn set(&mut self, name: u32, value: usize) {
        self.0.retain(|one| one.0 != name);
        self.0.push((name, value));
    }
}

pub fn require_within(value: usize, limit: usize) -> Result<()> {
    if value > limit {
        return Err(refuse!(
            FI_LOG_EP_CTRL,
            Error::INVAL,
            "{value} exceeds the endpoint's limit, {limit}"
        ));
    }
    Ok(())
}
