//! Messages on their way in: matching them, and keeping the unexpected ones.

use zerocopy::{FromBytes, IntoBytes};

use super::engine::Engine;
use super::inbox::{Body, Hoard, Incoming, Receipt, Receive, Target};
use super::payload::{Spares, scatter};
use super::report::failure;
use crate::base::error::{Error, Result};
use crate::proto::rdm::dial::State;
use crate::proto::rdm::transfer::{SEGMENTED_LIMIT, Segments};
use crate::proto::rdm::wire::{Envelope, Packet, Position, RemoteIov};

impl Engine {
    /// Finds the receive for a message that has just come.
    #[inline(always)]
    fn match_posted(&mut self, connection: u32, envelope: Envelope) -> Option<Receipt> {
        let (kind, peer) = (usize::from(envelope.is_tagged()), self.connections[connection].peer);
        let (index, &receive) = self.inbox.matchers[kind].posted.find(envelope.tag, peer)?;
        let (receipt, stays) = self.inbox.pair(receive, envelope, peer);
        if !stays {
            self.inbox.matchers[kind].posted.remove(index);
        }
        Some(receipt)
    }

    /// Queues a message that no receive takes.
    fn keep(&mut self, index: u32, envelope: Envelope, body: Body, bytes: &[u8]) -> Result<Target> {
        let (kind, connection) = (usize::from(envelope.is_tagged()), &mut self.connections[index]);
        let (unexpected, hoard) =
            (&mut self.inbox.matchers[kind].unexpected, &mut self.inbox.hoard);
        unexpected.reserve()?;
        let kept =
            unexpected.push(envelope.tag, connection.peer, |old| old.fill(envelope, body, bytes));
        let target = Target::Unexpected { kind, index: kept.ok_or(Error::NOMEM)? };
        hoard.add(bytes.len());
        let throttles = hoard.is_full() && connection.sender.to.native && !connection.throttling;
        if throttles && hoard.throttled.try_reserve(1).is_ok() {
            hoard.throttled.push(index);
            connection.throttling = true;
            self.list(index);
        }
        Ok(target)
    }

    #[inline(never)]
    pub fn deliver_whole(
        &mut self,
        connection: u32,
        envelope: Envelope,
        bytes: &[u8],
    ) -> Result<()> {
        match self.match_posted(connection, envelope) {
            Some(receipt) => {
                self.inbox.fill(&receipt, bytes);
                self.complete(&receipt, None);
            }
            None => _ = self.keep(connection, envelope, Body::Whole, bytes)?,
        }
        Ok(())
    }

    /// A rendezvous, or without `buffers` an announcement.
    #[inline(never)]
    pub fn deliver_offer(
        &mut self,
        connection: u32,
        envelope: Envelope,
        id: u64,
        buffers: Option<&[RemoteIov]>,
    ) -> Result<()> {
        if let Some(receipt) = self.match_posted(connection, envelope) {
            self.fetch(connection, id, &receipt, buffers);
            return Ok(());
        }
        let (nonce, announced) = (self.connections[connection].nonce, buffers.is_none());
        let body = Body::Offer { connection, nonce, id, announced };
        self.keep(connection, envelope, body, buffers.unwrap_or_default().as_bytes()).map(drop)
    }

    #[inline(never)]
    pub fn deliver_segment(
        &mut self,
        key @ (connection, id): (u32, u64),
        envelope: Envelope,
        position: Position,
        bytes: &[u8],
    ) -> Result<()> {
        if position == Position::First {
            self.expect_segments(key)?;
            let target = match self.match_posted(connection, envelope) {
                Some(receipt) => Target::Receipt(receipt),
                None => self.keep(connection, envelope, Body::Partial(connection, id), &[])?,
            };
            self.inbox
                .incoming
                .insert(key, Incoming { segments: Segments::new(envelope.len, false), target });
        }
        let incoming = self.inbox.incoming.get_mut(&key).ok_or(Error::PROTO)?;
        let offset = incoming.segments.advance(bytes.len(), position).ok_or(Error::PROTO)?;
        match incoming.target {
            Target::Receipt(ref receipt) => {
                scatter(receipt.buffers(&self.inbox.extras), offset, bytes)
            }
            Target::Unexpected { kind, index } => {
                let (_, message) = self.inbox.matchers[kind].unexpected.get(index);
                // The length that it claims is believed only as far as is usual.
                let usual = message.envelope.len.min(SEGMENTED_LIMIT).saturating_sub(offset);
                message.bytes.try_reserve(usual.max(bytes.len()))?;
                message.bytes.extend_from_slice(bytes);
                self.inbox.hoard.bytes += bytes.len();
            }
            Target::Nowhere => {}
        }
        if position == Position::Last {
            let incoming = self.inbox.incoming.remove(&key);
            incoming.into_iter().for_each(|incoming| self.end_segments(incoming, None));
        }
        Ok(())
    }

    /// Makes room for a message in segments, whose id must not be in use.
    pub fn expect_segments(&mut self, key: (u32, u64)) -> Result<()> {
        self.inbox.incoming.try_reserve(1)?;
        if self.inbox.incoming.contains_key(&key) { Err(Error::PROTO) } else { Ok(()) }
    }

    fn end_segments(&mut self, incoming: Incoming, error: Option<Error>) {
        match incoming.target {
            Target::Receipt(receipt) => self.complete(&receipt, error.map(failure)),
            Target::Unexpected { kind, index } => {
                self.inbox.matchers[kind].unexpected.get(index).1.body =
                    error.map_or(Body::Whole, Body::Lost);
            }
            Target::Nowhere => {}
        }
    }

    /// Fails the messages that an ended connection left unfinished.
    pub fn abandon_incoming(&mut self, connection: u32, error: Error) {
        let mut all = std::mem::take(&mut self.inbox.incoming);
        for (_, incoming) in all.extract_if(|key, _| key.0 == connection) {
            self.end_segments(incoming, Some(error));
        }
        self.inbox.incoming = all;
        self.inbox.hoard.throttled.retain(|&other| other != connection);
    }

    /// Gives a claimed message to a receive, or drops it. Says whether the receive takes more.
    pub fn take_unexpected(&mut self, kind: usize, index: usize, receive: Option<Receive>) -> bool {
        let unexpected = &mut self.inbox.matchers[kind].unexpected;
        let (peer, message) = unexpected.get(index);
        self.inbox.hoard.remove(message);
        let (envelope, body, bytes) =
            (message.envelope, message.body, std::mem::take(&mut message.bytes));
        let short = message.short;
        unexpected.release(index);
        let (receipt, stays) =
            receive.map(|receive| self.inbox.pair(receive, envelope, peer)).unzip();
        self.hand_over(
            body,
            if let Body::Short = body { &short[..envelope.len] } else { &bytes },
            receipt,
        );
        if bytes.capacity() <= Spares::LONGEST {
            self.inbox.matchers[kind].unexpected.get(index).1.bytes = bytes;
        }
        if self.inbox.hoard.bytes < Hoard::LIMIT / 2 {
            while let Some(connection) = self.inbox.hoard.throttled.pop() {
                self.connections[connection].throttling = false;
                self.list(connection);
            }
        }
        stays == Some(true)
    }

    fn hand_over(&mut self, body: Body, bytes: &[u8], receipt: Option<Receipt>) {
        if let (Body::Whole | Body::Short | Body::Partial(..), Some(receipt)) = (body, &receipt) {
            self.inbox.fill(receipt, bytes);
        }
        let error = match body {
            Body::Whole | Body::Short => None,
            Body::Lost(error) => Some(error),
            Body::Partial(connection, id) => {
                let target = receipt.map_or(Target::Nowhere, Target::Receipt);
                return self
                    .inbox
                    .incoming
                    .get_mut(&(connection, id))
                    .map_or((), |own| own.target = target);
            }
            Body::Offer { connection, nonce, id, announced } => {
                let own = self.connections.get(connection).filter(|own| own.nonce == nonce);
                if own.is_some_and(|own| own.state != State::Ended) {
                    let list = <[RemoteIov]>::ref_from_bytes(bytes).ok().filter(|_| !announced);
                    return match receipt {
                        Some(receipt) => self.fetch(connection, id, &receipt, list),
                        None => self.reply(connection, Packet::Done { id }, &[]),
                    };
                }
                receipt.as_ref().is_some_and(|receipt| receipt.len > 0).then_some(Error::CONNRESET)
            }
        };
        receipt.into_iter().for_each(|receipt| self.complete(&receipt, error.map(failure)));
    }
}
