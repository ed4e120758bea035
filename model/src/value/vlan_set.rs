//! Sets of VLAN ids.

use std::ops::RangeInclusive;
use std::{fmt, str::FromStr};

use super::{plain, serde_as_text};
use crate::problem::{Invalid, invalid, quote};

/// Written as on a switch: `100-199,300`. The empty string is the empty set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VlanSet(Vec<RangeInclusive<u16>>);

impl VlanSet {
    /// Every id that a frame can be tagged with.
    pub const IDS: RangeInclusive<u16> = 1..=4094;

    pub fn all() -> Self {
        Self(vec![Self::IDS])
    }

    /// The ids that any of the sets has, in order.
    pub fn union(sets: &[Self]) -> Self {
        let mut ranges: Vec<_> = sets.iter().flat_map(|set| &set.0).collect();
        ranges.sort_by_key(|range| range.start());
        let mut next = 0;
        let unseen = |range: &RangeInclusive<u16>| {
            let first = next.max(*range.start());
            next = next.max(range.end() + 1);
            first..=*range.end()
        };
        ranges.into_iter().flat_map(unseen).collect()
    }

    pub fn contains(&self, id: u16) -> bool {
        self.0.iter().any(|range| range.contains(&id))
    }
}

/// Takes the ids in rising order.
impl FromIterator<u16> for VlanSet {
    fn from_iter<I: IntoIterator<Item = u16>>(ids: I) -> Self {
        let mut ranges: Vec<RangeInclusive<u16>> = Vec::new();
        for id in ids.into_iter().filter(|id| Self::IDS.contains(id)) {
            let adjoining = ranges.pop_if(|last| last.end() + 1 == id);
            ranges.push(adjoining.map_or(id, |last| *last.start())..=id);
        }
        Self(ranges)
    }
}

impl FromStr for VlanSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = |text: &str| text.trim().parse().ok().filter(|id| Self::IDS.contains(id));
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(id(first)?..=id(last)?).filter(|range| !range.is_empty())
        };
        match plain(text).split(',').filter(|part| !part.trim().is_empty()).map(range).collect() {
            Some(ranges) => Ok(Self(ranges)),
            None => invalid!(
                "{} is not a set of VLANs; write ids from 1 to 4094, as in `100-199,300`",
                quote(text)
            ),
        }
    }
}

impl fmt::Display for VlanSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |range: &RangeInclusive<u16>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

serde_as_text!(VlanSet);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_reads_as_on_a_switch() {
        let set: VlanSet = " 100 - 199, 300,".parse().unwrap();
        assert_eq!(set.to_string(), "100-199,300");
        assert_eq!([99, 100, 199, 200, 300].map(|id| set.contains(id)), [false, true, true, false, true]);
        assert_eq!(VlanSet::from_iter([0, 1, 2, 3, 7, 4095]).to_string(), "1-3,7");
        for text in ["0", "4095", "20-10", "1-", "1 2", "all"] {
            assert!(text.parse::<VlanSet>().is_err(), "{text}");
        }
    }
}
