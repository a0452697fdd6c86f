//! An endpoint that is one QP. Its transport [`Service`] makes it a MSG or a DGRAM endpoint.

mod close;
mod enable;
pub mod options;
mod transfer;

use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::bindings::{Binding, Bindings};
use super::connect;
use super::shared::SharedReceive;
use super::sizes::Lowered;
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys::{self, fi_addr_t};
use crate::ffi::verbs::buffer::{Arena, Buffer};
use crate::ffi::verbs::qp::Qp;
use crate::ffi::verbs::send::Verb;
use crate::info::{self, EpType, Info};
use crate::object::av::Lookup;
use crate::object::cq::handle::QueueHandle;
use crate::object::cq::sources::Sources;
use crate::object::domain::Domain;
use crate::object::eq::Eq;
use crate::object::progress::Membership;
use crate::proto::addr::Address;
use crate::transport::connection::Connection;
use crate::transport::counter;
use crate::transport::queue::transmit::{Transmit, UsualFlags};

/// What differs between reliable connections and unreliable datagrams. An enabled endpoint has one.
pub trait Service: Sized {
    const KIND: EpType;
    const DATAGRAMS: bool = matches!(Self::KIND, EpType::Dgram);

    /// Refuses to enable an endpoint that lacks a binding which this service needs.
    fn require_bindings(bindings: &Bindings, eq: Option<&Arc<Eq>>) -> Result<()>;
    /// How receives get their source from `av`.
    fn sources(endpoint: &Endpoint<Self>, av: Lookup) -> Sources;
    /// Takes a new QP, whose work queues are ready, as far as it goes by itself.
    fn start(endpoint: &Endpoint<Self>, setup: &Setup, qp: &Qp) -> Result<Self>;
    /// Addresses the common send, with no side effect. `None` leaves it to [`Self::address`].
    fn try_address(
        endpoint: &Endpoint<Self>,
        transmit: Transmit,
        destination: fi_addr_t,
    ) -> Option<Transmit>;
    fn address(&self, transmit: Transmit, destination: fi_addr_t) -> Result<Transmit>;
    /// An empty operation that the peer never notices.
    fn marker(&self) -> Option<Verb>;
}

pub struct Endpoint<S: Service> {
    enabled: OnceLock<Enabled<S>>,
    /// A datagram endpoint has one too, for the state of its QP.
    pub connection: Arc<Connection>,
    pub limits: Limits,
    /// What has been bound, set and posted, until `fi_enable` uses it up.
    setup: Mutex<Option<Box<Setup>>>,
    pub domain: Arc<Domain>,
}

/// What an endpoint keeps of its `fi_info`.
pub struct Limits {
    pub caps: u64,
    pub max_msg_size: u32,
    pub inject_size: u16,
    pub tx_iov_limit: u8,
    pub rx_iov_limit: u8,
}

#[derive(Default)]
pub struct Setup {
    pub bindings: Bindings,
    tx_size: u32,
    rx_size: u32,
    /// The name that a datagram endpoint publishes, or zero.
    pub service: u16,
    /// Receive buffers start with room for the datagram's header.
    prefixed: bool,
    lowered: Lowered,
    early_receives: Vec<EarlyReceive>,
}

/// A receive that was posted before `fi_enable`.
struct EarlyReceive {
    buffers: Box<[Buffer]>,
    context: usize,
    flags: u64,
}

/// What `fi_enable` adds. The fields drop in this order: the QP must go before its queues' handles.
pub struct Enabled<S> {
    pub service: S,
    pub qp: Arc<Qp>,
    pub tx: QueueHandle,
    pub rx: QueueHandle,
    pub usual: UsualFlags,
    probe_memory: Option<Arc<Arena>>,
    /// Whether there is a CQ or a counter to report each direction to.
    sends: bool,
    receives: bool,
    pub srx: Option<Arc<SharedReceive>>,
    pub eq: Option<Arc<Eq>>,
    _receive_cq: Option<Membership>,
    retained: Option<Box<Retained>>,
}

/// What few endpoints need once they are enabled.
struct Retained {
    _counted_cqs: Vec<Membership>,
    /// Kept for its options, or so that what was bound cannot be closed.
    setup: Box<Setup>,
}

impl<S: Service> Endpoint<S> {
    pub fn open(domain: &Arc<Domain>, port: &info::Port, info: &Info) -> Result<Self> {
        let ours = &domain.port;
        if port.device != ours.device
            || (S::DATAGRAMS && (port.number, port.gid) != (ours.number, ours.gid))
        {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the fi_info is for {} port {}, the domain for {} port {}: open a domain from it",
                port.device,
                port.number,
                ours.device,
                ours.number
            ));
        }
        let full = info::complete(S::KIND, port, info)?;
        let setup = Setup {
            tx_size: full.tx.size as u32,
            rx_size: full.rx.size as u32,
            service: if let Some(Address::Ud(name)) = info.src { name.service } else { 0 },
            prefixed: full.rx.mode & sys::FI_MSG_PREFIX != 0,
            ..Setup::default()
        };
        Ok(Self {
            enabled: OnceLock::new(),
            connection: Connection::new(&domain.monitor, connect::opening(domain, info)),
            limits: Limits {
                caps: full.caps,
                tx_iov_limit: full.tx.iov_limit as u8,
                rx_iov_limit: full.rx.iov_limit as u8,
                inject_size: full.tx.inject_size as u16,
                max_msg_size: full.ep.max_msg_size as u32,
            },
            setup: Mutex::new(Some(Box::new(setup))),
            domain: Arc::clone(domain),
        })
    }

    /// The set-up, for a change that is only allowed before `fi_enable`.
    pub fn setup_to_change(&self) -> Result<MappedMutexGuard<'_, Setup>> {
        MutexGuard::try_map(self.setup.lock(), Option::as_deref_mut).map_err(|_| {
            refuse!(FI_LOG_EP_CTRL, Error::OPBADSTATE, "this must come before fi_enable")
        })
    }

    #[inline(always)]
    pub fn if_enabled(&self) -> Option<&Enabled<S>> {
        self.enabled.get()
    }

    pub fn enabled(&self) -> Result<&Enabled<S>> {
        let refusal =
            || refuse!(FI_LOG_EP_CTRL, Error::OPBADSTATE, "call fi_enable on the endpoint first");
        self.if_enabled().ok_or_else(refusal)
    }

    pub fn bind(&self, binding: Binding<'_>, flags: u64) -> Result<()> {
        self.setup_to_change()?.bindings.bind(
            &self.domain,
            S::KIND,
            counter::COUNTED,
            binding,
            flags,
        )
    }
}

/// The refusal of `fi_enable` for lack of a binding.
pub fn unbound(error: Error, what: &str) -> Error {
    refuse!(FI_LOG_EP_CTRL, error, "bind {what} before fi_enable")
}
