//! RDMA devices: the list of them, an open context, and what can be asked of one.

mod probe;

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{checked, created, destroy};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::sys;
use crate::proto::addr::{Gid, SockAddr};

/// The devices that libibverbs finds now.
pub struct DeviceList {
    list: NonNull<*mut sys::ibv_device>,
    len: usize,
}

impl DeviceList {
    pub fn new() -> Result<Self> {
        let mut len = 0;
        // SAFETY: `len` is writable.
        let list = created(|| unsafe { sys::ibv_get_device_list(&mut len) })?;
        Ok(Self { list, len: len.try_into().unwrap_or(0) })
    }

    pub fn iter(&self) -> impl Iterator<Item = Device<'_>> {
        // SAFETY: the list holds `len` devices, which live as long as it does.
        (0..self.len).map(|index| Device(unsafe { &**self.list.as_ptr().add(index) }))
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and contexts opened from it keep their own devices alive.
        unsafe { sys::ibv_free_device_list(self.list.as_ptr()) }
    }
}

/// A device that has not been opened.
#[derive(Clone, Copy)]
pub struct Device<'a>(&'a sys::ibv_device);

impl Device<'_> {
    pub fn name(self) -> String {
        text(&self.0.name)
    }

    /// The device's directory in sysfs.
    pub fn path(self) -> String {
        text(&self.0.ibdev_path)
    }

    /// Whether it has RC queue pairs and works with rdma_cm. EFA and usNIC devices do not.
    pub fn is_standard(self) -> bool {
        matches!(self.0.transport_type, sys::IBV_TRANSPORT_IB | sys::IBV_TRANSPORT_IWARP)
    }

    pub fn open(self) -> Result<Context> {
        // SAFETY: the device's list is alive.
        let raw = created(|| unsafe { sys::ibv_open_device(ptr::from_ref(self.0).cast_mut()) })?;
        let iwarp = self.0.transport_type == sys::IBV_TRANSPORT_IWARP;
        let (name, attr) = (self.name(), Default::default());
        let mut context = Context { raw, name, attr, iwarp, spacer: None };
        // SAFETY: the context is open, and `attr` is writable.
        checked(unsafe { sys::ibv_query_device(raw.as_ptr(), &mut context.attr) })?;
        Ok(context)
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub gid: Gid,
    pub index: u8,
    /// RoCE v2, which routers forward.
    pub over_udp: bool,
}

/// An open device. It is not rdma_cm's context, so its asynchronous events are ours alone.
pub struct Context {
    raw: NonNull<sys::ibv_context>,
    name: String,
    attr: sys::ibv_device_attr,
    iwarp: bool,
    spacer: Option<NonNull<sys::ibv_cq>>,
}

thread_safe!(Context);

impl Context {
    pub fn open(device: &str) -> Result<Arc<Self>> {
        let open = || {
            let list = DeviceList::new()?;
            list.iter().find(|found| found.name() == device).ok_or(Error::NODEV)?.open()
        };
        open().map(Self::with_spacer).map(Arc::new).map_err(|error| {
            refuse!(FI_LOG_DOMAIN, error, "cannot open {device}: {error}; try ibv_devinfo")
        })
    }

    /// Soft-iWARP maps each queue at the lowest free offset, and its library takes offset 0x90000
    /// for a failure. Once that is the lowest, no queue can be made. So an idle CQ covers it.
    fn with_spacer(mut self) -> Self {
        const SOFT_IWARP: u32 = 0x62_6d74;
        if self.attr.vendor_id == SOFT_IWARP {
            let (no_context, no_channel) = (ptr::null_mut(), ptr::null_mut());
            // SAFETY: the context is open.
            let cq = unsafe { sys::ibv_create_cq(self.raw(), 1 << 15, no_context, no_channel, 0) };
            self.spacer = NonNull::new(cq);
        }
        self
    }

    pub fn raw(&self) -> *mut sys::ibv_context {
        self.raw.as_ptr()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn attr(&self) -> &sys::ibv_device_attr {
        &self.attr
    }

    pub fn is_iwarp(&self) -> bool {
        self.iwarp
    }

    pub fn firmware(&self) -> String {
        text(&self.attr.fw_ver)
    }

    pub fn port(&self, port: u8) -> Result<sys::ibv_port_attr> {
        let mut attr = sys::ibv_port_attr::default();
        // SAFETY: the call fills a prefix of `attr`.
        checked(unsafe { sys::ibv_query_port(self.raw(), port, (&raw mut attr).cast()) })?;
        Ok(attr)
    }

    /// The entry at `index`, unless it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>> {
        let mut entry = sys::ibv_gid_entry::default();
        let size = size_of_val(&entry);
        // SAFETY: `entry` is writable, `size` is its size, and a GID's union is plain bytes.
        let (status, gid) = unsafe {
            let (port, index) = (port.into(), index.into());
            let status = sys::_ibv_query_gid_ex(self.raw(), port, index, &mut entry, 0, size);
            (status, Gid(entry.gid.raw))
        };
        match checked(status) {
            Err(Error::NODATA) => return Ok(None),
            status => status?,
        }
        let over_udp = entry.gid_type == sys::IBV_GID_TYPE_ROCE_V2;
        Ok((!gid.is_zero()).then_some(GidEntry { gid, index, over_udp }))
    }

    /// An entry of the port's partition table, in network byte order.
    pub fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: `pkey` is writable.
        checked(unsafe { sys::ibv_query_pkey(self.raw(), port, index.into(), &mut pkey) })?;
        Ok(pkey)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every other object made on this context holds it, so none is left.
        destroy("device context", || unsafe {
            self.spacer.take().map(|cq| sys::ibv_destroy_cq(cq.as_ptr()));
            sys::ibv_close_device(self.raw())
        });
    }
}

/// The device and port that rdma_cm would use for the local address `addr`, if any.
pub fn owner_of(addr: SockAddr) -> Result<Option<(String, u8)>> {
    let (mut id, mut storage) = (ptr::null_mut(), addr.with_port(0).to_storage());
    // SAFETY: with no channel the id makes its own, and it has no events when it is destroyed.
    // `storage` is a whole socket address, and a bound id's context and device are open.
    let owner = unsafe {
        checked(sys::rdma_create_id(ptr::null_mut(), &mut id, ptr::null_mut(), sys::RDMA_PS_TCP))?;
        let owner = checked(sys::rdma_bind_addr(id, (&raw mut storage).cast())).map(|()| {
            (*id).verbs.as_ref().map(|verbs| (Device(&*verbs.device).name(), (*id).port_num))
        });
        sys::rdma_destroy_id(id);
        owner
    };
    match owner {
        Err(Error::NODEV | Error::ADDRNOTAVAIL) => Ok(None),
        owner => owner,
    }
}

fn text(field: &[c_char]) -> String {
    let bytes: Vec<u8> = field.iter().map(|char| char.to_ne_bytes()[0]).chain([0]).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}
