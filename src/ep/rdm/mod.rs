//! `FI_EP_RDM`: tagged and untagged messages, RMA and atomics, over a connection for each peer.
//!
//! This file has the endpoint's life: binding, enabling and closing. [`Engine`] is what an enabled
//! one does, and docs/rdm.md describes it.

mod arrivals;
mod atomic;
mod close;
mod connect;
mod connection;
mod deliver;
mod dialler;
mod engine;
mod fast;
mod inbox;
mod issue;
mod operation;
mod packets;
mod payload;
mod peers;
mod post;
mod queues;
mod receive;
mod rendezvous;
mod report;
mod sender;
mod settle;
mod shared;
mod supplies;
mod table;
mod thread;
mod transmit;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

pub use self::atomic::most_elements;
use self::dialler::Dialler;
pub use self::engine::Engine;
use self::engine::{Limits, Parts};
use self::inbox::Inbox;
pub use self::payload::Buffers;
use self::peers::Peers;
pub use self::post::{AtomicCall, Call};
pub use self::receive::RecvCall;
use self::report::{Reporter, Ticket, Tickets};
pub use self::shared::Shared;
use self::thread::Thread;
use super::bindings::{Binding, Bindings, Direction};
use super::sizes::{self, Lowered};
use crate::base::error::{Error, Result};
use crate::base::lock::Lock;
use crate::base::log::refuse;
use crate::base::settings;
use crate::ffi::os::poll::Bell;
use crate::ffi::os::worker::Worker;
use crate::ffi::sys;
use crate::info::{self, EpType, Info, Port};
use crate::object::domain::Domain;
use crate::object::progress::{Membership, ProgressSource};
use crate::proto::addr::SockAddr;
use crate::proto::rdm::wire::TARGETS_LEN;
use crate::transport::counter::COUNTED;
use crate::transport::listener::{ListenOptions, Listener};
use crate::transport::mailbox::Mailbox;

pub struct Endpoint {
    pub shared: Arc<Shared>,
    pub limits: Limits,
    listener: Arc<Listener>,
    setup: Mutex<Setup>,
    info: Info,
    pub domain: Arc<Domain>,
}

struct Setup {
    /// `Some` once it is enabled.
    running: Option<Running>,
    min_multi_recv: usize,
    lowered: Lowered,
    bindings: Bindings,
}

struct Running {
    memberships: Vec<Membership>,
    _thread: Worker,
}

impl Endpoint {
    pub fn open(domain: &Arc<Domain>, port: &Port, info: &Info) -> Result<Self> {
        if port.device != domain.port.device {
            let (theirs, ours) = (&port.device, &domain.port.device);
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::INVAL,
                "the fi_info is for {theirs}, the domain for {ours}: open a domain from it"
            ));
        }
        let full = info::complete(EpType::Rdm, port, info)?;
        let eager_limit = settings::get().rxm_buffer_size;
        let limits = Limits {
            eager_limit,
            inject_size: full.tx.inject_size,
            max_msg_size: full.ep.max_msg_size,
            tx_size: full.tx.size,
            rx_size: full.rx.size,
        };
        let source = super::connect::opening(domain, info).sources.first().copied();
        let source = source.unwrap_or(SockAddr::wildcard(domain.info.addr_format));
        let (engine, threading) = (Lock::new(None), domain.threading);
        Ok(Self {
            shared: Arc::new(Shared { engine, called: AtomicBool::new(false), threading }),
            limits,
            listener: Listener::new(concrete(domain, source)?),
            setup: Mutex::new(Setup {
                running: None,
                min_multi_recv: eager_limit,
                lowered: Lowered::default(),
                bindings: Bindings::default(),
            }),
            info: Info { caps: full.caps, ..info.clone() },
            domain: Arc::clone(domain),
        })
    }

    pub fn bind(&self, binding: Binding<'_>, flags: u64) -> Result<()> {
        let mut setup = self.setup.lock();
        if setup.running.is_some() {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::OPBADSTATE, "bind before fi_enable"));
        }
        if let Binding::SharedReceive(_) = binding {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::NOSYS,
                "an RDM endpoint has its own receives"
            ));
        }
        let countable = COUNTED | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
        setup.bindings.bind(&self.domain, EpType::Rdm, countable, binding, flags)
    }

    pub fn name(&self) -> Result<SockAddr> {
        self.listener.local_address()
    }

    pub fn set_name(&self, name: SockAddr) -> Result<()> {
        self.listener.bind(concrete(&self.domain, name)?)
    }

    fn size_limit(&self, name: u32) -> Result<usize> {
        let Limits { eager_limit, inject_size, max_msg_size, .. } = self.limits;
        match name {
            sizes::MAX_MSG_SIZE | sizes::MAX_TAGGED_SIZE | sizes::MAX_RMA_SIZE => Ok(max_msg_size),
            sizes::INJECT_MSG_SIZE | sizes::INJECT_TAGGED_SIZE | sizes::INJECT_RMA_SIZE => {
                Ok(inject_size)
            }
            sizes::MAX_ATOMIC_SIZE => Ok(eager_limit - TARGETS_LEN),
            sizes::INJECT_ATOMIC_SIZE => Ok(inject_size.min(eager_limit - TARGETS_LEN)),
            _ => Err(Error::NOPROTOOPT),
        }
    }

    pub fn option(&self, name: u32) -> Result<usize> {
        let setup = self.setup.lock();
        match name {
            sys::FI_OPT_MIN_MULTI_RECV => Ok(setup.min_multi_recv),
            _ => setup.lowered.get(name).map_or_else(|| self.size_limit(name), Ok),
        }
    }

    pub fn set_option(&self, name: u32, value: impl FnOnce() -> Result<usize>) -> Result<()> {
        let mut setup = self.setup.lock();
        if name == sys::FI_OPT_MIN_MULTI_RECV {
            setup.min_multi_recv = value()?;
            let mut engine = self.shared.engine.enter(self.domain.threading);
            engine.iter_mut().for_each(|engine| engine.inbox.min_multi_recv = setup.min_multi_recv);
            return Ok(());
        }
        let (limit, value) = (self.size_limit(name)?, value()?);
        sizes::require_within(value, limit)?;
        if setup.running.is_some() {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::OPBADSTATE, "set sizes before fi_enable"));
        }
        setup.lowered.set(name, value);
        Ok(())
    }

    /// `fid` is the address of its handle. After a failure it can be tried again.
    pub fn enable(&self, fid: usize) -> Result<()> {
        let setup = &mut *self.setup.lock();
        if setup.running.is_some() {
            return Ok(());
        }
        let (domain, bindings) = (&self.domain, &setup.bindings);
        let av = bindings
            .av
            .as_ref()
            .ok_or_else(|| refuse!(FI_LOG_EP_CTRL, Error::NOAV, "bind an AV before fi_enable"))?;
        // An endpoint may do without either CQ, as under rxm, but something has to drive it.
        if bindings.tx.cq.is_none() && bindings.rx.cq.is_none() && bindings.counters.is_empty() {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::NOCQ,
                "bind a CQ or a counter before fi_enable"
            ));
        }
        domain.monitor.require_working()?;
        let ticket = |direction: &Direction, kinds| {
            let entry =
                if direction.selective || direction.cq.is_none() { 0 } else { Ticket::ENTRY };
            entry | bindings.counters_of(kinds).next().map_or(0, |_| Ticket::COUNTED)
        };
        let (mailbox, alarm) = (Mailbox::new()?, Arc::new(Bell::new()?));
        let opening = super::connect::opening(domain, &self.info);
        let (type_of_service, local_only) = (opening.type_of_service, self.info.listens_locally());
        let parts = Parts {
            dialler: Dialler::new(self.name()?, opening, &mailbox, &alarm),
            peers: Peers::new(av),
            inbox: Inbox::new(self.info.caps & sys::FI_DIRECTED_RECV != 0, setup.min_multi_recv),
            reporter: Reporter::new(bindings, self.info.caps, fid, domain.threading)?,
            tickets: Tickets {
                send: ticket(&bindings.tx, sys::FI_SEND),
                rma: ticket(&bindings.tx, sys::FI_READ | sys::FI_WRITE),
                receive: ticket(&bindings.rx, sys::FI_RECV),
            },
            limits: self.limits,
        };
        let engine = Engine::new(domain, parts)?;
        let completions = engine.queues.channel.fd();
        self.install(Some(engine));
        let start = || -> Result<Running> {
            let automatic =
                domain.info.automatic_data_progress() || self.info.automatic_data_progress();
            let source = || Arc::clone(&self.shared) as Arc<dyn ProgressSource>;
            let cqs = bindings.tx.cq.iter().chain(&bindings.rx.cq).map(|cq| cq.drive(source()));
            let counters =
                bindings.counters.iter().map(|(_, counter)| counter.sources.add(source()));
            let memberships = cqs.chain(counters).collect::<Result<_>>()?;
            let signals = (Arc::<Mailbox>::clone(&mailbox), alarm);
            let _thread = Thread::start(&self.shared, domain, signals, completions, automatic)?;
            self.listener.listen(
                mailbox,
                usize::MAX,
                ListenOptions { backlog: 0, type_of_service, local_only },
            )?;
            Ok(Running { memberships, _thread })
        };
        setup.running = Some(start().inspect_err(|_| self.install(None))?);
        Ok(())
    }

    fn install(&self, engine: Option<Engine>) {
        let old = std::mem::replace(&mut *self.shared.engine.enter(self.domain.threading), engine);
        drop(old);
    }
}

/// An endpoint's name must be one that peers can dial, so a wildcard becomes an address of the port.
fn concrete(domain: &Domain, name: SockAddr) -> Result<SockAddr> {
    if !name.is_wildcard() {
        return Ok(name);
    }
    let own = domain.port.connection_addresses().find(|own| own.format() == name.format());
    own.map(|own| own.with_port(name.port())).ok_or_else(|| {
        let device = &domain.port.device;
        refuse!(
            FI_LOG_EP_CTRL,
            Error::ADDRNOTAVAIL,
            "{device} has no address of the family of {name}"
        )
    })
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Some(mut running) = self.setup.get_mut().running.take() {
            running.memberships.clear();
            self.shared.linger(self.domain.threading);
            self.listener.close();
        }
        self.install(None);
    }
}
