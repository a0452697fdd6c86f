//! `fi_info` and its attributes as owned values. Fields have their C names, and zero means
//! "not specified", as it does in C.

use std::fmt;
use std::sync::Arc;

use super::mismatch::{Checked, mismatch};
use crate::device::nic::Nic;
use crate::device::port::Port;
use crate::ffi::sys;
use crate::proto::addr::Address;

/// What stock calls the domain and fabric of a listener on every device.
pub const ANY_DOMAIN: &str = "verbs_any_domain";
pub const ANY_FABRIC: &str = "verbs_any_fabric";

/// The endpoint types on offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpType {
    Msg,
    Dgram,
    Rdm,
}

impl EpType {
    /// From the C `enum fi_ep_type`.
    pub fn from_ep_type(ep_type: u32) -> Checked<Option<Self>> {
        match ep_type {
            sys::FI_EP_UNSPEC => Ok(None),
            sys::FI_EP_MSG => Ok(Some(Self::Msg)),
            sys::FI_EP_DGRAM => Ok(Some(Self::Dgram)),
            sys::FI_EP_RDM => Ok(Some(Self::Rdm)),
            other => Err(mismatch("ep_attr.type", other, "FI_EP_MSG, FI_EP_DGRAM and FI_EP_RDM")),
        }
    }

    pub fn domain_name(self, port: &Port) -> String {
        match self {
            Self::Msg | Self::Rdm => port.device.clone(),
            Self::Dgram => format!("{}-dgram", port.device),
        }
    }

    /// The C `enum fi_ep_type`.
    pub fn ep_type(self) -> u32 {
        match self {
            Self::Msg => sys::FI_EP_MSG,
            Self::Dgram => sys::FI_EP_DGRAM,
            Self::Rdm => sys::FI_EP_RDM,
        }
    }
}

impl fmt::Display for EpType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Msg => "FI_EP_MSG",
            Self::Dgram => "FI_EP_DGRAM",
            Self::Rdm => "FI_EP_RDM",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub src: Option<Address>,
    /// `src` stands for the loopback address, which was asked for.
    pub local_only: bool,
    pub dest: Option<Address>,
    /// The address of a `struct fid`, or zero.
    pub handle: usize,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    pub fabric: FabricAttr,
    pub nic: Option<Arc<Nic>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TxAttr {
    pub caps: u64,
    pub mode: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub inject_size: usize,
    pub size: usize,
    pub iov_limit: usize,
    pub rma_iov_limit: usize,
    pub tclass: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RxAttr {
    pub caps: u64,
    pub mode: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub size: usize,
    pub iov_limit: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpAttr {
    pub kind: Option<EpType>,
    pub protocol: u32,
    pub protocol_version: u32,
    pub max_msg_size: usize,
    pub msg_prefix_size: usize,
    pub max_order_raw_size: usize,
    pub max_order_war_size: usize,
    pub max_order_waw_size: usize,
    pub mem_tag_format: u64,
    pub tx_ctx_cnt: usize,
    pub rx_ctx_cnt: usize,
    pub auth_key_size: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DomainAttr {
    /// The address of an open `fid_domain`, or zero.
    pub domain: usize,
    pub name: Option<String>,
    pub threading: u32,
    pub control_progress: u32,
    pub data_progress: u32,
    pub resource_mgmt: u32,
    pub av_type: u32,
    pub mr_mode: u32,
    pub mr_key_size: usize,
    pub cq_data_size: usize,
    pub cq_cnt: usize,
    pub ep_cnt: usize,
    pub tx_ctx_cnt: usize,
    pub rx_ctx_cnt: usize,
    pub max_ep_tx_ctx: usize,
    pub max_ep_rx_ctx: usize,
    pub max_ep_stx_ctx: usize,
    pub max_ep_srx_ctx: usize,
    pub cntr_cnt: usize,
    pub mr_iov_limit: usize,
    pub caps: u64,
    pub mode: u64,
    pub auth_key_size: usize,
    pub max_err_data: usize,
    pub mr_cnt: usize,
    pub tclass: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FabricAttr {
    /// The address of an open `fid_fabric`, or zero.
    pub fabric: usize,
    pub name: Option<String>,
    pub prov_name: Option<String>,
    pub prov_version: u32,
    pub api_version: u32,
}

impl Info {
    /// Whether connections must advance while the program reads no EQ, which takes a thread.
    pub fn automatic_control_progress(&self) -> bool {
        self.domain.control_progress == sys::FI_PROGRESS_AUTO
    }

    /// Whether transfers must advance while the program makes no call.
    pub fn automatic_data_progress(&self) -> bool {
        self.domain.data_progress == sys::FI_PROGRESS_AUTO
    }

    /// The IP type-of-service byte for the endpoint's traffic class, or else its domain's.
    pub fn type_of_service(&self) -> Option<u8> {
        dscp(self.tx.tclass).or(dscp(self.domain.tclass)).map(|dscp| dscp << 2)
    }
}

/// The code point of a traffic class. Each label takes that of the nearest class in RFC 4594.
pub(super) fn dscp(tclass: u32) -> Option<u8> {
    match tclass {
        sys::FI_TC_BEST_EFFORT => Some(0),
        sys::FI_TC_SCAVENGER => Some(8),
        sys::FI_TC_BULK_DATA => Some(10),
        sys::FI_TC_LOW_LATENCY => Some(18),
        sys::FI_TC_DEDICATED_ACCESS => Some(46),
        sys::FI_TC_NETWORK_CTRL => Some(48),
        _ => u8::try_from(tclass ^ sys::FI_TC_DSCP).ok().filter(|&dscp| dscp < 64),
    }
}

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
