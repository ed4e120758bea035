//! Ethernet addresses.

use std::{fmt, str::FromStr};

use super::{plain, serde_as_text};
use crate::problem::{Invalid, invalid, quote};

/// A unicast Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MacAddr(pub [u8; 6]);

impl MacAddr {
    /// An address of `first` and the low 40 of `bits`.
    pub fn with_prefix(first: u8, bits: u64) -> Self {
        let [_, _, _, b, c, d, e, f] = bits.to_be_bytes();
        Self([first, b, c, d, e, f])
    }
}

impl FromStr for MacAddr {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let typed = plain(text);
        let groups: Vec<&str> = typed.split([':', '-', '.']).collect();
        let well_formed = [1, 3, 6].contains(&groups.len())
            && groups.iter().all(|group| group.len() == 12 / groups.len())
            && groups.iter().all(|group| group.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let Some(bits) = u64::from_str_radix(&groups.concat(), 16).ok().filter(|_| well_formed) else {
            invalid!("{} is not a MAC address; write one such as `52:54:00:12:34:56`", quote(text));
        };
        let mac = Self::with_prefix((bits >> 40) as u8, bits);
        if bits == 0 || mac.0[0] & 1 == 1 {
            invalid!(
                "{mac} is not a unicast MAC address; use one that is not zero and whose first byte is even"
            );
        }
        Ok(mac)
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

serde_as_text!(MacAddr);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_notations_are_one_address() {
        for text in ["52:54:00:ab:cd:ef", "52-54-00-AB-CD-EF", "5254.00ab.cdef", "525400abcdef"] {
            assert_eq!(text.parse::<MacAddr>().unwrap().to_string(), "52:54:00:ab:cd:ef");
        }
    }

    #[test]
    fn malformed_and_group_addresses_are_refused() {
        for text in ["", "52:54:00:ab:cd", "+2:54:00:ab:cd:ef", "01:00:5e:00:00:01", "00:00:00:00:00:00"] {
            assert!(text.parse::<MacAddr>().is_err(), "{text}");
        }
    }
}
