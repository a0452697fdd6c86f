//! The route of each datagram entry, which senders read without a lock.

use once_cell::race::OnceBox;

use crate::base::alloc::try_boxed_array;
use crate::base::error::{Error, Result};
use crate::ffi::verbs::address_handle::RouteCell;

const CHUNK: usize = 256;
const GROUP: usize = 1024;
const GROUPS: usize = 256;

type Group = [OnceBox<[RouteCell; CHUNK]>; GROUP];

/// A tree whose parts are made when they are needed and never move. It holds 2^26 entries.
pub struct Routes([OnceBox<Group>; GROUPS]);

impl Routes {
    pub fn new() -> Self {
        Self([const { OnceBox::new() }; _])
    }

    #[inline(always)]
    pub fn cell(&self, entry: usize) -> Option<&RouteCell> {
        let group = self.0.get(entry / (GROUP * CHUNK))?.get()?;
        Some(&group[entry / CHUNK % GROUP].get()?[entry % CHUNK])
    }

    /// The cell of `entry`, made if need be.
    pub fn reserve(&self, entry: usize) -> Result<&RouteCell> {
        let group = self.0.get(entry / (GROUP * CHUNK)).ok_or(Error::NOSPC)?;
        let chunk = &group.get_or_try_init(try_boxed_array)?[entry / CHUNK % GROUP];
        Ok(&chunk.get_or_try_init(try_boxed_array)?[entry % CHUNK])
    }
}
