//! The ops tables and their entry points, in a file for each man page.

mod atomic;
mod atomic_calls;
mod av;
mod binding;
mod cm;
mod cntr;
mod cq;
mod domain;
mod ep;
mod ep_handle;
mod eq;
mod extension;
mod fabric;
mod fabric_handle;
mod flow_control;
mod mr;
mod msg;
mod options;
mod pep;
mod post;
mod provider;
mod rdm;
mod recv;
mod requests;
mod rma;
mod shared;
