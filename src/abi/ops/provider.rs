//! The library's one export, `fi_prov_ini`, and the `fi_provider` that it returns.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::{Arc, Once};

use super::domain;
use crate::abi::convert::args::read_text;
use crate::abi::convert::entry::entry;
use crate::abi::convert::handle::{downcast, guard, status};
use crate::abi::convert::info::{read_hints, write_list};
use crate::base::alloc::require_headroom;
use crate::base::error::Error;
use crate::base::settings;
use crate::ffi::{log, sys};
use crate::info::{self, Info, Query, layers, version};
use crate::object::domain::Domain;

/// The newest API whose structures and flags the provider has been checked against.
const API_VERSION: u32 = version(2, 6);
/// Of two providers with one name libfabric keeps the newer, and numbers its own 100 times its
/// major release. This is added to the major version to outrank them.
const REPLACEMENT_RANK: u32 = 1000;
/// The byte of a provider's `context` that keeps rxm and rxd off it unless hints name both. The
/// layout is private to libfabric, and the same in every release from 1.17 to 2.6.
const DISABLE_LAYERING: usize = 5;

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
            fabric: entry(super::fabric::open),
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
            define_settings();
            let number = |text: &str| text.parse::<u32>().unwrap_or(0);
            let rank = if settings::replace_verbs() { REPLACEMENT_RANK } else { 0 };
            let major = rank + number(env!("CARGO_PKG_VERSION_MAJOR"));
            (*provider).version = version(major, number(env!("CARGO_PKG_VERSION_MINOR")));
            (*provider).name = settings::provider_name().as_ptr();
            // A program that asks for more than this skips the provider.
            (*provider).fi_version = API_VERSION.max(sys::fi_version());
            let selection = parameter(ptr::null_mut(), c"provider");
            let (replaces_verbs, selection) = (settings::replace_verbs(), selection.as_deref());
            if layers::need_naming(replaces_verbs, selection, |name| std::env::var(name).ok()) {
                (&raw mut (*provider).context).cast::<u8>().add(DISABLE_LAYERING).write(1);
            }
        });
        Ok(())
    });
    started.map_or(ptr::null_mut(), |()| provider)
}

fn define_settings() {
    for (name, help) in settings::DEFINITIONS {
        let (kind, format) = (sys::FI_PARAM_STRING, c"%s".as_ptr());
        // SAFETY: the strings are terminated and copied, and the format takes exactly `help`.
        unsafe {
            sys::fi_param_define(SETTINGS.0.get(), name.as_ptr(), kind, format, help.as_ptr())
        };
    }
    settings::CONFIGURATION.get_or_init(|| configured);
}

fn configured(name: &CStr) -> Option<String> {
    // SAFETY: every setting is defined as text.
    unsafe { parameter(SETTINGS.0.get(), name) }
}

/// A setting from the environment or libfabric's configuration file.
///
/// # Safety
/// `owner` is a provider, or NULL for libfabric itself, and has defined `name` as text.
unsafe fn parameter(owner: *mut sys::fi_provider, name: &CStr) -> Option<String> {
    let mut text: *const c_char = ptr::null();
    // SAFETY: the caller's promise, and a setting that has no value leaves `text` NULL.
    unsafe {
        sys::fi_param_get(owner, name.as_ptr(), (&raw mut text).cast());
        read_text(text)
    }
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
        require_headroom()?;
        // SAFETY: each argument is NULL or as fi_getinfo(3) describes it.
        let (node, service, results) =
            unsafe { (read_text(node), read_text(service), results.as_mut().ok_or(Error::INVAL)?) };
        // libfabric answers this flag itself, unless it comes with others.
        if flags & sys::FI_PROV_ATTR_ONLY != 0 {
            *results = write_list(&[Info::default()])?;
            return Ok(());
        }
        let unhinted = hints.is_null();
        // SAFETY: as above.
        let hints = unsafe {
            let attr = hints.as_ref().and_then(|hints| hints.domain_attr.as_ref());
            let named = attr.map_or(std::ptr::null_mut(), |attr| attr.domain);
            let mut hints =
                read_hints(hints, api_version, flags, node.is_some() || service.is_some());
            if let (Ok(hints), Some(domain)) =
                (&mut hints, downcast::<Arc<Domain>>(named.cast(), &domain::FID_OPS))
            {
                hints.restrict_to(domain.kind, &domain.port);
            }
            hints
        };
        let (node, service) = (node.as_deref(), service.as_deref());
        let query = Query { api_version, node, service, flags, hints, unhinted };
        *results = write_list(&info::search(&query)?)?;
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
