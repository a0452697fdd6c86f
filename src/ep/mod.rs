//! Endpoints, and the objects that go with them. This file opens an active endpoint and binds it.

pub mod atomic;
mod close;
mod connect;
mod enable;
pub mod multicast;
pub mod options;
pub mod passive;
pub mod shared;
pub mod transfer;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use self::enable::{Live, TRANSMITS};
use self::options::Lowered;
use self::shared::{SharedReceive, SharedTransmit};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::info::{self, EpType, Info};
use crate::object::av::Av;
use crate::object::cntr::Counter;
use crate::object::cq::Cq;
use crate::object::domain::Domain;
use crate::object::eq::Eq;
use crate::proto::addr::Address;
use crate::transport::connection::Connection;
use crate::transport::counter;

pub struct Endpoint {
    /// The QP and its work queues, from `fi_enable` on.
    live: OnceLock<Live>,
    pub link: Arc<Connection>,
    /// A chain may be held for `FI_MORE`, which the next receive must send off.
    holding: AtomicBool,
    pub kind: EpType,
    pub limits: Limits,
    /// What has been bound and set, until `fi_enable` uses it up.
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
    tx: Direction,
    rx: Direction,
    eq: Option<Arc<Eq>>,
    av: Option<Arc<Av>>,
    srx: Option<Arc<SharedReceive>>,
    stx: Option<Arc<SharedTransmit>>,
    /// Each with the kinds of operation that it counts.
    counters: Vec<(u64, Arc<Counter>)>,
    /// The name that a datagram endpoint publishes, or zero.
    service: u16,
    /// Receive buffers start with room for the datagram's header.
    prefixed: bool,
    lowered: Lowered,
}

#[derive(Default)]
struct Direction {
    size: u32,
    /// The endpoint's capabilities include transfers in this direction.
    needed: bool,
    cq: Option<Arc<Cq>>,
    selective: bool,
}

/// Something to bind an endpoint to.
#[derive(Clone, Copy)]
pub enum Binding<'a> {
    Cq(&'a Arc<Cq>),
    Counter(&'a Arc<Counter>),
    Eq(&'a Arc<Eq>),
    Av(&'a Arc<Av>),
    SharedReceive(&'a Arc<SharedReceive>),
    SharedTransmit(&'a Arc<SharedTransmit>),
}

impl Endpoint {
    pub fn open(domain: &Arc<Domain>, info: &Info) -> Result<Self> {
        let (kind, port) = info::locate(info)?;
        let ours = &domain.port;
        if port.device != ours.device
            || (kind == EpType::Dgram && (port.number, port.gid) != (ours.number, ours.gid))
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
        let full = info::complete(kind, &port, info)?;
        let has = |caps: u64| full.caps & caps != 0;
        let direction =
            |size: usize, needed| Direction { size: size as u32, needed, ..Direction::default() };
        let setup = Setup {
            tx: direction(full.tx.size, has(TRANSMITS)),
            rx: direction(full.rx.size, has(sys::FI_RECV)),
            service: if let Some(Address::Ud(name)) = info.src { name.service } else { 0 },
            prefixed: full.rx.mode & sys::FI_MSG_PREFIX != 0,
            ..Setup::default()
        };
        Ok(Self {
            live: OnceLock::new(),
            link: Connection::new(&domain.monitor, connect::opening(domain, info)),
            holding: AtomicBool::new(false),
            kind,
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
    fn setup_to_change(&self) -> Result<MappedMutexGuard<'_, Setup>> {
        MutexGuard::try_map(self.setup.lock(), Option::as_deref_mut).map_err(|_| {
            refuse!(FI_LOG_EP_CTRL, Error::OPBADSTATE, "this must come before fi_enable")
        })
    }

    fn live(&self) -> Result<&Live> {
        let refusal =
            || refuse!(FI_LOG_EP_CTRL, Error::OPBADSTATE, "call fi_enable on the endpoint first");
        self.live.get().ok_or_else(refusal)
    }

    pub fn bind(&self, binding: Binding<'_>, flags: u64) -> Result<()> {
        const DIRECTIONS: u64 = sys::FI_TRANSMIT | sys::FI_RECV;
        let setup = &mut *self.setup_to_change()?;
        let allow = |what: &str, domain: &Arc<Domain>, allowed: u64| {
            let extra = flags & !allowed;
            if extra != 0 {
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    Error::BADFLAGS,
                    "the {what} does not bind with flags {extra:#x}"
                ));
            }
            self.domain.require_own(domain, what)
        };
        match binding {
            Binding::Cq(cq) => {
                allow("CQ", &cq.domain, DIRECTIONS | sys::FI_SELECTIVE_COMPLETION)?;
                setup.bind_cq(cq, flags)
            }
            Binding::Counter(counter) => {
                // Programs add the remote kinds whether or not they have `FI_RMA_EVENT`.
                let remote = sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
                allow("counter", &counter.domain, counter::COUNTED | remote)?;
                let flags = flags & counter::COUNTED;
                if flags == 0 {
                    return Err(refuse!(
                        FI_LOG_EP_CTRL,
                        Error::BADFLAGS,
                        "bind a counter with FI_SEND, FI_RECV, FI_READ or FI_WRITE: no other kind is counted"
                    ));
                }
                if setup.counters.iter().any(|(kinds, _)| kinds & flags != 0) {
                    return Err(bound_already("counter for those operations"));
                }
                setup.counters.push((flags, Arc::clone(counter)));
                Ok(())
            }
            // Programs pass the directions with the rest too, and providers ignore them.
            Binding::Eq(eq) => {
                allow("EQ", &self.domain, DIRECTIONS)?;
                bind_once(&mut setup.eq, eq, "EQ")
            }
            Binding::Av(av) => {
                allow("AV", &av.domain, DIRECTIONS)?;
                av.require_kind(self.kind)?;
                bind_once(&mut setup.av, av, "AV")
            }
            Binding::SharedReceive(srx) => {
                allow("shared receive context", &srx.domain, DIRECTIONS)?;
                if srx.domain.kind != self.kind {
                    return Err(refuse!(
                        FI_LOG_EP_CTRL,
                        Error::INVAL,
                        "the shared context is for the other endpoint type"
                    ));
                }
                bind_once(&mut setup.srx, srx, "shared receive context")
            }
            Binding::SharedTransmit(stx) => {
                allow("shared transmit context", &stx.domain, DIRECTIONS)?;
                bind_once(&mut setup.stx, stx, "shared transmit context")?;
                setup.tx.size = stx.size;
                Ok(())
            }
        }
    }
}

impl Setup {
    fn bind_cq(&mut self, cq: &Arc<Cq>, flags: u64) -> Result<()> {
        let directions = [(sys::FI_TRANSMIT, &mut self.tx), (sys::FI_RECV, &mut self.rx)];
        let chosen: Vec<_> = directions.into_iter().filter(|(flag, _)| flags & flag != 0).collect();
        if chosen.is_empty() {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::BADFLAGS,
                "bind a CQ with FI_TRANSMIT, FI_RECV or both"
            ));
        }
        if chosen.iter().any(|(_, direction)| direction.cq.is_some()) {
            return Err(bound_already("CQ for that direction"));
        }
        for (_, direction) in chosen {
            direction.cq = Some(Arc::clone(cq));
            direction.selective = flags & sys::FI_SELECTIVE_COMPLETION != 0;
        }
        Ok(())
    }
}

fn bound_already(what: &str) -> Error {
    refuse!(FI_LOG_EP_CTRL, Error::INVAL, "the endpoint already has its {what}")
}

fn bind_once<T>(slot: &mut Option<Arc<T>>, object: &Arc<T>, what: &str) -> Result<()> {
    if slot.is_some() {
        return Err(bound_already(what));
    }
    *slot = Some(Arc::clone(object));
    Ok(())
}
