//! userfaultfd(2), used only to hear of mappings that lose their pages.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

// From <linux/userfaultfd.h>. Every structure that is used here consists of 64-bit words.
const USER_MODE_ONLY: i32 = 1;
const API_VERSION: u64 = 0xaa;
const FEATURE_WRITE_PROTECT: u64 = 1 << 0;
const FEATURE_REMAP: u64 = 1 << 2;
const FEATURE_REMOVE: u64 = 1 << 3;
const FEATURE_UNMAP: u64 = 1 << 6;
const MODE_WRITE_PROTECT: u64 = 1 << 1;
const EVENT_REMAP: u8 = 0x14;
const IOCTL_TYPE: u32 = 0xaa;
const IOCTL_REGISTER: u32 = 0x00;
const IOCTL_WRITE_PROTECT: u32 = 0x06;
const IOCTL_API: u32 = 0x3f;

/// A thread that unmaps, moves or discards watched memory sleeps in the kernel until its event is
/// read, or the descriptor is closed.
pub struct Userfault(File);

impl Userfault {
    pub fn open() -> io::Result<Self> {
        let create = |flags: i32| {
            let flags = flags | libc::O_CLOEXEC | libc::O_NONBLOCK;
            // SAFETY: the call takes only flags, and its result is a new descriptor.
            match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: as above.
                descriptor => Ok(Self(unsafe { File::from_raw_fd(descriptor as RawFd) })),
            }
        };
        // The flag needs no privilege, but kernels before 5.11 do not know it.
        let this = create(USER_MODE_ONLY).or_else(|_| create(0))?;
        let wanted = FEATURE_WRITE_PROTECT | FEATURE_REMAP | FEATURE_REMOVE | FEATURE_UNMAP;
        let [_, offered, _] = this.ioctl(IOCTL_API, [API_VERSION, wanted, 0])?;
        if offered & wanted == wanted { Ok(this) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    /// The mode is write protection, which is then never applied: unlike the mode for missing
    /// pages, it sends no page fault this way.
    pub fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        let range = [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0];
        self.ioctl(IOCTL_REGISTER, range).map(drop)
    }

    /// Whether every change that has begun has also been read. Until then the kernel answers
    /// `EAGAIN`, before it can object to this empty range.
    pub fn is_settled(&self) -> bool {
        self.ioctl(IOCTL_WRITE_PROTECT, [0; 3])
            .is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
    }

    /// The addresses that the next event took pages from. It neither blocks nor allocates.
    pub fn next_change(&self) -> Option<Range<usize>> {
        let mut words = [[0; size_of::<u64>()]; 4];
        (&self.0).read_exact(words.as_flattened_mut()).ok()?;
        let [_, start, end, moved] = words.map(|word| u64::from_ne_bytes(word) as usize);
        Some(if words[0][0] == EVENT_REMAP { start..start + moved } else { start..end })
    }

    fn ioctl<const N: usize>(&self, number: u32, mut words: [u64; N]) -> io::Result<[u64; N]> {
        let request = libc::_IOWR::<[u64; N]>(IOCTL_TYPE, number);
        // SAFETY: the request carries the size of `words`, and none of ours changes any memory.
        match unsafe { libc::ioctl(self.as_raw_fd(), request, words.as_mut_ptr()) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(words),
        }
    }
}

impl AsRawFd for Userfault {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
