//! Whole numbers in text.

/// A whole number as C writes one, and libfabric reads one: decimal, `0x` hexadecimal or `0` octal.
pub fn integer<T: TryFrom<u64>>(text: &str) -> Option<T> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => digits(hex, 16),
        None => digits(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}

pub fn digits<T: TryFrom<u64>>(text: &str, radix: u32) -> Option<T> {
    u64::from_str_radix(text, radix).ok()?.try_into().ok()
}
