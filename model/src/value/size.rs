//! Sizes. Every unit is a power of 1024, as in `qemu-img`.

use std::{fmt, str::FromStr};

use super::{plain, serde_as_text};
use crate::problem::{Invalid, invalid, quote};

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// A number of bytes. It prints exactly, in the largest unit that divides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const KIB: Self = Self(1 << 10);
    pub const MIB: Self = Self(1 << 20);

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    pub fn round_up_to(self, step: Self) -> Self {
        Self(self.0.div_ceil(step.0).saturating_mul(step.0))
    }

    /// The size for people, such as `2.5 GiB`, cut to two decimals.
    pub fn human(self) -> String {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let hundredths = (u128::from(self.0) * 100) >> (10 * power);
        let number = format!("{}.{:02}", hundredths / 100, hundredths % 100);
        format!("{} {}", number.trim_end_matches('0').trim_end_matches('.'), UNITS[power])
    }
}

impl FromStr for ByteSize {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let typed = plain(text).to_ascii_lowercase();
        let (number, unit) =
            typed.split_at(typed.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(typed.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}");
        if digits.is_empty() || fraction.contains('.') || fraction.len() > 12 || unit.starts_with(',') {
            invalid!("{} is not a size; write one such as `4GiB` or `1.5GiB`", quote(text));
        }
        let unit = unit.trim_start();
        if unit.is_empty() {
            invalid!("the size {} has no unit; write `{number}MiB` or `{number}GiB`", quote(text));
        }
        let Some(power) = power_of(unit) else {
            invalid!("the size {} has an unknown unit; use KiB, MiB, GiB or TiB", quote(text));
        };
        let bytes = digits
            .parse::<u128>()
            .ok()
            .and_then(|digits| digits.checked_mul(1 << (10 * power)))
            .map(|scaled| scaled.div_ceil(10u128.pow(fraction.len() as u32)))
            .and_then(|bytes| u64::try_from(bytes).ok());
        match bytes {
            Some(bytes) => Ok(Self(bytes)),
            None => invalid!("the size {} is too large; check its unit", quote(text)),
        }
    }
}

fn power_of(unit: &str) -> Option<u32> {
    let prefix = ["bytes", "byte", "b"].iter().find_map(|suffix| unit.strip_suffix(suffix)).unwrap_or(unit);
    let prefixes: [&[&str]; 6] = [
        &[""],
        &["k", "ki", "kilo", "kibi"],
        &["m", "mi", "mega", "mebi"],
        &["g", "gi", "giga", "gibi"],
        &["t", "ti", "tera", "tebi"],
        &["p", "pi", "peta", "pebi"],
    ];
    (0..).zip(prefixes).find_map(|(power, spellings)| spellings.contains(&prefix).then_some(power))
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power =
            if self.0 == 0 { 0 } else { (self.0.trailing_zeros() as usize / 10).min(UNITS.len() - 1) };
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power])
    }
}

serde_as_text!(ByteSize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_is_a_power_of_1024() {
        for text in
            ["4gb", "4G", "4Gi", "4 GiB", " 4GB ", "4096m", "4.0g", "４ＧＢ", "4\u{a0}GiB", "4 gigabytes"]
        {
            assert_eq!(text.parse(), Ok(ByteSize::gib(4)), "{text}");
        }
        assert_eq!("1.5G".parse(), Ok(ByteSize::mib(1536)));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["4", "", "gb", "-1gb", "1,5gb", "1.2.3g", "4xb", "1e3g", "99999999999p", "4 g b"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_exactly_for_machines_and_briefly_for_people() {
        for (bytes, exact, human) in [
            (0, "0B", "0 B"),
            (100 << 30, "100GiB", "100 GiB"),
            (2560 << 20, "2560MiB", "2.5 GiB"),
            (1025, "1025B", "1 KiB"),
        ] {
            let size = ByteSize(bytes);
            assert_eq!((size.to_string().as_str(), size.human().as_str()), (exact, human));
            assert_eq!(exact.parse(), Ok(size));
        }
    }
}
