//! Converts `fi_info` to and from [`Info`].
//!
//! The attributes of libfabric 1.17 are a prefix of every later release's. Nothing past them is
//! written, and the running library, which knows their full sizes, allocates them.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::{mem, slice};

use super::args::read_text;
use super::pointers::{Bytes, argument};
use super::{malloc, nic};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ffi::os::host::read_sockaddr;
use crate::ffi::sys;
use crate::info::{
    Checked, DomainAttr, EpAttr, EpType, FabricAttr, Info, RxAttr, TxAttr, at_most,
    is_sockaddr_format, local, version,
};
use crate::proto::addr::{Address, SockAddr, UdAddr};

/// Defines `$read` and `$write` for the fields that a C attribute and its Rust twin share.
macro_rules! twins {
    ($c:ty, $rust:ident, $read:ident, $write:ident: $($field:ident)+) => {
        fn $read(from: &$c) -> $rust {
            let mut to = $rust::default();
            $(to.$field = from.$field;)+
            to
        }

        fn $write(from: &$rust, to: &mut $c) {
            $(to.$field = from.$field;)+
        }
    };
}

twins!(sys::fi_tx_attr, TxAttr, tx_from_c, tx_to_c:
    caps mode op_flags msg_order comp_order inject_size size iov_limit rma_iov_limit tclass);
twins!(sys::fi_rx_attr, RxAttr, rx_from_c, rx_to_c:
    caps mode op_flags msg_order comp_order size iov_limit);
twins!(sys::fi_ep_attr, EpAttr, ep_from_c, ep_to_c:
    protocol protocol_version max_msg_size msg_prefix_size max_order_raw_size max_order_war_size
    max_order_waw_size mem_tag_format tx_ctx_cnt rx_ctx_cnt auth_key_size);
twins!(sys::fi_domain_attr, DomainAttr, domain_from_c, domain_to_c:
    threading control_progress data_progress resource_mgmt av_type mr_key_size cq_data_size cq_cnt
    ep_cnt tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx max_ep_rx_ctx max_ep_stx_ctx max_ep_srx_ctx cntr_cnt
    mr_iov_limit caps mode auth_key_size max_err_data mr_cnt tclass);
twins!(sys::fi_fabric_attr, FabricAttr, fabric_from_c, fabric_to_c: prov_version api_version);

// The info that a program passes to open something.
argument!([] Info = (info: *mut sys::fi_info) => {
    // SAFETY: it is NULL or a valid `fi_info`.
    unsafe { info.as_ref().map_or(Err("the info is NULL".into()), |info| convert(info)) }
        .map_err(|reason| refuse!(FI_LOG_CORE, Error::INVAL, "{reason}"))?
});

/// Reads the hints of `fi_getinfo`, less the addresses that a node or service takes the place of.
///
/// # Safety
/// `hints` is NULL or a valid `fi_info`.
pub unsafe fn read_hints(
    hints: *const sys::fi_info,
    api_version: u32,
    flags: u64,
    named: bool,
) -> Checked<Info> {
    // SAFETY: the caller's promise.
    let Some(mut hints) = (unsafe { hints.as_ref().copied() }) else {
        return Ok(Info::no_hints());
    };
    match (named, flags & sys::FI_SOURCE != 0) {
        (true, true) => hints.src_addr = ptr::null_mut(),
        (true, false) => hints.dest_addr = ptr::null_mut(),
        (false, _) => {}
    }
    // SAFETY: the copy points where the original does.
    let mut info = unsafe { convert(&hints) }?;
    if hints.domain_attr.is_null() {
        info.domain = Info::no_hints().domain;
    } else {
        // SAFETY: the hints are as the program's version of the API defines them.
        unsafe { refuse_later_fields(hints.domain_attr.cast(), api_version) }?;
    }
    Ok(info)
}

/// `fi_domain_attr` as of libfabric 2.0. A program may have less of it, so no reference is made.
#[repr(C)]
struct LaterDomainAttr {
    original: sys::fi_domain_attr,
    max_ep_auth_key: usize,
    max_group_id: u32,
}

/// # Safety
/// `attr` has every field that `api_version` defines.
unsafe fn refuse_later_fields(attr: *const LaterDomainAttr, api_version: u32) -> Checked<()> {
    // SAFETY: each field is read only from the version that added it.
    unsafe {
        if api_version >= version(1, 20) {
            at_most("domain_attr.max_ep_auth_key", (*attr).max_ep_auth_key, 0)?;
        }
        if api_version >= version(2, 0) {
            at_most("domain_attr.max_group_id", (*attr).max_group_id as usize, 0)?;
        }
    }
    Ok(())
}

/// # Safety
/// Every pointer in `info` is NULL or valid.
unsafe fn convert(info: &sys::fi_info) -> Checked<Info> {
    // SAFETY: the caller's promise.
    unsafe {
        let ep = info.ep_attr.as_ref().copied().unwrap_or_default();
        let domain = info.domain_attr.as_ref().copied().unwrap_or_default();
        let fabric = info.fabric_attr.as_ref().copied().unwrap_or_default();
        let kind = EpType::from_ep_type(ep.type_)?;
        let address = |field: &str, addr: *mut c_void, len: usize| {
            let bytes = (!addr.is_null() && len > 0)
                .then(|| slice::from_raw_parts(addr.cast(), len.min(128)));
            let decoded = bytes.map(|bytes| decode(bytes, info.addr_format, kind));
            decoded.transpose().map(Option::unzip).map_err(|_| {
                format!("{field}: {len} bytes are no address of addr_format {}", info.addr_format)
            })
        };
        let (src, marked) = address("src_addr", info.src_addr, info.src_addrlen)?;
        Ok(Info {
            caps: info.caps,
            mode: info.mode,
            addr_format: info.addr_format,
            src,
            local_only: marked == Some(true),
            dest: address("dest_addr", info.dest_addr, info.dest_addrlen)?.0,
            handle: info.handle.expose_provenance(),
            tx: read_tx(info.tx_attr.as_ref()),
            rx: read_rx(info.rx_attr.as_ref()),
            ep: EpAttr { kind, ..ep_from_c(&ep) },
            domain: DomainAttr {
                domain: domain.domain.expose_provenance(),
                name: read_text(domain.name),
                mr_mode: domain.mr_mode.cast_unsigned(),
                ..domain_from_c(&domain)
            },
            fabric: FabricAttr {
                fabric: fabric.fabric.expose_provenance(),
                name: read_text(fabric.name),
                ..fabric_from_c(&fabric)
            },
            nic: None,
        })
    }
}

/// With no format, the endpoint type tells the layout, or failing that the length. Also tells
/// whether the address bears the mark of [`local`].
fn decode(bytes: &[u8], format: u32, kind: Option<EpType>) -> Result<(Address, bool)> {
    let datagram = match format {
        sys::FI_ADDR_IB_UD => true,
        sys::FI_FORMAT_UNSPEC => {
            kind.map_or(bytes.len() == UdAddr::LEN, |kind| kind == EpType::Dgram)
        }
        _ if is_sockaddr_format(format) => false,
        _ => return Err(Error::INVAL),
    };
    if datagram {
        let bytes = bytes.first_chunk().ok_or(Error::INVAL)?;
        return Ok((Address::Ud(UdAddr::from_bytes(bytes)), false));
    }
    let mut bytes = bytes.to_vec();
    let marked = local::unmark(&mut bytes);
    Ok((Address::Sock(SockAddr::from_bytes(&bytes)?), marked))
}

pub fn read_tx(attr: Option<&sys::fi_tx_attr>) -> TxAttr {
    attr.map(tx_from_c).unwrap_or_default()
}

pub fn read_rx(attr: Option<&sys::fi_rx_attr>) -> RxAttr {
    attr.map(rx_from_c).unwrap_or_default()
}

/// Reads an address that comes with no length. NULL or an unknown family is `FI_EINVAL`.
///
/// # Safety
/// `addr` is NULL or points at a whole address for an endpoint of `kind`.
pub unsafe fn read_address(kind: EpType, addr: *const c_void) -> Result<Address> {
    // SAFETY: the caller's promise.
    unsafe {
        match kind {
            EpType::Msg | EpType::Rdm => read_sockaddr(addr.cast()).ok().map(Address::Sock),
            EpType::Dgram => {
                addr.cast::<[u8; UdAddr::LEN]>().as_ref().map(UdAddr::from_bytes).map(Address::Ud)
            }
        }
    }
    .ok_or_else(|| refuse!(FI_LOG_CORE, Error::INVAL, "the address is NULL or not one for {kind}"))
}

/// An address that comes with no length, as in `fi_connect`.
pub struct AddressPointer(*const c_void);

argument!([] AddressPointer = (address: *const c_void) => AddressPointer(address));

impl AddressPointer {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// `kind` is the type of the endpoint, or of the AV, that the call is made on.
    pub fn read(self, kind: EpType) -> Result<Address> {
        // SAFETY: the program passes NULL, or an address for that type.
        unsafe { read_address(kind, self.0) }
    }
}

/// The address that `fi_setname` is given.
pub fn socket_name(name: Bytes<'_>) -> Result<SockAddr> {
    SockAddr::from_bytes(name.first(size_of::<libc::sockaddr_storage>(), "addr")?).map_err(
        |error| refuse!(FI_LOG_CORE, error, "these {} bytes are no socket address", name.len()),
    )
}

/// An `fi_info` for the program, which frees it with `fi_freeinfo`.
pub fn write(info: &Info) -> Result<*mut sys::fi_info> {
    write_list(slice::from_ref(info))
}

/// The same for a list, linked in order.
pub fn write_list(infos: &[Info]) -> Result<*mut sys::fi_info> {
    let mut head = ptr::null_mut();
    let written = infos.iter().rev().try_for_each(|info| {
        // SAFETY: NULL asks for a zeroed info with all its attributes, which is ours alone.
        unsafe {
            let new = NonNull::new(sys::fi_dupinfo(ptr::null())).ok_or(Error::NOMEM)?;
            (*new.as_ptr()).next = mem::replace(&mut head, new.as_ptr());
            fill(&mut *head, info)
        }
    });
    // SAFETY: the list is whole at every step, and nobody else has seen it.
    written.map(|()| head).inspect_err(|_| unsafe { sys::fi_freeinfo(head) })
}

/// # Safety
/// `to` is as `fi_dupinfo(NULL)` made it.
unsafe fn fill(to: &mut sys::fi_info, info: &Info) -> Result<()> {
    (to.caps, to.mode, to.addr_format) = (info.caps, info.mode, info.addr_format);
    to.handle = ptr::with_exposed_provenance_mut(info.handle);
    (to.src_addr, to.src_addrlen) = write_address(info.src, info.local_only)?;
    (to.dest_addr, to.dest_addrlen) = write_address(info.dest, false)?;
    // SAFETY: all five attributes are allocated, each on its own.
    let (tx, rx, ep, domain, fabric) = unsafe {
        (
            &mut *to.tx_attr,
            &mut *to.rx_attr,
            &mut *to.ep_attr,
            &mut *to.domain_attr,
            &mut *to.fabric_attr,
        )
    };
    tx_to_c(&info.tx, tx);
    rx_to_c(&info.rx, rx);
    ep_to_c(&info.ep, ep);
    ep.type_ = info.ep.kind.map_or(sys::FI_EP_UNSPEC, EpType::ep_type);
    domain_to_c(&info.domain, domain);
    domain.domain = ptr::with_exposed_provenance_mut(info.domain.domain);
    domain.mr_mode = info.domain.mr_mode.cast_signed();
    domain.name = malloc::text(&info.domain.name)?;
    fabric_to_c(&info.fabric, fabric);
    fabric.fabric = ptr::with_exposed_provenance_mut(info.fabric.fabric);
    fabric.name = malloc::text(&info.fabric.name)?;
    fabric.prov_name = malloc::text(&info.fabric.prov_name)?;
    if let Some(nic) = &info.nic {
        to.nic = nic::write(nic)?;
    }
    Ok(())
}

fn write_address(address: Option<Address>, marked: bool) -> Result<(*mut c_void, usize)> {
    let Some(mut bytes) = address.map(Address::to_bytes) else { return Ok((ptr::null_mut(), 0)) };
    if marked {
        local::mark(&mut bytes);
    }
    Ok((malloc::bytes(&bytes)?, bytes.len()))
}
