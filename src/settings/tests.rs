//! Tests of the settings parser.
