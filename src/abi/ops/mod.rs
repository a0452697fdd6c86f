//! The ops tables and their entry points, in a file for each man page.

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
pub mod mr;
mod msg;
mod pep;
mod post;
mod provider;
mod recv;
mod requests;
mod rma;
mod shared;
