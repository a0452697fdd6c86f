//! The host's devices and ports as the last scan found them, and when to scan again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::port::Port;
use super::scan;
use crate::base::settings;
use crate::proto::addr::SockAddr;

#[derive(Default)]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// The addresses of all interfaces, RDMA or not.
    pub local: Vec<SockAddr>,
    /// What went wrong outside any one device.
    pub fault: Option<String>,
    /// Something was missing, perhaps not for good, so the next `fi_getinfo` scans again.
    pub(super) incomplete: bool,
    /// Ports as earlier scans found them, for the infos and domains that programs still hold.
    earlier: Vec<Port>,
}

pub struct Device {
    pub name: String,
    /// The settings leave it out, so it is never opened.
    pub excluded: bool,
    pub ports: Ports,
}

/// A device's active ports, or why it has none to offer.
pub type Ports = Result<Vec<Port>, String>;

static LATEST: Mutex<Option<Arc<Inventory>>> = Mutex::new(None);
static CHANGED: AtomicBool = AtomicBool::new(false);

impl Inventory {
    /// The last scan, unless a device has reported a change since.
    pub fn cached() -> Arc<Self> {
        Self::scan_if(|_| false)
    }

    pub fn current(rescan: bool) -> Arc<Self> {
        Self::scan_if(|last| rescan || last.incomplete)
    }

    /// A new scan, if the host's addresses have changed since this one.
    pub fn if_readdressed(&self) -> Option<Arc<Self>> {
        self.ports().next()?;
        let interfaces = scan::interfaces().ok()?;
        let same = interfaces.iter().map(|interface| &interface.addr).eq(&self.local);
        (!same).then(|| Self::current(true))
    }

    /// Notes that a port's state, GIDs, LID or partitions have changed. It takes no lock.
    pub fn invalidate() {
        CHANGED.store(true, Relaxed);
    }

    pub fn forget() {
        LATEST.lock().take();
    }

    fn scan_if(stale: impl FnOnce(&Self) -> bool) -> Arc<Self> {
        let mut latest = LATEST.lock();
        let changed = CHANGED.swap(false, Relaxed);
        if let Some(last) = latest.as_ref().filter(|last| !changed && !stale(last)) {
            return last.clone();
        }
        let mut found = scan::scan(settings::get());
        if let Some(last) = latest.as_ref() {
            found.succeed(last);
        }
        latest.insert(Arc::new(found)).clone()
    }

    /// Keeps each port of `last` that has something that this scan lacks.
    fn succeed(&mut self, last: &Self) {
        for old in last.known_ports() {
            if !self.known_ports().any(|new| new.covers(old)) {
                self.earlier.push(old.clone());
            }
            let is_back = |new: &Port| {
                new.is(&old.device, old.number)
                    && (old.addresses.is_empty() || !new.addresses.is_empty())
            };
            let lost = !self.ports().any(is_back);
            self.incomplete |= lost;
        }
    }

    /// The ports on offer.
    pub fn ports(&self) -> impl Iterator<Item = &Port> + Clone {
        self.devices.iter().flat_map(|device| device.ports.iter().flatten())
    }

    /// Those, and then the ports that were on offer once. What is open on a port must not depend
    /// on the luck of a later scan.
    pub fn known_ports(&self) -> impl Iterator<Item = &Port> + Clone {
        self.ports().chain(&self.earlier)
    }

    pub fn knows(&self, addr: SockAddr) -> bool {
        self.local.iter().any(|local| local.host() == addr.host())
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.devices.iter().any(|device| device.name == name && device.excluded)
    }
}
