//! `fi_getinfo`: every port's offers, joined with their routes, or the reasons for having none.

use std::cell::OnceCell;

use super::attr::{ANY_DOMAIN, ANY_FABRIC};
use super::mismatch::Checked;
use super::offer::Offer;
use super::route::{Route, Router, explain};
use super::target::Target;
use super::{EpType, Info, Port, caps, layers};
use crate::base::error::{Error, Result};
use crate::base::log::log;
use crate::base::settings::{self, Settings};
use crate::device::inventory::Inventory;
use crate::ffi::sys;
use crate::proto::addr::Address;

/// From libfabric 2.2. Older releases pass the bit on unread.
const FI_RESCAN: u64 = 1 << 35;

pub struct Query<'a> {
    pub api_version: u32,
    pub node: Option<&'a str>,
    pub service: Option<&'a str>,
    pub flags: u64,
    /// An error if the hints hold something that no port could offer.
    pub hints: Checked<Info>,
    /// The hints were NULL.
    pub unhinted: bool,
}

impl Info {
    /// What NULL hints mean: no wishes, and every mode accepted.
    pub fn no_hints() -> Self {
        let mut hints = Self { mode: u64::MAX, ..Self::default() };
        hints.domain.mr_mode = caps::EVERY_MR_MODE;
        hints
    }

    /// Narrows hints to the endpoints that a domain open on `port` can take.
    pub fn restrict_to(&mut self, kind: EpType, port: &Port) {
        self.domain.name.get_or_insert_with(|| kind.domain_name(port));
        if kind == EpType::Dgram {
            self.src.get_or_insert(Address::Ud(port.datagram_address(0)));
        }
    }
}

pub fn search(request: &Query<'_>) -> Result<Vec<Info>> {
    let inventory = Inventory::current(request.flags & FI_RESCAN != 0);
    let search = |inventory: &Inventory| search_in(inventory, settings::get(), request);
    let found = search(&inventory).or_else(|reasons| {
        inventory.if_readdressed().map_or(Err(reasons), |inventory| search(&inventory))
    });
    let mut found = found.map_err(|reasons| {
        for reason in reasons {
            log!(FI_LOG_INFO, FI_LOG_CORE, "{reason}");
        }
        Error::NODATA
    })?;
    layers::arrange(&mut found, request, settings::replace_verbs());
    Ok(found)
}

/// The results, or a line for each device on why it has none.
pub(super) fn search_in(
    inventory: &Inventory,
    settings: &Settings,
    request: &Query<'_>,
) -> std::result::Result<Vec<Info>, Vec<String>> {
    let search = Search::new(inventory, settings, request);
    let (mut found, mut reasons) = (Vec::new(), Vec::from_iter(inventory.fault.clone()));
    for device in &inventory.devices {
        let reason = match (&device.ports, &search) {
            (Err(reason), _) | (_, Err(reason)) => reason.clone(),
            (Ok(ports), Ok(search)) => search.device(ports, &mut found),
        };
        reasons.push(format!("{}: {reason}", device.name));
    }
    if reasons.is_empty() {
        reasons.push(
            "no RDMA device found: check ibv_devices, the driver, and /dev/infiniband".into(),
        );
    }
    if found.is_empty() { Err(reasons) } else { Ok(found) }
}

struct Search<'a> {
    router: Router<'a>,
    settings: &'a Settings,
    api_version: u32,
    /// For each kind. A look-up may be slow, so it waits until some port matches the hints.
    routes: [OnceCell<Checked<Vec<Route<'a>>>>; 3],
    offers_rdm: bool,
}

impl<'a> Search<'a> {
    fn new(
        inventory: &'a Inventory,
        settings: &'a Settings,
        request: &'a Query<'_>,
    ) -> Checked<Self> {
        let has = |flag: u64| request.flags & flag != 0;
        let router = Router {
            inventory,
            hints: request.hints.as_ref()?,
            target: Target::parse(request.node, request.service, has(sys::FI_NUMERICHOST))?,
            passive: has(sys::FI_SOURCE),
        };
        let offers_rdm = layers::offers_rdm(request, settings::replace_verbs());
        Ok(Self {
            router,
            settings,
            offers_rdm,
            api_version: request.api_version,
            routes: Default::default(),
        })
    }

    /// Adds one device's results to `found`, and returns the reasons for those it lacks.
    fn device(&self, ports: &[Port], found: &mut Vec<Info>) -> String {
        let wanted = |kind: &EpType| self.router.hints.ep.kind.is_none_or(|asked| asked == *kind);
        let (rdm, mut reasons) = (self.offers_rdm.then_some(EpType::Rdm), Vec::new());
        for kind in [EpType::Msg, EpType::Dgram].into_iter().chain(rdm).filter(wanted) {
            for port in ports {
                if let Err(reason) = self.port(kind, port, found) {
                    reasons.push(format!("{kind} on port {}: {reason}", port.number));
                }
            }
        }
        reasons.join("; ")
    }

    fn port(&self, kind: EpType, port: &Port, found: &mut Vec<Info>) -> Checked<()> {
        if kind == EpType::Dgram && !port.abilities.datagrams {
            return Err(explain(kind, port).into());
        }
        let hints = self.router.hints;
        let offer = Offer { kind, port, settings: self.settings }.grant(hints, self.api_version)?;
        let routes = self.routes[kind as usize].get_or_init(|| self.router.routes(kind));
        let mut routes =
            routes.as_ref()?.iter().filter(|route| std::ptr::eq(route.port, port)).peekable();
        routes.peek().ok_or(explain(kind, port))?;
        for route in routes {
            let Route { dest, local_only, .. } = *route;
            let (addr_format, src) = (route.src.format(), Some(route.src));
            let mut info = Info { addr_format, src, local_only, dest, ..offer.clone() };
            if self.router.listens_anywhere(route) {
                if found.iter().any(|earlier| earlier.src == src) {
                    continue;
                }
                info.domain.name = hints.domain.name.clone().or(Some(ANY_DOMAIN.into()));
                info.fabric.name = hints.fabric.name.clone().or(Some(ANY_FABRIC.into()));
            }
            found.push(info);
        }
        Ok(())
    }
}
