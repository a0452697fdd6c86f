//! The fabric. It holds nothing: its children share it only to keep it open.

pub struct Fabric;
