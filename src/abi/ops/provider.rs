//! The library's one export, `fi_prov_ini`, and the `fi_provider` that it returns.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_char, c_int};
use std::ptr;
use std::sync::Once;

use crate::abi::convert::handle::{guard, status};
use crate::abi::convert::info::{read_hints, read_text, write_list};
use crate::base::error::Error;
use crate::base::log;
use crate::base::settings;
use crate::ffi::sys;
use crate::info::{self, Info, Query, version};

/// The newest API whose structures and flags the provider has been checked against.
const API_VERSION: u32 = version(2, 6);
/// Of two providers with one name libfabric keeps the newer, and numbers its own 100 times its
/// major release. This is added to the major version to outrank them.
const REPLACEMENT_RANK: u32 = 1000;

/// libfabric writes to a provider's `context`.
struct Provider(UnsafeCell<sys::fi_provider>);

// SAFETY: it is written only while libfabric loads providers, under libfabric's lock.
unsafe impl Sync for Provider {}

impl Provider {
    const fn new() -> Self {
        Self(UnsafeCell::new(sys::fi_provider {
            version: 0,
            fi_version: API_VERSION,
            context: sys::fi_context { internal: [ptr::null_mut(); 4] },
            name: c"rustverbs".as_ptr(),
            getinfo: Some(getinfo),
            fabric: Some(super::fabric::open),
            cleanup: Some(cleanup),
        }))
    }
}

static PROVIDER: Provider = Provider::new();
/// Owns the settings, whose variables take its name even when `PROVIDER` is called "verbs".
static SETTINGS: Provider = Provider::new();

/// Called under a lock that `fi_getinfo` takes too, and even if the program has chosen another
/// provider. So it opens nothing.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut sys::fi_provider {
    // The same file may be found twice along the provider path.
    static START: Once = Once::new();
    let provider = PROVIDER.0.get();
    let started = guard(|| {
        // SAFETY: `PROVIDER` is static, and libfabric has not seen it yet.
        START.call_once(|| unsafe {
            log::start(provider);
            let number = |text: &str| text.parse::<u32>().unwrap_or(0);
            let rank = if settings::replace_verbs() { REPLACEMENT_RANK } else { 0 };
            let major = rank + number(env!("CARGO_PKG_VERSION_MAJOR"));
            (*provider).version = version(major, number(env!("CARGO_PKG_VERSION_MINOR")));
            (*provider).name = settings::provider_name().as_ptr();
            // A program that asks for more than this skips the provider.
            (*provider).fi_version = API_VERSION.max(sys::fi_version());
            define_settings();
        });
        Ok(())
    });
    started.map_or(ptr::null_mut(), |()| provider)
}

fn define_settings() {
    for (name, kind, help) in settings::DEFINITIONS {
        let help = CString::new(help).unwrap_or_default();
        // SAFETY: the strings are terminated and copied, and the format takes exactly `help`.
        unsafe {
            sys::fi_param_define(
                SETTINGS.0.get(),
                name.as_ptr(),
                kind,
                c"%s".as_ptr(),
                help.as_ptr(),
            )
        };
    }
}

/// A variable's text. The environment is read directly, because libfabric would make a number
/// of anything; but only libfabric knows what its configuration file says.
fn variable(name: &str) -> Option<String> {
    settings::environment(name).or_else(|| {
        let own = name.strip_prefix("FI_RUSTVERBS_")?.as_bytes();
        let mut definitions = settings::DEFINITIONS.into_iter();
        let (name, kind, _) =
            definitions.find(|(name, ..)| name.to_bytes().eq_ignore_ascii_case(own))?;
        let (mut text, mut number): (*const c_char, c_int) = (ptr::null(), 0);
        let is_text = kind == sys::FI_PARAM_STRING;
        let value = if is_text { (&raw mut text).cast() } else { (&raw mut number).cast() };
        // SAFETY: `value` has the type that the setting was defined with.
        unsafe {
            (sys::fi_param_get(SETTINGS.0.get(), name.as_ptr(), value) == 0)
                .then(|| read_text(text).unwrap_or_else(|| number.to_string()))
        }
    })
}

unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const sys::fi_info,
    results: *mut *mut sys::fi_info,
) -> c_int {
    status(|| {
        // SAFETY: each argument is NULL or as fi_getinfo(3) describes it.
        let (node, service, results) =
            unsafe { (read_text(node), read_text(service), results.as_mut().ok_or(Error::INVAL)?) };
        // libfabric answers this flag itself, unless it comes with others.
        if flags & sys::FI_PROV_ATTR_ONLY != 0 {
            *results = write_list(&[Info::default()])?;
            return Ok(());
        }
        settings::load(&variable);
        // SAFETY: as above.
        let hints =
            unsafe { read_hints(hints, api_version, flags, node.is_some() || service.is_some()) };
        let (node, service) = (node.as_deref(), service.as_deref());
        *results = write_list(&info::search(&Query { api_version, node, service, flags, hints })?)?;
        Ok(())
    })
}

/// Called at exit, perhaps with objects still open. They hold all that they need.
extern "C" fn cleanup() {
    status(|| {
        info::forget();
        Ok(())
    });
}
