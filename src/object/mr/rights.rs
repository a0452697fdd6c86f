//! Which `IBV_ACCESS_*` rights a region gets, and on which of its registrations.

use crate::base::error::Result;
use crate::device::abilities::Abilities;
use crate::ffi::sys::*;

const WRITTEN: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

/// The registrations of one region.
pub struct Regions<R> {
    /// Its remote rights are those that the program asked for.
    pub public: Option<R>,
    /// Has the remote right that the buffer of an iWARP read needs. Only its local key is used.
    pub private: Option<R>,
}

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

    /// For a region that is known not to be read into unless its access says so.
    pub fn without_spare_reads(self) -> Self {
        Self { read_needs_more: self.read_needs_more && self.reads, ..self }
    }

    /// Programs receive and read into regions whose access does not say so, which stock allows.
    /// So every local use is granted that the memory permits.
    pub fn obtain<R>(self, register: impl Fn(u32) -> Result<R>) -> Result<Regions<R>> {
        // With no remote right to give out, the private registration is all that is needed.
        let only_private = self.read_needs_more && self.asked & IBV_ACCESS_REMOTE_READ == 0;
        let first = if only_private { WRITTEN } else { self.asked | IBV_ACCESS_LOCAL_WRITE };
        let first = match register(first) {
            Err(error)
                if self.asked & IBV_ACCESS_LOCAL_WRITE == 0
                    && matches!(error.number(), libc::EFAULT | libc::EACCES | libc::EPERM) =>
            {
                return Ok(Regions { public: Some(register(self.asked)?), private: None });
            }
            result => Some(result?),
        };
        if only_private {
            return Ok(Regions { public: None, private: first });
        }
        // It counts against the memlock limit again, which must not fail a region that can do without.
        let private = match self.read_needs_more.then(|| register(WRITTEN)) {
            Some(Err(error)) if self.reads => return Err(error),
            private => private.and_then(Result::ok),
        };
        Ok(Regions { public: first, private })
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

    /// The rights of the public and the private registration.
    fn obtained(
        rights: Rights,
        register: impl Fn(u32) -> Result<u32>,
    ) -> Result<(Option<u32>, Option<u32>)> {
        rights.obtain(register).map(|regions| (regions.public, regions.private))
    }

    #[test]
    fn the_public_key_has_only_the_remote_rights_asked_for() {
        let readable = Some(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
        for (access, iwarp, expected) in [
            (0, false, (Some(IBV_ACCESS_LOCAL_WRITE), None)),
            (FI_REMOTE_READ, false, (readable, None)),
            (FI_REMOTE_WRITE, false, (Some(WRITTEN | IBV_ACCESS_REMOTE_ATOMIC), None)),
            (0, true, (None, Some(WRITTEN))),
            (FI_REMOTE_READ, true, (readable, Some(WRITTEN))),
            (FI_READ | FI_REMOTE_WRITE, true, (Some(WRITTEN), None)),
        ] {
            assert_eq!(obtained(rights(access, iwarp), Ok), Ok(expected), "{access:#x}");
        }
        let exact = rights(FI_REMOTE_READ, true).without_spare_reads();
        assert_eq!(obtained(exact, Ok), Ok((readable, None)));
    }

    #[test]
    fn only_rights_that_were_asked_for_can_fail_a_region() {
        let without =
            |right, error| move |asked| (asked & right == 0).then_some(asked).ok_or(error);
        let fault = Error::new(libc::EFAULT);
        let read_only = without(IBV_ACCESS_LOCAL_WRITE, fault);
        assert_eq!(obtained(rights(FI_SEND, true), read_only), Ok((Some(0), None)));
        assert_eq!(obtained(rights(FI_RECV, true), read_only), Err(fault));
        let room_for_one = without(IBV_ACCESS_REMOTE_WRITE, Error::NOMEM);
        assert!(matches!(
            obtained(rights(FI_REMOTE_READ, true), room_for_one),
            Ok((Some(_), None))
        ));
        assert_eq!(
            obtained(rights(FI_REMOTE_READ | FI_READ, true), room_for_one),
            Err(Error::NOMEM)
        );
    }

    #[test]
    fn a_temporary_region_gets_no_spare_right() {
        assert_eq!(rights(FI_SEND | FI_WRITE, true).fewest(), 0);
        assert_eq!(rights(FI_REMOTE_READ, true).fewest(), IBV_ACCESS_REMOTE_READ);
        assert_eq!(rights(FI_READ, false).fewest(), IBV_ACCESS_LOCAL_WRITE);
        assert_eq!(rights(FI_READ, true).fewest(), WRITTEN);
    }
}
