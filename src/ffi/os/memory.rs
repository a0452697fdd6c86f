//! What the kernel says about this process's memory.

pub use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

/// How many bytes this process may pin, or `None` for any number.
pub fn lock_limit() -> Option<usize> {
    getrlimit(Resource::Memlock).current?.try_into().ok()
}
