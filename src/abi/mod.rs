//! The C face of the provider: ops tables and entry points, which convert once and delegate.

mod args;
mod atomic;
mod av;
mod cm;
mod cntr;
mod cq;
mod domain;
mod ep;
mod eq;
mod extension;
mod fabric;
mod handle;
mod info;
mod malloc;
mod mr;
mod msg;
mod nic;
mod output;
mod pep;
mod post;
mod provider;
mod requests;
mod rma;
mod shared;
mod unsupported;
mod wait;
