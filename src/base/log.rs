//! Log lines. Each is one line of bounded length, whatever text a program or peer put into it, and
//! writing it allocates nothing.

use std::ffi::CStr;
use std::fmt::{self, Write};
use std::io::{self, Write as _};
use std::sync::OnceLock;

use arrayvec::ArrayString;

/// libfabric's `enum fi_log_level`.
#[derive(Clone, Copy)]
#[allow(non_camel_case_types, dead_code)]
pub enum Level {
    FI_LOG_WARN = 0,
    FI_LOG_INFO = 2,
    FI_LOG_DEBUG = 3,
}

/// libfabric's `enum fi_log_subsys`.
#[derive(Clone, Copy)]
#[allow(non_camel_case_types, dead_code)]
pub enum Subsystem {
    FI_LOG_CORE,
    FI_LOG_FABRIC,
    FI_LOG_DOMAIN,
    FI_LOG_EP_CTRL,
    FI_LOG_EP_DATA,
    FI_LOG_AV,
    FI_LOG_CQ,
    FI_LOG_EQ,
    FI_LOG_MR,
    FI_LOG_CNTR,
}

/// Where lines go.
pub trait Logger: Send + Sync {
    fn enabled(&self, level: Level, subsystem: Subsystem) -> bool;
    fn write(&self, level: Level, subsystem: Subsystem, module: &CStr, line: u32, text: &CStr);
}

/// Lines are dropped until this is set.
pub static LOGGER: OnceLock<Box<dyn Logger>> = OnceLock::new();

/// libfabric cuts a line at 1,024 bytes, which would lose its end of line.
const MAX_LINE: usize = 960;
const CUT: &str = "...";

/// Text with every character that could end a line, or steer a terminal, spelled out.
#[derive(Default)]
struct Line(ArrayString<{ MAX_LINE + CUT.len() + 1 }>);

impl Line {
    fn of(text: fmt::Arguments<'_>, end: char) -> Self {
        let mut line = Self::default();
        if line.write_fmt(text).is_err() {
            line.0.push_str(CUT);
        }
        line.0.push(end);
        line
    }

    fn push(&mut self, character: char) -> fmt::Result {
        let fits = self.0.len() + character.len_utf8() <= MAX_LINE;
        fits.then(|| self.0.push(character)).ok_or(fmt::Error)
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| {
            if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
                character.escape_default().try_for_each(|character| self.push(character))
            } else {
                self.push(character)
            }
        })
    }
}

#[cold]
#[inline(never)]
pub fn write(level: Level, subsystem: Subsystem, path: &str, line: u32, text: fmt::Arguments<'_>) {
    if let Some(logger) = LOGGER.get().filter(|logger| logger.enabled(level, subsystem)) {
        let module = path.split_once("::").map_or(path, |(_, module)| module);
        let (module, text) = (Line::of(format_args!("{module}"), '\0'), Line::of(text, '\0'));
        logger.write(level, subsystem, module.as_c_str(), line, text.as_c_str());
    }
}

/// One line on standard error, whatever the log level, for a mistake that no call can report.
pub fn alert(text: fmt::Arguments<'_>) {
    let line = Line::of(format_args!("rustverbs: warning: {text}"), '\n');
    // A program may have closed its standard error.
    let _ = io::stderr().write_all(line.0.as_bytes());
}

/// `log!(FI_LOG_INFO, FI_LOG_CORE, "format", ...)` writes one line.
macro_rules! log {
    ($level:ident, $subsystem:ident, $($text:tt)+) => {
        $crate::base::log::write(
            $crate::base::log::Level::$level,
            $crate::base::log::Subsystem::$subsystem,
            module_path!(),
            line!(),
            format_args!($($text)+),
        )
    };
}

/// `refuse!(FI_LOG_AV, Error::INVAL, "format", ...)` warns, and evaluates to the error. The text
/// names the cause and, where there is one, the remedy.
macro_rules! refuse {
    ($subsystem:ident, $error:expr, $($text:tt)+) => {{
        let error: $crate::base::error::Error = $error;
        $crate::base::log::log!(FI_LOG_WARN, $subsystem, $($text)+);
        error
    }};
}

pub(crate) use {log, refuse};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_escaped_and_cut() {
        let line = |text: &str| Line::of(format_args!("{text}"), '\n').0.to_string();
        assert_eq!(line("é\r\n\0\x1b\u{85}\u{2028}"), "é\\r\\n\\u{0}\\u{1b}\\u{85}\\u{2028}\n");
        assert_eq!(line(&"é".repeat(MAX_LINE)), "é".repeat(MAX_LINE / 2) + "...\n");
    }
}
