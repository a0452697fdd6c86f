//! Who sent a datagram, from the 40 bytes that the device writes in front of it.

/// The size of the space for the global route header.
pub const GRH_LEN: usize = 40;

/// The source GID in a received header, with its bytes in memory as they are on the wire.
///
/// InfiniBand, RoCE v1 and RoCE v2 over IPv6 fill the space with a GRH. RoCE v2 over IPv4 puts an
/// IPv4 header in the last 20 bytes and leaves the first 20 undefined, so they can look like a GRH.
pub fn source_gid(header: &[u8; GRH_LEN], ethernet: bool) -> u128 {
    let by_checksum = || if is_ipv4_udp(header) { ipv4_source(header) } else { grh_source(header) };
    plain_source_gid(header, ethernet).unwrap_or_else(by_checksum)
}

/// As [`source_gid`], unless the header looks like both kinds.
#[inline(always)]
pub fn plain_source_gid(header: &[u8; GRH_LEN], ethernet: bool) -> Option<u128> {
    if ethernet && header[0] >> 4 != 6 {
        Some(ipv4_source(header))
    } else {
        (!ethernet || header[20] != 0x45).then_some(grh_source(header))
    }
}

#[inline(always)]
fn field<const N: usize>(header: &[u8; GRH_LEN], offset: usize) -> [u8; N] {
    *header[offset..].first_chunk().expect("the field lies within the header")
}

#[inline(always)]
fn grh_source(header: &[u8; GRH_LEN]) -> u128 {
    u128::from_ne_bytes(field(header, 8))
}

/// The IPv4 address, mapped into a GID.
#[inline(always)]
fn ipv4_source(header: &[u8; GRH_LEN]) -> u128 {
    let source = u32::from_ne_bytes(field(header, 32));
    let place = if cfg!(target_endian = "little") { 96 } else { 0 };
    (0xffff_u128 << 32).to_be() | u128::from(source) << place
}

/// Whether the last 20 bytes are the IPv4 header of a UDP packet, checksum and all.
fn is_ipv4_udp(header: &[u8; GRH_LEN]) -> bool {
    const UDP: u8 = 17;
    let words = header[20..].chunks_exact(2).map(|word| u16::from_be_bytes([word[0], word[1]]));
    header[29] == UDP && words.map(u32::from).sum::<u32>() % 0xffff == 0
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::prelude::*;

    use super::*;

    fn ipv4_header(junk: [u8; 20], source: [u8; 4]) -> [u8; GRH_LEN] {
        let mut header = [0; GRH_LEN];
        header[..20].copy_from_slice(&junk);
        header[20..32].copy_from_slice(&[0x45, 0, 0, 60, 0, 1, 0x40, 0, 64, 17, 0, 0]);
        header[32..36].copy_from_slice(&source);
        header[36..].copy_from_slice(&[192, 0, 2, 1]);
        let sum: u32 = header[20..].chunks(2).map(|w| u32::from(w[0]) << 8 | u32::from(w[1])).sum();
        header[30..32].copy_from_slice(&(0xffff - (sum % 0xffff) as u16).to_be_bytes());
        header
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ipv4_is_found_behind_any_junk(mut junk: [u8; 20], like_grh: bool, source: [u8; 4]) {
            if like_grh {
                junk[0] = 0x60;
            }
            let expected = Ipv4Addr::from(source).to_ipv6_mapped().octets();
            prop_assert_eq!(source_gid(&ipv4_header(junk, source), true).to_ne_bytes(), expected);
        }

        #[test]
        fn a_grh_gives_its_source(mut header: [u8; GRH_LEN], like_ipv4: bool, ethernet: bool) {
            header[0] = 0x60;
            if like_ipv4 {
                header[20] = 0x45;
            }
            prop_assert_eq!(&source_gid(&header, ethernet).to_ne_bytes()[..], &header[8..24]);
        }
    }
}
