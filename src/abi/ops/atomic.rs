//! `fi_atomic(3)` on MSG endpoints, and `fi_query_atomic`. Every function here takes its arguments as
//! that page describes them.

use std::ptr;
use std::sync::Arc;

use super::atomic_calls::{self, Arguments, Elements, Poster, Targets};
use super::ep_handle::{EndpointHandle, endpoint};
use super::flow_control::Credited;
use super::post::{Call, Malformed, Operation, buffer, only, remote, transmit};
use crate::abi::convert::args::Out;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{Fid, Table};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::msg::Reliable;
use crate::ep::msg::atomic::{self, Family, SIZE};
use crate::ffi::sys::{self, fid_ep};
use crate::ffi::verbs::buffer::Buffer;
use crate::ffi::verbs::send::Verb;
use crate::info::EpType;
use crate::object::domain::Domain;

pub static OPS: Table<sys::fi_ops_atomic> = Table(sys::fi_ops_atomic {
    writevalid: entry(valid::<0>),
    readwritevalid: entry(valid::<{ sys::FI_FETCH_ATOMIC }>),
    compwritevalid: entry(valid::<{ sys::FI_COMPARE_ATOMIC }>),
    ..atomic_calls::table::<Reliable>()
});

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

impl Targets {
    /// The address and the key of its one element.
    unsafe fn element(self) -> Result<(u64, u64)> {
        match self {
            Self::One(address, key) => Ok((address, key)),
            // SAFETY: see the top of the file.
            Self::Vector(list, len) => match *unsafe { only(list, len) }? {
                sys::fi_rma_ioc { addr, count: 1, key } => Ok((addr, key)),
                sys::fi_rma_ioc { count, .. } => Err(not_one(count)),
            },
        }
    }
}

impl Poster for Reliable {
    unsafe fn post(
        fid: *mut fid_ep,
        arguments: std::result::Result<Arguments, Malformed>,
    ) -> isize {
        // SAFETY: see the top of the file.
        let describe = |threading| unsafe {
            let Arguments {
                call,
                operands: operand,
                compares: compare,
                results: result,
                targets,
                datatype,
                op,
                data,
                ..
            } = arguments?;
            let (address, key) = targets.element()?;
            let family = match (compare, result) {
                (Some(_), _) => Family::Compare,
                (None, Some(_)) => Family::Fetch,
                (None, None) => Family::Plain,
            };
            let operation =
                atomic::classify(&endpoint::<Reliable>(fid).domain, family, datatype, op).map_err(
                    |error| {
                        refuse!(
                            FI_LOG_EP_DATA,
                            error,
                            "no such atomic here: ask fi_query_atomic what there is"
                        )
                    },
                )?;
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
            let class =
                sys::FI_ATOMIC | if result.is_some() { sys::FI_READ } else { sys::FI_WRITE };
            Ok((
                Operation { call, verb, class, data, destination: sys::FI_ADDR_UNSPEC },
                result.unwrap_or(operand).buffer()?,
            ))
        };
        // SAFETY: see the top of the file.
        unsafe { transmit::<Credited, _>(fid, describe) }
    }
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
