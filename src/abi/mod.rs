//! The C face of the provider: entry points, which convert once and delegate.

mod convert;
mod ops;
