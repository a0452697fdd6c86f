//! `fid_nic`. rxm and rxd copy one with `calloc` but keep its ops, so it is a plain tree on the
//! C heap, with nothing of Rust's behind it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::args::{copy_text, read_text};
use super::handle::{Table, fid, status};
use super::malloc;
use super::unsupported::enosys;
use crate::base::error::{Error, Result};
use crate::ffi::sys;
use crate::info::{Nic, Pci};

static OPS: Table<sys::fi_ops> = Table(sys::fi_ops {
    size: size_of::<sys::fi_ops>(),
    close: Some(close),
    bind: enosys(),
    control: Some(control),
    ops_open: enosys(),
    tostr: Some(tostr),
    ops_set: enosys(),
});

pub fn write(nic: &Nic) -> Result<*mut sys::fid_nic> {
    let to = malloc::zeroed::<sys::fid_nic>()?;
    // SAFETY: `to` is new and zeroed, and `close` takes a tree that is filled in part.
    unsafe { fill(&mut *to, nic).map(|()| to).inspect_err(|_| _ = close(to.cast())) }
}

fn fill(to: &mut sys::fid_nic, nic: &Nic) -> Result<()> {
    to.fid = fid(sys::FI_CLASS_NIC, &OPS, ptr::null_mut());
    to.device_attr = malloc::zeroed()?;
    to.bus_attr = malloc::zeroed()?;
    to.link_attr = malloc::zeroed()?;
    // SAFETY: the three were just allocated.
    let (device, bus, link) =
        unsafe { (&mut *to.device_attr, &mut *to.bus_attr, &mut *to.link_attr) };
    device.name = malloc::text(&nic.name)?;
    device.device_id = malloc::text(&nic.device_id)?;
    device.device_version = malloc::text(&nic.device_version)?;
    device.vendor_id = malloc::text(&nic.vendor_id)?;
    device.driver = malloc::text(&nic.driver)?;
    device.firmware = malloc::text(&nic.firmware)?;
    if let Some(Pci { domain, bus: bus_id, device, function }) = nic.pci {
        bus.bus_type = sys::FI_BUS_PCI;
        bus.attr.pci = sys::fi_pci_attr {
            domain_id: domain,
            bus_id,
            device_id: device,
            function_id: function,
        };
    }
    (link.mtu, link.speed, link.state) = (nic.mtu, nic.speed, nic.state);
    link.address = malloc::text(&nic.address)?;
    link.network_type = malloc::text(&nic.network_type)?;
    Ok(())
}

/// The three attributes, with zeroes for any that is missing.
///
/// # Safety
/// `fid` is a `fid_nic`.
unsafe fn parts(
    fid: *const sys::fid,
) -> (sys::fi_device_attr, sys::fi_bus_attr, sys::fi_link_attr) {
    // SAFETY: each attribute of a `fid_nic` is NULL or valid.
    unsafe {
        let nic = &*fid.cast::<sys::fid_nic>();
        (
            nic.device_attr.as_ref().copied().unwrap_or_default(),
            nic.bus_attr.as_ref().copied().unwrap_or_default(),
            nic.link_attr.as_ref().copied().unwrap_or_default(),
        )
    }
}

/// # Safety
/// `fid` is a `fid_nic`.
unsafe fn read(fid: *const sys::fid) -> Nic {
    // SAFETY: its strings are NULL or terminated, and the bus union has only the one member.
    unsafe {
        let (device, bus, link) = parts(fid);
        let pci = bus.attr.pci;
        Nic {
            name: read_text(device.name),
            device_id: read_text(device.device_id),
            device_version: read_text(device.device_version),
            vendor_id: read_text(device.vendor_id),
            driver: read_text(device.driver),
            firmware: read_text(device.firmware),
            pci: (bus.bus_type == sys::FI_BUS_PCI).then_some(Pci {
                domain: pci.domain_id,
                bus: pci.bus_id,
                device: pci.device_id,
                function: pci.function_id,
            }),
            address: read_text(link.address),
            mtu: link.mtu,
            speed: link.speed,
            state: link.state,
            network_type: read_text(link.network_type),
        }
    }
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: `fid` is a `fid_nic`, every part of which is NULL or a block of the C heap.
    unsafe {
        let (device, _, link) = parts(fid);
        let sys::fi_device_attr { name, device_id, device_version, vendor_id, driver, firmware } =
            device;
        let of_device = [name, device_id, device_version, vendor_id, driver, firmware];
        for text in of_device.into_iter().chain([link.address, link.network_type]) {
            libc::free(text.cast());
        }
        let nic = *fid.cast::<sys::fid_nic>();
        for block in [nic.device_attr.cast(), nic.bus_attr.cast(), nic.link_attr.cast(), fid.cast()]
        {
            libc::free(block);
        }
    }
    0
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, arg: *mut c_void) -> c_int {
    status(|| {
        if command != sys::FI_DUP as c_int {
            return Err(Error::NOSYS);
        }
        // SAFETY: `fid` is a `fid_nic`, and the argument of FI_DUP is where to put another.
        unsafe {
            let copy = arg.cast::<*mut sys::fid_nic>().as_mut().ok_or(Error::INVAL)?;
            // `fi_dupinfo` starts with the original there, and frees what is there on failure.
            *copy = ptr::null_mut();
            *copy = write(&read(fid))?;
        }
        Ok(())
    })
}

/// Appends to the string in `buf`, as libfabric's own formatters do.
unsafe extern "C" fn tostr(fid: *const sys::fid, buf: *mut c_char, len: usize) -> c_int {
    status(|| {
        if buf.is_null() || len == 0 {
            return Err(Error::INVAL);
        }
        // SAFETY: `fid` is a `fid_nic`, and the text and its terminator stay within `len` bytes.
        unsafe {
            let used = libc::strnlen(buf, len - 1);
            copy_text(&read(fid).to_string(), buf.add(used), len - used);
        }
        Ok(())
    })
}
