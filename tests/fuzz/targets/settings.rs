//! Any text, as any kind of setting, gives a value in range or a warning that names the variable.

#![no_main]

use parsers::base::settings::reader::Reader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let source = |variable: &str| (variable == "FI_VERBS_X").then(|| text.to_string());
    let mut reader = Reader::new(&source);
    let number = reader.number("X", 3..=31u8);
    assert!(number.is_none_or(|number| (3..=31).contains(&number)));
    let refused = [
        number.is_none(),
        reader.switch("X").is_none(),
        reader.size("FI_VERBS_X").is_none(),
        reader.monitor("FI_VERBS_X").is_none(),
    ];
    assert_eq!(reader.warnings.len(), refused.iter().filter(|&&refused| refused).count());
    assert!(reader.list("X").iter().all(|item| !item.is_empty() && !item.contains(',')));
    assert!(reader.warnings.iter().all(|warning| warning.contains("FI_VERBS_X")));
});
