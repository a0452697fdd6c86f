//! What the kernel says about this process's memory.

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
