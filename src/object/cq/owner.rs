//! What a CQ knows of an endpoint whose operations complete on it.

use std::sync::Arc;

use super::sources::Sources;
use crate::transport::connection::Connection;
use crate::transport::counter::BoundCounters;
use crate::transport::poller::table::Table;
use crate::transport::queue::QueueIndex;

/// It stays until the endpoint has closed and its last entry has been read, so that closing changes
/// nothing about an entry but its pointers into the endpoint.
#[derive(Default)]
pub struct Owner {
    /// The address of the endpoint's handle, or zero once it has closed.
    pub endpoint: usize,
    pub connection: Option<Arc<Connection>>,
    pub counters: BoundCounters,
    pub sources: Sources,
    /// Every success gets an entry, asked for or not.
    pub reports_all: bool,
    pub connectionless: bool,
    /// rxm takes the context of every error entry for one of its buffers. It learns of a failed
    /// inject from `FI_SHUTDOWN` instead.
    pub hides_injects: bool,
    /// How many of its entries are in the backlog.
    pub unread: u32,
}

impl Table<Owner> {
    pub(super) fn close(&mut self, index: QueueIndex) {
        let Some(row) = self.get(index) else { return };
        row.owner.endpoint = 0;
        if row.owner.unread == 0 {
            self.remove(index);
        }
    }
}
