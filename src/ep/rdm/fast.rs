//! The fast paths of completions. Each takes a run of one kind from the batch, so that its loop keeps
//! its state in registers, and stops, with nothing changed, at the first that it cannot deal with.

use std::hint::cold_path;
use std::panic::{AssertUnwindSafe, catch_unwind};

use zerocopy::FromBytes;

use super::engine::{Engine, LOAD_BATCH};
use super::inbox::{Body, Hoard, Message, SHORT};
use super::peers::NO_ADDRESS;
use super::queues::WorkId;
use crate::base::lock::Level;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::proto::rdm::wire::{Envelope, SHORT_HEADER_LEN, ShortHeader, flag};

impl Engine {
    /// Deals with the first `count` completions of the batch. It cannot panic: `None` stands for that.
    #[inline(always)]
    pub fn consume(&mut self, threading: Level, count: usize) -> Option<()> {
        let left = match WorkId::is_shared_receive(self.batch[0].wr_id) {
            true => guarded(|| self.tagged_run(count))?,
            false => self.send_run(0, count),
        };
        if left == 0 {
            return Some(());
        }
        self.reporter.threading = threading;
        guarded(|| self.consume_rest(left, count))
    }

    #[inline(never)]
    fn tagged_run(&mut self, count: usize) -> usize {
        if !self.inbox.matchers[1].posted.is_undirected() {
            cold_path();
            return count;
        }
        if count > LOAD_BATCH {
            cold_path();
            self.follow_load(count);
        }
        self.receive_run::<{ flag::TAGGED }, true>(0, count)
    }

    /// Takes any kind of run, and says where it ends.
    #[inline(always)]
    pub fn consume_other(&mut self, at: usize, count: usize) -> usize {
        let wc = &self.batch[at];
        if !WorkId::is_shared_receive(wc.wr_id) {
            return count - self.send_run(at, count);
        }
        let block = self.queues.shared.place(wc.wr_id as usize).and_then(|block| block.as_ref());
        let header = block.and_then(|block| ShortHeader::read_from_prefix(block).ok());
        count
            - match header.and_then(|(header, _)| header.kind()) {
                Some(flag::TAGGED) => self.other_receive_run::<{ flag::TAGGED }>(at, count),
                Some(_) => self.other_receive_run::<{ flag::MSG }>(at, count),
                None => count - at,
            }
    }

    #[inline(never)]
    fn other_receive_run<const KIND: u32>(&mut self, at: usize, count: usize) -> usize {
        self.receive_run::<KIND, false>(at, count)
    }

    /// Requests that have nothing to them but an entry, or not even that.
    #[inline(always)]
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
                if connection.clear_qp != wc.qp_num {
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

    /// Short headers of one `KIND`, each for a plain receive that it fits or for none.
    #[inline(always)]
    fn receive_run<const KIND: u32, const UNDIRECTED: bool>(
        &mut self,
        at: usize,
        count: usize,
    ) -> usize {
        let Self { queues, connections, inbox, reporter, peers, batch, .. } = self;
        let (matcher, hoard) =
            (&mut inbox.matchers[usize::from(KIND == flag::TAGGED)], &mut inbox.hoard);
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
                        let (header, bytes) =
                            block.get(..wc.byte_len as usize)?.split_first_chunk()?;
                        let header = ShortHeader::from(*header);
                        let envelope = header
                            .envelope_of(KIND, bytes.len())
                            .filter(|_| wc.opcode == sys::IBV_WC_RECV)?;
                        let peer = connections
                            .get(header.index)
                            .filter(|own| own.open_qp == wc.qp_num)?
                            .peer;
                        let taken = matcher.posted.offer::<UNDIRECTED, _>(
                            envelope.tag,
                            peer,
                            #[inline(always)]
                            |receive| {
                                let (ticket, target) = (receive.ticket(), receive.buffer);
                                if receive.extra != 0 || bytes.len() > target.len() {
                                    return None;
                                }
                                let source = reporter.plain_source(ticket, peers, peer)?;
                                reporter
                                    .rx()
                                    .keep(ticket.arrival(&envelope, target.address()), source);
                                Some(target)
                            },
                        )?;
                        if let Some(target) = taken {
                            target.write(bytes);
                            return Some(());
                        }
                        if hoard.is_full() {
                            return None;
                        }
                        let kept = matcher.unexpected.push(
                            envelope.tag,
                            peer,
                            #[inline(always)]
                            |old| {
                                if bytes.len() > SHORT {
                                    return fill_long(old, hoard, envelope, bytes);
                                }
                                old.fill_short(
                                    envelope,
                                    block.get(SHORT_HEADER_LEN..)?.first_chunk()?,
                                );
                                hoard.add(0);
                                Some(())
                            },
                        );
                        kept.map(drop)
                    },
                )
            },
        );
        self.repost();
        left
    }
}

#[inline(always)]
fn fill_long(old: &mut Message, hoard: &mut Hoard, envelope: Envelope, bytes: &[u8]) -> Option<()> {
    cold_path();
    old.fill(envelope, Body::Whole, bytes).map(|()| hoard.add(bytes.len()))
}

#[inline(always)]
fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(std::mem::forget).ok()
}

/// Has `take` deal with successes from `at` on until it declines one, and says how many are left.
#[inline(always)]
fn run(batch: &[Wc], at: usize, count: usize, mut take: impl FnMut(&Wc) -> Option<()>) -> usize {
    let Some(mut rest) = batch.get(at..count) else { return count };
    while let [wc, later @ ..] = rest {
        if wc.status != sys::IBV_WC_SUCCESS || take(wc).is_none() {
            cold_path();
            break;
        }
        rest = later;
    }
    rest.len()
}
