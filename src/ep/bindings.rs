//! `fi_ep_bind`: the objects that an active endpoint of any type is bound to.

use std::sync::Arc;

use super::shared::{SharedReceive, SharedTransmit};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::info::EpType;
use crate::object::av::Av;
use crate::object::cntr::Counter;
use crate::object::cq::Cq;
use crate::object::domain::Domain;
use crate::object::eq::Eq;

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

/// While it holds them, none of the objects can be closed.
#[derive(Default)]
pub struct Bindings {
    pub tx: Direction,
    pub rx: Direction,
    pub eq: Option<Arc<Eq>>,
    pub av: Option<Arc<Av>>,
    pub srx: Option<Arc<SharedReceive>>,
    pub stx: Option<Arc<SharedTransmit>>,
    /// Each with the kinds of operation that it counts.
    pub counters: Vec<(u64, Arc<Counter>)>,
}

#[derive(Default)]
pub struct Direction {
    pub cq: Option<Arc<Cq>>,
    pub selective: bool,
}

impl Bindings {
    /// Binds an endpoint of `kind`, which can count the kinds of operation in `countable`.
    pub fn bind(
        &mut self,
        domain: &Arc<Domain>,
        kind: EpType,
        countable: u64,
        binding: Binding<'_>,
        flags: u64,
    ) -> Result<()> {
        const DIRECTIONS: u64 = sys::FI_TRANSMIT | sys::FI_RECV;
        let allow = |what: &str, other: &Arc<Domain>, allowed: u64| {
            let extra = flags & !allowed;
            if extra != 0 {
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    Error::BADFLAGS,
                    "the {what} does not bind with flags {extra:#x}"
                ));
            }
            domain.require_own(other, what)
        };
        match binding {
            Binding::Cq(cq) => {
                allow("CQ", &cq.domain, DIRECTIONS | sys::FI_SELECTIVE_COMPLETION)?;
                self.bind_cq(cq, flags)
            }
            Binding::Counter(counter) => {
                // Programs add the remote kinds whether or not they have `FI_RMA_EVENT`.
                let remote = sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
                allow("counter", &counter.domain, countable | remote)?;
                self.bind_counter(counter, flags & countable)
            }
            // Programs pass the directions with the rest too, and providers ignore them.
            Binding::Eq(eq) => {
                allow("EQ", domain, DIRECTIONS)?;
                bind_once(&mut self.eq, eq, "EQ")
            }
            Binding::Av(av) => {
                allow("AV", &av.domain, DIRECTIONS)?;
                av.require_kind(kind)?;
                bind_once(&mut self.av, av, "AV")
            }
            Binding::SharedReceive(srx) => {
                allow("shared receive context", &srx.domain, DIRECTIONS)?;
                if srx.domain.kind != kind {
                    return Err(refuse!(
                        FI_LOG_EP_CTRL,
                        Error::INVAL,
                        "the shared context is for another endpoint type"
                    ));
                }
                bind_once(&mut self.srx, srx, "shared receive context")
            }
            Binding::SharedTransmit(stx) => {
                allow("shared transmit context", &stx.domain, DIRECTIONS)?;
                bind_once(&mut self.stx, stx, "shared transmit context")
            }
        }
    }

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

    fn bind_counter(&mut self, counter: &Arc<Counter>, kinds: u64) -> Result<()> {
        if kinds == 0 {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::BADFLAGS,
                "bind a counter with FI_SEND, FI_RECV, FI_READ or FI_WRITE"
            ));
        }
        if self.counters_of(kinds).next().is_some() {
            return Err(bound_already("counter for those operations"));
        }
        self.counters.push((kinds, Arc::clone(counter)));
        Ok(())
    }

    /// The counters that count any of `kinds`, each with those that it does.
    pub fn counters_of(&self, kinds: u64) -> impl Iterator<Item = (u64, &Arc<Counter>)> {
        let all = self.counters.iter().map(move |(counted, counter)| (counted & kinds, counter));
        all.filter(|&(counted, _)| counted != 0)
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
