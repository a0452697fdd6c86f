//! The fast paths of completions. Each takes a run of one kind from the batch, so that its loop keeps
//! its state in registers, and stops, with nothing changed, at the first that it cannot deal with.

use std::hint::cold_path;
use std::panic::{AssertUnwindSafe, catch_unwind};

use zerocopy::FromBytes;

use super::connection::Connection;
use super::engine::{Engine, LOAD_BATCH};
use super::inbox::{Body, Hoard, Message, Receive, SHORT};
use super::peers::Peers;
use super::queues::WorkId;
use super::report::Reporter;
use super::table::Table;
use crate::base::lock::Level;
use crate::ffi::sys;
use crate::ffi::verbs::cq::Wc;
use crate::proto::rdm::matching::{Matcher, Source, Unexpected};
use crate::proto::rdm::wire::{SHORT_HEADER_LEN, ShortHeader, flag};

impl Engine {
    /// Deals with the first `count` completions of the batch. It cannot panic: `None` stands for that.
    #[inline(always)]
    pub fn consume(&mut self, threading: Level, count: usize) -> Option<()> {
        let left = match WorkId::is_shared_receive(self.batch[0].wr_id) {
            true => guarded(|| self.tagged_run(count))?,
            false => self.send_run(count),
        };
        if left == 0 {
            return Some(());
        }
        self.reporter.threading = threading;
        guarded(|| self.consume_rest(left, count))
    }

    #[inline(never)]
    fn tagged_run(&mut self, count: usize) -> usize {
        if count > LOAD_BATCH {
            cold_path();
            self.follow_load(count);
        }
        if !self.inbox.matchers[1].posted.is_undirected() {
            cold_path();
            return self.other_receive_run::<{ flag::TAGGED }>(0, count);
        }
        self.receive_run::<{ flag::TAGGED }, true>(0, count)
    }

    /// Takes the run of receives that starts with this header, and says where it ends.
    #[inline(always)]
    pub fn any_receive_run(&mut self, header: ShortHeader, at: usize, count: usize) -> usize {
        match header {
            _ if header.is_plain(flag::TAGGED) => {
                count - self.other_receive_run::<{ flag::TAGGED }>(at, count)
            }
            _ if header.is_plain(flag::MSG) => {
                count - self.other_receive_run::<{ flag::MSG }>(at, count)
            }
            _ => at,
        }
    }

    #[inline(never)]
    fn other_receive_run<const KIND: u32>(&mut self, at: usize, count: usize) -> usize {
        self.receive_run::<KIND, false>(at, count)
    }

    /// Requests that have nothing to them but an entry, or not even that.
    #[inline(always)]
    fn send_run(&mut self, count: usize) -> usize {
        let (connections, outbox) = (&mut self.connections, self.reporter.tx());
        run(
            &self.batch,
            0,
            count,
            #[inline(always)]
            |wc| {
                let (index, sequence) = WorkId::of_send(wc.wr_id);
                let connection = connections.any(index)?;
                if connection.clear_qp != wc.qp_num {
                    return None;
                }
                let ticket = connection.sender.plain_ticket(sequence)?;
                if ticket.is_plain() && outbox.can_keep() {
                    outbox.keep(ticket.completion());
                } else {
                    cold_path();
                    if ticket.is_awaited() {
                        return None;
                    }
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
        let matcher = &mut inbox.matchers[usize::from(KIND == flag::TAGGED)];
        let mut taker =
            Taker::<KIND> { connections, matcher, hoard: &mut inbox.hoard, reporter, peers };
        let left = run(
            batch,
            at,
            count,
            #[inline(always)]
            |wc| {
                queues.shared.recycle(
                    wc.wr_id as usize,
                    #[inline(always)]
                    |block| taker.take::<UNDIRECTED>(wc, block),
                )
            },
        );
        self.repost();
        left
    }
}

/// The parts of an engine that take short headers of one `KIND`.
struct Taker<'a, const KIND: u32> {
    connections: &'a mut Table<Connection>,
    matcher: &'a mut Matcher<Receive, Message>,
    hoard: &'a mut Hoard,
    reporter: &'a mut Reporter,
    peers: &'a Peers,
}

impl<const KIND: u32> Taker<'_, KIND> {
    #[inline(always)]
    fn take<const UNDIRECTED: bool>(&mut self, wc: &Wc, block: &[u8]) -> Option<()> {
        let packet = block.get(..wc.byte_len as usize)?;
        let (header, bytes) = ShortHeader::ref_from_prefix(packet).ok()?;
        if !header.is_plain(KIND) || wc.opcode != sys::IBV_WC_RECV {
            return None;
        }
        let from = self.connections.any(header.index).filter(|own| own.open_qp == wc.qp_num)?;
        let taken = self.matcher.posted.take_if::<UNDIRECTED>(
            header.tag_of(KIND),
            from.peer,
            #[inline(always)]
            |receive| {
                receive.extra == 0
                    && bytes.len() <= receive.buffer.len()
                    && self.reporter.expects_plain(receive.ticket(), self.peers, from.peer)
            },
        )?;
        let Some(&receive) = taken else {
            let peer = from.peer;
            return self.keep(peer, block, bytes.len());
        };
        let envelope = header.envelope(KIND, bytes.len());
        self.reporter.rx().keep(receive.ticket().arrival(&envelope, receive.buffer.address()));
        receive.buffer.write(bytes);
        Some(())
    }

    /// Queues the unexpected message of `len` bytes in `block`, if there is room.
    #[inline(always)]
    fn keep(&mut self, peer: Source, block: &[u8], len: usize) -> Option<()> {
        let (unexpected, hoard) = (&mut self.matcher.unexpected, &mut *self.hoard);
        if hoard.is_full() {
            return None;
        }
        if len > SHORT {
            cold_path();
            return keep_long::<KIND>(
                unexpected,
                hoard,
                peer,
                block.get(..SHORT_HEADER_LEN + len)?,
            );
        }
        let (header, rest) = ShortHeader::ref_from_prefix(block).ok()?;
        let short = rest.first_chunk()?;
        unexpected.push(
            header.tag_of(KIND),
            peer,
            #[inline(always)]
            |old| {
                old.fill_short(header.envelope(KIND, len), short);
                Some(())
            },
        )?;
        hoard.add(0);
        Some(())
    }
}

/// A call of its own, which leaves the loop more registers.
#[inline(never)]
fn keep_long<const KIND: u32>(
    unexpected: &mut Unexpected<Message>,
    hoard: &mut Hoard,
    peer: Source,
    packet: &[u8],
) -> Option<()> {
    let (header, bytes) = ShortHeader::ref_from_prefix(packet).ok()?;
    let envelope = header.envelope(KIND, bytes.len());
    unexpected.push(envelope.tag, peer, |old| old.fill(envelope, Body::Whole, bytes))?;
    hoard.add(bytes.len());
    Some(())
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
