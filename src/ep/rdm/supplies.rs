//! What all of an endpoint's senders share: prebuilt requests, and buffers for what is not inline.

use crate::base::error::Result;
use crate::device::abilities::Abilities;
use crate::ffi::sys;
use crate::ffi::verbs::buffer::Span;
use crate::ffi::verbs::pool::{Block, Pool};
use crate::ffi::verbs::send::{Prebuilt, PrebuiltInline};
use crate::object::domain::Domain;
use crate::proto::rdm::wire::{HEADER_LEN, MAX_HEAD_LEN};

const SMALL_BLOCK: usize = 512;

pub struct Supplies {
    pub inline: PrebuiltInline,
    pub single: Prebuilt,
    small: Pool,
    large: Pool,
    /// For reads, where their buffers need a right that packets must not have.
    landing: Option<Pool>,
    /// A packet's head, then as much of its payload as goes inline.
    pub scratch: [u8; MAX_HEAD_LEN],
    pub eager_limit: usize,
    /// The most that one work request may move.
    pub max_transfer: usize,
    pub abilities: Abilities,
}

impl Supplies {
    pub fn new(domain: &Domain, eager_limit: usize) -> Result<Self> {
        let abilities = domain.port.abilities;
        let size = eager_limit + HEADER_LEN;
        let pool = |size, count, access| Pool::new(&domain.pd, size, count, access);
        let local = sys::IBV_ACCESS_LOCAL_WRITE;
        let landing = || pool(size, 2, local | sys::IBV_ACCESS_REMOTE_WRITE);
        Ok(Self {
            inline: PrebuiltInline::new(),
            single: Prebuilt::new(),
            small: pool(SMALL_BLOCK, 64, local)?,
            large: pool(size.max(SMALL_BLOCK + 1), 4, local)?,
            landing: abilities.read_needs_remote_write.then(landing).transpose()?,
            scratch: [0; _],
            eager_limit,
            max_transfer: domain.port.max_msg_size.min(1 << 30),
            abilities,
        })
    }

    #[inline(always)]
    pub fn pool(&mut self, len: usize, read: bool) -> &mut Pool {
        match &mut self.landing {
            Some(landing) if read => landing,
            _ if len <= SMALL_BLOCK => &mut self.small,
            _ => &mut self.large,
        }
    }

    #[inline(always)]
    pub fn give_back(&mut self, block: Block, read: bool) {
        self.pool(block.len(), read).give_back(block);
    }

    /// See [`Pool::empty_span`].
    pub fn empty_span(&self) -> Span<'static> {
        self.small.empty_span()
    }

    /// Lets pools that could not grow try again.
    pub fn retry_growth(&mut self) {
        [&mut self.small, &mut self.large]
            .into_iter()
            .chain(&mut self.landing)
            .for_each(Pool::retry);
    }
}
