//! The runs of names that `fi_av_insertsym` counts through.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::base::error::{Error, Result};
use crate::base::log::refuse;

/// The name `step` places after `name`, which is an IP address or ends in a number.
pub fn advance(name: &str, step: usize) -> Result<String> {
    let name = name.trim();
    let next = || match name.parse() {
        _ if step == 0 => Some(name.to_owned()),
        Ok(IpAddr::V4(ip)) => {
            Some(Ipv4Addr::from(ip.to_bits().checked_add(step.try_into().ok()?)?).to_string())
        }
        Ok(IpAddr::V6(ip)) => {
            Some(Ipv6Addr::from(ip.to_bits().checked_add(step as u128)?).to_string())
        }
        Err(_) => {
            let (stem, digits) =
                name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            let number = digits.parse::<usize>().ok()?.checked_add(step)?;
            // "node09" is followed by "node10". No name that resolves is wider than this.
            Some(format!("{stem}{number:0width$}", width = digits.len().min(255)))
        }
    };
    next().ok_or_else(|| refuse!(FI_LOG_AV, Error::INVAL, "cannot count {step} on from \"{name}\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_numbered_names_count_up() {
        for (name, step, expected) in [
            ("192.0.2.255", 1, Some("192.0.3.0")),
            ("2001:db8::9", 1, Some("2001:db8::a")),
            ("node08", 1, Some("node09")),
            ("node99", 2, Some("node101")),
            (" 5000\r\n", 3, Some("5003")),
            ("localhost", 0, Some("localhost")),
            ("localhost", 1, None),
            ("255.255.255.255", 1, None),
        ] {
            assert_eq!(advance(name, step).ok().as_deref(), expected);
        }
    }
}
