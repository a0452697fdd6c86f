//! Matches hints against one endpoint type on one port. Pure: addresses are `route`'s job.

use super::attr::{ANY_DOMAIN, ANY_FABRIC, dscp};
use super::limits::{Limits, Size};
use super::mismatch::{Checked, FLAGS, ORDERS, at_most, choice, mismatch};
use super::{DomainAttr, EpAttr, EpType, FabricAttr, Info, Port, RxAttr, TxAttr, caps, version};
use crate::base::settings::Settings;
use crate::ffi::sys::*;
use crate::proto::addr::sender::GRH_LEN;

/// `FI_PROGRESS_CONTROL_UNIFIED`, from libfabric 1.22.
const CONTROL_UNIFIED: u32 = 3;
/// The `mem_tag_format` that allows any mask.
const ONE_BIT_FIELDS: u64 = 0xaaaa_aaaa_aaaa_aaaa;

#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub kind: EpType,
    pub port: &'a Port,
    pub settings: &'a Settings,
}

impl Offer<'_> {
    /// The result of `fi_getinfo` for `hints`, but for its addresses.
    pub fn grant(self, hints: &Info, api_version: u32) -> Checked<Info> {
        let fabric = self.fabric(&hints.fabric)?;
        let mut info = self.endpoint(hints)?;
        let limits = self.limits(&info);
        info.domain = self.domain(&hints.domain, &limits);
        self.check_domain(&hints.domain, &info.domain)?;
        // Only a program of that API can name a dma-buf.
        if info.caps & FI_HMEM != 0
            && !self.port.abilities.peer_memory
            && api_version < version(1, 20)
        {
            return Err(
                "caps: FI_HMEM needs a peer-memory module, or API 1.20 for FI_MR_DMABUF".into()
            );
        }
        let registration = caps::registration(hints, self.kind, api_version)?;
        info.mode |= registration.mode;
        info.caps &= !registration.withheld;
        info.rx.caps &= !registration.withheld;
        if api_version < version(2, 0) {
            (info.tx.comp_order, info.rx.comp_order) = (limits.tx.comp_order, limits.rx.comp_order);
        }
        info.domain.mr_mode = registration.mr_mode;
        (info.domain.control_progress, info.domain.data_progress) =
            self.progress(&hints.domain, api_version);
        Ok(Info { fabric, ..info })
    }

    /// `asked`, with its capabilities, modes and endpoint attributes checked and filled in.
    pub fn endpoint(self, asked: &Info) -> Checked<Info> {
        if let Some(other) = asked.ep.kind.filter(|&other| other != self.kind) {
            return Err(mismatch("ep_attr.type", other, self.kind));
        }
        let caps = caps::grant(asked, self.kind, &self.port.abilities)?;
        // A context with no mode of its own has the endpoint's.
        let rx_mode = if asked.rx.mode == 0 { asked.mode } else { asked.rx.mode }
            & match self.kind {
                EpType::Msg => FI_RX_CQ_DATA,
                EpType::Dgram => FI_MSG_PREFIX,
                EpType::Rdm => 0,
            };
        let limits = Limits::new(self.kind, self.port, self.settings, caps, rx_mode);
        Ok(Info {
            caps,
            mode: asked.mode & rx_mode,
            tx: tx(&asked.tx, &limits, caps)?,
            rx: rx(&asked.rx, &limits, caps, rx_mode)?,
            ep: self.ep(asked, &limits, rx_mode)?,
            nic: Some(self.port.nic.clone()),
            ..asked.clone()
        })
    }

    /// The info of a connection request to `listener`. That may have been made for another
    /// device, so the program's choices are cut down to this one's limits.
    pub fn inherit(self, listener: &Info) -> Checked<Info> {
        let limits = self.limits(listener);
        let supported = caps::supported(self.kind, &self.port.abilities);
        let EpAttr { tx_ctx_cnt, rx_ctx_cnt, .. } = listener.ep;
        let mut asked = listener.clone();
        asked.ep = EpAttr { tx_ctx_cnt, rx_ctx_cnt, ..EpAttr::default() };
        for caps in [&mut asked.caps, &mut asked.tx.caps, &mut asked.rx.caps] {
            *caps &= supported;
        }
        asked.tx.size = asked.tx.size.min(limits.tx.size.most);
        asked.rx.size = asked.rx.size.min(limits.rx.size.most);
        asked.tx.iov_limit = asked.tx.iov_limit.min(limits.tx.iov_limit.most);
        asked.rx.iov_limit = asked.rx.iov_limit.min(limits.rx.iov_limit.most);
        let mut info = self.endpoint(&asked)?;
        info.mode |= listener.mode & FI_LOCAL_MR;
        info.domain = self.domain(&listener.domain, &self.limits(&info));
        info.fabric.name = Some(self.port.fabric.clone());
        Ok(info)
    }

    fn limits(self, info: &Info) -> Limits {
        Limits::new(self.kind, self.port, self.settings, info.caps, info.rx.mode)
    }

    /// Control and data progress. The device moves data by itself. Connections advance by
    /// themselves only in a thread, which no program gets unasked. From API 2.0 the second field
    /// speaks for both. RDM is the other way round: it always has that thread, and the CPU moves
    /// its data.
    fn progress(self, asked: &DomainAttr, api_version: u32) -> (u32, u32) {
        let (control, data) = (asked.control_progress, asked.data_progress);
        if self.kind == EpType::Rdm {
            return (or(control, FI_PROGRESS_AUTO), or(data, FI_PROGRESS_MANUAL));
        }
        if self.kind == EpType::Msg && api_version >= version(2, 0) {
            let unasked = if control == FI_PROGRESS_AUTO { control } else { FI_PROGRESS_MANUAL };
            return (or(control, or(data, unasked)), or(data, unasked));
        }
        let unasked = if data == CONTROL_UNIFIED { data } else { FI_PROGRESS_MANUAL };
        (or(control, unasked), or(data, FI_PROGRESS_AUTO))
    }

    fn ep(self, info: &Info, limits: &Limits, rx_mode: u64) -> Checked<EpAttr> {
        let (asked, (protocol, name)) = (&info.ep, limits.protocol);
        // Programs name the protocol of the first fabric that they met, and stock lets them.
        let connected = self.kind == EpType::Msg
            && [FI_PROTO_IWARP, FI_PROTO_RDMA_CM_IB_RC].contains(&asked.protocol);
        if !connected && ![FI_PROTO_UNSPEC, protocol].contains(&asked.protocol) {
            return Err(mismatch("ep_attr.protocol", asked.protocol, name));
        }
        choice("ep_attr.protocol_version", asked.protocol_version, 1)?;
        // These sizes speak of one-sided operations alone.
        let one_sided = info.caps & (FI_RMA | FI_ATOMIC) != 0;
        let ordered = |field, asked, most| at_most(field, if one_sided { asked } else { 0 }, most);
        let Limits { max_msg_size, ordered_size: size, .. } = *limits;
        Ok(EpAttr {
            kind: Some(self.kind),
            protocol,
            protocol_version: 1,
            max_msg_size: at_most("ep_attr.max_msg_size", asked.max_msg_size, max_msg_size)?,
            msg_prefix_size: if rx_mode & FI_MSG_PREFIX == 0 { 0 } else { GRH_LEN },
            max_order_raw_size: ordered(
                "ep_attr.max_order_raw_size",
                asked.max_order_raw_size,
                size,
            )?,
            max_order_war_size: ordered("ep_attr.max_order_war_size", asked.max_order_war_size, 0)?,
            max_order_waw_size: ordered(
                "ep_attr.max_order_waw_size",
                asked.max_order_waw_size,
                size,
            )?,
            // All 64 bits are matched, whatever fields a program sees in them.
            mem_tag_format: match (self.kind, asked.mem_tag_format) {
                (EpType::Rdm, 0) => ONE_BIT_FIELDS,
                (EpType::Rdm, format) => format,
                _ => 0,
            },
            tx_ctx_cnt: self.contexts("ep_attr.tx_ctx_cnt", asked.tx_ctx_cnt, limits.tx.shared)?,
            rx_ctx_cnt: self.contexts("ep_attr.rx_ctx_cnt", asked.rx_ctx_cnt, limits.rx.shared)?,
            auth_key_size: at_most("ep_attr.auth_key_size", asked.auth_key_size, 0)?,
        })
    }

    /// An endpoint has one context in each direction, its own or a shared one. As on stock, a
    /// program that would like more is told so by the result.
    fn contexts(self, field: &str, asked: usize, shared: usize) -> Checked<usize> {
        match asked {
            FI_SHARED_CONTEXT if shared > 0 => Ok(asked),
            FI_SHARED_CONTEXT => Err(mismatch(field, "FI_SHARED_CONTEXT", "none")),
            // RDM programs ask in order to learn whether there are scalable endpoints.
            _ if self.kind == EpType::Rdm => at_most(field, asked, 1),
            _ => Ok(1),
        }
    }

    /// The domain's limits, with the choices that `asked` makes.
    fn domain(self, asked: &DomainAttr, limits: &Limits) -> DomainAttr {
        let device = &self.port.abilities;
        DomainAttr {
            name: Some(self.kind.domain_name(self.port)),
            threading: or(asked.threading, FI_THREAD_SAFE),
            control_progress: or(asked.control_progress, FI_PROGRESS_MANUAL),
            data_progress: or(asked.data_progress, FI_PROGRESS_AUTO),
            resource_mgmt: or(asked.resource_mgmt, FI_RM_ENABLED),
            mr_key_size: size_of::<u32>(),
            cq_data_size: limits.cq_data_size,
            cq_cnt: device.completion_queues,
            ep_cnt: device.queue_pairs,
            tx_ctx_cnt: asked.tx_ctx_cnt.max(1024).min(device.queue_pairs),
            rx_ctx_cnt: asked.rx_ctx_cnt.max(1024).min(device.queue_pairs),
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            max_ep_stx_ctx: limits.tx.shared,
            max_ep_srx_ctx: limits.rx.shared,
            cntr_cnt: device.completion_queues,
            mr_iov_limit: 1,
            caps: caps::COMM | asked.caps & caps::supported(self.kind, device) & FI_AV_USER_ID,
            mode: 0,
            auth_key_size: 0,
            max_err_data: u8::MAX.into(),
            mr_cnt: device.regions,
            domain: asked.domain,
            av_type: asked.av_type,
            mr_mode: asked.mr_mode,
            tclass: asked.tclass,
        }
    }

    fn check_domain(self, asked: &DomainAttr, offered: &DomainAttr) -> Checked<()> {
        let any = (self.kind == EpType::Msg).then_some(ANY_DOMAIN);
        same_name("domain_attr.name", &asked.name, &self.kind.domain_name(self.port), any)?;
        choice("domain_attr.threading", asked.threading, FI_THREAD_ENDPOINT)?;
        choice("domain_attr.control_progress", asked.control_progress, CONTROL_UNIFIED)?;
        choice("domain_attr.data_progress", asked.data_progress, CONTROL_UNIFIED)?;
        choice("domain_attr.resource_mgmt", asked.resource_mgmt, FI_RM_ENABLED)?;
        choice("domain_attr.av_type", asked.av_type, FI_AV_TABLE)?;
        FLAGS.within("domain_attr.caps", asked.caps, offered.caps)?;
        traffic_class("domain_attr.tclass", asked.tclass)?;
        let advice = match (self.port.abilities.immediate_data, self.kind) {
            (false, _) => "this device carries no data with a write",
            (true, EpType::Msg) => "a connection has 4 with mode FI_RX_CQ_DATA",
            (true, _) => "verbs carries 32 bits",
        };
        at_most("domain_attr.cq_data_size", asked.cq_data_size, offered.cq_data_size)
            .map_err(|reason| format!("{reason} ({advice})"))?;
        macro_rules! within_limits {
            ($($field:ident)+) => {
                $(at_most(concat!("domain_attr.", stringify!($field)), asked.$field, offered.$field)?;)+
            };
        }
        // Not `mr_key_size`: the provider picks the keys, and programs give the room they have.
        // Nor the counts of CQs, endpoints and contexts: the result says how many there are.
        within_limits!(cntr_cnt mr_iov_limit auth_key_size max_err_data mr_cnt);
        Ok(())
    }

    /// libfabric itself fills in the provider's name and the versions.
    fn fabric(self, asked: &FabricAttr) -> Checked<FabricAttr> {
        same_name("fabric_attr.name", &asked.name, &self.port.fabric, Some(ANY_FABRIC))?;
        let name = Some(self.port.fabric.clone());
        Ok(FabricAttr { fabric: asked.fabric, name, ..FabricAttr::default() })
    }
}

fn tx(asked: &TxAttr, limits: &Limits, caps: u64) -> Checked<TxAttr> {
    let own = &limits.tx;
    ORDERS.within("tx_attr.msg_order", asked.msg_order, limits.msg_order)?;
    Ok(TxAttr {
        caps: caps::of_context(caps, asked.caps, caps::TX),
        mode: 0,
        op_flags: FLAGS.within("tx_attr.op_flags", asked.op_flags, own.op_flags)?,
        msg_order: limits.msg_order,
        comp_order: ORDERS.within("tx_attr.comp_order", asked.comp_order, own.comp_order)?,
        inject_size: sized("tx_attr.inject_size", asked.inject_size, limits.inject_size)?,
        size: sized("tx_attr.size", asked.size, own.size)?,
        iov_limit: sized("tx_attr.iov_limit", asked.iov_limit, own.iov_limit)?,
        rma_iov_limit: at_most("tx_attr.rma_iov_limit", asked.rma_iov_limit, limits.rma_iov_limit)?,
        tclass: traffic_class("tx_attr.tclass", asked.tclass)?,
    })
}

fn rx(asked: &RxAttr, limits: &Limits, caps: u64, mode: u64) -> Checked<RxAttr> {
    let own = &limits.rx;
    ORDERS.within("rx_attr.msg_order", asked.msg_order, limits.msg_order)?;
    Ok(RxAttr {
        caps: caps::of_context(caps, asked.caps, caps::RX),
        mode,
        op_flags: FLAGS.within("rx_attr.op_flags", asked.op_flags, own.op_flags)?,
        msg_order: limits.msg_order,
        comp_order: ORDERS.within("rx_attr.comp_order", asked.comp_order, own.comp_order)?,
        size: sized("rx_attr.size", asked.size, own.size)?,
        iov_limit: sized("rx_attr.iov_limit", asked.iov_limit, own.iov_limit)?,
    })
}

/// What was asked for or, if nothing was, as much of the default as the limit allows.
fn sized(field: &str, asked: usize, size: Size) -> Checked<usize> {
    at_most(field, asked, size.most)?;
    Ok(if asked == 0 { size.default.min(size.most) } else { asked })
}

/// A member of a C enumeration, in which zero means "any".
fn or(asked: u32, default: u32) -> u32 {
    if asked == 0 { default } else { asked }
}

fn same_name(field: &str, asked: &Option<String>, own: &str, any: Option<&str>) -> Checked<()> {
    match asked.as_deref() {
        Some(name) if !name.eq_ignore_ascii_case(own) && Some(name) != any => {
            Err(mismatch(field, name, own))
        }
        _ => Ok(()),
    }
}

fn traffic_class(field: &str, asked: u32) -> Checked<u32> {
    if asked != FI_TC_UNSPEC && dscp(asked).is_none() {
        return Err(mismatch(field, format_args!("{asked:#x}"), "a label or a DSCP up to 63"));
    }
    Ok(asked)
}
