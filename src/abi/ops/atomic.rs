//! `fi_atomic(3)`. Every function here takes its arguments as that page describes them.
//!
//! All the calls are brought to the form of `fi_compare_atomicmsg`, with the parts that their
//! family lacks left empty.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::ep_handle::{EndpointHandle, endpoint};
use super::flow_control::Credited;
use super::post::{Call, Operation, buffer, only, remote, transmit};
use crate::abi::convert::args::{Out, input};
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{Fid, Table};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::msg::Reliable;
use crate::ep::msg::atomic::{self, Family, SIZE};
use crate::ffi::sys::{self, fi_addr_t, fi_ioc, fid_ep};
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::send::Verb;
use crate::info::EpType;
use crate::object::domain::Domain;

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
    /// Its one element.
    unsafe fn buffer(self) -> Result<Buffer> {
        // SAFETY: see the top of the file.
        unsafe {
            match self {
                Self::Direct(address, 1, descriptor) => Ok(buffer(address, SIZE, descriptor)),
                Self::Direct(_, count, _) => Err(not_one(count)),
                Self::Vector(iov, descriptors, len) => {
                    let ioc = only(iov, len)?;
                    Self::Direct(
                        ioc.addr,
                        ioc.count,
                        descriptors.as_ref().map_or(ptr::null_mut(), |d| *d),
                    )
                    .buffer()
                }
            }
        }
    }

    /// The value of its one element, which goes into the work request.
    unsafe fn value(self) -> Result<u64> {
        // SAFETY: see the top of the file.
        let buffer = unsafe { self.buffer() }?;
        if buffer.is_device_memory() {
            return Err(refuse!(FI_LOG_EP_DATA, Error::INVAL, "an operand must be in host memory"));
        }
        let head = buffer.head::<SIZE>();
        Ok(u64::from_ne_bytes(
            *head.ok_or_else(|| crate::abi::convert::args::null("an operand"))?.bytes(),
        ))
    }
}

fn not_one(count: usize) -> Error {
    refuse!(FI_LOG_EP_DATA, Error::MSGSIZE, "an atomic operation acts on one element, not {count}")
}

/// What every family has.
struct Common {
    call: Call,
    operand: Elements,
    /// The remote address and key.
    target: (u64, u64),
    /// The datatype and the operation.
    what: (u32, u32),
    data: Option<u64>,
}

impl Common {
    fn new(call: Call, operand: Elements, target: (u64, u64), what: (u32, u32)) -> Self {
        Self { call, operand, target, what, data: None }
    }

    unsafe fn of_message(msg: *const sys::fi_msg_atomic, flags: u64) -> Result<Self> {
        // SAFETY: see the top of the file.
        let (msg, target) = unsafe {
            let msg = input(msg, "msg")?;
            (msg, only(msg.rma_iov, msg.rma_iov_count)?)
        };
        if target.count != 1 {
            return Err(not_one(target.count));
        }
        Ok(Self {
            call: Call::Flagged(msg.context, flags),
            operand: Elements::Vector(msg.msg_iov, msg.desc, msg.iov_count),
            target: (target.addr, target.key),
            what: (msg.datatype, msg.op),
            data: Some(msg.data),
        })
    }
}

unsafe fn post(
    fid: *mut fid_ep,
    common: impl FnOnce() -> Result<Common>,
    compare: Option<Elements>,
    result: Option<Elements>,
) -> isize {
    // SAFETY: see the top of the file.
    let describe = |threading| unsafe {
        let Common { call, operand, target: (address, key), what: (datatype, op), data } =
            common()?;
        let family = match (compare, result) {
            (Some(_), _) => Family::Compare,
            (None, Some(_)) => Family::Fetch,
            (None, None) => Family::Plain,
        };
        let operation = atomic::classify(&endpoint::<Reliable>(fid).domain, family, datatype, op)
            .map_err(|error| {
            refuse!(FI_LOG_EP_DATA, error, "no such atomic here: ask fi_query_atomic what there is")
        })?;
        if address % SIZE as u64 != 0 {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::INVAL,
                "an atomic's target must be aligned to {SIZE} bytes"
            ));
        }
        if matches!(call, Call::Flagged(_, flags) if flags & sys::FI_REMOTE_CQ_DATA != 0)
            && result.is_some()
        {
            return Err(refuse!(
                FI_LOG_EP_DATA,
                Error::BADFLAGS,
                "only an atomic write carries remote CQ data"
            ));
        }
        let target = remote(address, key)?;
        if matches!(operation, atomic::Operation::FetchAdd | atomic::Operation::CompareSwap) {
            // Their operands go into the work request.
            endpoint::<Reliable>(fid).fence_copy(threading, call.resolve::<Reliable>(fid).1)?;
        }
        let verb = match operation {
            atomic::Operation::Write => Verb::Write(target),
            atomic::Operation::Read => Verb::Read(target),
            atomic::Operation::FetchAdd => Verb::FetchAdd { target, add: operand.value()? },
            atomic::Operation::CompareSwap => Verb::CompareSwap {
                target,
                compare: compare.ok_or(Error::INVAL)?.value()?,
                swap: operand.value()?,
            },
        };
        let class = sys::FI_ATOMIC | if result.is_some() { sys::FI_READ } else { sys::FI_WRITE };
        Ok((
            Operation { call, verb, class, data, destination: sys::FI_ADDR_UNSPEC },
            result.unwrap_or(operand).buffer()?,
        ))
    };
    // SAFETY: see the top of the file.
    unsafe { transmit::<Credited, _>(fid, describe) }
}

/// Defines the entry points, whose long argument lists differ only in how they pass local arrays.
macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*) => $common:expr, $compare:expr, $result:expr;)*) => {$(
        unsafe extern "C" fn $name(fid: *mut fid_ep, $($argument: $type),*) -> isize {
            // SAFETY: see the top of the file.
            unsafe { post(fid, || $common, $compare, $result) }
        }
    )*};
}

type In = *const c_void;
type Mut = *mut c_void;
type Descriptors = *mut *mut c_void;

use Elements::{Direct, Vector};

entry_points! {
    write(buf: In, n: usize, desc: Mut, _to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
          context: Mut)
        => Ok(Common::new(Call::Plain(context), Direct(buf, n, desc), (addr, key), (datatype, op))),
           None, None;
    writev(iov: *const fi_ioc, desc: Descriptors, n: usize, _to: fi_addr_t, addr: u64, key: u64,
           datatype: u32, op: u32, context: Mut)
        => Ok(Common::new(Call::Plain(context), Vector(iov, desc, n), (addr, key), (datatype, op))),
           None, None;
    writemsg(msg: *const sys::fi_msg_atomic, flags: u64)
        => Common::of_message(msg, flags), None, None;
    inject(buf: In, n: usize, _to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32)
        => Ok(Common::new(Call::Inject, Direct(buf, n, ptr::null_mut()), (addr, key), (datatype, op))),
           None, None;

    readwrite(buf: In, n: usize, desc: Mut, result: Mut, result_desc: Mut, _to: fi_addr_t,
              addr: u64, key: u64, datatype: u32, op: u32, context: Mut)
        => Ok(Common::new(Call::Plain(context), Direct(buf, n, desc), (addr, key), (datatype, op))),
           None, Some(Direct(result, n, result_desc));
    readwritev(iov: *const fi_ioc, desc: Descriptors, n: usize, result: *mut fi_ioc,
               result_desc: Descriptors, results: usize, _to: fi_addr_t, addr: u64, key: u64,
               datatype: u32, op: u32, context: Mut)
        => Ok(Common::new(Call::Plain(context), Vector(iov, desc, n), (addr, key), (datatype, op))),
           None, Some(Vector(result, result_desc, results));
    readwritemsg(msg: *const sys::fi_msg_atomic, result: *mut fi_ioc, result_desc: Descriptors,
                 results: usize, flags: u64)
        => Common::of_message(msg, flags), None, Some(Vector(result, result_desc, results));

    compwrite(buf: In, n: usize, desc: Mut, compare: In, compare_desc: Mut, result: Mut,
              result_desc: Mut, _to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
              context: Mut)
        => Ok(Common::new(Call::Plain(context), Direct(buf, n, desc), (addr, key), (datatype, op))),
           Some(Direct(compare, n, compare_desc)), Some(Direct(result, n, result_desc));
    compwritev(iov: *const fi_ioc, desc: Descriptors, n: usize, compare: *const fi_ioc,
               compare_desc: Descriptors, compares: usize, result: *mut fi_ioc,
               result_desc: Descriptors, results: usize, _to: fi_addr_t, addr: u64, key: u64,
               datatype: u32, op: u32, context: Mut)
        => Ok(Common::new(Call::Plain(context), Vector(iov, desc, n), (addr, key), (datatype, op))),
           Some(Vector(compare, compare_desc, compares)), Some(Vector(result, result_desc, results));
    compwritemsg(msg: *const sys::fi_msg_atomic, compare: *const fi_ioc, compare_desc: Descriptors,
                 compares: usize, result: *mut fi_ioc, result_desc: Descriptors, results: usize,
                 flags: u64)
        => Common::of_message(msg, flags),
           Some(Vector(compare, compare_desc, compares)), Some(Vector(result, result_desc, results));
}

fn supported(domain: &Domain, flags: u64, datatype: u32, op: u32) -> Result<()> {
    let family = match flags {
        0 => Family::Plain,
        sys::FI_FETCH_ATOMIC => Family::Fetch,
        sys::FI_COMPARE_ATOMIC => Family::Compare,
        _ if flags & sys::FI_TAGGED != 0 => return Err(Error::OPNOTSUPP),
        _ => return Err(Error::BADFLAGS),
    };
    atomic::classify(domain, family, datatype, op).map(drop)
}

fn valid<const FAMILY: u64>(
    ep: Fid<'_, EndpointHandle<Reliable>>,
    datatype: u32,
    op: u32,
    count: Out<usize>,
) -> Result<()> {
    supported(&ep.endpoint.domain, FAMILY, datatype, op).map(|()| count.set(1))
}

pub fn query(
    domain: Fid<'_, Arc<Domain>>,
    datatype: u32,
    op: u32,
    attr: Out<sys::fi_atomic_attr>,
    flags: u64,
) -> Result<()> {
    attr.set(match domain.kind {
        EpType::Dgram => return Err(Error::OPNOTSUPP),
        EpType::Rdm => super::rdm::atomic::attributes(flags, datatype, op)?,
        EpType::Msg => {
            supported(&domain, flags, datatype, op)?;
            sys::fi_atomic_attr { count: 1, size: SIZE }
        }
    });
    Ok(())
}
