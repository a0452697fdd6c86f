//! The fast paths of completions. Each takes a run of one kind from the batch, so that its loop keeps
//! its state in registers, and stops, with nothing changed, at the first that it cannot deal with.

use std::hint::cold_path;

use zerocopy::FromBytes;

use super::engine::Engine;
use super::inbox::{Body, SHORT};
use super::peers::NO_ADDRESS;
use super::queues::WorkId;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::proto::rdm::wire::{SHORT_HEADER_LEN, ShortHeader, flag};

impl Engine {
    /// Takes the most common kinds of run from `at` on, and says how many of `count` are left.
    #[inline(always)]
    pub fn consume_run(&mut self, at: usize, count: usize) -> usize {
        match WorkId::is_shared_receive(self.batch[at].wr_id) {
            true => self.receive_run::<{ flag::TAGGED }, false>(at, count),
            false => self.send_run(at, count),
        }
    }

    /// Takes any kind of run, and says where it ends.
    #[inline(always)]
    pub fn consume_other(&mut self, at: usize, count: usize) -> usize {
        let wc = &self.batch[at];
        if !WorkId::is_shared_receive(wc.wr_id) {
            return count - self.send_run(at, count);
        }
        let header = self
            .queues
            .shared
            .place(wc.wr_id as usize)
            .and_then(|block| ShortHeader::read_from_prefix(block.as_ref()?).ok());
        count
            - match header.and_then(|(header, _)| header.kind()) {
                Some(flag::TAGGED) => self.receive_run::<{ flag::TAGGED }, true>(at, count),
                Some(_) => self.receive_run::<{ flag::MSG }, true>(at, count),
                None => count - at,
            }
    }

    /// Requests that have nothing to them but an entry, or not even that.
    #[inline(never)]
    fn send_run(&mut self, at: usize, count: usize) -> usize {
        let (connections, outbox) = (&mut self.connections, self.reporter.tx());
        run(
            &self.batch,
            at,
            count,
            #[inline(always)]
            |wc| {
                let (index, sequence) = WorkId::of_send(wc.wr_id);
                let connection = connections.get_mut(index)?;
                if connection.open_qp != wc.qp_num || connection.backed_up {
                    return None;
                }
                let ticket = connection.sender.plain_ticket(sequence)?;
                if ticket.is_plain() && outbox.can_keep() {
                    outbox.keep(ticket.completion(), NO_ADDRESS);
                } else if ticket.is_awaited() {
                    return None;
                }
                connection.sender.retire_through(sequence);
                Some(())
            },
        )
    }

    /// Short headers of one `KIND`, each for a plain receive that it fits or for none. Without
    /// `DIRECTED` it declines if any receive has named a source.
    #[inline(never)]
    fn receive_run<const KIND: u32, const DIRECTED: bool>(
        &mut self,
        at: usize,
        count: usize,
    ) -> usize {
        let Self { queues, connections, inbox, reporter, peers, batch, .. } = self;
        let (matcher, hoard) =
            (&mut inbox.matchers[usize::from(KIND == flag::TAGGED)], &mut inbox.hoard);
        if !DIRECTED && !matcher.posted.is_undirected() {
            return self.receive_run::<KIND, true>(at, count);
        }
        let left = run(
            batch,
            at,
            count,
            #[inline(always)]
            |wc| {
                queues.shared.recycle(
                    wc.wr_id as usize,
                    #[inline(always)]
                    |block| {
                        let start: &[u8; SHORT_HEADER_LEN + SHORT] = block.first_chunk()?;
                        let (header, _) = ShortHeader::read_from_prefix(start).ok()?;
                        let len = (wc.byte_len as usize).checked_sub(SHORT_HEADER_LEN)?;
                        let envelope = header
                            .envelope_of(KIND, len)
                            .filter(|_| wc.opcode == sys::IBV_WC_RECV)?;
                        let peer = connections
                            .get(header.index)
                            .filter(|own| own.open_qp == wc.qp_num)?
                            .peer;
                        let (posted, tag) = (&mut matcher.posted, envelope.tag);
                        let found = if DIRECTED {
                            posted.find(tag, peer)
                        } else {
                            posted.find_undirected(tag)
                        };
                        let bytes = || block[SHORT_HEADER_LEN..].get(..len);
                        if let Some((place, receive)) = found {
                            let (ticket, target, bytes) =
                                (receive.ticket(), receive.buffer, bytes()?);
                            if receive.extra != 0 || len > target.len() {
                                return None;
                            }
                            let source = reporter.plain_source(ticket, peers, peer)?;
                            reporter.rx().keep(ticket.arrival(&envelope, target.address()), source);
                            posted.remove(place);
                            target.write(bytes);
                            return Some(());
                        }
                        if hoard.is_full() {
                            return None;
                        }
                        matcher
                            .unexpected
                            .push(
                                tag,
                                peer,
                                #[inline(always)]
                                |old| {
                                    if len <= SHORT {
                                        old.fill_short(envelope, start.last_chunk()?);
                                    } else {
                                        cold_path();
                                        old.fill(envelope, Body::Whole, bytes()?)?;
                                    }
                                    hoard.add(old.bytes.len());
                                    Some(())
                                },
                            )
                            .map(drop)
                    },
                )
            },
        );
        self.repost();
        left
    }
}

/// Has `take` deal with successes from `at` on until it declines one, and says how many are left.
#[inline(always)]
fn run(batch: &[Wc], at: usize, count: usize, mut take: impl FnMut(&Wc) -> Option<()>) -> usize {
    let mut rest = &batch[at..count];
    while let [wc, later @ ..] = rest {
        if wc.status != sys::IBV_WC_SUCCESS || take(wc).is_none() {
            cold_path();
            break;
        }
        rest = later;
    }
    rest.len()
}
