//! `fi_atomic(3)` on RDM endpoints.

use arrayvec::ArrayVec;

use super::rma::Target;
use super::{Handle, buffers, describe, transfer};
use crate::abi::convert::args::{Out, array};
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{Table, count};
use crate::abi::ops::atomic_calls::{self, Arguments, Elements, Poster, Targets};
use crate::abi::ops::post::{Malformed, Vector, buffer};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::ep::rdm::{AtomicCall, Buffers, most_elements};
use crate::ffi::sys::{self, fi_ioc, fid_ep};
use crate::proto::rdm::atomic::{Atomic, Class};
use crate::proto::rdm::wire::{AtomicCode, IOV_LIMIT};

pub static OPS: Table<sys::fi_ops_atomic> = Table(sys::fi_ops_atomic {
    writevalid: entry(valid::<0>),
    readwritevalid: entry(valid::<{ sys::FI_FETCH_ATOMIC }>),
    compwritevalid: entry(valid::<{ sys::FI_COMPARE_ATOMIC }>),
    ..atomic_calls::table::<Handle>()
});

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

impl Poster for Handle {
    unsafe fn post(
        fid: *mut fid_ep,
        arguments: std::result::Result<Arguments, Malformed>,
    ) -> isize {
        match arguments {
            // SAFETY: the caller's promise.
            Ok(arguments) => unsafe { post(fid, arguments) },
            Err(malformed) => count(|| Err(malformed.into())),
        }
    }
}

/// # Safety
/// As for [`Poster::post`].
unsafe fn post(fid: *mut fid_ep, arguments: Arguments) -> isize {
    let Arguments { call, peer, operands, compares, results, targets, datatype, op, .. } =
        arguments;
    let target = match targets {
        Targets::One(address, key) => Target::One(address, key),
        Targets::Vector(list, len) => Target::Vector(list.cast(), len),
    };
    let class = match (compares, results) {
        (Some(_), _) => Class::Compare,
        (None, Some(_)) => Class::Fetch,
        (None, None) => Class::Write,
    };
    // SAFETY: the caller's promise.
    unsafe {
        let call = describe(fid, (call, peer, None));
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
