//! `fi_atomic(3)`. Every call is brought to the form of `fi_compare_atomicmsg`, with the vectors that
//! its family lacks left empty.

use std::ffi::c_void;

use arrayvec::ArrayVec;

use super::calls::{entry_points, with_message};
use super::rma::Target;
use super::{Style, buffers, transfer};
use crate::abi::convert::args::{Out, array};
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::Table;
use crate::abi::ops::post::{Vector, buffer};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::rdm::{AtomicCall, Buffers, most_elements};
use crate::ffi::sys::{self, fi_addr_t, fi_ioc, fid_ep};
use crate::proto::rdm::atomic::{Atomic, Class};
use crate::proto::rdm::wire::{AtomicCode, IOV_LIMIT};

pub static OPS: Table<sys::fi_ops_atomic> = Table(sys::fi_ops_atomic {
    size: size_of::<sys::fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    readwrite: Some(readwrite),
    readwritev: Some(readwritev),
    readwritemsg: Some(readwritemsg),
    compwrite: Some(compwrite),
    compwritev: Some(compwritev),
    compwritemsg: Some(compwritemsg),
    writevalid: entry(valid::<0>),
    readwritevalid: entry(valid::<{ sys::FI_FETCH_ATOMIC }>),
    compwritevalid: entry(valid::<{ sys::FI_COMPARE_ATOMIC }>),
});

/// One of an operation's local arrays of elements.
#[derive(Clone, Copy)]
enum Elements {
    Direct(*const c_void, usize, *mut c_void),
    Vector(*const fi_ioc, *mut *mut c_void, usize),
}

impl Elements {
    /// # Safety
    /// It is as its call's man page describes it, with elements of `size` bytes.
    unsafe fn buffers(self, size: usize) -> Result<Buffers> {
        // SAFETY: the caller's promise.
        unsafe {
            let (list, descriptors, count) = match self {
                Self::Direct(address, count, descriptor) => {
                    return buffers(buffer(address, count.saturating_mul(size), descriptor));
                }
                Self::Vector(list, descriptors, count) => (list, descriptors, count),
            };
            let bytes = |one: &fi_ioc| libc::iovec {
                iov_base: one.addr,
                iov_len: one.count.saturating_mul(size),
            };
            let list = array(list, count.min(IOV_LIMIT), "iov")?;
            let list: ArrayVec<_, IOV_LIMIT> = list.iter().map(bytes).collect();
            // A count past the limit is refused before the list is looked at.
            buffers(Vector::new(list.as_ptr(), descriptors, count))
        }
    }
}

/// What every family of calls has.
struct Common {
    style: Style,
    peer: fi_addr_t,
    operands: Elements,
    target: Target,
    /// The datatype and the operation.
    what: (u32, u32),
}

impl Common {
    fn new(
        style: Style,
        peer: fi_addr_t,
        operands: Elements,
        (addr, key): (u64, u64),
        what: (u32, u32),
    ) -> Self {
        Self { style, peer, operands, target: Target::One(addr, key), what }
    }

    fn of_message(msg: &sys::fi_msg_atomic, flags: u64) -> Self {
        Self {
            style: Style::Flagged(msg.context, flags),
            peer: msg.addr,
            operands: Elements::Vector(msg.msg_iov, msg.desc, msg.iov_count),
            target: Target::Vector(msg.rma_iov.cast(), msg.rma_iov_count),
            what: (msg.datatype, msg.op),
        }
    }
}

/// # Safety
/// `fid` is an open RDM endpoint, and the rest is as fi_atomic(3) describes it.
unsafe fn post(
    fid: *mut fid_ep,
    common: Common,
    compares: Option<Elements>,
    results: Option<Elements>,
) -> isize {
    let Common { style, peer, operands, target, what: (datatype, op) } = common;
    let class = match (compares, results) {
        (Some(_), _) => Class::Compare,
        (None, Some(_)) => Class::Fetch,
        (None, None) => Class::Write,
    };
    // SAFETY: the caller's promise.
    unsafe {
        let call = style.call(fid, peer, None);
        transfer(fid, call.flags, |engine| {
            if call.flags & (sys::FI_REMOTE_CQ_DATA | sys::FI_TAGGED) != 0 {
                let error = Error::INVAL;
                return Err(refuse!(FI_LOG_EP_DATA, error, "an atomic has no CQ data and no tag"));
            }
            let atomic = Atomic::new(class, datatype, op).ok_or_else(|| {
                refuse!(
                    FI_LOG_EP_DATA,
                    Error::OPNOTSUPP,
                    "this call has no atomic {op} on datatype {datatype}"
                )
            })?;
            let operands = Some(operands).filter(|_| atomic.has_operand());
            let [operands, compares, results] = [operands, compares, results].map(|elements| {
                elements.map(|elements| elements.buffers(atomic.size())).transpose()
            });
            let vectors = [operands?, compares?, results?];
            let count = count_elements(class, atomic, &vectors)?;
            let [operands, compares, results] = vectors.map(Option::unwrap_or_default);
            let inputs: ArrayVec<_, { 2 * IOV_LIMIT }> =
                operands.into_iter().chain(compares).collect();
            let code = AtomicCode { class, datatype: datatype as u8, op: op as u8 };
            engine.atomic(
                call,
                AtomicCall { code, targets: target.ranges(count)?, inputs: &inputs, results },
            )
        })
    }
}

/// How many elements each of an operation's vectors has.
fn count_elements(class: Class, atomic: Atomic, vectors: &[Option<Buffers>]) -> Result<usize> {
    let elements =
        |vector: &Buffers| vector.iter().map(|one| one.len()).sum::<usize>() / atomic.size();
    let mut counts = vectors.iter().flatten().map(elements);
    let (count, most) = (counts.next().unwrap_or(0), most_elements(class, atomic));
    if count > most {
        return Err(refuse!(
            FI_LOG_EP_DATA,
            Error::MSGSIZE,
            "{count} elements exceed this atomic's {most}"
        ));
    }
    if counts.any(|other| other != count) {
        return Err(refuse!(
            FI_LOG_EP_DATA,
            Error::INVAL,
            "an atomic's vectors must be equally long"
        ));
    }
    Ok(count)
}

entry_points! {
    fid;
    write(buf: *const c_void, n: usize, desc: *mut c_void, to: fi_addr_t, addr: u64, key: u64,
          datatype: u32, op: u32, context: *mut c_void) => {
        let operands = Elements::Direct(buf, n, desc);
        post(fid, Common::new(Style::Plain(context), to, operands, (addr, key), (datatype, op)), None, None)
    };
    writev(iov: *const fi_ioc, desc: *mut *mut c_void, n: usize, to: fi_addr_t, addr: u64, key: u64,
           datatype: u32, op: u32, context: *mut c_void) => {
        let operands = Elements::Vector(iov, desc, n);
        post(fid, Common::new(Style::Plain(context), to, operands, (addr, key), (datatype, op)), None, None)
    };
    writemsg(msg: *const sys::fi_msg_atomic, flags: u64)
        => with_message!(msg => post(fid, Common::of_message(msg, flags), None, None));
    inject(buf: *const c_void, n: usize, to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32) => {
        let operands = Elements::Direct(buf, n, std::ptr::null_mut());
        post(fid, Common::new(Style::Inject, to, operands, (addr, key), (datatype, op)), None, None)
    };
    readwrite(buf: *const c_void, n: usize, desc: *mut c_void, result: *mut c_void,
              result_desc: *mut c_void, to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
              context: *mut c_void) => {
        let operands = Elements::Direct(buf, n, desc);
        let common = Common::new(Style::Plain(context), to, operands, (addr, key), (datatype, op));
        post(fid, common, None, Some(Elements::Direct(result, n, result_desc)))
    };
    readwritev(iov: *const fi_ioc, desc: *mut *mut c_void, n: usize, results: *mut fi_ioc,
               result_desc: *mut *mut c_void, result_n: usize, to: fi_addr_t, addr: u64, key: u64,
               datatype: u32, op: u32, context: *mut c_void) => {
        let operands = Elements::Vector(iov, desc, n);
        let common = Common::new(Style::Plain(context), to, operands, (addr, key), (datatype, op));
        post(fid, common, None, Some(Elements::Vector(results, result_desc, result_n)))
    };
    readwritemsg(msg: *const sys::fi_msg_atomic, results: *mut fi_ioc, result_desc: *mut *mut c_void,
                 result_n: usize, flags: u64) => with_message!(msg => {
        let results = Elements::Vector(results, result_desc, result_n);
        post(fid, Common::of_message(msg, flags), None, Some(results))
    });
    compwrite(buf: *const c_void, n: usize, desc: *mut c_void, compare: *const c_void,
              compare_desc: *mut c_void, result: *mut c_void, result_desc: *mut c_void, to: fi_addr_t,
              addr: u64, key: u64, datatype: u32, op: u32, context: *mut c_void) => {
        let operands = Elements::Direct(buf, n, desc);
        let common = Common::new(Style::Plain(context), to, operands, (addr, key), (datatype, op));
        let compares = Elements::Direct(compare, n, compare_desc);
        post(fid, common, Some(compares), Some(Elements::Direct(result, n, result_desc)))
    };
    compwritev(iov: *const fi_ioc, desc: *mut *mut c_void, n: usize, compares: *const fi_ioc,
               compare_desc: *mut *mut c_void, compare_n: usize, results: *mut fi_ioc,
               result_desc: *mut *mut c_void, result_n: usize, to: fi_addr_t, addr: u64, key: u64,
               datatype: u32, op: u32, context: *mut c_void) => {
        let operands = Elements::Vector(iov, desc, n);
        let common = Common::new(Style::Plain(context), to, operands, (addr, key), (datatype, op));
        let compares = Elements::Vector(compares, compare_desc, compare_n);
        post(fid, common, Some(compares), Some(Elements::Vector(results, result_desc, result_n)))
    };
    compwritemsg(msg: *const sys::fi_msg_atomic, compares: *const fi_ioc, compare_desc: *mut *mut c_void,
                 compare_n: usize, results: *mut fi_ioc, result_desc: *mut *mut c_void, result_n: usize,
                 flags: u64) => with_message!(msg => {
        let compares = Elements::Vector(compares, compare_desc, compare_n);
        let results = Elements::Vector(results, result_desc, result_n);
        post(fid, Common::of_message(msg, flags), Some(compares), Some(results))
    });
}

/// What `fi_query_atomic` says on an RDM domain.
pub fn attributes(flags: u64, datatype: u32, op: u32) -> Result<sys::fi_atomic_attr> {
    let class = match flags {
        0 => Class::Write,
        sys::FI_FETCH_ATOMIC => Class::Fetch,
        sys::FI_COMPARE_ATOMIC => Class::Compare,
        _ if flags & sys::FI_TAGGED != 0 => return Err(Error::OPNOTSUPP),
        _ => {
            return Err(refuse!(
                FI_LOG_DOMAIN,
                Error::BADFLAGS,
                "{flags:#x} is no family of atomics"
            ));
        }
    };
    let atomic = Atomic::new(class, datatype, op).ok_or(Error::OPNOTSUPP)?;
    Ok(sys::fi_atomic_attr { count: most_elements(class, atomic), size: atomic.size() })
}

fn valid<const FLAGS: u64>(
    _: *mut fid_ep,
    datatype: u32,
    op: u32,
    count: Out<usize>,
) -> Result<()> {
    attributes(FLAGS, datatype, op).map(|attributes| count.set(attributes.count))
}
