//! rdma_cm private data, as the stock verbs provider frames it.
//!
//! Connect, accept and reject all carry one length byte and then up to 55 bytes, because the
//! transport pads private data with no word of its length. An `AF_IB` request puts 36 bytes in
//! front: version 0, a zero byte, the big-endian source port, the source and the destination GID.

/// The most connection data that a program can pass.
pub const MAX_DATA: usize = 55;

const IB_HEADER: usize = 36;
const PROBE_MARK: &[u8; 4] = b"rvbp";

/// Frames `data`, cut to [`MAX_DATA`] as fi_cm(3) says.
pub fn frame(data: &[u8]) -> Vec<u8> {
    let data = &data[..data.len().min(MAX_DATA)];
    [&[data.len() as u8], data].concat()
}

/// The data in a frame. The peer's length byte is believed only as far as there are bytes.
pub fn unframe(bytes: &[u8]) -> &[u8] {
    match bytes.split_first() {
        Some((&len, rest)) => &rest[..usize::from(len).min(MAX_DATA).min(rest.len())],
        None => &[],
    }
}

/// Appends the address and key of a byte that the peer may read. Only iWARP has room for that after
/// a frame, and stock ignores it.
pub fn add_probe(frame: &mut Vec<u8>, address: u64, key: u32) {
    frame.extend([&PROBE_MARK[..], &address.to_be_bytes(), &key.to_be_bytes()].concat());
}

/// What [`add_probe`] has put after the frame in `bytes`.
pub fn probe(bytes: &[u8]) -> Option<(u64, u32)> {
    let rest = bytes.get(1 + usize::from(*bytes.first()?)..)?.strip_prefix(PROBE_MARK)?;
    let (address, rest) = rest.split_first_chunk()?;
    Some((u64::from_be_bytes(*address), u32::from_be_bytes(*rest.first_chunk()?)))
}

/// A request over `AF_IB`: the header, then `frame`.
pub fn ib_request(port: u16, source: [u8; 16], destination: [u8; 16], frame: &[u8]) -> Vec<u8> {
    [&[0, 0], &port.to_be_bytes()[..], &source, &destination, frame].concat()
}

/// The data in a request that came over `AF_IB`.
pub fn unframe_ib_request(bytes: &[u8]) -> &[u8] {
    unframe(bytes.get(IB_HEADER..).unwrap_or_default())
}

/// The requester's port, which the kernel reports as 0 in a request that came over `AF_IB`.
pub fn ib_request_port(bytes: &[u8]) -> Option<u16> {
    let header = bytes.first_chunk::<IB_HEADER>()?;
    Some(u16::from_be_bytes([header[2], header[3]]))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn frames_match_stock() {
        assert_eq!(frame(b"hi"), [2, b'h', b'i']);
        assert_eq!(frame(b""), [0]);
        let request = ib_request(0x1234, [1; 16], [2; 16], &frame(b"x"));
        assert_eq!(request[..5], [0, 0, 0x12, 0x34, 1]);
        assert_eq!(ib_request_port(&request), Some(0x1234));
        assert_eq!(ib_request_port(&request[..35]), None);
        assert_eq!(request[35..], [2, 1, b'x']);
    }

    #[test]
    fn a_probe_follows_the_frame_unseen() {
        let mut bytes = frame(&[7; MAX_DATA]);
        assert_eq!(probe(&bytes), None);
        add_probe(&mut bytes, 0x1122_3344_5566, 9);
        assert_eq!(
            (probe(&bytes), unframe(&bytes)),
            (Some((0x1122_3344_5566, 9)), &[7; MAX_DATA][..])
        );
        assert_eq!(probe(&bytes[..bytes.len() - 1]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn data_survives_padding(data in vec(any::<u8>(), 0..80), padding in 0..140_usize) {
            let padded = [frame(&data), vec![0; padding]].concat();
            let expected = &data[..data.len().min(MAX_DATA)];
            prop_assert_eq!(unframe(&padded), expected);
            let request = ib_request(7, [1; 16], [2; 16], &padded);
            prop_assert_eq!(unframe_ib_request(&request), expected);
        }

        #[test]
        fn any_bytes_give_bounded_data(bytes in vec(any::<u8>(), 0..256)) {
            for data in [unframe(&bytes), unframe_ib_request(&bytes)] {
                prop_assert!(data.len() <= MAX_DATA && data.len() <= bytes.len());
            }
        }
    }
}
