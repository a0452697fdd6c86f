//! The provider's parsers, compiled from its own sources, since a cdylib cannot be a dependency.

#![allow(unused, clippy::missing_safety_doc)]

#[link(name = "fabric")]
unsafe extern "C" {}

pub use provider::*;

#[path = "../../src"]
mod provider {
    pub mod base {
        pub mod error;
        pub mod log;

        pub mod settings {
            pub mod reader;
            pub type Source<'a> = &'a dyn Fn(&str) -> Option<String>;
        }
    }

    pub mod device {
        pub mod names {
            pub mod table;
        }
    }

    pub mod ffi {
        pub mod sys;
    }

    pub mod proto;
}
