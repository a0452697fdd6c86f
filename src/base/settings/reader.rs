//! Parses the values of variables, and collects a warning for each that is malformed.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::Source;
use crate::base::log::log;
use crate::proto::addr::integer;

const SWITCH: &str = "yes or no, true or false, on or off, 1 or 0";

pub struct Reader<'a> {
    source: Source<'a>,
    pub warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, warnings: Vec::new() }
    }

    pub fn warn(self) {
        for warning in self.warnings {
            log!(FI_LOG_WARN, FI_LOG_CORE, "{warning}");
        }
    }

    pub fn is_set(&self, variable: &str) -> bool {
        (self.source)(variable).is_some()
    }

    pub fn number<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<u64> + PartialOrd + Display,
    {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.setting(name, &expected, |text| integer(text).filter(|value| range.contains(value)))
    }

    pub fn switch(&mut self, name: &str) -> Option<bool> {
        self.setting(name, SWITCH, boolean)
    }

    pub fn list(&mut self, name: &str) -> Vec<String> {
        let split = |text: &str| {
            let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
            let items: Vec<String> = items.map(String::from).collect();
            items.iter().all(|item| !item.contains(char::is_whitespace)).then_some(items)
        };
        self.setting(name, "names with commas between them", split).unwrap_or_default()
    }

    pub fn own_switch(&mut self, variable: &str) -> Option<bool> {
        self.variable(variable, SWITCH, boolean)
    }

    pub fn size(&mut self, variable: &str) -> Option<usize> {
        self.variable(variable, "a number", integer)
    }

    /// Whether libfabric's choice of memory monitor leaves caching on.
    pub fn monitor(&mut self, variable: &str) -> Option<bool> {
        let enabled = |text: &str| match text.to_ascii_lowercase().as_str() {
            "disabled" => Some(false),
            "userfaultfd" | "memhooks" | "kdreg2" => Some(true),
            _ => None,
        };
        self.variable(variable, "userfaultfd, memhooks, kdreg2 or disabled", enabled)
    }

    fn setting<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        ["FI_RUSTVERBS_", "FI_VERBS_"]
            .iter()
            .find_map(|prefix| self.variable(&format!("{prefix}{name}"), expected, &parse))
    }

    fn variable<T>(
        &mut self,
        variable: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let text = (self.source)(variable)?;
        let value = parse(text.trim());
        if value.is_none() {
            self.warnings.push(format!("ignoring {variable}={text:?}: expected {expected}"));
        }
        value
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "yes" | "true" | "on" => Some(true),
        "0" | "no" | "false" | "off" => Some(false),
        _ => None,
    }
}
