//! `fi_cq(3)` and the CQ extension. Reads are specialised by threading level and entry format.

#![allow(
    improper_ctypes_definitions,
    reason = "a read's later stages are C functions only so as not to unwind"
)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use super::extension::{FI_RUSTVERBS_CQ_OPS_1, fi_rustverbs_ops_cq};
use crate::abi::convert::args::{Out, error_data, null, require_no_flags};
use crate::abi::convert::control::Control;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{self, Fid, Lent, Table, count, counted, object, shared_objects};
use crate::abi::convert::output::{Buffers, Endpoints, Format, Names, Nothing, Sources};
use crate::abi::convert::pointers::{NewHandle, TextBuffer};
use crate::abi::convert::unsupported::base_ops;
use crate::abi::convert::wait;
use crate::base::error::{Error, Result};
use crate::base::lock::{Fixed, Threading};
use crate::base::log::refuse;
use crate::ep::rdm;
use crate::ffi::sys;
use crate::info::EpType;
use crate::object::cq::Cq;
use crate::object::cq::read::{Attempt, Begun, Several};
use crate::object::cq::sleep::BlockingRead;
use crate::object::domain::Domain;
use crate::transport::completion;

shared_objects!(Cq => sys::fid_cq);

pub static FID_OPS: Table<sys::fi_ops> = Table(sys::fi_ops {
    control: entry(control),
    ops_open: entry(ops_open),
    ..base_ops::<Arc<Cq>>()
});

/// A CQ's two tables, side by side so that `fid_cq.ops` leads to both.
#[repr(C)]
struct Tables {
    standard: sys::fi_ops_cq,
    extension: fi_rustverbs_ops_cq,
    specialisation: usize,
}

struct Specialised<const LOCKS: bool, F>(PhantomData<F>);

impl<const LOCKS: bool, F: Format> Specialised<LOCKS, F> {
    /// Tells the specialisations apart: each format has its own size.
    const KEY: usize = size_of::<F>() + LOCKS as usize;

    const TABLES: &'static Table<Tables> = &Table(Tables {
        standard: sys::fi_ops_cq {
            size: size_of::<sys::fi_ops_cq>(),
            read: Some(read::<LOCKS, F>),
            readfrom: Some(readfrom::<LOCKS, F>),
            readerr: Some(readerr),
            sread: Some(sread::<LOCKS, F>),
            sreadfrom: Some(sreadfrom::<LOCKS, F>),
            signal: entry(signal),
            strerror: entry(strerror),
        },
        extension: fi_rustverbs_ops_cq {
            size: size_of::<fi_rustverbs_ops_cq>(),
            readfromconn: Some(readfromconn::<LOCKS, F>),
            sreadfromconn: Some(sreadfromconn),
            readerrfromconn: Some(readerrfromconn),
        },
        specialisation: Self::KEY,
    });

    /// For the domain of RDM endpoints, whose entries a read looks for first.
    const RDM_TABLES: &'static Table<Tables> = &Table(Tables {
        standard: sys::fi_ops_cq {
            read: Some(read_rdm::<LOCKS, F>),
            readfrom: Some(readfrom_rdm::<LOCKS, F>),
            ..Self::TABLES.0.standard
        },
        extension: fi_rustverbs_ops_cq { ..Self::TABLES.0.extension },
        specialisation: Self::KEY,
    });

    fn tables(kind: EpType) -> &'static Table<Tables> {
        if kind == EpType::Rdm { Self::RDM_TABLES } else { Self::TABLES }
    }
}

fn tables<const LOCKS: bool>(format: u32, kind: EpType) -> Result<&'static Table<Tables>> {
    Ok(match format {
        sys::FI_CQ_FORMAT_UNSPEC | sys::FI_CQ_FORMAT_CONTEXT => {
            Specialised::<LOCKS, sys::fi_cq_entry>::tables(kind)
        }
        sys::FI_CQ_FORMAT_MSG => Specialised::<LOCKS, sys::fi_cq_msg_entry>::tables(kind),
        sys::FI_CQ_FORMAT_DATA => Specialised::<LOCKS, sys::fi_cq_data_entry>::tables(kind),
        sys::FI_CQ_FORMAT_TAGGED => Specialised::<LOCKS, sys::fi_cq_tagged_entry>::tables(kind),
        _ => return Err(refuse!(FI_LOG_CQ, Error::INVAL, "there is no CQ format {format}")),
    })
}

pub fn open(
    domain: Fid<'_, Arc<Domain>>,
    attr: &mut sys::fi_cq_attr,
    out: NewHandle<sys::fid_cq>,
    context: *mut c_void,
) -> Result<()> {
    let tables = if domain.threading.locks() { tables::<true> } else { tables::<false> }(
        attr.format,
        domain.kind,
    )?;
    let cq = Arc::new(Cq::open(&domain, attr)?);
    if attr.format == sys::FI_CQ_FORMAT_UNSPEC {
        attr.format = sys::FI_CQ_FORMAT_CONTEXT;
    }
    let fid = handle::fid(sys::FI_CLASS_CQ, &FID_OPS, context);
    out.set(handle::publish(sys::fid_cq { fid, ops: tables.as_ptr().cast() }, cq));
    Ok(())
}

fn control(cq: Fid<'_, Arc<Cq>>, control: Control) -> Result<()> {
    control.on_wait(&cq.wait)
}

/// # Safety
/// `fid` is open, and has these specialised tables. The buffers are NULL or hold `total` entries.
#[inline(always)]
unsafe fn read_into<const LOCKS: bool, F: Format, N: Names>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    names: *mut N::Name,
) -> isize {
    // SAFETY: the caller's promise; the tables were chosen by the domain's threading level.
    unsafe {
        let cq = Lent::new(object::<Arc<Cq>>(fid));
        let Some(mut out) = Buffers::<F, N>::new(entries.cast(), total, names) else {
            return read_generally::<LOCKS, F, N>(cq, entries, total, names, 0);
        };
        // The first tier cannot panic, so it goes without the guard.
        match cq.get().try_read(Fixed::<LOCKS>::assume(), &mut out) {
            Begun::Declined => read_generally::<LOCKS, F, N>(cq, entries, total, names, 0),
            Begun::Done(attempt) => conclude::<LOCKS, F, N>(cq, attempt, out),
            Begun::Several(polled) => {
                let (entries, names) = out.position();
                read_several::<LOCKS, F, N>(cq, entries, names, polled)
            }
        }
    }
}

/// # Safety
/// As for [`read_into`], and `polled` is from a read into these buffers.
#[inline(never)]
unsafe extern "C" fn read_several<const LOCKS: bool, F: Format, N: Names>(
    cq: Lent<'_, Cq>,
    entries: *mut F,
    names: *mut N::Name,
    polled: Several<'_, Fixed<LOCKS>>,
) -> isize {
    // SAFETY: the caller's promise. The poll took no more than there is room for.
    unsafe {
        let mut out = Buffers::<F, N>::new(entries, polled.count, names).unwrap_unchecked();
        conclude::<LOCKS, F, N>(cq, polled.deliver(&mut out), out)
    }
}

/// Ends a read whose first tier has polled.
///
/// # Safety
/// As for [`read_into`].
#[inline(always)]
unsafe fn conclude<const LOCKS: bool, F: Format, N: Names>(
    cq: Lent<'_, Cq>,
    attempt: Attempt,
    out: Buffers<F, N>,
) -> isize {
    let (entries, names) = out.position();
    // SAFETY: the caller's promise.
    unsafe {
        match attempt {
            Attempt::Read(count) => count as isize,
            Attempt::Empty => -(Error::AGAIN.number() as isize),
            Attempt::Fruitless => read_one::<LOCKS, F, N>(cq, entries.cast(), names),
            Attempt::Unfinished { written, left } => {
                read_generally::<LOCKS, F, N>(cq, entries.cast(), left, names, written)
            }
        }
    }
}

/// A call of its own, so that the first tier sets nothing up for it.
///
/// # Safety
/// As for [`read_into`].
#[cold]
#[inline(never)]
unsafe extern "C" fn read_one<const LOCKS: bool, F: Format, N: Names>(
    cq: Lent<'_, Cq>,
    entry: *mut c_void,
    name: *mut N::Name,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { read_generally::<LOCKS, F, N>(cq, entry, 1, name, 0) }
}

/// Goes on with a read that has `written` entries so far.
///
/// # Safety
/// As for [`read_into`].
#[cold]
#[inline(never)]
unsafe extern "C" fn read_generally<const LOCKS: bool, F: Format, N: Names>(
    cq: Lent<'_, Cq>,
    entries: *mut c_void,
    total: usize,
    names: *mut N::Name,
    written: usize,
) -> isize {
    // SAFETY: as in `read_into`. A read of no entries needs no buffers.
    count(|| unsafe {
        let (entries, names) = if total == 0 {
            (ptr::dangling_mut(), ptr::dangling_mut())
        } else {
            (entries.cast(), names)
        };
        let out = Buffers::<F, N>::new(entries, total, names)
            .ok_or_else(|| null("a buffer for the entries"))?;
        match cq.get().read(Fixed::<LOCKS>::assume(), out) {
            // What stopped it is still there for the next read.
            Err(_) if written > 0 => Ok(written),
            more => more.map(|more| written + more),
        }
    })
}

/// # Safety
/// As for [`read_into`].
#[inline(always)]
unsafe fn read_outboxes<const LOCKS: bool, F: Format, N: Names>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    names: *mut N::Name,
) -> isize {
    // SAFETY: as in `read_into`. Only an RDM endpoint gives an address, which is that of its shared
    // state, and the CQ keeps that alive.
    unsafe {
        let (cq, threading) = (Lent::new(object::<Arc<Cq>>(fid)), Fixed::<LOCKS>::assume());
        let (Some(out), 1..) = (Buffers::<F, N>::new(entries.cast(), total, names), total) else {
            return read_generally::<LOCKS, F, N>(cq, entries, total, names, 0);
        };
        let Some(endpoint) = (cq.get().driven.only_rdm() as *const rdm::Shared).as_ref() else {
            return read_generally::<LOCKS, F, N>(cq, entries, total, names, 0);
        };
        match endpoint.read(threading, cq.get(), out) {
            Some(0) => -(Error::AGAIN.number() as isize),
            Some(count) => count as isize,
            None => read_generally::<LOCKS, F, N>(cq, entries, total, names, 0),
        }
    }
}

unsafe extern "C" fn read_rdm<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
) -> isize {
    // SAFETY: the arguments are as fi_cq(3) describes them.
    unsafe { read_outboxes::<LOCKS, F, Nothing>(fid, entries, total, ptr::dangling_mut()) }
}

unsafe extern "C" fn readfrom_rdm<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    sources: *mut sys::fi_addr_t,
) -> isize {
    // SAFETY: as in `readfrom`.
    unsafe {
        if sources.is_null() {
            return read_rdm::<LOCKS, F>(fid, entries, total);
        }
        read_outboxes::<LOCKS, F, Sources>(fid, entries, total, sources)
    }
}

/// Makes `read` a blocking read.
///
/// # Safety
/// `fid` is open. The rest is as for [`wait::block`].
unsafe fn wait_and_read(
    fid: *mut sys::fid_cq,
    total: usize,
    condition: *const c_void,
    timeout: c_int,
    read: &dyn Fn() -> isize,
) -> isize {
    let or_else =
        |first, then: &dyn Fn() -> _| if first == Err(Error::AGAIN) { then() } else { first };
    let read = || counted(read());
    // SAFETY: the caller's promise, and nothing here needs dropping.
    let answer = unsafe {
        let cq = object::<Arc<Cq>>(fid);
        // fi_cq(3): the pointer is itself the threshold.
        let steps = BlockingRead::new(
            cq,
            cq.domain.threading.of_data_call(),
            condition.addr().min(total),
            &read,
        );
        let waited = or_else(wait::step(|| steps.begin()), &|| {
            wait::retry(&cq.wait, timeout, &|| steps.attempt())
        });
        or_else(waited, &|| wait::step(|| steps.finish()))
    };
    count(|| answer)
}

unsafe extern "C" fn read<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
) -> isize {
    // SAFETY: the arguments are as fi_cq(3) describes them.
    unsafe { read_into::<LOCKS, F, Nothing>(fid, entries, total, ptr::dangling_mut()) }
}

unsafe extern "C" fn readfrom<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    sources: *mut sys::fi_addr_t,
) -> isize {
    // SAFETY: the arguments are as fi_cq(3) describes them. Other providers take NULL for `sources`.
    unsafe {
        if sources.is_null() {
            return read::<LOCKS, F>(fid, entries, total);
        }
        read_into::<LOCKS, F, Sources>(fid, entries, total, sources)
    }
}

unsafe extern "C" fn sread<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the arguments are as fi_cq(3) describes them.
    unsafe { sreadfrom::<LOCKS, F>(fid, entries, total, ptr::null_mut(), condition, timeout) }
}

unsafe extern "C" fn sreadfrom<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    sources: *mut sys::fi_addr_t,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the arguments are as fi_cq(3) describes them.
    unsafe {
        wait_and_read(fid, total, condition, timeout, &|| {
            readfrom::<LOCKS, F>(fid, entries, total, sources)
        })
    }
}

unsafe extern "C" fn readerr(
    fid: *mut sys::fid_cq,
    entry: *mut sys::fi_cq_err_entry,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are as fi_cq(3) describes them.
    unsafe { readerrfromconn(fid, entry, &mut ptr::null_mut(), flags) }
}

fn signal(cq: Fid<'_, Arc<Cq>>) -> Result<()> {
    cq.wait.require_blocking().map(|()| cq.signal())
}

fn strerror(
    _: *mut sys::fid_cq,
    status: c_int,
    _data: *const c_void,
    buffer: TextBuffer,
) -> Result<*const c_char> {
    let unknown = format!("work completion status {status}");
    Ok(buffer.explain(completion::explain(status as u32).unwrap_or(&unknown)))
}

/// The tables of a CQ of ours. A hook forwards `fi_open_ops`, but the program then passes the
/// extension the hook's wrapper.
///
/// # Safety
/// `fid` is NULL or some provider's open CQ.
#[inline(always)]
unsafe fn own_tables<'a>(fid: *mut sys::fid_cq) -> Result<&'a Tables> {
    // SAFETY: only our CQs have `FID_OPS`, and their `ops` is the start of a `Tables`.
    unsafe {
        match handle::downcast::<Arc<Cq>>(fid.cast(), &FID_OPS) {
            Some(_) => Ok(&*(*fid).ops.cast()),
            None => Err(Error::NOSYS),
        }
    }
}

fn ops_open(
    cq: Fid<'_, Arc<Cq>>,
    name: &CStr,
    flags: u64,
    out: Out<*mut c_void>,
    _context: *mut c_void,
) -> Result<()> {
    if name != FI_RUSTVERBS_CQ_OPS_1 {
        return Err(Error::NOSYS);
    }
    require_no_flags(flags)?;
    out.set(cq.header().ops.wrapping_byte_add(std::mem::offset_of!(Tables, extension)).cast());
    Ok(())
}

/// A program may fetch the extension from one CQ and use it on another, of a different format.
unsafe extern "C" fn readfromconn<const LOCKS: bool, F: Format>(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    endpoints: *mut *mut sys::fid_ep,
) -> isize {
    // SAFETY: the arguments are as the extension's header describes them.
    unsafe {
        match own_tables(fid) {
            Ok(tables) if tables.specialisation == Specialised::<LOCKS, F>::KEY => {
                read_into::<LOCKS, F, Endpoints>(fid, entries, total, endpoints)
            }
            _ => forward(fid, entries, total, endpoints),
        }
    }
}

/// Calls the CQ's own `readfromconn`, and has the same contract.
#[inline(never)]
unsafe extern "C" fn forward(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    endpoints: *mut *mut sys::fid_ep,
) -> isize {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        let read = own_tables(fid)?.extension.readfromconn.ok_or(Error::NOSYS)?;
        counted(read(fid, entries, total, endpoints))
    })
}

unsafe extern "C" fn sreadfromconn(
    fid: *mut sys::fid_cq,
    entries: *mut c_void,
    total: usize,
    endpoints: *mut *mut sys::fid_ep,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the arguments are as the extension's header describes them.
    unsafe {
        match own_tables(fid) {
            Ok(_) => wait_and_read(fid, total, condition, timeout, &|| {
                forward(fid, entries, total, endpoints)
            }),
            Err(error) => count(|| Err(error)),
        }
    }
}

unsafe extern "C" fn readerrfromconn(
    fid: *mut sys::fid_cq,
    out: *mut sys::fi_cq_err_entry,
    endpoint: *mut *mut sys::fid_ep,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are as the extension's header describes them. The entry's length
    // depends on the API version, so its fields are written one by one.
    count(|| unsafe {
        own_tables(fid)?;
        let (cq, endpoint) = (object::<Arc<Cq>>(fid), Out::new(endpoint, "src_ep")?);
        if out.is_null() {
            return Err(null("buf"));
        }
        cq.read_error(cq.domain.threading.of_data_call(), flags & sys::FI_PEEK != 0, |entry| {
            out.cast::<sys::fi_cq_tagged_entry>().write(Format::new(entry.completion));
            (*out).olen = entry.failure.overflow;
            (*out).err = entry.failure.error.number();
            (*out).prov_errno = entry.failure.status as c_int;
            let size =
                out.wrapping_byte_add(std::mem::offset_of!(sys::fi_cq_err_entry, err_data_size));
            error_data(entry.data, cq.domain.api_version, &raw mut (*out).err_data, size.cast());
            endpoint.set(entry.endpoint as *mut _);
        })?;
        Ok(1)
    })
}
