//! Any text, as any kind of setting, gives a value in range or one line that names the variable.

#![no_main]

use parsers::base::settings::reader::Reader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let source = |variable: &str| (variable == "FI_VERBS_X").then(|| text.to_string());
    let mut reader = Reader::new(&source);
    let (number, size) = (reader.number("X", 3..=31), reader.size("X", 3..=4096));
    assert!(number.is_none_or(|number| (3..=31).contains(&number) && size == Some(number)));
    assert!(size.is_none_or(|size| (3..=4096).contains(&size)));
    let refused = [number.is_none(), size.is_none(), reader.switch("X").is_none()];
    // What is left of the text without the spaces and quotes that may surround a value.
    let core = text.replace(|c: char| c.is_whitespace() || "'\",;".contains(c), "");
    if !core.is_empty() {
        assert_eq!(reader.warnings.len(), refused.iter().filter(|&&refused| refused).count());
    }
    let filter = reader.filter("X");
    assert!(!filter.is_empty() || ["", "*", "all"].contains(&core.to_lowercase().as_str()));
    assert!(filter.iter().all(|prefix| !prefix.is_empty()));
    assert!(reader.warnings.iter().all(|line| line.contains("FI_VERBS_X") && !line.contains('\n')));
});
