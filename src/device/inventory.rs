//! Finds the host's devices, ports and addresses, and remembers them until `FI_RESCAN`.

use std::sync::Arc;

use parking_lot::Mutex;

use super::abilities::Abilities;
use super::nic::{self, Nic};
use super::port::Port;
use super::port::{Reach, rank};
use crate::base::error::{Error, Result};
use crate::base::settings::{self, Settings};
use crate::ffi::os::host::{self, Interface};
use crate::ffi::sys;
use crate::ffi::verbs::{self, Context, DeviceList, GidEntry};
use crate::proto::addr::SockAddr;

/// `IBV_QPF_GRH_REQUIRED`.
const GRH_REQUIRED: u8 = 1;

#[derive(Default)]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// The addresses of all interfaces, RDMA or not.
    pub local: Vec<SockAddr>,
    /// What went wrong outside any one device.
    pub fault: Option<String>,
    /// Some call failed, perhaps not for good, so the next `fi_getinfo` scans again.
    incomplete: bool,
}

pub struct Device {
    pub name: String,
    /// Its active ports, or why it has none to offer.
    pub ports: std::result::Result<Vec<Port>, String>,
}

static LATEST: Mutex<Option<Arc<Inventory>>> = Mutex::new(None);

impl Inventory {
    /// The last scan, which is the one that the program's infos came from.
    pub fn cached() -> Arc<Self> {
        Self::scan_if(|_| false)
    }

    pub fn current(rescan: bool) -> Arc<Self> {
        Self::scan_if(|last| rescan || last.incomplete)
    }

    pub fn forget() {
        LATEST.lock().take();
    }

    fn scan_if(stale: impl FnOnce(&Self) -> bool) -> Arc<Self> {
        let mut latest = LATEST.lock();
        latest.take_if(|last| stale(last));
        latest.get_or_insert_with(|| Arc::new(Self::scan(settings::get()))).clone()
    }

    fn scan(settings: &Settings) -> Self {
        let mut found = Self::default();
        match DeviceList::new() {
            Ok(list) => list.iter().for_each(|device| found.add_device(device, settings)),
            // The kernel has no RDMA support loaded.
            Err(Error::NOSYS) => {}
            Err(error) => found.fail(format!("cannot list RDMA devices: {error}")),
        }
        if found.ports().next().is_some() {
            found.add_addresses(settings);
        }
        found.ports_mut().for_each(choose_gid);
        found
    }

    fn fail(&mut self, fault: String) {
        self.fault = Some(fault);
        self.incomplete = true;
    }

    fn add_device(&mut self, device: verbs::Device<'_>, settings: &Settings) {
        let name = device.name();
        let ports = if !device.is_standard() {
            Err("not an InfiniBand, RoCE or iWARP device".into())
        } else if !device_is_chosen(&name, &settings.devices) {
            Err("left out by FI_RUSTVERBS_DEVICE_NAME or FI_VERBS_DEVICE_NAME".into())
        } else {
            match active_ports(device, settings) {
                Ok(ports) if ports.is_empty() => {
                    Err("port down: check the link and, on InfiniBand, the subnet manager".into())
                }
                Ok(ports) => Ok(ports),
                Err(error) => {
                    self.incomplete = true;
                    Err(unusable(error))
                }
            }
        };
        self.devices.push(Device { name, ports });
    }

    fn add_addresses(&mut self, settings: &Settings) {
        let interfaces = match host::interfaces() {
            Ok(interfaces) => interfaces,
            Err(error) => return self.fail(format!("cannot list network interfaces: {error}")),
        };
        self.local = interfaces.iter().map(|interface| interface.addr).collect();
        for Interface { addr, .. } in chosen_interfaces(&interfaces, &settings.interfaces) {
            match verbs::owner_of(*addr) {
                Ok(Some((device, number))) => self
                    .ports_mut()
                    .filter(|port| port.is(&device, number) && !port.addresses.contains(addr))
                    .for_each(|port| port.addresses.push(*addr)),
                Ok(None) => {}
                Err(error) => self.fail(format!("rdma_cm cannot bind {addr}: {error}")),
            }
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> + Clone {
        self.devices.iter().flat_map(|device| device.ports.iter().flatten())
    }

    fn ports_mut(&mut self) -> impl Iterator<Item = &mut Port> {
        self.devices.iter_mut().flat_map(|device| device.ports.iter_mut().flatten())
    }

    pub fn knows(&self, addr: SockAddr) -> bool {
        self.local.iter().any(|local| local.host() == addr.host())
    }

    /// The port with the local address `addr`, even if that was added since the scan.
    pub fn owner(&self, addr: SockAddr) -> Option<&Port> {
        self.ports().find(|port| port.owns(addr)).or_else(|| {
            let new = !self.knows(addr) && settings::get().interfaces.is_empty();
            let (device, number) = new.then(|| verbs::owner_of(addr))?.ok()??;
            self.ports().find(|port| port.is(&device, number))
        })
    }
}

fn unusable(error: Error) -> String {
    match error.number() {
        libc::EACCES | libc::EPERM => {
            "no permission: this user must be able to read and write /dev/infiniband/*".into()
        }
        _ => format!("cannot be opened or queried: {error}; try ibv_devinfo"),
    }
}

pub fn device_is_chosen(name: &str, wanted: &[String]) -> bool {
    let name = name.to_ascii_lowercase();
    wanted.is_empty() || wanted.iter().any(|prefix| name.starts_with(&prefix.to_ascii_lowercase()))
}

/// In the order of `wanted`, where a whole name means that interface alone, and else a prefix.
pub fn chosen_interfaces<'a>(all: &'a [Interface], wanted: &[String]) -> Vec<&'a Interface> {
    let usable = || all.iter().filter(|interface| !interface.loopback);
    let matching = |name: &String| {
        let whole = all.iter().any(|interface| interface.name == *name);
        let fits = |own: &str| if whole { own == name } else { own.starts_with(name) };
        usable().filter(|interface| fits(&interface.name)).collect::<Vec<_>>()
    };
    if wanted.is_empty() { usable().collect() } else { wanted.iter().flat_map(matching).collect() }
}

fn active_ports(device: verbs::Device<'_>, settings: &Settings) -> Result<Vec<Port>> {
    let context = device.open()?;
    let mut ports = Vec::new();
    for number in 1..=context.attr().phys_port_cnt {
        let attr = context.port(number)?;
        if attr.state != sys::IBV_PORT_ACTIVE {
            continue;
        }
        // iWARP has neither GIDs nor partitions.
        let (gids, pkey) = match context.is_iwarp() {
            true => (Vec::new(), 0),
            false => (gids(&context, number, &attr, settings)?, context.default_pkey(number)?),
        };
        let address = gids.first().map(|entry| entry.gid.to_string());
        ports.push(Port {
            device: context.name().into(),
            number,
            fabric: fabric_name(&context, settings)?,
            ethernet: nic::is_ethernet(&attr),
            grh_required: attr.flags & GRH_REQUIRED != 0,
            lid: attr.lid,
            sl: attr.sm_sl,
            gids,
            pkey,
            mtu: nic::mtu(&attr),
            max_msg_size: attr.max_msg_sz as usize,
            abilities: Abilities::of(&context),
            nic: Arc::new(Nic::new(&context, &device.path(), &attr, address)),
            ..Port::default()
        });
    }
    Ok(ports)
}

/// The GIDs to choose from: the one that the setting names, the first on InfiniBand, or all.
fn gids(
    context: &Context,
    port: u8,
    attr: &sys::ibv_port_attr,
    settings: &Settings,
) -> Result<Vec<GidEntry>> {
    let indices = match settings.gid_index {
        Some(index) => index..=index,
        None if nic::is_ethernet(attr) => 0..=u8::MAX,
        None => 0..=0,
    };
    indices
        .take_while(|&index| i32::from(index) < attr.gid_tbl_len)
        .filter_map(|index| context.gid(port, index).transpose())
        .collect()
}

/// Stock's name, which comes from the first port whichever is in use.
fn fabric_name(context: &Context, settings: &Settings) -> Result<String> {
    if context.is_iwarp() {
        return Ok("Ethernet-iWARP".into());
    }
    let entry = match context.gid(1, settings.gid_index.unwrap_or(0)) {
        Err(Error::INVAL) if settings.gid_index.is_some() => None,
        entry => entry?,
    };
    Ok(format!("IB-{:#x}", entry.map_or(0, |entry| entry.gid.subnet_prefix())))
}

fn choose_gid(port: &mut Port) {
    port.addresses.sort_by_key(|addr| Reach::of(addr.host()));
    rank(&mut port.gids, &port.addresses);
    if let Some(best) = port.gids.first() {
        (port.gid, port.gid_index) = (best.gid, best.index);
    }
}
