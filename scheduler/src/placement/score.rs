//! Ranks the nodes that passed the filters. Whole numbers only, so that ties break the same way everywhere.

use std::cmp::Reverse;

use hostler_model::value::{Effect, Name};

use super::{Candidate, Work};

/// Higher is better, and an earlier field outweighs all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score<'a> {
    soft_taints: Reverse<usize>,
    room: u128,
    name: Reverse<&'a Name>,
}

pub(super) fn of<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Score<'a> {
    Score {
        soft_taints: Reverse(soft_taints(work, candidate)),
        room: room(work, candidate),
        name: Reverse(&candidate.node.name),
    }
}

fn soft_taints(work: &Work<'_>, candidate: &Candidate<'_>) -> usize {
    let soft = candidate.node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
    soft.filter(|taint| work.rules.iter().any(|rules| !rules.tolerate(taint))).count()
}

/// Spreads: the share of the node that would still be free, in millionths, over what the work uses.
fn room(work: &Work<'_>, candidate: &Candidate<'_>) -> u128 {
    let (needs, left, total) = (work.needs, candidate.free - work.needs, candidate.node.facts.capacity);
    let share = |left: u64, total: u64| u128::from(left) * 1_000_000 / u128::from(total.max(1));
    if needs.cpus == 0 {
        return share(left.disk.0, total.disk.0);
    }
    share(left.cpus, total.cpus) + share(left.memory.0, total.memory.0)
}
