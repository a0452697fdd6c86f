//! What the provider offers: discovery, `fi_getinfo`, and the checks of an info that comes back.

mod attr;
mod nic;
mod port;

pub use attr::{DomainAttr, EpAttr, FabricAttr, Info, Kind, RxAttr, TxAttr, version};
pub use nic::{Nic, Pci};
pub use port::Port;
