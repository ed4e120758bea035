//! Says why work fits nowhere: how many nodes each reason ruled out, and the nearest miss.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use hostler_model::value::Name;

use super::filter::{self, Rejection};
use super::{Candidate, Work};

#[derive(Debug)]
pub struct Unplaced {
    what: String,
    nodes: usize,
    /// The commonest first.
    reasons: Vec<(usize, String)>,
}

impl Unplaced {
    /// `reserved` counts the other works of the request that hold room in `candidates`.
    pub(super) fn new<'a>(work: &Work<'a>, candidates: &[Candidate<'a>], reserved: usize) -> Self {
        let mut by_reason: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for candidate in candidates {
            if let Some(rejection) = filter::rejection(work, candidate) {
                by_reason.entry(rejection.to_string()).or_default().push((rejection, &candidate.node.name));
            }
        }
        let mut reasons = Vec::new();
        for (reason, nodes) in by_reason {
            let shortages = nodes.iter().filter_map(|(rejection, node)| match rejection {
                Rejection::Capacity(shortage) => Some((*shortage, *node)),
                _ => None,
            });
            reasons.push(match shortages.max_by_key(|(shortage, node)| (shortage.free, Reverse(*node))) {
                Some((shortage, node)) => {
                    (nodes.len(), format!("{reason} ({})", shortage.nearest_miss(node)))
                }
                None => (nodes.len(), reason),
            });
        }
        reasons.sort_by_key(|(count, _)| Reverse(*count));

        let is_absent = |name: &&Name| candidates.iter().all(|candidate| candidate.node.name != **name);
        if let Some(name) = work.annotations().filter_map(|rules| rules.node_name.as_ref()).find(is_absent) {
            reasons =
                vec![(candidates.len(), format!("nodeName asks for {name}, and there is no such node"))];
        }

        let mut what = work.subject.to_string();
        if work.is_group {
            what += " and what same_host binds to it";
        }
        if reserved > 0 {
            what += ", beside the rest of the request";
        }
        Self { what, nodes: candidates.len(), reasons }
    }
}

impl fmt::Display for Unplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 {
            return write!(f, "the cluster has no node for {}; add one with `hostler join`", self.what);
        }
        let noun = |count| if count == 1 { "node" } else { "nodes" };
        write!(f, "0 of {} {} fit {}", self.nodes, noun(self.nodes), self.what)?;
        let width = self.reasons.first().map_or(1, |(count, _)| count.to_string().len());
        self.reasons
            .iter()
            .try_for_each(|(count, reason)| write!(f, "\n  {count:>width$} {:<5}  {reason}", noun(*count)))
    }
}
