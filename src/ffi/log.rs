//! Sends log lines through libfabric, so that `FI_LOG_LEVEL` and `FI_LOG_PROV` apply.

use std::ffi::CStr;

use super::os::cancel;
use super::sys;
use crate::base::log::{LOGGER, Level, Logger, Subsystem};

/// The address of a provider that stays valid.
struct Provider(usize);

/// Starts logging in `provider`'s name.
///
/// # Safety
/// `provider` stays valid for the life of the process.
pub unsafe fn start(provider: *mut sys::fi_provider) {
    LOGGER.get_or_init(|| Box::new(Provider(provider as usize)));
}

impl Logger for Provider {
    fn enabled(&self, level: Level, subsystem: Subsystem) -> bool {
        // SAFETY: the provider is valid.
        unsafe { sys::fi_log_enabled(self.0 as _, level as _, subsystem as _) != 0 }
    }

    fn write(&self, level: Level, subsystem: Subsystem, module: &CStr, line: u32, text: &CStr) {
        let (format, module, text) = (c"%s\n".as_ptr(), module.as_ptr(), text.as_ptr());
        // SAFETY: the provider is valid, and the format takes exactly the string that follows it.
        cancel::disabled(|| unsafe {
            sys::fi_log(self.0 as _, level as _, subsystem as _, module, line as _, format, text);
        });
    }
}

/// The layers below this one cannot import the bindings, so they spell some numbers out.
#[test]
fn numbers_spelled_out_below_are_libfabrics() {
    use crate::base::error::Error;
    use crate::proto::addr::format;

    macro_rules! same {
        ($($ours:expr => $theirs:ident),+ $(,)?) => { $(assert_eq!($ours as u32, sys::$theirs);)+ };
    }
    same! {
        Level::FI_LOG_WARN => FI_LOG_WARN, Level::FI_LOG_INFO => FI_LOG_INFO,
        Subsystem::FI_LOG_AV => FI_LOG_AV, Subsystem::FI_LOG_CNTR => FI_LOG_CNTR,
        Error::OTHER.number() => FI_EOTHER, Error::TOOSMALL.number() => FI_ETOOSMALL,
        Error::OPBADSTATE.number() => FI_EOPBADSTATE, Error::AVAIL.number() => FI_EAVAIL,
        Error::BADFLAGS.number() => FI_EBADFLAGS, Error::NOEQ.number() => FI_ENOEQ,
        Error::DOMAIN.number() => FI_EDOMAIN, Error::NOCQ.number() => FI_ENOCQ,
        Error::TRUNC.number() => FI_ETRUNC, Error::NOKEY.number() => FI_ENOKEY,
        Error::NOAV.number() => FI_ENOAV, Error::OVERRUN.number() => FI_EOVERRUN,
        format::SOCKADDR_IN => FI_SOCKADDR_IN, format::SOCKADDR_IN6 => FI_SOCKADDR_IN6,
        format::SOCKADDR_IB => FI_SOCKADDR_IB, format::IB_UD => FI_ADDR_IB_UD,
    }
}
