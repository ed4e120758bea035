//! Gives each tap its stamp, and a new one whenever a change could forbid one of its connections.
//!
//! A connection's mark holds two stamps and a flag:
//!
//! | Bits | Meaning |
//! |---|---|
//! | 0 to 14 | The stamp of the end that sent the first packet that conntrack saw |
//! | 16 to 30 | The stamp of the other end |
//! | 31 | [`REVERSED`] |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_model::filtering::{Filtering, GroupId, Members};
use hostler_model::kinds::firewall::Rules;
use hostler_model::value::Id;

use super::Guard;

/// The connection was open before it was tracked, and its server was the first to be heard.
pub const REVERSED: u32 = 1 << 31;
pub(super) const STAMP_BITS: u32 = 0x7fff;
pub(super) const SECOND_HALF: u32 = 16;

/// A stamp, with what it vouches for.
struct Stamp {
    number: u32,
    network: Id,
    has_addresses: bool,
    rules: Vec<Arc<Rules<GroupId>>>,
}

pub(super) struct Stamps {
    last: u32,
    by_nic: BTreeMap<Id, Stamp>,
    groups: BTreeMap<GroupId, BTreeMap<Id, Members>>,
}

impl Stamps {
    pub fn starting_at(seed: u16) -> Self {
        Self { last: seed.into(), by_nic: BTreeMap::new(), groups: BTreeMap::new() }
    }

    /// Returns the stamp of each guard.
    pub fn renew(&mut self, guards: &[Guard<'_>], filtering: &Filtering) -> Vec<u32> {
        let earlier = std::mem::replace(&mut self.groups, filtering.groups.clone());
        let mut shrunk = BTreeSet::new();
        for (group, by_network) in &earlier {
            let now = |network| self.groups.get(group).and_then(|own| own.get(network));
            let has_shrunk =
                |(network, members): &(_, &Members)| now(*network).is_none_or(|now| !members.is_subset(now));
            shrunk.extend(by_network.iter().filter(has_shrunk).map(|(network, _)| (*group, *network)));
        }

        let mut old = std::mem::take(&mut self.by_nic);
        let mut taken: BTreeSet<_> = old.values().map(|stamp| stamp.number).collect();
        let mut numbers = Vec::new();
        for guard in guards {
            let network = guard.network.id;
            let has_addresses = !guard.port.nic.addresses.is_empty();
            let rules: Vec<_> = guard.firewalls.iter().map(|firewall| firewall.rules.clone()).collect();
            let has_lost_a_peer = !shrunk.is_empty()
                && rules.iter().flat_map(|own| own.groups()).any(|group| shrunk.contains(&(*group, network)));
            let kept = old.remove(&guard.port.nic.id).filter(|own| {
                (own.network, own.has_addresses) == (network, has_addresses)
                    && own.rules == rules
                    && !has_lost_a_peer
            });
            let number = kept.map_or_else(|| self.next_free(&mut taken), |stamp| stamp.number);
            self.by_nic.insert(guard.port.nic.id, Stamp { number, network, has_addresses, rules });
            numbers.push(number);
        }
        numbers
    }

    /// It is never zero, which is what a connection's mark begins as.
    fn next_free(&mut self, taken: &mut BTreeSet<u32>) -> u32 {
        for _ in 0..STAMP_BITS {
            self.last = self.last % STAMP_BITS + 1;
            if taken.insert(self.last) {
                break;
            }
        }
        self.last
    }
}
