//! The provider's parsers, compiled from its own sources, since a cdylib cannot be a dependency.

#![allow(unused, clippy::missing_safety_doc)]

pub use provider::*;

#[path = "../../src"]
mod provider {
    pub mod base {
        pub mod alloc;
        pub mod error;
        pub mod number;
        pub mod slots;

        pub mod settings {
            pub mod reader;
        }
    }

    pub mod proto;
}
