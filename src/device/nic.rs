//! What `fid_nic` says of a port. sysfs adds detail where it exists.

use std::fmt;
use std::path::Path;

use crate::ffi::sys;
use crate::ffi::verbs::Context;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nic {
    pub name: Option<String>,
    pub device_id: Option<String>,
    pub device_version: Option<String>,
    pub vendor_id: Option<String>,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub pci: Option<Pci>,
    pub address: Option<String>,
    pub mtu: usize,
    /// In bits a second.
    pub speed: usize,
    pub state: sys::fi_link_state,
    pub network_type: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pci {
    pub domain: u16,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl Nic {
    /// Describes an active port of the device whose sysfs directory is `path`.
    pub fn new(
        context: &Context,
        path: &str,
        port: &sys::ibv_port_attr,
        address: Option<String>,
    ) -> Self {
        let attr = context.attr();
        let link = |name| link_name(&Path::new(path).join(name));
        let network_type = if is_ethernet(port) { "Ethernet" } else { "InfiniBand" };
        Self {
            name: Some(context.name().into()),
            device_id: Some(format!("{:#06x}", attr.vendor_part_id)),
            device_version: Some(attr.hw_ver.to_string()),
            vendor_id: Some(format!("{:#06x}", attr.vendor_id)),
            driver: link("device/driver").or_else(|| software_driver(path)),
            firmware: Some(context.firmware()),
            pci: link("device").as_deref().and_then(Pci::parse),
            address,
            mtu: mtu(port),
            speed: speed(port.active_speed, port.active_width),
            state: sys::FI_LINK_UP,
            network_type: Some(network_type.into()),
        }
    }
}

pub fn is_ethernet(port: &sys::ibv_port_attr) -> bool {
    u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
}

/// The port's active MTU in bytes.
pub fn mtu(port: &sys::ibv_port_attr) -> usize {
    128 << port.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096)
}

fn link_name(path: &Path) -> Option<String> {
    Some(path.read_link().ok()?.file_name()?.to_str()?.into())
}

/// Soft-RoCE and Soft-iWARP sit on no bus, but say what they are in the node description.
fn software_driver(path: &str) -> Option<String> {
    match std::fs::read_to_string(Path::new(path).join("node_desc")).ok()?.trim() {
        "rxe" => Some("rdma_rxe".into()),
        "Software iWARP stack" => Some("siw".into()),
        _ => None,
    }
}

/// From the InfiniBand specification's codes for the rate of a lane and the number of lanes.
fn speed(rate: u8, width: u8) -> usize {
    let megabits: usize = match rate {
        1 => 2_500,
        2 => 5_000,
        4 | 8 => 10_000,
        16 => 14_000,
        32 => 25_000,
        64 => 50_000,
        128 => 100_000,
        _ => 0,
    };
    let lanes = match width {
        1 => 1,
        16 => 2,
        2 => 4,
        4 => 8,
        8 => 12,
        _ => 0,
    };
    (megabits * lanes).saturating_mul(1_000_000)
}

impl Pci {
    /// From `0000:3b:00.1`.
    fn parse(text: &str) -> Option<Self> {
        let [domain, bus, device, function] = text.split([':', '.']).collect::<Vec<_>>()[..] else {
            return None;
        };
        let byte = |text| u8::from_str_radix(text, 16).ok();
        Some(Self {
            domain: u16::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

/// The text of `fi_tostr`, in the layout that libfabric gives other providers' NICs.
impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |depth: usize, key: &str, value: &dyn fmt::Display| {
            writeln!(f, "{}", format!("{}{key}: {value}", "    ".repeat(depth)).trim_end())
        };
        let text = |text: &Option<String>| text.clone().unwrap_or_else(|| "(null)".into());
        line(1, "nic", &"")?;
        line(2, "fi_device_attr", &"")?;
        line(3, "name", &text(&self.name))?;
        line(3, "device_id", &text(&self.device_id))?;
        line(3, "device_version", &text(&self.device_version))?;
        line(3, "vendor_id", &text(&self.vendor_id))?;
        line(3, "driver", &text(&self.driver))?;
        line(3, "firmware", &text(&self.firmware))?;
        line(2, "fi_bus_attr", &"")?;
        line(3, "bus_type", &self.pci.map_or("FI_BUS_UNKNOWN", |_| "FI_BUS_PCI"))?;
        if let Some(pci) = self.pci {
            line(3, "fi_pci_attr", &"")?;
            line(4, "domain_id", &format_args!("{:x}", pci.domain))?;
            line(4, "bus_id", &format_args!("{:x}", pci.bus))?;
            line(4, "device_id", &format_args!("{:x}", pci.device))?;
            line(4, "function_id", &format_args!("{:x}", pci.function))?;
        }
        let state = match self.state {
            sys::FI_LINK_UP => "FI_LINK_UP",
            sys::FI_LINK_DOWN => "FI_LINK_DOWN",
            _ => "FI_LINK_UNKNOWN",
        };
        line(2, "fi_link_attr", &"")?;
        line(3, "address", &text(&self.address))?;
        line(3, "mtu", &self.mtu)?;
        line(3, "speed", &self.speed)?;
        line(3, "state", &state)?;
        line(3, "network_type", &text(&self.network_type))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speed_is_lanes_times_rate() {
        assert_eq!(speed(32, 2) as u64, 100_000_000_000);
        assert_eq!(speed(1, 1) as u64, 2_500_000_000);
        assert_eq!(speed(3, 2), 0);
    }

    #[test]
    fn pci_address_is_hexadecimal() {
        let pci = Pci { domain: 0x10, bus: 0x3b, device: 0x1f, function: 1 };
        assert_eq!(Pci::parse("0010:3b:1f.1"), Some(pci));
        assert_eq!(Pci::parse("virtio0"), None);
        let text = Nic { pci: Some(pci), ..Nic::default() }.to_string();
        assert!(text.contains("FI_BUS_PCI\n") && text.contains("bus_id: 3b\n"), "{text}");
    }
}
