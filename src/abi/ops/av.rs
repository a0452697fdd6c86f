//! `fi_av(3)`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use crate::abi::convert::args::{array, null, read_text, require_no_flags};
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Object, Table, count, object, status};
use crate::abi::convert::info::{AddressPointer, read_address};
use crate::abi::convert::pointers::{Array, NewHandle, Reply};
use crate::abi::convert::unsupported::{base_ops, enosys};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::bindings::Binding;
use crate::ffi::os::cancel;
use crate::ffi::sys;
use crate::info::{self, EpType};
use crate::object::av::{Av, sequence};
use crate::object::domain::Domain;
use crate::object::eq::event::Body;
use crate::proto::addr::{Address, SockAddr, UdAddr};

// SAFETY: `fid_av` starts with a `struct fid`.
unsafe impl Object for Arc<Av> {
    type Fid = sys::fid_av;

    fn in_use(&self) -> bool {
        Av::in_use(self)
    }
}

pub static FID_OPS: Table<sys::fi_ops> =
    Table(sys::fi_ops { bind: entry(bind), ..base_ops::<Arc<Av>>() });

/// The table as libfabric 1.20 extends it.
#[repr(C)]
struct Ops {
    first: sys::fi_ops_av,
    insert_auth_key:
        Option<unsafe extern "C" fn(RawAv, *const c_void, usize, *mut u64, u64) -> c_int>,
    lookup_auth_key: Option<unsafe extern "C" fn(RawAv, u64, *mut c_void, *mut usize) -> c_int>,
    set_user_id: Option<unsafe extern "C" fn(RawAv, u64, u64, u64) -> c_int>,
}

type RawAv = *mut sys::fid_av;

static OPS: Table<Ops> = Table(Ops {
    first: sys::fi_ops_av {
        size: size_of::<Ops>(),
        insert: Some(insert),
        insertsvc: Some(insertsvc),
        insertsym: Some(insertsym),
        remove: entry(remove),
        lookup: entry(lookup),
        straddr: entry(straddr),
        av_set: enosys(),
    },
    insert_auth_key: enosys(),
    lookup_auth_key: enosys(),
    set_user_id: entry(set_user_id),
});

pub fn open(
    domain: Fid<'_, Arc<Domain>>,
    attr: &mut sys::fi_av_attr,
    out: NewHandle<sys::fid_av>,
    context: *mut c_void,
) -> Result<()> {
    let av = Arc::new(Av::open(&domain, attr)?);
    if attr.type_ == sys::FI_AV_UNSPEC {
        attr.type_ = sys::FI_AV_TABLE;
    }
    let fid = handle::fid(sys::FI_CLASS_AV, &FID_OPS, context);
    out.set(handle::publish(sys::fid_av { fid, ops: OPS.as_ptr().cast() }, av));
    Ok(())
}

fn bind(av: Fid<'_, Arc<Av>>, other: Option<Binding<'_>>, flags: u64) -> Result<()> {
    require_no_flags(flags)?;
    let Some(Binding::Eq(eq)) = other else {
        return Err(refuse!(FI_LOG_AV, Error::INVAL, "an AV binds only to one of our EQs"));
    };
    av.bind(eq)
}

/// Inserts `total` addresses, and returns how many went in, or else 0 and reports that to an EQ.
///
/// # Safety
/// `av` is open. `entries`, and with `FI_SYNC_ERR` `context`, are NULL or hold `total` elements.
unsafe fn insert_each(
    fid: RawAv,
    total: Option<usize>,
    entries: *mut sys::fi_addr_t,
    flags: u64,
    context: *mut c_void,
    mut insert: impl FnMut(&Av, usize, Option<sys::fi_addr_t>) -> Result<sys::fi_addr_t>,
) -> c_int {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        require_no_flags(flags & !(sys::FI_MORE | sys::FI_SYNC_ERR | sys::FI_AV_USER_ID))?;
        let too_many = || refuse!(FI_LOG_AV, Error::INVAL, "too many addresses for one call");
        let total = total.filter(|&total| c_int::try_from(total).is_ok()).ok_or_else(too_many)?;
        let errors = (flags & sys::FI_SYNC_ERR != 0).then_some(context.cast::<c_int>());
        if total > 0 && errors.is_some_and(|errors| errors.is_null()) {
            return Err(null("with FI_SYNC_ERR, context"));
        }
        let (av, with_ids) = (object::<Arc<Av>>(fid), flags & sys::FI_AV_USER_ID != 0);
        if with_ids {
            av.require_ids_on_insert()?;
            array(entries, total, "with FI_AV_USER_ID, fi_addr")?;
        }
        let eq = av.eq()?;
        let event = |data, error| Body::Inserted { context: context as usize, data, error };
        let insert_one = |index| {
            let result = insert(av, index, with_ids.then(|| entries.add(index).read()));
            if !entries.is_null() {
                entries.add(index).write(result.unwrap_or(sys::FI_ADDR_NOTAVAIL));
            }
            if let Some(errors) = errors {
                errors.add(index).write(result.map_or_else(Error::number, |_| 0));
            }
            if let (Err(error), Some(eq)) = (result, &eq) {
                // Without memory for this entry, the last one's count still shows the failure.
                let _ = eq.post(fid.addr(), || event(index, Some(error)));
            }
            usize::from(result.is_ok())
        };
        let inserted = (0..total).map(insert_one);
        match &eq {
            Some(eq) => eq.post(fid.addr(), || event(inserted.sum(), None)).map(|()| 0),
            None => Ok(inserted.sum()),
        }
    }) as c_int
}

unsafe extern "C" fn insert(
    av: RawAv,
    mut addresses: *const c_void,
    total: usize,
    entries: *mut sys::fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    if total > 0 && addresses.is_null() {
        return status(|| Err(null("addr")));
    }
    // SAFETY: the arguments are as fi_av(3) describes them: the addresses are packed.
    unsafe {
        insert_each(av, Some(total), entries, flags, context, |av, index, id| {
            if av.kind() == EpType::Dgram {
                return av.insert_datagram(&addresses.cast::<UdAddr>().add(index).read_unaligned());
            }
            let address = read_address(av.kind(), addresses);
            // A bad address does not say how long it is; take it to be of the domain's format.
            let usual = || SockAddr::wildcard(av.domain.info.addr_format).to_bytes();
            let bytes = address.map_or_else(|_| usual(), Address::to_bytes);
            addresses = addresses.wrapping_byte_add(bytes.len());
            av.insert(&address?, id)
        })
    }
}

unsafe extern "C" fn insertsvc(
    av: RawAv,
    node: *const c_char,
    service: *const c_char,
    place: *mut sys::fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are as fi_av(3) describes them.
    unsafe { insertsym(av, node, 1, service, 1, place, flags, context) }
}

unsafe extern "C" fn insertsym(
    av: RawAv,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    entries: *mut sys::fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    if node.is_null() && service.is_null() {
        return status(|| Err(null("node, like service,")));
    }
    // SAFETY: the arguments are as fi_av(3) describes them.
    cancel::disabled(|| unsafe {
        insert_each(av, nodes.checked_mul(services), entries, flags, context, |av, index, id| {
            let nth =
                |name, step| read_text(name).map(|name| sequence::advance(&name, step)).transpose();
            let (node, service) = (nth(node, index / services)?, nth(service, index % services)?);
            let Domain { port, info, .. } = &*av.domain;
            let (node, service) = (node.as_deref(), service.as_deref());
            av.insert(&info::resolve(av.kind(), port, info.addr_format, node, service)?, id)
        })
    })
}

fn remove(av: Fid<'_, Arc<Av>>, entries: Array<'_, sys::fi_addr_t>, flags: u64) -> Result<()> {
    require_no_flags(flags)?;
    av.remove(entries.first(usize::MAX, "fi_addr")?)
}

fn set_user_id(av: Fid<'_, Arc<Av>>, entry: u64, id: u64, flags: u64) -> Result<()> {
    require_no_flags(flags)?;
    av.set_user_id(entry, id)
}

fn lookup(av: Fid<'_, Arc<Av>>, entry: sys::fi_addr_t, reply: Reply<'_>) -> Result<()> {
    match reply.set(&av.lookup(entry)?.to_bytes()) {
        // fi_av(3): a short buffer is no error here.
        Err(Error::TOOSMALL) => Ok(()),
        result => result,
    }
}

fn straddr(
    av: Fid<'_, Arc<Av>>,
    address: AddressPointer,
    reply: Reply<'_>,
) -> Result<*const c_char> {
    Ok(reply.set_text(&address.read(av.kind())?.to_string()))
}
