use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const STOCK: Recipient = Recipient { index: 7, native: false };
const NATIVE: Recipient = Recipient { index: 7, native: true };

fn bytes(packet: &Packet, to: Recipient, payload: &[u8]) -> Vec<u8> {
    let mut head = [0xff; MAX_HEAD_LEN];
    let len = packet.encode(to, payload.len(), &mut head);
    [&head[..len], payload].concat()
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::read_from_bytes(&bytes[at..at + 8]).unwrap()
}

fn ranges_for(payload: &[u8]) -> [RemoteIov; 2] {
    [0, payload.len() as u64].map(|len| RemoteIov { address: !len, len, key: 9 })
}

/// One packet of each type, with its payload.
fn samples<'a>(
    (flags, tag, id): (u32, u64, u64),
    buffers: &'a [RemoteIov],
    payload: &'a [u8],
) -> Vec<(Packet<'a>, &'a [u8])> {
    let tag = if flags & flag::TAGGED != 0 { tag } else { 0 };
    let data = if flags & flag::DATA != 0 { !tag } else { 0 };
    let envelope = Envelope { flags, tag, data, len: payload.len() };
    let code = AtomicCode { class: Class::Compare, datatype: 7, op: 12 };
    vec![
        (Packet::Eager(envelope), payload),
        (Packet::Segment { envelope, id, position: Position::Middle }, payload),
        (Packet::Atomic { id, code, targets: buffers }, payload),
        (Packet::AtomicReply { id, class: Class::Fetch, status: -13 }, payload),
        (Packet::Rendezvous { envelope, id, buffers }, &[]),
        (Packet::Announce { envelope, id }, &[]),
        (Packet::GoAhead { id, len: payload.len() }, &[]),
        (Packet::Done { id }, &[]),
        (Packet::Credits(id), &[]),
        (Packet::Acknowledge(id), &[]),
        (Packet::Throttle(id & 1 == 0), &[]),
    ]
}

#[test]
fn fields_lie_where_rxm_has_them() {
    let envelope = Envelope { flags: flag::TAGGED | flag::DATA, tag: 11, data: 12, len: 40_000 };
    let packet =
        bytes(&Packet::Segment { envelope, id: 5, position: Position::Last }, STOCK, b"abc");
    assert_eq!([packet[0], packet[1], packet[32], packet[34]], [4, 1, 2, 1]);
    assert_eq!(packet[2..4], 3_u16.to_ne_bytes());
    assert_eq!(packet[36..40], (1_u32 << 17).to_ne_bytes());
    assert_eq!([8, 16, 24, 40, 48, 56].map(|at| word(&packet, at)), [7, 5, 3, 40_000, 12, 11]);
    assert_eq!(&packet[64..], b"abc");

    let reply =
        bytes(&Packet::AtomicReply { id: 1, class: Class::Fetch, status: -13 }, STOCK, b"x");
    assert_eq!(reply[64..], [0xff, 0xff, 0xff, 0xf3, 0, 0, 0, 1, b'x']);
}

#[test]
fn only_a_native_peer_gets_the_short_header() {
    let packet =
        Packet::Eager(Envelope { flags: flag::TAGGED | flag::DATA, ..Envelope::default() });
    assert_eq!([NATIVE, STOCK].map(|to| bytes(&packet, to, b"").len()), [24, 64]);
}

#[test]
fn a_buffer_list_must_add_up_to_its_message() {
    for lens in [[1, 2], [u64::MAX, 5]] {
        let buffers = &lens.map(|len| RemoteIov { address: 0, len, key: 0 });
        let envelope = Envelope { flags: flag::MSG, len: 4, ..Envelope::default() };
        let packet = bytes(&Packet::Rendezvous { envelope, id: 0, buffers }, STOCK, b"");
        assert_eq!(Packet::parse(&packet), None);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_packet_reads_back(
        (tagged, extra, tag, id) in any::<(bool, u32, u64, u64)>(),
        payload in vec(any::<u8>(), 0..40),
    ) {
        let kind = if tagged { flag::TAGGED } else { flag::MSG };
        let flags = kind | extra & (flag::DATA | flag::ACKNOWLEDGE);
        for (packet, payload) in samples((flags, tag, id), &ranges_for(&payload), &payload) {
            for to in [STOCK, NATIVE] {
                let whole = bytes(&packet, to, payload);
                prop_assert_eq!(Packet::parse(&whole), Some((packet, payload)));
                let block = [&whole[..], &[0; HEADER_LEN]].concat();
                prop_assert_eq!(claimed_index(&block), Some(to.index));
            }
        }
    }

    #[test]
    fn a_cut_packet_is_refused(cut in 1..200_usize) {
        for (packet, payload) in samples((flag::TAGGED, 1, 2), &ranges_for(b"payload"), b"payload") {
            let whole = bytes(&packet, STOCK, payload);
            prop_assert_eq!(Packet::parse(&whole[..whole.len().saturating_sub(cut)]), None);
        }
    }

    #[test]
    fn a_damaged_message_never_claims_more_than_it_has(damage in vec(any::<(u8, u8)>(), 1..4)) {
        for (packet, payload) in samples((flag::TAGGED, 1, 2), &ranges_for(b"payload"), b"payload") {
            let mut whole = bytes(&packet, STOCK, payload);
            let len = whole.len();
            damage.iter().for_each(|&(at, byte)| whole[usize::from(at) % len] = byte);
            if let Some((Packet::Eager(envelope), payload)) = Packet::parse(&whole) {
                prop_assert_eq!(envelope.len, payload.len());
            }
        }
    }
}
