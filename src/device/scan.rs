//! Finds the host's devices, their active ports, and the addresses of each.

use std::sync::Arc;
use std::time::Duration;

use super::abilities::Abilities;
use super::inventory::{Device, Inventory, Ports};
use super::nic::{self, Nic};
use super::port::{PARTITION, Port, Reach, rank};
use crate::base::error::{Error, Result};
use crate::base::settings::Settings;
use crate::ffi::os::host::{self, Interface};
use crate::ffi::sys;
use crate::ffi::verbs::{self, Context, DeviceList, GidEntry};
use crate::proto::addr::Gid;

/// `IBV_QPF_GRH_REQUIRED`.
const GRH_REQUIRED: u8 = 1;
/// The prefix of GID 0 on RoCE, and on InfiniBand unless the subnet manager sets another.
const DEFAULT_SUBNET: u64 = 0xfe80 << 48;

pub fn scan(settings: &Settings) -> Inventory {
    let mut found = Inventory::default();
    match DeviceList::new() {
        Ok(list) => list.iter().for_each(|device| found.add_device(device, settings)),
        // The kernel has no RDMA support loaded.
        Err(Error::NOSYS) => {}
        Err(error) => found.fail(format!("cannot list RDMA devices: {error}")),
    }
    if found.ports().next().is_some() {
        found.add_addresses(settings);
    } else {
        // A link may still be coming up.
        found.incomplete |= found.devices.iter().any(|device| !device.excluded);
    }
    found.ports_mut().for_each(choose_gid);
    found
}

/// The kernel refuses the dump behind this call now and then, when many processes start at once.
pub fn interfaces() -> Result<Vec<Interface>> {
    (0..4).fold(host::interfaces(), |result, attempt| {
        result.or_else(|_| {
            std::thread::sleep(Duration::from_millis(1 << attempt));
            host::interfaces()
        })
    })
}

impl Inventory {
    fn fail(&mut self, fault: String) {
        self.fault = Some(fault);
        self.incomplete = true;
    }

    fn add_device(&mut self, device: verbs::Device<'_>, settings: &Settings) {
        let name = device.name();
        let exclusion = if !device.is_standard() {
            Some("not an InfiniBand, RoCE or iWARP device")
        } else if !device_is_chosen(&name, &settings.devices) {
            Some("left out by FI_RUSTVERBS_DEVICE_NAME or FI_VERBS_DEVICE_NAME")
        } else {
            None
        };
        let ports = exclusion.map_or_else(|| self.offered(device, settings), |why| Err(why.into()));
        self.devices.push(Device { name, excluded: exclusion.is_some(), ports });
    }

    fn offered(&mut self, device: verbs::Device<'_>, settings: &Settings) -> Ports {
        let ports = active_ports(device, settings).inspect_err(|_| self.incomplete = true);
        Some(ports.map_err(unusable)?)
            .filter(|ports| !ports.is_empty())
            .ok_or("port down: check the link and, on InfiniBand, the subnet manager".into())
    }

    fn add_addresses(&mut self, settings: &Settings) {
        let interfaces = match interfaces() {
            Ok(interfaces) => interfaces,
            Err(error) => return self.fail(format!("cannot list network interfaces: {error}")),
        };
        self.local = interfaces.iter().map(|interface| interface.addr).collect();
        let filtered = self.devices.iter().any(|device| device.excluded);
        for interface in chosen_interfaces(&interfaces, &settings.interfaces) {
            // Asked for an address's device, librdmacm opens it and keeps it open.
            if filtered && !self.ports().any(|port| may_own(port, interface)) {
                continue;
            }
            let addr = &interface.addr;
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

    fn ports_mut(&mut self) -> impl Iterator<Item = &mut Port> {
        self.devices.iter_mut().flat_map(|device| device.ports.iter_mut().flatten())
    }
}

/// False if the port's GID table shows that the interface is not the port's.
fn may_own(port: &Port, interface: &Interface) -> bool {
    if port.ethernet && !port.abilities.iwarp {
        return port.gid_table.contains(&interface.addr.host());
    }
    let name = interface.name.split(':').next().unwrap_or_default();
    let hardware = std::fs::read_to_string(format!("/sys/class/net/{name}/address"));
    let (Ok(hardware), Some(gid)) = (hardware, port.gid_table.first()) else { return true };
    has_hardware_address(*gid, port.abilities.iwarp, &hardware)
}

/// An iWARP port's GID starts with its MAC address. An IPoIB address ends with the port's GUID.
pub fn has_hardware_address(gid: Gid, iwarp: bool, text: &str) -> bool {
    let bytes = text.trim().split(':').filter_map(|byte| u8::from_str_radix(byte, 16).ok());
    let bytes: Vec<u8> = bytes.collect();
    if iwarp { bytes == gid.0[..6] } else { bytes.ends_with(&gid.0[8..]) }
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
    wanted.is_empty() || wanted.iter().any(|prefix| starts_with(name, prefix))
}

fn starts_with(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// In the order of `wanted`, where a whole name means that interface alone, and else a prefix.
pub fn chosen_interfaces<'a>(all: &'a [Interface], wanted: &[String]) -> Vec<&'a Interface> {
    let usable = || all.iter().filter(|interface| !interface.loopback);
    let matching = |name: &String| {
        let whole = all.iter().any(|interface| interface.name.eq_ignore_ascii_case(name));
        let fits = |own: &str| starts_with(own, name) && (!whole || own.len() == name.len());
        usable().filter(|interface| fits(&interface.name)).collect::<Vec<_>>()
    };
    if wanted.is_empty() { usable().collect() } else { wanted.iter().flat_map(matching).collect() }
}

fn active_ports(device: verbs::Device<'_>, settings: &Settings) -> Result<Vec<Port>> {
    let context = device.open()?;
    let (mut ports, mut abilities) = (Vec::new(), None);
    for number in 1..=context.attr().phys_port_cnt {
        let attr = context.port(number)?;
        if attr.state != sys::IBV_PORT_ACTIVE {
            continue;
        }
        let abilities = *abilities.get_or_insert_with(|| Abilities::probe(&context, settings));
        let ethernet = nic::is_ethernet(&attr);
        // InfiniBand's other GIDs are aliases, and iWARP has one.
        let last = if ethernet && !abilities.iwarp { u8::MAX } else { 0 };
        let table: Vec<GidEntry> = (0..=last.max(settings.gid_index.unwrap_or(0)))
            .take_while(|&index| i32::from(index) < attr.gid_tbl_len)
            .filter_map(|index| gid(&context, number, index).ok()?)
            .collect();
        let chosen = |entry: &&GidEntry| {
            !abilities.iwarp && settings.gid_index.is_none_or(|index| index == entry.index)
        };
        let gids: Vec<GidEntry> = table.iter().filter(chosen).copied().collect();
        let address = gids.first().map(|entry| entry.gid.to_string());
        let pkey = if abilities.iwarp { 0 } else { context.pkey(number, 0)? };
        let others = (1..attr.pkey_tbl_len).take_while(|_| !ethernet);
        let others = others.filter_map(|index| context.pkey(number, index).ok().map(u16::from_be));
        ports.push(Port {
            device: context.name().into(),
            number,
            fabric: fabric_name(&context, settings),
            ethernet,
            grh_required: attr.flags & GRH_REQUIRED != 0,
            lid: attr.lid,
            sl: attr.sm_sl,
            gids,
            gid_table: table.iter().map(|entry| entry.gid).collect(),
            pkey,
            other_pkeys: others.filter(|pkey| pkey & PARTITION != 0).collect(),
            mtu: nic::mtu(&attr),
            max_msg_size: attr.max_msg_sz as usize,
            abilities,
            nic: Arc::new(Nic::new(&context, &device.path(), &attr, address)),
            ..Port::default()
        });
    }
    Ok(ports)
}

/// An entry cannot be read while it changes, or at all if it is another network namespace's.
fn gid(context: &Context, port: u8, index: u8) -> Result<Option<GidEntry>> {
    context.gid(port, index).or_else(|_| context.gid(port, index))
}

/// Stock's name, which comes from the first port whichever is in use.
fn fabric_name(context: &Context, settings: &Settings) -> String {
    if context.is_iwarp() {
        return "Ethernet-iWARP".into();
    }
    let prefix = match gid(context, 1, settings.gid_index.unwrap_or(0)) {
        Err(_) if settings.gid_index.is_none() => DEFAULT_SUBNET,
        entry => entry.ok().flatten().map_or(0, |entry| entry.gid.subnet_prefix()),
    };
    format!("IB-{prefix:#x}")
}

fn choose_gid(port: &mut Port) {
    port.addresses.sort_by_key(|addr| Reach::of(addr.host()));
    rank(&mut port.gids, &port.addresses);
    if let Some(best) = port.gids.first() {
        (port.gid, port.gid_index) = (best.gid, best.index);
    }
}
