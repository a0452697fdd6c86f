//! Tests of the settings parser.

use proptest::prelude::*;

use super::*;

fn read(variables: &[(&str, &str)]) -> (Settings, Vec<String>) {
    let source = |wanted: &str| {
        variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string())
    };
    let mut reader = Reader::new(&source);
    (Settings::read(&mut reader), reader.warnings)
}

impl Settings {
    pub fn defaults() -> Self {
        read(&[]).0
    }
}

#[test]
fn defaults_are_stocks() {
    let (settings, warnings) = read(&[]);
    assert_eq!((settings.tx_size, settings.rx_size, settings.inline_size), (384, 384, None));
    assert_eq!((settings.tx_iov_limit, settings.rx_iov_limit, settings.min_rnr_timer), (4, 4, 12));
    assert_eq!((settings.use_name_server, settings.name_server_port), (true, 5678));
    assert!(warnings.is_empty());
}

#[test]
fn own_variable_wins_unless_malformed() {
    let size = |own| read(&[("FI_RUSTVERBS_TX_SIZE", own), ("FI_VERBS_TX_SIZE", "64")]).0.tx_size;
    assert_eq!(["32", " 32\t", "32\r", "+32", "0x20", "040", "'32'", "\" 32\""].map(size), [32; 8]);
    assert_eq!(["2k", "2K", "2 kB", "2KiB", "02048", "2048b"].map(size), [2048; 6]);
    assert_eq!(["", "2kk", "k", "3 2", "-1", "0", "2g", "99999999999999999999"].map(size), [64; 8]);
}

#[test]
fn warning_names_the_variable_and_its_value() {
    let (settings, warnings) = read(&[("FI_VERBS_MIN_RNR_TIMER", "32")]);
    assert_eq!(settings.min_rnr_timer, 12);
    assert_eq!(
        warnings,
        [r#"ignoring FI_VERBS_MIN_RNR_TIMER="32": it takes a number from 0 to 31"#]
    );
}

#[test]
fn name_server_is_off_under_mpi_unless_asked_for() {
    assert!(!read(&[("PMI_RANK", "0")]).0.use_name_server);
    assert!(!read(&[("OMPI_COMM_WORLD_RANK", "3")]).0.use_name_server);
    let asked = [("PMI_RANK", "0"), ("FI_VERBS_DGRAM_USE_NAME_SERVER", " Yes ")];
    assert!(read(&asked).0.use_name_server);
}

#[test]
fn a_filter_allows_all_only_if_it_says_so() {
    let filter = |text| {
        let (settings, warnings) = read(&[("FI_RUSTVERBS_IFACE", text), ("FI_VERBS_IFACE", "x")]);
        (settings.interfaces.join("|"), warnings.len())
    };
    for text in [" ib0, eth ,", "ib0 eth", "ib0;eth*\r", "\"ib0,eth\"", "'ib0', 'eth'"] {
        assert_eq!(filter(text), ("ib0|eth".into(), 0), "{text}");
    }
    assert_eq!(["", " ", "*", "ALL"].map(|text| filter(text).0), ["x", "x", "", ""]);
    for text in [",", "^ib0", "**", "[ib0]"] {
        assert_eq!(filter(text), (text.into(), 1));
    }
}

#[test]
fn buffer_size_is_rxms() {
    let size = |text| read(&[("FI_OFI_RXM_BUFFER_SIZE", text)]).0.rxm_buffer_size;
    assert_eq!(["", "32768", "32k", "0", "big"].map(size), [16384, 32768, 32768, 104, 16384]);
}

#[test]
fn every_definition_is_read() {
    for (name, _) in DEFINITIONS.iter().filter(|(name, _)| *name != c"replace_verbs") {
        let variable = format!("FI_RUSTVERBS_{}", name.to_string_lossy().to_uppercase());
        assert_eq!(read(&[(&variable, "not valid!")]).1.len(), 1, "{variable}");
        assert_eq!(read(&[(&variable, " \r")]), read(&[]), "{variable}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_gives_a_usable_size_or_a_warning(text in r"\PC{0,12}| ?[-+]?(0x)?[0-9a-f]{0,20} ?") {
        let (settings, warnings) = read(&[("FI_VERBS_RX_SIZE", &text)]);
        prop_assert!((1..=i32::MAX as usize).contains(&settings.rx_size));
        prop_assert!(warnings.is_empty() || settings == Settings::defaults());
        prop_assert!(warnings.iter().all(|warning| !warning.contains('\n')));
    }

    #[test]
    fn every_port_reads_back(port in 1..=u16::MAX) {
        for text in [format!("{port}"), format!("{port:#x}"), format!("0{port:o}")] {
            let (settings, _) = read(&[("FI_VERBS_DGRAM_NAME_SERVER_PORT", &text)]);
            prop_assert_eq!(settings.name_server_port, port);
        }
    }
}
