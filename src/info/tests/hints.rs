//! Which hints are met, and what comes back.

use proptest::prelude::*;

use super::*;

fn granted_at(api_version: u32, kind: EpType, tune: impl FnOnce(&mut Info)) -> Checked<Info> {
    let mut hints = hints(kind);
    tune(&mut hints);
    let port = port(1, &["192.0.2.1"]);
    Offer { kind, port: &port, settings: &Settings::defaults() }.grant(&hints, api_version)
}

fn granted(kind: EpType, tune: impl FnOnce(&mut Info)) -> Checked<Info> {
    granted_at(version(1, 17), kind, tune)
}

#[test]
fn only_the_primary_capabilities_asked_for_are_granted() {
    let caps = |asked| granted(EpType::Msg, |hints| hints.caps = asked).unwrap().caps;
    assert_eq!(caps(FI_MSG), FI_MSG | FI_SEND | FI_RECV | FI_FENCE | caps::COMM);
    assert_eq!(caps(FI_MSG | FI_SEND), FI_MSG | FI_SEND | FI_FENCE | caps::COMM);
    assert_eq!(caps(0) & (FI_RMA | FI_ATOMIC | FI_SOURCE), FI_RMA | FI_ATOMIC);
    let narrow_tx = |hints: &mut Info| (hints.caps, hints.tx.caps) = (FI_MSG, FI_MSG | FI_SEND);
    assert_eq!(granted(EpType::Msg, narrow_tx).unwrap().rx.caps, FI_MSG | FI_RECV);
}

#[test]
fn source_and_multicast_come_on_request_and_in_pairs() {
    let ask = |asked| granted(EpType::Dgram, |hints| hints.caps = asked);
    assert_eq!(ask(0).unwrap().caps, FI_MSG | FI_SEND | FI_RECV | caps::COMM);
    let info = ask(FI_MSG | FI_SOURCE | FI_SOURCE_ERR | FI_MULTICAST).unwrap();
    assert_eq!(info.rx.caps, FI_MSG | FI_RECV | FI_SOURCE | FI_SOURCE_ERR);
    assert_eq!(info.tx.caps, FI_MSG | FI_SEND | FI_MULTICAST);
    assert!(ask(FI_MSG | FI_SOURCE_ERR).unwrap_err().contains("only with FI_SOURCE"));
}

#[test]
fn the_prefix_is_on_receive_only_and_only_if_offered() {
    let info = granted(EpType::Dgram, |hints| hints.mode = !0).unwrap();
    assert_eq!((info.mode, info.rx.mode, info.tx.mode), (FI_MSG_PREFIX, FI_MSG_PREFIX, 0));
    assert_eq!(info.ep.msg_prefix_size, 40);
    let info = granted(EpType::Dgram, |_| ()).unwrap();
    assert_eq!((info.mode, info.rx.mode, info.ep.msg_prefix_size), (0, 0, 0));
    assert_eq!((info.ep.max_msg_size, info.domain.cq_data_size), (1024, 4));
}

#[test]
fn a_connection_has_cq_data_only_with_its_mode() {
    let size = |mode| granted(EpType::Msg, |hints| hints.mode = mode).unwrap().domain.cq_data_size;
    assert_eq!([0, FI_RX_CQ_DATA].map(size), [0, 4]);
    let reason = granted(EpType::Msg, |hints| hints.domain.cq_data_size = 4).unwrap_err();
    assert!(reason.contains("FI_RX_CQ_DATA"), "{reason}");
}

#[test]
fn registration_modes_old_and_new() {
    let ask = |minor, caps, mode, mr_mode| {
        let tune = |hints: &mut Info| {
            (hints.caps, hints.mode, hints.domain.mr_mode) = (caps, mode, mr_mode)
        };
        granted_at(version(1, minor), EpType::Msg, tune)
            .ok()
            .map(|info| (info.mode, info.domain.mr_mode))
    };
    assert_eq!(ask(5, FI_RMA, 0, !3), Some((0, caps::MR_MODE)));
    assert_eq!(ask(5, FI_MSG, 0, FI_MR_LOCAL), Some((0, FI_MR_LOCAL)));
    assert_eq!(ask(5, FI_RMA | FI_WRITE, 0, FI_MR_LOCAL), Some((0, FI_MR_LOCAL)));
    assert_eq!(ask(5, FI_RMA, FI_LOCAL_MR, FI_MR_BASIC), Some((FI_LOCAL_MR, FI_MR_BASIC)));
    assert_eq!(ask(4, FI_RMA, FI_LOCAL_MR, 0), Some((FI_LOCAL_MR, FI_MR_BASIC)));
    assert_eq!(ask(5, FI_RMA, 0, FI_MR_LOCAL), None);
    assert_eq!(ask(5, FI_MSG, 0, 0), None);
    assert_eq!(ask(5, FI_MSG, 0, FI_MR_BASIC), None);
    assert_eq!(ask(5, FI_MSG, FI_LOCAL_MR, FI_MR_SCALABLE), None);
    assert_eq!(ask(5, FI_MSG, FI_LOCAL_MR, FI_MR_BASIC | FI_MR_LOCAL), None);
    let info = granted(EpType::Msg, |hints| hints.domain.mr_mode = FI_MR_LOCAL).unwrap();
    assert_eq!((info.caps | info.rx.caps) & (FI_REMOTE_READ | FI_REMOTE_WRITE), 0);
}

#[test]
fn a_refusal_names_the_hint_the_wish_and_the_offer() {
    let refused = |tune: fn(&mut Info), start: &str| {
        let reason = granted(EpType::Dgram, tune).unwrap_err();
        assert!(reason.starts_with(start), "{reason}");
    };
    refused(|h| h.caps = FI_MSG | FI_TAGGED, "caps: asked for FI_TAGGED, offered FI_MSG|");
    refused(|h| h.tx.size = 4097, "tx_attr.size: asked for 4097, offered at most 4096");
    refused(|h| h.tx.iov_limit = 31, "tx_attr.iov_limit: asked for 31, offered at most 30");
    refused(|h| h.rx.iov_limit = 7, "rx_attr.iov_limit: asked for 7, offered at most 6");
    refused(|h| h.tx.op_flags = FI_DELIVERY_COMPLETE, "tx_attr.op_flags: asked for FI_DELIVERY");
    refused(|h| h.rx.msg_order = FI_ORDER_WAR, "rx_attr.msg_order: asked for FI_ORDER_WAR,");
    refused(|h| h.tx.tclass = FI_TC_DSCP | 64, "tx_attr.tclass: asked for 0x140");
    refused(|h| h.domain.mr_cnt = 1001, "domain_attr.mr_cnt: asked for 1001, offered at most 1000");
    refused(|h| h.domain.name = Some("nic0".into()), "domain_attr.name: asked for nic0, offered");
}

#[test]
fn the_endpoints_traffic_class_wins_over_the_domains() {
    let tos = |tx, domain| {
        let info =
            granted(EpType::Msg, |hints| (hints.tx.tclass, hints.domain.tclass) = (tx, domain));
        info.unwrap().type_of_service()
    };
    assert_eq!(tos(0, 0), None);
    assert_eq!(tos(0, FI_TC_SCAVENGER), Some(8 << 2));
    assert_eq!(tos(FI_TC_DSCP | 26, FI_TC_SCAVENGER), Some(26 << 2));
}

#[test]
fn a_request_on_a_smaller_device_keeps_what_it_can() {
    let listener =
        granted(EpType::Msg, |hints| (hints.tx.size, hints.rx.size) = (4096, 16)).unwrap();
    let mut small = port(1, &[]);
    (small.abilities.tx_size, small.abilities.atomics, small.max_msg_size) = (64, false, 1 << 20);
    let offer = Offer { kind: EpType::Msg, port: &small, settings: &Settings::defaults() };
    let info = offer.inherit(&listener).unwrap();
    assert_eq!((info.tx.size, info.rx.size, info.ep.max_msg_size), (64, 16, 1 << 20));
    assert_eq!(info.caps, listener.caps & !FI_ATOMIC);
}

prop_compose! {
    fn any_hints()(
        kind in prop::sample::select(&[EpType::Msg, EpType::Dgram, EpType::Rdm]),
        caps: [u64; 5],
        modes: [u64; 2],
        mr_mode in prop::sample::select(&[0, 1, FI_MR_LOCAL, caps::MR_MODE, !3]),
        sizes in [0..4200usize, 0..4200, 0..8, 0..270],
    ) -> (EpType, Info) {
        let mut hints = hints(kind);
        let supported = caps::supported(kind, &port(1, &[]).abilities);
        hints.caps = caps[0] & supported;
        hints.tx.caps = caps[1] & caps[2] & supported;
        hints.rx.caps = caps[3] & caps[4] & supported;
        [hints.mode, hints.rx.mode] = modes;
        hints.domain.mr_mode = mr_mode;
        [hints.tx.size, hints.rx.size, hints.rx.iov_limit, hints.tx.inject_size] = sizes;
        (kind, hints)
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_result_gives_what_was_asked_and_demands_nothing_more((kind, hints) in any_hints()) {
        let Ok(info) = granted(kind, |asked| *asked = hints.clone()) else { return Ok(()) };
        let mut hints = hints;
        if hints.domain.mr_mode == 0 {
            hints.caps &= !(FI_REMOTE_READ | FI_REMOTE_WRITE);
            hints.rx.caps &= !(FI_REMOTE_READ | FI_REMOTE_WRITE);
        }
        prop_assert_eq!(hints.caps & !info.caps, 0);
        prop_assert_eq!(hints.tx.caps & caps::TX & !info.tx.caps, 0);
        prop_assert_eq!(hints.rx.caps & caps::RX & !info.rx.caps, 0);
        prop_assert_eq!((info.tx.caps | info.rx.caps) & !info.caps, 0);
        prop_assert_eq!(info.mode & !hints.mode, 0);
        prop_assert_eq!(info.domain.mr_mode & !hints.domain.mr_mode, 0);
        prop_assert!(info.tx.size >= hints.tx.size.max(1) && info.rx.size >= hints.rx.size.max(1));
        prop_assert!(info.rx.iov_limit >= hints.rx.iov_limit.max(1));
        prop_assert!(info.tx.inject_size >= hints.tx.inject_size);
    }

    /// rxm, rxd and MPI pass results back as hints.
    #[test]
    fn a_result_used_as_hints_gives_itself((kind, hints) in any_hints()) {
        let Ok(info) = granted(kind, |asked| *asked = hints) else { return Ok(()) };
        prop_assert_eq!(granted(kind, |asked| *asked = info.clone()), Ok(info));
    }
}
