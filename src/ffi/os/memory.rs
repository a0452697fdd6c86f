//! What the kernel says about this process's memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

/// How many bytes this process may pin, or `None` for any number.
pub fn lock_limit() -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable, and a failure leaves it as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    usize::try_from(limit.rlim_cur).ok().filter(|_| limit.rlim_cur != libc::RLIM_INFINITY)
}

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions, and this name never fails.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The bytes of the pages that `range` touches, which is what pinning it costs.
pub fn footprint(range: &Range<usize>) -> usize {
    let page = page_size();
    (range.end.div_ceil(page) - range.start / page).saturating_mul(page)
}

/// The whole mappings under `range`, if all of it is private anonymous memory.
pub fn anonymous_mappings(range: &Range<usize>) -> io::Result<Option<Range<usize>>> {
    // The kernel formats only as much as is read, and the newest mappings come early.
    let maps = BufReader::with_capacity(2048, File::open("/proc/thread-self/maps")?);
    Ok(cover(maps, range))
}

fn cover(maps: impl BufRead, range: &Range<usize>) -> Option<Range<usize>> {
    let mut covered: Option<Range<usize>> = None;
    for line in maps.split(b'\n') {
        let (mapping, anonymous) = parse_mapping(&String::from_utf8_lossy(&line.ok()?))?;
        let next = covered.as_ref().map_or(range.start, |covered| covered.end);
        if mapping.end <= next {
            continue;
        }
        if mapping.start > next || !anonymous {
            return None;
        }
        covered.get_or_insert(mapping.clone()).end = mapping.end;
        if mapping.end >= range.end {
            return covered;
        }
    }
    None
}

/// A line reads `start-end rwxp offset device inode path`. Shared memory has an inode even when
/// it was mapped as anonymous.
fn parse_mapping(line: &str) -> Option<(Range<usize>, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |text| usize::from_str_radix(text, 16).ok();
    let anonymous = fields.next()?.ends_with('p') && fields.nth(2)? == "0";
    Some((address(start)?..address(end)?, anonymous))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] = b"\
        1000-3000 rw-p 00000000 00:00 0 [heap]\n\
        3000-4000 r--p 00000000 00:00 0\n\
        4000-5000 rw-p 00000000 fe:00 77 /a name that is \xff not UTF-8\n\
        6000-7000 rw-p 00000000 00:00 0\n\
        8000-9000 rw-p 00000000 00:00 0\n\
        9000-a000 rw-s 00000000 00:01 0 /SYSV00000000 (deleted)\n";

    #[test]
    fn a_range_widens_to_whole_mappings() {
        assert_eq!(cover(MAPS, &(0x1010..0x1020)), Some(0x1000..0x3000));
        assert_eq!(cover(MAPS, &(0x2fff..0x4000)), Some(0x1000..0x4000));
        assert_eq!(cover(MAPS, &(0x6000..0x7000)), Some(0x6000..0x7000));
    }

    #[test]
    fn files_shared_memory_and_holes_are_not_anonymous() {
        for range in
            [0x3000..0x4001, 0x5000..0x6001, 0x6000..0x8001, 0x9000..0x9001, 0xa000..0xb000]
        {
            assert_eq!(cover(MAPS, &range), None, "{range:x?}");
        }
    }
}
