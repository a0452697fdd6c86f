//! Receive buffers that have completed: whose they are, what they hold, and posting them again.

use zerocopy::FromBytes;

use super::engine::Engine;
use super::report::Ticket;
use crate::base::error::Error;
use crate::ffi::sys;
use crate::ffi::verbs::cq::{Wc, immediate};
use crate::proto::rdm::dial::State;
use crate::proto::rdm::wire::{Envelope, ShortHeader, claimed_index, flag};

impl Engine {
    /// Deals with the completion `at` of a shared receive, or with the run that starts there, and
    /// chains the buffers to be posted again. Says where the next completion is.
    #[inline(always)]
    pub fn receive_shared(&mut self, buffer: u32, at: usize, count: usize) -> usize {
        let buffer = buffer as usize;
        let Some(block) = self.queues.shared.get(buffer) else { return at + 1 };
        let (claimed, qp) = (claimed_index(block), self.batch[at].qp_num);
        if let Ok((header, _)) = ShortHeader::read_from_prefix(block)
            && let after = self.any_receive_run(header, at, count)
            && after > at
        {
            return after;
        }
        let is_own =
            |&index: &u32| self.connections.any(index).is_some_and(|own| own.open_qp == qp);
        let open = claimed.filter(is_own);
        let Some(block) = self.queues.shared.lend(buffer) else {
            return at + 1;
        };
        let Wc { status, opcode, byte_len, .. } = self.batch[at];
        match open {
            Some(index) if status == sys::IBV_WC_SUCCESS && opcode == sys::IBV_WC_RECV => {
                self.take_packet(index, &block, byte_len)
            }
            _ => self.receive_from(self.by_qp.get(&qp).copied(), &block, at),
        }
        self.queues.shared.take_back(buffer, block, true);
        at + 1
    }

    /// Deals with the completion `at` of a connection's own receive, and posts its buffer again.
    #[inline(never)]
    pub fn receive_own(&mut self, index: u32, buffer: u32, at: usize) {
        let (Wc { status, qp_num, .. }, buffer) = (self.batch[at], buffer as usize);
        let own = self.connections.get_mut(index).filter(|own| own.sender.has_qp(qp_num));
        let Some(block) = own.and_then(|own| own.receives()?.lend(buffer)) else { return };
        self.receive_from(Some(index), &block, at);
        let connection = &mut self.connections[index];
        let ended = status == sys::IBV_WC_WR_FLUSH_ERR || connection.state == State::Ended;
        let Some(receives) = connection.receives() else { return };
        receives.take_back(buffer, block, !ended);
        if ended {
            return;
        }
        if !receives.post_chain().is_ok() {
            return self.end(index, Error::CONNRESET);
        }
        connection.sender.credits.iter_mut().for_each(|credits| credits.reposted());
        self.list(index);
    }

    /// Deals with any completion of a receive, on a connection in any state.
    #[inline(never)]
    fn receive_from(&mut self, from: Option<u32>, block: &[u8], at: usize) {
        let (Some(index), wc) = (from, &{ self.batch[at] }) else { return };
        let connection = &mut self.connections[index];
        if wc.status != sys::IBV_WC_SUCCESS {
            // An attempt that fails flushes its receives, and its report says what is to follow.
            if wc.status != sys::IBV_WC_WR_FLUSH_ERR || connection.is_open() {
                self.blame(index, wc);
            }
            return;
        }
        connection.heard = true;
        if let State::Accepting(nonce) = connection.state {
            self.open(index, nonce);
        }
        if wc.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
            self.written(index, wc.byte_len as usize, immediate(wc));
        } else if !self.connections[index].ending.is_deaf {
            self.take_packet(index, block, wc.byte_len);
        }
    }

    /// Reports a peer's write with data.
    fn written(&mut self, index: u32, len: usize, data: u32) {
        let flags = (sys::FI_RMA | sys::FI_REMOTE_WRITE) as u32 | Ticket::ENTRY | Ticket::COUNTED;
        let ticket = Ticket { context: 0, flags };
        let entry =
            ticket.arrival(&Envelope { flags: flag::DATA, tag: 0, data: data.into(), len }, 0);
        let peer = self.connections[index].peer;
        self.reporter.received(ticket, entry, &mut self.peers, peer);
    }
}
