//! What an endpoint makes its connections with, and when it has to come back to each.

use crate::ffi::os::poll::Bell;
use crate::proto::addr::SockAddr;
use crate::transport::connection::Opening;
use crate::transport::mailbox::Mailbox;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

pub struct Dialler {
    pub name: SockAddr,
    pub sources: Vec<SockAddr>,
    pub type_of_service: Option<u8>,
    pub mailbox: Arc<Mailbox>,
    /// A connection's entry counts only while it is the connection's own `deadline`.
    pub deadlines: BinaryHeap<Reverse<(Instant, u32)>>,
    /// It has the thread look at the deadlines again.
    pub alarm: Arc<Bell>,
    pub last_nonce: u32,
    pub attempts: u32,
}

impl Dialler {
    pub fn new(
        name: SockAddr,
        opening: Opening,
        mailbox: &Arc<Mailbox>,
        alarm: &Arc<Bell>,
    ) -> Self {
        Self {
            name,
            // Peers take the source of a request for the host of the name.
            sources: [name].iter().chain(&opening.sources).map(|one| one.with_port(0)).collect(),
            type_of_service: opening.type_of_service,
            mailbox: Arc::clone(mailbox),
            deadlines: BinaryHeap::new(),
            alarm: Arc::clone(alarm),
            last_nonce: RandomState::new().hash_one(0) as u32,
            attempts: 0,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.peek().map(|&Reverse((deadline, _))| deadline)
    }
}
