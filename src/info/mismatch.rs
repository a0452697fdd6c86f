//! Why a request cannot be met, in words that name the field, the wish and the offer.

use std::fmt::Display;

use crate::ffi::sys;

/// The error is the reason. Callers choose the code and the log level.
pub type Checked<T> = Result<T, String>;

pub fn mismatch(field: &str, asked: impl Display, offered: impl Display) -> String {
    format!("{field}: asked for {asked}, offered {offered}")
}

pub fn at_most(field: &str, asked: usize, limit: usize) -> Checked<usize> {
    if asked > limit {
        return Err(mismatch(field, asked, format_args!("at most {limit}")));
    }
    Ok(limit)
}

/// A value of a C enumeration whose members run from zero, for "any", to `last`.
pub fn choice(field: &str, asked: u32, last: u32) -> Checked<()> {
    at_most(field, asked as usize, last as usize).map(drop)
}

/// The names of one family of bits.
pub struct Bits(&'static [(u64, &'static str)]);

macro_rules! bits {
    ($($name:ident)+) => { Bits(&[$((sys::$name as u64, stringify!($name))),+]) };
}

/// Capabilities and operation flags.
pub const FLAGS: Bits = bits!(
    FI_MSG FI_RMA FI_TAGGED FI_ATOMIC FI_MULTICAST FI_COLLECTIVE FI_READ FI_WRITE FI_RECV FI_SEND
    FI_REMOTE_READ FI_REMOTE_WRITE FI_MULTI_RECV FI_REMOTE_CQ_DATA FI_MORE FI_PEEK FI_TRIGGER
    FI_FENCE FI_COMPLETION FI_INJECT FI_INJECT_COMPLETE FI_TRANSMIT_COMPLETE FI_DELIVERY_COMPLETE
    FI_COMMIT_COMPLETE FI_MATCH_COMPLETE FI_AV_USER_ID FI_PEER FI_HMEM FI_RMA_PMEM FI_SOURCE_ERR
    FI_LOCAL_COMM FI_REMOTE_COMM FI_SHARED_AV FI_RMA_EVENT FI_SOURCE FI_NAMED_RX_CTX
    FI_DIRECTED_RECV
);

pub const ORDERS: Bits = bits!(
    FI_ORDER_RAR FI_ORDER_RAW FI_ORDER_RAS FI_ORDER_WAR FI_ORDER_WAW FI_ORDER_WAS FI_ORDER_SAR
    FI_ORDER_SAW FI_ORDER_SAS FI_ORDER_DATA FI_ORDER_RMA_RAR FI_ORDER_RMA_RAW FI_ORDER_RMA_WAR
    FI_ORDER_RMA_WAW FI_ORDER_ATOMIC_RAR FI_ORDER_ATOMIC_RAW FI_ORDER_ATOMIC_WAR
    FI_ORDER_ATOMIC_WAW
);

pub const MR_MODES: Bits = bits!(
    FI_MR_BASIC FI_MR_SCALABLE FI_MR_LOCAL FI_MR_RAW FI_MR_VIRT_ADDR FI_MR_ALLOCATED
    FI_MR_PROV_KEY FI_MR_MMU_NOTIFY FI_MR_RMA_EVENT FI_MR_ENDPOINT FI_MR_HMEM FI_MR_COLLECTIVE
);

impl Bits {
    pub fn show(&self, value: u64) -> String {
        let named = self.0.iter().filter(|(bit, _)| value & bit != 0);
        let rest = named.clone().fold(value, |rest, (bit, _)| rest & !bit);
        let rest = (rest != 0 || value == 0).then(|| format!("{rest:#x}"));
        named.map(|(_, name)| name.to_string()).chain(rest).collect::<Vec<_>>().join("|")
    }

    /// Checks that `asked` has no bit beyond `offered`. The reason names only those it has.
    pub fn within(&self, field: &str, asked: u64, offered: u64) -> Checked<u64> {
        match asked & !offered {
            0 => Ok(asked),
            extra => Err(mismatch(field, self.show(extra), self.show(offered))),
        }
    }
}
