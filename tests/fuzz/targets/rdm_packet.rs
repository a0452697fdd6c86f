//! An RDM packet is refused, or has lengths that agree and reads back unchanged in either header.
//! Any atomic that it names can be applied to any bytes.

#![no_main]

use parsers::proto::rdm::atomic::Atomic;
use parsers::proto::rdm::wire::{MAX_HEAD_LEN, Packet, Recipient};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((packet, payload)) = Packet::parse(bytes) else { return };
    for native in [false, true] {
        let mut head = [0; MAX_HEAD_LEN];
        let len = packet.encode(Recipient { index: 7, native }, payload.len(), &mut head);
        let again = [&head[..len], payload].concat();
        let (read, read_payload) = Packet::parse(&again).expect("our own packet parses");
        assert_eq!(read_payload, payload);
        match (read, &packet) {
            // A short header carries CQ data even where no flag makes it valid.
            (Packet::Eager(read), Packet::Eager(sent)) => {
                assert_eq!((read.flags, read.tag, read.len), (sent.flags, sent.tag, payload.len()));
            }
            (read, sent) => assert_eq!(&read, sent),
        }
    }
    match packet {
        Packet::Rendezvous { envelope, buffers, .. } => {
            assert_eq!(buffers.iter().map(|buffer| buffer.len).sum::<u64>(), envelope.len as u64);
        }
        Packet::Atomic { code, .. } => {
            if let Some(atomic) = Atomic::new(code.class, code.datatype.into(), code.op.into()) {
                let (target, rest) = payload.split_at(payload.len() / 3);
                let (operand, compare) = rest.split_at(rest.len() / 2);
                let mut updated = target.to_vec();
                atomic.apply(&mut updated, operand, compare);
                let whole = if atomic.has_operand() { target.len() / atomic.size() } else { 0 };
                assert_eq!(updated[whole * atomic.size()..], target[whole * atomic.size()..]);
            }
        }
        _ => {}
    }
});
