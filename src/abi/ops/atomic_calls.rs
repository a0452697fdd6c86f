//! The ten transfer calls of `fi_atomic(3)`, for any type of endpoint. Each is brought to the form of
//! `fi_compare_atomicmsg`, with the parts that its family lacks left empty.

use std::ffi::c_void;

use self::Elements::{Direct, Vector};
use super::post::{Call, Malformed, message};
use crate::ffi::sys::{self, fi_addr_t, fi_ioc, fid_ep};

type In = *const c_void;
type Mut = *mut c_void;
type Descriptors = *mut *mut c_void;

/// One of an operation's local arrays of elements.
#[derive(Clone, Copy)]
pub enum Elements {
    Direct(In, usize, Mut),
    Vector(*const fi_ioc, Descriptors, usize),
}

/// The peer's side of an operation.
#[derive(Clone, Copy)]
pub enum Targets {
    /// An address and a key, for as many elements as the local side has.
    One(u64, u64),
    Vector(*const sys::fi_rma_ioc, usize),
}

pub struct Arguments {
    pub call: Call,
    pub peer: fi_addr_t,
    pub operands: Elements,
    pub compares: Option<Elements>,
    pub results: Option<Elements>,
    pub targets: Targets,
    pub datatype: u32,
    pub op: u32,
    /// Remote CQ data, which counts only if the call's flags say so.
    pub data: Option<u64>,
}

impl Arguments {
    fn new(
        (call, peer): (Call, fi_addr_t),
        operands: Elements,
        (address, key): (u64, u64),
        (datatype, op): (u32, u32),
    ) -> Self {
        let (targets, compares, results, data) = (Targets::One(address, key), None, None, None);
        Self { call, peer, operands, compares, results, targets, datatype, op, data }
    }

    fn of_message(msg: &sys::fi_msg_atomic, flags: u64) -> Self {
        let how = (Call::Flagged(msg.context, flags), msg.addr);
        let operands = Vector(msg.msg_iov, msg.desc, msg.iov_count);
        Self {
            targets: Targets::Vector(msg.rma_iov, msg.rma_iov_count),
            data: Some(msg.data),
            ..Self::new(how, operands, (0, 0), (msg.datatype, msg.op))
        }
    }

    fn fetching(self, results: Elements) -> Self {
        Self { results: Some(results), ..self }
    }

    fn comparing(self, compares: Elements, results: Elements) -> Self {
        Self { compares: Some(compares), ..self.fetching(results) }
    }
}

/// A type of endpoint that has atomics.
pub trait Poster {
    /// # Safety
    /// `fid` is an open endpoint of that type, and the arguments are as fi_atomic(3) describes them.
    unsafe fn post(fid: *mut fid_ep, arguments: Result<Arguments, Malformed>) -> isize;
}

macro_rules! atomic_calls {
    ($($name:ident($($argument:ident: $type:ty),*) => $arguments:expr;)*) => {
        $(unsafe extern "C" fn $name<P: Poster>(fid: *mut fid_ep, $($argument: $type),*) -> isize {
            // SAFETY: the arguments are as fi_atomic(3) describes them, and only the table of that
            // type of endpoint leads here.
            unsafe { P::post(fid, $arguments) }
        })*

        /// A table with these calls, and none of those that ask what is valid.
        pub const fn table<P: Poster>() -> sys::fi_ops_atomic {
            sys::fi_ops_atomic {
                size: size_of::<sys::fi_ops_atomic>(),
                $($name: Some($name::<P>),)*
                writevalid: None,
                readwritevalid: None,
                compwritevalid: None,
            }
        }
    };
}

atomic_calls! {
    write(buf: In, n: usize, desc: Mut, to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
          context: Mut)
        => Ok(Arguments::new((Call::Plain(context), to), Direct(buf, n, desc), (addr, key), (datatype, op)));
    writev(iov: *const fi_ioc, desc: Descriptors, n: usize, to: fi_addr_t, addr: u64, key: u64,
           datatype: u32, op: u32, context: Mut)
        => Ok(Arguments::new((Call::Plain(context), to), Vector(iov, desc, n), (addr, key), (datatype, op)));
    writemsg(msg: *const sys::fi_msg_atomic, flags: u64)
        => message(msg).map(|msg| Arguments::of_message(msg, flags));
    inject(buf: In, n: usize, to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32)
        => Ok(Arguments::new((Call::Inject, to), Direct(buf, n, Mut::default()), (addr, key), (datatype, op)));

    readwrite(buf: In, n: usize, desc: Mut, result: Mut, result_desc: Mut, to: fi_addr_t,
              addr: u64, key: u64, datatype: u32, op: u32, context: Mut)
        => Ok(Arguments::new((Call::Plain(context), to), Direct(buf, n, desc), (addr, key), (datatype, op))
            .fetching(Direct(result, n, result_desc)));
    readwritev(iov: *const fi_ioc, desc: Descriptors, n: usize, result: *mut fi_ioc,
               result_desc: Descriptors, results: usize, to: fi_addr_t, addr: u64, key: u64,
               datatype: u32, op: u32, context: Mut)
        => Ok(Arguments::new((Call::Plain(context), to), Vector(iov, desc, n), (addr, key), (datatype, op))
            .fetching(Vector(result, result_desc, results)));
    readwritemsg(msg: *const sys::fi_msg_atomic, result: *mut fi_ioc, result_desc: Descriptors,
                 results: usize, flags: u64)
        => message(msg).map(|msg| Arguments::of_message(msg, flags)
            .fetching(Vector(result, result_desc, results)));

    compwrite(buf: In, n: usize, desc: Mut, compare: In, compare_desc: Mut, result: Mut,
              result_desc: Mut, to: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
              context: Mut)
        => Ok(Arguments::new((Call::Plain(context), to), Direct(buf, n, desc), (addr, key), (datatype, op))
            .comparing(Direct(compare, n, compare_desc), Direct(result, n, result_desc)));
    compwritev(iov: *const fi_ioc, desc: Descriptors, n: usize, compare: *const fi_ioc,
               compare_desc: Descriptors, compares: usize, result: *mut fi_ioc,
               result_desc: Descriptors, results: usize, to: fi_addr_t, addr: u64, key: u64,
               datatype: u32, op: u32, context: Mut)
        => Ok(Arguments::new((Call::Plain(context), to), Vector(iov, desc, n), (addr, key), (datatype, op))
            .comparing(Vector(compare, compare_desc, compares), Vector(result, result_desc, results)));
    compwritemsg(msg: *const sys::fi_msg_atomic, compare: *const fi_ioc, compare_desc: Descriptors,
                 compares: usize, result: *mut fi_ioc, result_desc: Descriptors, results: usize,
                 flags: u64)
        => message(msg).map(|msg| Arguments::of_message(msg, flags)
            .comparing(Vector(compare, compare_desc, compares), Vector(result, result_desc, results)));
}
