//! Says why: each node's reason and, for work that fits nowhere, how many nodes each ruled out and the nearest miss.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use hostler_model::placement::{HOSTNAME_LABEL, Selector, unmatched};
use hostler_model::problem::nearest;
use hostler_model::value::{Name, ProjectName};

use crate::board::{Board, Conflict, Move};
use crate::filter::{self, Rejection, Shortage};
use crate::fleet::Slot;
use crate::search::{BOUND, End};
use crate::spread::Spread;
use crate::tally::Counted;

/// The most reasons that a message lists.
const SHOWN: usize = 10;

/// The first filter that a node fails.
enum Reason<'a> {
    Node(Rejection<'a>),
    Neighbours(Conflict),
    Room(Shortage),
    Devices { class: &'a str, needs: u32, free: u32, is_offered: bool },
}

impl<'a> Reason<'a> {
    fn of(board: &Board<'a>, class: usize, slot: Slot) -> Option<Self> {
        let demand = board.classes[class].demand;
        (filter::rejection(demand, &board.fleet.nodes[slot]).map(Self::Node))
            .or_else(|| board.conflict(Move { class, slot }, false).map(Self::Neighbours))
            .or_else(|| {
                let class = board.devices.lacking(demand, slot)?;
                let (needs, free) = (demand.devices[class], board.devices.free(class, slot));
                let is_offered = board.fleet.nodes[slot].facts.devices.contains_key(class);
                Some(Self::Devices { class, needs, free, is_offered })
            })
            .or_else(|| filter::shortage(demand.needs, board.free[slot]).map(Self::Room))
    }

    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Node(a), Self::Node(b)) => a == b,
            (Self::Neighbours(a), Self::Neighbours(b)) => a == b,
            (Self::Room(a), Self::Room(b)) => a.what == b.what,
            (
                Self::Devices { class, free, is_offered, .. },
                Self::Devices { class: other, free: as_free, is_offered: as_offered, .. },
            ) => (class, free, is_offered) == (other, as_free, as_offered),
            _ => false,
        }
    }

    /// `nearest_miss` is given when the reason stands for many nodes. It is the one that came closest to passing.
    fn text(&self, board: &Board<'_>, class: usize, nearest_miss: Option<Slot>) -> String {
        match (self, nearest_miss.map(|slot| &board.fleet.nodes[slot])) {
            (Self::Node(Rejection::Image(image)), Some(_)) => {
                let nodes = || slots_of_project(board, class).map(|slot| &board.fleet.nodes[slot]);
                let images = || nodes().flat_map(|node| &node.facts.images).map(String::as_str);
                let meant = if images().any(|known| known == *image) {
                    None
                } else {
                    nearest(image, images().take(1000))
                };
                let hint = meant.map(|meant| format!(" (did you mean {meant}?)")).unwrap_or_default();
                format!("{}{hint}", Rejection::Image(image))
            }
            (Self::Node(rejection), _) => rejection.to_string(),
            (Self::Neighbours(conflict), _) => {
                conflict_text(board, *conflict, board.works[board.classes[class].works[0]].subject.project)
            }
            (Self::Devices { class, is_offered: false, .. }, _) => {
                format!("it offers no device of the class {class}; see `[devices]` in agent.toml")
            }
            (Self::Devices { class, needs, free, .. }, _) => {
                format!("not enough devices of the class {class} (needs {needs}; {free} is free)")
            }
            (Self::Room(shortage), node) => {
                let (what, [needs, free]) = (shortage.what, shortage.amounts());
                match node {
                    Some(node) => {
                        format!("not enough {what} (needs {needs}; most free is {free}, on {})", node.name)
                    }
                    None => format!("not enough {what} (needs {needs}; {free} is free)"),
                }
            }
        }
    }
}

/// A message tells a project of no node but those that it may use, and that which holds the work.
fn slots_of_project(board: &Board<'_>, class: usize) -> impl Iterator<Item = Slot> {
    let demand = board.classes[class].demand;
    let is_usable = move |slot: &Slot| {
        let node = &board.fleet.nodes[*slot];
        demand.project_nodes.is_none_or(|labels| unmatched(labels, &node.labels).is_none())
            || demand.pins.iter().any(|pin| pin.node == node.id)
    };
    (0..board.fleet.len()).filter(is_usable)
}

fn vm_with(selectors: &[Cow<'_, Selector>]) -> String {
    let mut texts: Vec<_> =
        selectors.iter().map(ToString::to_string).filter(|text| !text.is_empty()).collect();
    texts.dedup();
    if texts.is_empty() { "VM".to_owned() } else { format!("VM with {}", texts.join(",")) }
}

fn conflict_text(board: &Board<'_>, conflict: Conflict, reader: &ProjectName) -> String {
    let tally = match conflict {
        Conflict::Barred(tally)
        | Conflict::BarredInside(tally)
        | Conflict::NoTopology(tally)
        | Conflict::Alone(tally) => tally,
        Conflict::NoDomain(spread) => {
            return format!(
                "topologySpreadConstraints needs the node label {}",
                board.spreads[spread].constraint.topology_key
            );
        }
        Conflict::Skewed(spread) => {
            let Spread { constraint, selector, .. } = &board.spreads[spread];
            let (vm, key, most) =
                (vm_with(selector.as_slice()), &constraint.topology_key, constraint.max_skew);
            return format!(
                "topologySpreadConstraints: another {vm} in its {key} would pass the maxSkew of {most}"
            );
        }
    };
    let place = |key: &str| {
        if key == HOSTNAME_LABEL { "on the node".to_owned() } else { format!("in the same {key}") }
    };
    match (conflict, &board.tallies[tally].counted) {
        (Conflict::BarredInside(_), Counted::Port(port)) => {
            format!("same_host binds two VMs with host port {port}")
        }
        (_, Counted::Port(port)) => format!("host port {port} is taken by another VM"),
        (Conflict::BarredInside(_), Counted::Nat(other)) => {
            format!("NAT {other} overlaps another that it needs")
        }
        (_, Counted::Nat(other)) if other.project == reader => {
            format!("NAT {other} is there, and overlaps its own")
        }
        (_, Counted::Nat(other)) => {
            format!("{} is there, and overlaps its own NAT network", other.title_for(reader))
        }
        (Conflict::BarredInside(_), _) => "same_host binds VMs that vmAntiAffinity keeps apart".to_owned(),
        (_, Counted::Carrying { selector, key, .. }) => {
            format!(
                "the vmAntiAffinity of a VM {} keeps out any {}",
                place(key),
                vm_with(std::slice::from_ref(selector))
            )
        }
        (_, Counted::Matching { selectors: None, .. }) => {
            "vmAffinity has a term without `labelSelector`".to_owned()
        }
        (Conflict::NoTopology(_), Counted::Matching { key, .. }) => {
            format!("vmAffinity needs the node label {key}")
        }
        (Conflict::Alone(_), Counted::Matching { selectors: Some(selectors), key, .. }) => {
            format!("vmAffinity: no {} is {}", vm_with(selectors), place(key))
        }
        (_, Counted::Matching { selectors: Some(selectors), key, .. }) => {
            format!("vmAntiAffinity: a {} is {}", vm_with(selectors), place(key))
        }
    }
}

/// What the filters say of every node, for one work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub feasible: Arc<Vec<Name>>,
    pub rejected: Arc<BTreeMap<Name, String>>,
}

impl Verdict {
    fn new(board: &Board<'_>, class: usize) -> Self {
        let mut feasible = Vec::new();
        let mut rejected = Vec::new();
        for (slot, node) in board.fleet.nodes.iter().enumerate() {
            match Reason::of(board, class, slot) {
                Some(reason) => rejected.push((node.name.clone(), reason.text(board, class, None))),
                None => feasible.push(node.name.clone()),
            }
        }
        Self { feasible: Arc::new(feasible), rejected: Arc::new(rejected.into_iter().collect()) }
    }
}

/// One for each work, as of its turn. Equal works that follow each other share the verdict of the first, and on an
/// empty board each is judged on its own.
pub(crate) fn verdicts(board: &mut Board<'_>) -> Vec<Verdict> {
    let mut verdicts = vec![Verdict::default(); board.works.len()];
    if board.moves.is_empty() {
        for class in 0..board.classes.len() {
            let verdict = Verdict::new(board, class);
            for work in board.classes[class].works.iter() {
                verdicts[*work] = verdict.clone();
            }
        }
    }
    for run in board.clear().chunk_by(|a, b| a.class == b.class) {
        let verdict = Verdict::new(board, run[0].class);
        for made in run {
            verdicts[board.turn(made.class)] = verdict.clone();
            board.reserve(*made);
        }
    }
    verdicts
}

#[derive(Debug)]
pub struct Unplaced {
    pub(crate) work: usize,
    what: String,
    nodes: usize,
    /// Its project may use only some nodes.
    is_confined: bool,
    /// Each reason with its number of nodes. The commonest comes first.
    reasons: Vec<(usize, String)>,
    remedy: Option<&'static str>,
    /// Unless it is `Exhausted`, the search did not try every arrangement.
    pub(crate) end: End,
}

impl Unplaced {
    /// Blames a work that fits nowhere even on its own, or else the one that was `stuck` after the moves of `dead_end`.
    pub(crate) fn new(board: &mut Board<'_>, dead_end: &[Move], stuck: usize, end: End) -> Self {
        let fits_nowhere = |class: &usize| {
            let could_follow = |slot| {
                board.allows(Move { class: *class, slot }, true)
                    && filter::rejection(board.classes[*class].demand, &board.fleet.nodes[slot]).is_none()
            };
            !board.classes[*class].shortlist.ones().any(could_follow)
        };
        if let Some(class) = board.order.iter().copied().find(fits_nowhere) {
            return Self::of_class(board, class, End::Exhausted);
        }
        for made in dead_end.iter() {
            board.reserve(*made);
        }
        let mut unplaced = Self::of_class(board, stuck, end);
        if board.classes[stuck].left() == 0 {
            unplaced.reasons =
                vec![(unplaced.nodes, "vmAffinity: the VMs that it asks for cannot join it".to_owned())];
        }
        board.clear();
        unplaced
    }

    fn of_class(board: &Board<'_>, class: usize, end: End) -> Self {
        let slots: Vec<_> = slots_of_project(board, class).collect();
        let mut nodes = slots.len();
        // Each reason, with its count and its nearest miss.
        let mut groups: Vec<(Reason<'_>, usize, Slot)> = Vec::new();
        for (slot, reason) in slots.iter().filter_map(|slot| Some((*slot, Reason::of(board, class, *slot)?)))
        {
            let Some(group) = groups.iter_mut().find(|(known, ..)| known.is_like(&reason)) else {
                groups.push((reason, 1, slot));
                continue;
            };
            group.1 += 1;
            if matches!((&reason, &group.0), (Reason::Room(new), Reason::Room(old)) if new.free > old.free) {
                group.0 = reason;
                group.2 = slot;
            }
        }
        groups.sort_by_key(|(_, count, _)| Reverse(*count));
        let remedy = groups
            .iter()
            .find_map(|(reason, ..)| if let Reason::Room(room) = reason { room.remedy() } else { None });
        let others = groups.split_off(groups.len().min(SHOWN));
        let mut reasons: Vec<_> = groups
            .iter()
            .map(|(reason, count, slot)| (*count, reason.text(board, class, Some(*slot))))
            .collect();
        if !others.is_empty() {
            let count = others.iter().map(|(_, count, _)| count).sum();
            reasons.push((count, "other reasons, which `hostler plan -o json` lists".to_owned()));
        }

        let work = &board.works[board.turn(class)];
        let mut named = work.demand.annotations().filter_map(|rules| rules.node_name.as_ref());
        if let Some(name) =
            named.find(|name| board.fleet.named(name).is_none_or(|slot| !slots.contains(&slot)))
        {
            reasons = vec![(nodes, format!("nodeName asks for {name}, and there is no such node"))];
        }
        // The other nodes were never in question.
        if let Some(slot) = work.demand.departure.and_then(|departure| board.fleet.slot(departure.to?)) {
            let reason = Reason::of(board, class, slot).map(|reason| reason.text(board, class, None));
            nodes = 1;
            reasons = Vec::from_iter(reason.map(|reason| (1, reason)));
        }
        let mut what = work.subject.to_string();
        if work.is_group {
            what += " and what same_host binds to it";
        }
        if !board.moves.is_empty() {
            what += if work.demand.departure.is_some() {
                ", beside the rest that moves"
            } else {
                ", beside the rest of the request"
            };
        }
        let is_confined = board.classes[class].demand.project_nodes.is_some();
        Self { work: board.turn(class), what, nodes, is_confined, reasons, remedy, end }
    }
}

impl fmt::Display for Unplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 && self.is_confined {
            return write!(f, "no node for {} matches the nodeSelector of its project", self.what);
        }
        if self.nodes == 0 {
            return write!(f, "the cluster has no node for {}; add one with `hostler join`", self.what);
        }
        let noun = |count| if count == 1 { "node" } else { "nodes" };
        write!(f, "0 of {} {} fit {}", self.nodes, noun(self.nodes), self.what)?;
        let width = self.reasons.iter().map(|(count, _)| count.to_string().len()).max().unwrap_or(1);
        for (count, reason) in &self.reasons {
            write!(f, "\n  {count:>width$} {:<5}  {reason}", noun(*count))?;
        }
        if let Some(remedy) = self.remedy {
            write!(f, "\n  Hint: {remedy}.")?;
        }
        let remedy = "so an arrangement may exist; split the request, or name some VMs' nodes";
        match self.end {
            End::Stopped => write!(f, "\n  The search hit its bound of {BOUND} checks, {remedy}."),
            End::Paused => {
                write!(f, "\n  The search hit the bound that it shares with those just before it, {remedy}.")
            }
            End::Found | End::Exhausted => Ok(()),
        }
    }
}
