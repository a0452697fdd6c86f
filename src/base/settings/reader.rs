//! Parses the values of variables, and collects a warning for each that has no plain meaning.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::base::number::{digits, integer};

/// The value of a variable, by its full name.
pub type Source<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A `name` that starts with `FI_` is one variable. Any other is tried after `FI_RUSTVERBS_`, then
/// after `FI_VERBS_`. A variable that is empty counts as not set.
pub struct Reader<'a> {
    source: Source<'a>,
    pub warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, warnings: Vec::new() }
    }

    pub fn is_set(&self, variable: &str) -> bool {
        (self.source)(variable).is_some()
    }

    pub fn number<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<u64> + PartialOrd + Display,
    {
        let takes = format!("a number from {} to {}", range.start(), range.end());
        self.parse(name, &takes, |text| number(text)?.try_into().ok().filter(|n| range.contains(n)))
    }

    /// A number that may be in units of 1,024.
    pub fn size(&mut self, name: &str, range: RangeInclusive<usize>) -> Option<usize> {
        let takes =
            format!("a number from {} to {}, such as 512 or 4k", range.start(), range.end());
        self.parse(name, &takes, |text| size(text).filter(|size| range.contains(size)))
    }

    pub fn switch(&mut self, name: &str) -> Option<bool> {
        self.parse(name, "yes or no, true or false, on or off, 1 or 0", |text| match text {
            "1" | "y" | "yes" | "t" | "true" | "on" | "enable" | "enabled" => Some(true),
            "0" | "n" | "no" | "f" | "false" | "off" | "disable" | "disabled" => Some(false),
            _ => None,
        })
    }

    /// Prefixes of the names to allow, or none to allow all. What is not a name stays in the list,
    /// where it matches nothing, so that no mistake widens a filter.
    pub fn filter(&mut self, name: &str) -> Vec<String> {
        let Some((variable, text)) = self.values(name).next() else { return Vec::new() };
        let separates = |character: char| character.is_whitespace() || ",;".contains(character);
        let mut items: Vec<&str> = text.split(separates).map(unquote).collect();
        items.retain(|item| !item.is_empty());
        if matches!(items[..], [only] if only == "*" || only.eq_ignore_ascii_case("all")) {
            return Vec::new();
        }
        if items.is_empty() {
            items.push(&text);
        }
        let prefix =
            |item: &str| item.strip_suffix('*').filter(|stem| is_name(stem)).unwrap_or(item).into();
        let prefixes: Vec<String> = items.into_iter().map(prefix).collect();
        if let Some(odd) = prefixes.iter().find(|prefix| !is_name(prefix)) {
            self.warnings.push(format!(
                "{variable} takes names or their beginnings, with commas between them: {} is neither",
                quoted(odd)
            ));
        }
        prefixes
    }

    fn parse<T>(&mut self, name: &str, takes: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.values(name).find_map(|(variable, text)| {
            let value = read(&text.to_ascii_lowercase());
            if value.is_none() {
                self.warnings
                    .push(format!("ignoring {variable}={}: it takes {takes}", quoted(&text)));
            }
            value
        })
    }

    /// The variables for `name` that are set, with their values.
    fn values<'n>(&self, name: &'n str) -> impl Iterator<Item = (String, String)> + use<'a, 'n> {
        let prefixes =
            if name.starts_with("FI_") { &[""][..] } else { &["FI_RUSTVERBS_", "FI_VERBS_"] };
        let source = self.source;
        prefixes.iter().filter_map(move |prefix| {
            let variable = format!("{prefix}{name}");
            let text = unquote(&source(&variable)?).to_owned();
            (!text.is_empty()).then_some((variable, text))
        })
    }
}

/// Files of variables, such as libfabric's and Docker's, leave the quotes in a value.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    let within = |quote: char| {
        text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
    };
    within('"').or_else(|| within('\'')).map_or(text, str::trim)
}

/// Enough of a value to know it by, which leaves room on the line for the remedy.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:@".contains(c))
}

/// "08" cannot be octal, so it is decimal.
fn number(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    integer(text).or_else(|| digits(text, 10))
}

fn size(text: &str) -> Option<usize> {
    let scaled = || {
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '+')?);
        let shift = match unit.trim_start() {
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            _ => return None,
        };
        digits::<u64>(count, 10)?.checked_mul(1 << shift)
    };
    number(text).or_else(scaled)?.try_into().ok()
}
