//! Which `IBV_ACCESS_*` rights a region gets, and on which of its registrations.

use crate::base::error::Result;
use crate::device::abilities::Abilities;
use crate::ffi::sys::*;

const WRITTEN: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

#[derive(Clone, Copy)]
pub struct Rights {
    /// What the access flags call for, less what only the buffer of an iWARP read needs.
    asked: u32,
    /// The program says that it will read into the region.
    reads: bool,
    /// The answer to a read arrives as a remote write, which `asked` does not allow.
    read_needs_more: bool,
}

impl Rights {
    pub fn new(access: u64, abilities: &Abilities) -> Self {
        let has = |any| access & any != 0;
        let grant = |rights, needed| if needed { rights } else { 0 };
        let remote_write = has(FI_REMOTE_WRITE);
        Self {
            asked: grant(WRITTEN, remote_write)
                | grant(IBV_ACCESS_LOCAL_WRITE, has(FI_RECV | FI_READ))
                | grant(IBV_ACCESS_REMOTE_ATOMIC, remote_write && abilities.atomics)
                | grant(IBV_ACCESS_REMOTE_READ, has(FI_REMOTE_READ)),
            reads: has(FI_READ),
            read_needs_more: abilities.read_needs_remote_write && !remote_write,
        }
    }

    /// For a single registration that serves the access asked for, and no other.
    pub fn fewest(self) -> u32 {
        self.asked | if self.reads && self.read_needs_more { WRITTEN } else { 0 }
    }

    /// Makes the registration whose key is given out and, if reads need one, a second. Programs
    /// receive and read into regions whose access does not say so, which stock allows. So every
    /// local use is granted that the memory permits.
    pub fn obtain<R>(self, register: impl Fn(u32) -> Result<R>) -> Result<(R, Option<R>)> {
        let public = match register(self.asked | IBV_ACCESS_LOCAL_WRITE) {
            Err(error)
                if self.asked & IBV_ACCESS_LOCAL_WRITE == 0
                    && matches!(error.number(), libc::EFAULT | libc::EACCES | libc::EPERM) =>
            {
                return Ok((register(self.asked)?, None));
            }
            result => result?,
        };
        // It counts against the memlock limit again, which must not fail a region that can do without.
        let private = match self.read_needs_more.then(|| register(WRITTEN)) {
            Some(Err(error)) if self.reads => return Err(error),
            private => private.and_then(Result::ok),
        };
        Ok((public, private))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::Error;

    fn rights(access: u64, iwarp: bool) -> Rights {
        let abilities =
            Abilities { atomics: !iwarp, read_needs_remote_write: iwarp, ..Abilities::default() };
        Rights::new(access, &abilities)
    }

    #[test]
    fn the_public_key_has_only_the_remote_rights_asked_for() {
        let local = IBV_ACCESS_LOCAL_WRITE;
        for (access, iwarp, expected) in [
            (0, false, (local, None)),
            (FI_REMOTE_READ, false, (local | IBV_ACCESS_REMOTE_READ, None)),
            (FI_REMOTE_WRITE, false, (WRITTEN | IBV_ACCESS_REMOTE_ATOMIC, None)),
            (0, true, (local, Some(WRITTEN))),
            (FI_READ | FI_REMOTE_READ, true, (local | IBV_ACCESS_REMOTE_READ, Some(WRITTEN))),
            (FI_READ | FI_REMOTE_WRITE, true, (WRITTEN, None)),
        ] {
            assert_eq!(rights(access, iwarp).obtain(Ok), Ok(expected), "{access:#x}");
        }
    }

    #[test]
    fn only_rights_that_were_asked_for_can_fail_a_region() {
        let without =
            |right, error| move |asked| (asked & right == 0).then_some(asked).ok_or(error);
        let fault = Error::new(libc::EFAULT);
        let read_only = without(IBV_ACCESS_LOCAL_WRITE, fault);
        assert_eq!(rights(FI_SEND, true).obtain(read_only), Ok((0, None)));
        assert_eq!(rights(FI_RECV, true).obtain(read_only), Err(fault));
        let room_for_one = without(IBV_ACCESS_REMOTE_WRITE, Error::NOMEM);
        assert_eq!(rights(FI_RECV, true).obtain(room_for_one), Ok((IBV_ACCESS_LOCAL_WRITE, None)));
        assert_eq!(rights(FI_READ, true).obtain(room_for_one), Err(Error::NOMEM));
    }

    #[test]
    fn a_temporary_region_gets_no_spare_right() {
        assert_eq!(rights(FI_SEND | FI_WRITE, true).fewest(), 0);
        assert_eq!(rights(FI_REMOTE_READ, true).fewest(), IBV_ACCESS_REMOTE_READ);
        assert_eq!(rights(FI_READ, false).fewest(), IBV_ACCESS_LOCAL_WRITE);
        assert_eq!(rights(FI_READ, true).fewest(), WRITTEN);
    }
}
