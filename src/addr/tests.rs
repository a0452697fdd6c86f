//! Tests of the address codecs.
