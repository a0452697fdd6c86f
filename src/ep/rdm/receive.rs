//! The program's receives: posting, peeking and cancelling them, and completing those that matched.

use super::engine::Engine;
use super::inbox::{Extra, MultiRecv, Receipt, Receive};
use super::payload::Buffers;
use super::peers::NO_ADDRESS;
use super::report::{Reporter, Ticket, failure};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::buffer::Buffer;
use crate::proto::rdm::matching::{ANY_SOURCE, Selector, Source};
use crate::proto::rdm::wire::{Envelope, flag};
use crate::transport::completion::{Completion, Failure};

/// The arguments of a receive, but for its buffers.
#[derive(Clone, Copy)]
pub struct RecvCall {
    /// The tag and the bits to ignore, or `None` for an untagged receive.
    pub tag: Option<(u64, u64)>,
    pub source: fi_addr_t,
    pub context: usize,
    pub flags: u64,
}

impl Engine {
    #[inline(always)]
    fn receive_of(&self, call: &RecvCall, buffer: Buffer) -> Receive {
        let kind = if call.tag.is_some() { flag::TAGGED } else { flag::MSG };
        let flags =
            self.tickets.receive | sys::FI_RECV as u32 | kind | call.flags as u32 & Ticket::ENTRY;
        Receive { buffer, context: call.context, flags, extra: 0 }
    }

    /// The fast path: one buffer, plain flags, and either no message yet or a whole one that fits. It
    /// cannot panic.
    #[inline(always)]
    pub fn try_recv(&mut self, call: RecvCall, buffer: Buffer) -> Option<()> {
        if call.source != NO_ADDRESS {
            std::hint::cold_path();
            if self.inbox.directed {
                return self.try_recv_from(self.peers.cached(call.source)?.0, call, buffer);
            }
        }
        self.try_recv_from(ANY_SOURCE, call, buffer)
    }

    #[inline(always)]
    fn try_recv_from(&mut self, source: Source, call: RecvCall, buffer: Buffer) -> Option<()> {
        let (tag, ignore) = call.tag.unwrap_or_default();
        let (selector, receive) =
            (Selector { tag, ignore, source }, self.receive_of(&call, buffer));
        let matcher = &mut self.inbox.matchers[usize::from(call.tag.is_some())];
        if !matcher.knows(selector) || !self.reporter.had_room {
            return None;
        }
        let (reporter, hoard, peers) = (&mut self.reporter, &mut self.inbox.hoard, &self.peers);
        let taken = match matcher.unexpected.is_empty() {
            true => None,
            false => matcher.unexpected.take_if(
                selector,
                #[inline(always)]
                |peer, message| {
                    message.is_plain()
                        && message.envelope.len <= buffer.len()
                        && !hoard.is_throttling()
                        && reporter.expects_plain(receive.ticket(), peers, peer)
                },
            )?,
        };
        let Some(message) = taken else {
            // A broken endpoint has no room, since it has cancelled everything.
            return matcher.posted.push(selector, receive);
        };
        let (entry, data) =
            (receive.ticket().arrival(&message.envelope, buffer.address()), message.held());
        hoard.remove(message);
        reporter.rx().keep(entry);
        buffer.write(data);
        Some(())
    }

    fn selector(&mut self, call: &RecvCall) -> Result<Selector> {
        let directed = self.inbox.directed && call.source != NO_ADDRESS;
        let source = if directed { self.peers.resolve(call.source)? } else { ANY_SOURCE };
        let (tag, ignore) = call.tag.unwrap_or_default();
        self.inbox.matchers[usize::from(call.tag.is_some())].learn(Selector {
            tag,
            ignore,
            source,
        })?;
        Ok(Selector { tag, ignore, source })
    }

    /// None of `buffers` is empty.
    pub fn recv(&mut self, call: RecvCall, buffers: Buffers) -> Result<()> {
        if !self.reporter.has_room(Reporter::rx) {
            return Err(Error::AGAIN);
        }
        let result = match call.flags {
            flags if flags & sys::FI_PEEK != 0 => self.peek(call),
            flags if flags & sys::FI_CLAIM != 0 => self.take_claimed(call, buffers),
            flags if flags & sys::FI_DISCARD != 0 => Err(refuse!(
                FI_LOG_EP_DATA,
                Error::BADFLAGS,
                "FI_DISCARD needs FI_PEEK or FI_CLAIM"
            )),
            _ => self.post_receive(call, buffers),
        };
        self.pump_listed();
        result
    }

    fn describe(&mut self, call: &RecvCall, buffers: Buffers) -> Result<Receive> {
        let mut receive = self.receive_of(call, buffers.first().copied().unwrap_or_default());
        // As a default flag it is meant for untagged receives, the only ones that can have it.
        let multi = call.flags & sys::FI_MULTI_RECV != 0 && call.tag.is_none();
        let extra = match (multi, buffers.len() > 1) {
            (false, false) => return Ok(receive),
            (false, true) => Extra::Vector(buffers),
            (true, false) => Extra::Multi(MultiRecv {
                start: receive.buffer.address(),
                used: 0,
                filling: 0,
                closed: None,
            }),
            (true, true) => {
                return Err(refuse!(
                    FI_LOG_EP_DATA,
                    Error::INVAL,
                    "FI_MULTI_RECV takes one buffer"
                ));
            }
        };
        receive.extra = self.inbox.extras.insert(extra)? + 1;
        Ok(receive)
    }

    fn post_receive(&mut self, call: RecvCall, buffers: Buffers) -> Result<()> {
        self.require_working()?;
        let (selector, kind) = (self.selector(&call)?, usize::from(call.tag.is_some()));
        self.inbox.matchers[kind].posted.reserve()?;
        let receive = self.describe(&call, buffers)?;
        while let Some(index) = self.inbox.matchers[kind].unexpected.find(selector) {
            self.inbox.matchers[kind].unexpected.claim(index);
            if !self.take_unexpected(kind, index, Some(receive)) {
                return Ok(());
            }
        }
        self.inbox.matchers[kind].posted.push(selector, receive);
        Ok(())
    }

    fn peek(&mut self, call: RecvCall) -> Result<()> {
        self.progress();
        let selector = self.selector(&call)?;
        let ticket = Ticket { context: call.context, flags: sys::FI_RECV as u32 | flag::TAGGED };
        let Some(index) = self.inbox.matchers[1].unexpected.find(selector) else {
            let entry = ticket.arrival(&Envelope { tag: selector.tag, ..Envelope::default() }, 0);
            self.reporter.receive_failed(ticket, entry, failure(Error::NOMSG));
            return Ok(());
        };
        let discards = call.flags & sys::FI_DISCARD != 0;
        if call.flags & sys::FI_CLAIM != 0 && !discards {
            if self.inbox.claims.contains_key(&call.context) {
                return Err(refuse!(
                    FI_LOG_EP_DATA,
                    Error::INVAL,
                    "this context holds a claim already"
                ));
            }
            self.inbox.claims.try_reserve(1)?;
            self.inbox.claims.insert(call.context, index);
        }
        if call.flags & (sys::FI_CLAIM | sys::FI_DISCARD) != 0 {
            self.inbox.matchers[1].unexpected.claim(index);
        }
        self.describe_found(call, index);
        Ok(())
    }

    /// Writes the entry that tells of an unexpected message, and drops it if the call says so.
    fn describe_found(&mut self, call: RecvCall, index: usize) {
        let ticket = Ticket { context: call.context, flags: sys::FI_RECV as u32 | flag::TAGGED };
        let (peer, message) = self.inbox.matchers[1].unexpected.get(index);
        self.reporter.write_arrival(ticket.arrival(&message.envelope, 0), &mut self.peers, peer);
        if call.flags & sys::FI_DISCARD != 0 {
            self.take_unexpected(1, index, None);
        }
    }

    fn take_claimed(&mut self, call: RecvCall, buffers: Buffers) -> Result<()> {
        let Some(&index) = self.inbox.claims.get(&call.context) else {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::INVAL,
                "no message is claimed under this context: peek with FI_CLAIM first"
            ));
        };
        if call.flags & sys::FI_DISCARD != 0 {
            self.describe_found(call, index);
        } else {
            let receive = self.describe(&call, buffers)?;
            self.take_unexpected(1, index, Some(receive));
        }
        self.inbox.claims.remove(&call.context);
        Ok(())
    }

    /// Reports a receive whose message has arrived, or never will.
    #[inline(always)]
    pub fn complete(&mut self, receipt: &Receipt, failed: Option<Failure>) {
        let Receipt { receive, envelope, len, peer } = *receipt;
        if failed.is_some() || receive.extra != 0 || len < envelope.len {
            return self.complete_unusually(receipt, failed);
        }
        let entry = receive.ticket().arrival(&envelope, receive.buffer.address());
        self.reporter.received(receive.ticket(), entry, &mut self.peers, peer);
    }

    #[inline(never)]
    fn complete_unusually(&mut self, receipt: &Receipt, failed: Option<Failure>) {
        let Receipt { receive, envelope, len, peer } = *receipt;
        let (mut ticket, mut cancelled) = (receive.ticket(), None);
        let index = receive.extra.wrapping_sub(1);
        match self.inbox.extras.get_mut(index) {
            Some(Extra::Multi(multi)) => {
                multi.filling -= 1;
                match multi.closed.filter(|_| multi.filling == 0) {
                    Some(None) => {
                        ticket.flags |= sys::FI_MULTI_RECV as u32 | Ticket::ENTRY;
                        self.inbox.extras.remove(index);
                    }
                    Some(error) => cancelled = error,
                    None => {}
                }
            }
            _ => _ = self.inbox.extras.remove(index),
        }
        let entry = Completion { len, ..ticket.arrival(&envelope, receive.buffer.address()) };
        let overflow = envelope.len - len;
        let truncated = (overflow > 0).then(|| Failure { overflow, ..failure(Error::TRUNC) });
        match (failed, truncated) {
            (Some(failed), _) => {
                self.reporter.receive_failed(ticket, Completion { len: 0, ..entry }, failed)
            }
            (None, Some(truncated)) => self.reporter.receive_failed(ticket, entry, truncated),
            (None, None) => self.reporter.received(ticket, entry, &mut self.peers, peer),
        }
        cancelled.into_iter().for_each(|error| self.withdraw(receive, error));
    }

    /// Fails a receive that is out of its matcher. A multi-receive buffer is the program's again only
    /// once the messages on their way into it have arrived.
    fn withdraw(&mut self, receive: Receive, error: Error) {
        let (mut ticket, mut start) = (receive.ticket(), receive.buffer.address());
        let index = receive.extra.wrapping_sub(1);
        if let Some(Extra::Multi(multi)) = self.inbox.extras.get_mut(index) {
            multi.closed = Some(Some(error));
            if multi.filling > 0 {
                return;
            }
            ticket.flags |= sys::FI_MULTI_RECV as u32;
            start = multi.start;
        }
        self.inbox.extras.remove(index);
        let entry = ticket.arrival(&Envelope::default(), start);
        self.reporter.receive_failed(ticket, entry, failure(error));
    }

    /// `fi_cancel`. A receive that has matched goes on.
    pub fn cancel(&mut self, context: usize) {
        for kind in [1, 0] {
            let posted = &mut self.inbox.matchers[kind].posted;
            if let Some((place, &receive)) = posted.search(|receive| receive.context == context) {
                posted.remove(place);
                return self.withdraw(receive, Error::CANCELED);
            }
        }
        self.cancel_transmit(context);
    }

    pub fn cancel_all(&mut self, error: Error) {
        for kind in [0, 1] {
            let posted = self.inbox.matchers[kind].posted.take_all();
            posted.iter().for_each(|(_, receive)| self.withdraw(receive, error));
        }
    }
}
