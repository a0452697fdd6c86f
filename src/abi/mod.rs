//! The C face of the provider: ops tables and entry points, which convert once and delegate.

mod extension;
mod handle;
mod info;
mod malloc;
mod nic;
mod provider;
mod unsupported;
