//! Logging through libfabric, so that `FI_LOG_LEVEL` and `FI_LOG_PROV` apply.

use std::ffi::CString;
use std::fmt;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::ffi::sys;

static PROVIDER: AtomicPtr<sys::fi_provider> = AtomicPtr::new(std::ptr::null_mut());

/// Starts logging in `provider`'s name. Until then, lines are dropped.
///
/// # Safety
/// `provider` stays valid for the life of the process.
pub unsafe fn start(provider: *mut sys::fi_provider) {
    PROVIDER.store(provider, Ordering::Release);
}

#[cold]
#[inline(never)]
pub fn write(level: u32, subsystem: u32, module: &str, line: u32, text: fmt::Arguments<'_>) {
    let provider = PROVIDER.load(Ordering::Acquire);
    // SAFETY: `start` was given a provider that stays valid.
    if provider.is_null() || unsafe { sys::fi_log_enabled(provider, level, subsystem) } == 0 {
        return;
    }
    let terminated = |text: &str| CString::new(text.replace('\0', "\\0")).unwrap_or_default();
    let place = terminated(module.split_once("::").map_or(module, |(_, rest)| rest));
    let text = terminated(&text.to_string());
    // SAFETY: the strings are terminated, and the format takes exactly the one that follows it.
    unsafe {
        let format = c"%s\n".as_ptr();
        sys::fi_log(provider, level, subsystem, place.as_ptr(), line as i32, format, text.as_ptr());
    }
}

/// `log!(FI_LOG_INFO, FI_LOG_CORE, "format", ...)` writes one line.
macro_rules! log {
    ($level:ident, $subsystem:ident, $($text:tt)+) => {
        $crate::base::log::write(
            $crate::ffi::sys::$level,
            $crate::ffi::sys::$subsystem,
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
