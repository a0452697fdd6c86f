//! The C face of the provider: ops tables and entry points, which convert once and delegate.

mod handle;
mod unsupported;
