use super::*;
use crate::base::stable::Stable;
use crate::device::abilities::Abilities;
use crate::ffi::verbs::recv::RecvPoster;
use crate::ffi::verbs::send::{SendPoster, Verb};
use crate::transport::queue::ring::Ring;
use crate::transport::queue::send::{NOWHERE, SendLimits, SendQueue};
use crate::transport::queue::transmit::Transmit;

/// The contexts and errors of what would become entries, and the number of faults.
#[derive(Default)]
struct Log(Vec<(usize, Option<Error>)>, usize);

impl CompletionSink<()> for Log {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn make_room(&mut self) -> bool {
        true
    }

    fn finish(&mut self, _: Level, _: QueueIndex, (): &mut (), finished: Finished<'_>) {
        if finished.asked || finished.failure.is_some() {
            self.0
                .push((finished.completion.context, finished.failure.map(|failure| failure.error)));
        }
    }

    fn fault(&mut self, (): &(), _: Fault) {
        self.1 += 1;
    }
}

struct Rig {
    table: Table<()>,
    log: Log,
    first: u32,
}

impl Rig {
    /// A send queue at index 0 and a receive queue at 1, each of depth 4.
    fn new(iwarp: bool) -> Self {
        let abilities = Abilities::from_attr(&sys::ibv_device_attr::default(), iwarp);
        let limits = SendLimits { depth: 4, room: 1, max_msg_size: 8, ..SendLimits::default() };
        let sends = SendQueue::new(SendPoster::accepting(), 0, limits, None, &abilities).unwrap();
        let ring = Ring::new(4, 4).unwrap();
        let receives = RecvQueue::new(ring, RecvPoster::accepting(), 1, None, &abilities);
        let (mut table, first) = (Table::default(), sends.ring.tail());
        for queue in [Queue::Send(Stable::new(sends)), Queue::Recv(Stable::new(receives))] {
            let index = table.add(()).unwrap();
            table.get(index).unwrap().queue = queue;
        }
        Self { table, log: Log::default(), first }
    }

    fn send(
        &mut self,
        verb: Verb,
        context: usize,
        flags: u64,
        injected: bool,
    ) -> Result<(), Error> {
        let Some(Row { queue: Queue::Send(queue), .. }) = self.table.get(0) else { panic!() };
        queue.post(
            Transmit { verb, class: sys::FI_MSG, context, flags, data: None, injected },
            &[],
            None,
        )?;
        queue.ring_doorbell().map_err(|(error, _)| error)
    }

    fn complete(&mut self, queue: QueueIndex, request: u32, status: u32) {
        let wr_id = WorkId::new(queue, self.first + request).0;
        self.table.settle(Level::CONCURRENT, &mut self.log, &Wc { wr_id, status, ..Wc::default() });
    }
}

#[test]
fn a_full_queue_takes_more_once_a_completion_is_settled() {
    let mut rig = Rig::new(false);
    (0..4).for_each(|context| rig.send(Verb::Send, context, 0, false).unwrap());
    assert_eq!(rig.send(Verb::Send, 4, 0, false), Err(Error::AGAIN));
    rig.complete(0, 0, 0);
    assert_eq!((rig.send(Verb::Send, 4, 0, false), &rig.log.0[..]), (Ok(()), &[(0, None)][..]));
}

#[test]
fn a_send_that_overtakes_a_read_is_reported_after_it() {
    let mut rig = Rig::new(true);
    rig.send(Verb::Read(NOWHERE), 1, 0, false).unwrap();
    rig.send(Verb::Send, 2, 0, false).unwrap();
    rig.complete(WorkId::INDIRECT, 1, 0);
    assert_eq!(rig.log.0, []);
    rig.complete(WorkId::INDIRECT, 0, 0);
    assert_eq!(rig.log.0, [(1, None), (2, None)]);
}

#[test]
fn a_completion_level_waits_for_the_read_that_proves_it() {
    for (iwarp, level) in [(false, sys::FI_DELIVERY_COMPLETE), (true, sys::FI_TRANSMIT_COMPLETE)] {
        let mut rig = Rig::new(iwarp);
        rig.send(Verb::Send, 7, level, false).unwrap();
        rig.complete(0, 0, 0);
        assert_eq!(rig.log.0, []);
        rig.complete(0, 1, sys::IBV_WC_WR_FLUSH_ERR);
        assert_eq!((rig.log.0, rig.log.1), (vec![(7, Some(Error::CANCELED))], 1));
    }
}

#[test]
fn cancelling_reports_each_operation_once_and_drops_late_completions() {
    let mut rig = Rig::new(false);
    rig.send(Verb::Send, 1, sys::FI_DELIVERY_COMPLETE, false).unwrap();
    rig.send(Verb::Send, 2, 0, true).unwrap();
    let Some(Row { queue: Queue::Recv(queue), .. }) = rig.table.get(1) else { panic!() };
    queue.post(&[], 3, 0).unwrap();
    for index in [0, 1] {
        rig.table.cancel(Level::CONCURRENT, &mut rig.log, index, true);
        rig.complete(index, 1, 0);
    }
    assert_eq!(rig.log.0, [1, 2, 3].map(|context| (context, Some(Error::CANCELED))));
}

#[test]
fn the_table_reuses_its_lowest_row_and_shrinks() {
    let mut table = Table::<()>::default();
    (0..4).for_each(|index| assert_eq!(table.add(()).unwrap(), index));
    [2, 1].into_iter().for_each(|index| table.remove(index));
    assert_eq!(table.add(()).unwrap(), 1);
    table.remove(3);
    assert_eq!(table.len(), 2);
}
