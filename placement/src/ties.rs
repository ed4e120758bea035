//! Turns the rules that depend on other VMs into ties to [`Tally`]s, and counts the VMs that are already placed.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use hostler_model::placement::Selector;
use hostler_model::value::Id;

use crate::demand::{Demand, Guest, Work};
use crate::fleet::Fleet;
use crate::snapshot::{Resident, Snapshot};
use crate::tally::{Counted, Tally};

/// The most ties of one request. They can grow with the square of its VMs.
pub(crate) const MOST: usize = 1_000_000;

/// How one demand relates to the tallies, which it names by their numbers.
#[derive(Default)]
pub(crate) struct Ties {
    /// The tallies that count this demand. Each is listed once for each VM that it counts.
    pub marks: Vec<usize>,
    pub exclusions: Vec<Exclusion>,
    pub affinities: Vec<Affinity>,
    /// The tallies that it prefers or avoids, each with the weight of one neighbour.
    pub preferences: Vec<(usize, i32)>,
    /// Its spread constraints.
    pub bounds: Vec<crate::spread::Bound>,
    /// The spreads that count this demand. Each is listed once for each VM that it counts.
    pub spread_marks: Vec<usize>,
}

/// A required anti-affinity: the work cannot be in a domain that the tally covers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Exclusion {
    pub tally: usize,
    /// The work's own VMs exclude each other, so it fits in no domain.
    pub is_inner: bool,
}

/// One VM's required affinity: it must be in a domain that each of the tallies covers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Affinity {
    pub tallies: Vec<usize>,
    /// It matches its own terms, and so may be the first of its group.
    pub may_lead: bool,
    /// Another VM of the same work matches them.
    pub is_met_inside: bool,
}

impl Ties {
    pub fn is_drawn_to(&self, tally: usize) -> bool {
        self.affinities.iter().any(|affinity| !affinity.is_met_inside && affinity.tallies.contains(&tally))
    }
}

/// A demand's number, and that of one of its guests, ports or networks.
type Part = (usize, usize);

struct Builder<'a, S> {
    snapshot: &'a S,
    fleet: &'a Fleet,
    tallies: Vec<Tally<'a>>,
    numbers: HashMap<Counted<'a>, usize>,
    ties: Vec<Ties>,
    marks: Vec<(usize, Part)>,
    exclusions: Vec<(usize, Part)>,
}

/// Returns the tallies, and each demand's ties.
pub(crate) fn build<'a>(
    fleet: &'a Fleet,
    snapshot: &'a impl Snapshot,
    works: &[Work<'a>],
    demands: &[&'a Demand<'a>],
) -> Option<(Vec<Tally<'a>>, Vec<Ties>)> {
    let mut builder = Builder {
        snapshot,
        fleet,
        tallies: Vec::new(),
        numbers: HashMap::default(),
        ties: demands.iter().map(|_| Ties::default()).collect(),
        marks: Vec::new(),
        exclusions: Vec::new(),
    };
    // A VM that is checked again where it stands is not its own neighbour.
    let revisited: HashSet<_> = works.iter().flat_map(|work| &work.placed).copied().collect();
    builder.ports(demands, &revisited);
    builder.subnets(demands);

    let rechecked: HashSet<_> = works.iter().flat_map(|work| &work.rechecked).copied().collect();
    let guests = demands.iter().enumerate().flat_map(|(number, demand)| {
        demand.guests.iter().enumerate().map(move |(member, guest)| ((number, member), *guest))
    });
    let guests: Vec<_> = guests.collect();
    for (part, guest) in guests.iter() {
        builder.own_terms(*part, *guest, &demands[part.0].guests);
    }
    builder.residents_terms(&guests, &rechecked);
    builder.match_up(&guests, &rechecked)?;
    Some(builder.finish())
}

impl<'a, S: Snapshot> Builder<'a, S> {
    /// Returns the tally's number, and whether it has just been made.
    fn tally(&mut self, counted: Counted<'a>) -> (usize, bool) {
        if let Some(number) = self.numbers.get(&counted) {
            return (*number, false);
        }
        self.numbers.insert(counted.clone(), self.tallies.len());
        self.tallies.push(Tally::new(counted, self.fleet));
        (self.tallies.len() - 1, true)
    }

    /// Counts a VM in a tally, on each node that it is a neighbour on.
    fn count(&mut self, tally: usize, vm: &Resident<'_>, left_out: &HashSet<Id>) {
        if left_out.contains(&vm.id) {
            return;
        }
        for slot in [vm.node].into_iter().chain(vm.destination).filter_map(|node| self.fleet.slot(node)) {
            self.tallies[tally].count(slot, true);
        }
    }

    fn ports(&mut self, demands: &[&'a Demand<'a>], revisited: &HashSet<Id>) {
        for (number, demand) in demands.iter().enumerate() {
            for (member, port) in demand.ports.iter().enumerate() {
                let (tally, is_new) = self.tally(Counted::Port(*port));
                self.marks.push((tally, (number, member)));
                self.exclusions.push((tally, (number, member)));
                for vm in self.snapshot.vms_with_port(*port).take_while(|_| is_new) {
                    self.count(tally, &vm, revisited);
                }
            }
        }
    }

    /// A node is the gateway of each NAT network on it, and cannot route one subnet to two of them.
    fn subnets(&mut self, demands: &[&'a Demand<'a>]) {
        let links = || {
            demands.iter().enumerate().flat_map(|(number, demand)| {
                demand.links.iter().enumerate().map(move |(member, link)| ((number, member), link.network))
            })
        };
        for (part, network) in links() {
            for other in self.snapshot.overlapping_nat_networks(network.id) {
                let (tally, is_new) = self.tally(Counted::Nat(other));
                self.exclusions.push((tally, part));
                let nodes = self.snapshot.nodes_on_network(other.id).take_while(|_| is_new);
                nodes
                    .filter_map(|node| self.fleet.slot(node))
                    .for_each(|slot| self.tallies[tally].count(slot, true));
            }
        }
        for (part, network) in links() {
            self.marks.extend(self.numbers.get(&Counted::Nat(network)).map(|tally| (*tally, part)));
        }
    }

    /// A term with a weight is a preference, and one without a weight bars the node.
    fn heed(&mut self, tally: usize, part: Part, weight: Option<i32>) {
        match weight {
            Some(weight) => self.ties[part.0].preferences.push((tally, weight)),
            None => self.exclusions.push((tally, part)),
        }
    }

    fn own_terms(&mut self, part: Part, guest: Guest<'a>, group_members: &[Guest<'a>]) {
        let project = guest.rules.project;
        for (term, weight) in guest.rules.affinities().flat_map(|affinity| affinity.mutual_terms()) {
            let (Some(selector), key) = (term.selector(guest.labels), term.topology_key.as_str()) else {
                continue;
            };
            let (matching, _) =
                self.tally(Counted::Matching { project, selectors: Some(vec![selector.clone()]), key });
            self.heed(matching, part, weight);
            let (carrying, _) = self.tally(Counted::Carrying { project, selector, key, weight });
            self.marks.push((carrying, part));
        }

        let terms = |guest: Guest<'a>| guest.rules.affinities().flat_map(|affinity| &affinity.near.required);
        let selectors_of = |guest: Guest<'a>| {
            terms(guest).map(|term| term.selector(guest.labels)).collect::<Option<Vec<_>>>()
        };
        if terms(guest).next().is_none() {
            return;
        }
        let selectors = selectors_of(guest);
        let may_lead = matches_all(selectors.as_deref(), &guest);
        // The members of an affinity group do not count for each other here, or the group could begin again anywhere.
        let is_of_its_group = |group_member: &Guest<'a>| {
            let theirs = selectors_of(*group_member).filter(|theirs| may_lead && !theirs.is_empty());
            matches_all(theirs.as_deref(), group_member) && matches_all(theirs.as_deref(), &guest)
        };
        let vouches = |(member, group_member): (usize, &Guest<'a>)| {
            member != part.1
                && matches_all(selectors.as_deref(), group_member)
                && !is_of_its_group(group_member)
        };
        let is_met_inside = group_members.iter().enumerate().any(vouches);
        let counted = terms(guest).map(|term| Counted::Matching {
            project,
            selectors: selectors.clone(),
            key: &term.topology_key,
        });
        let tallies = counted.map(|counted| self.tally(counted).0).collect();
        self.ties[part.0].affinities.push(Affinity { tallies, may_lead, is_met_inside });
    }

    /// Counts the placed VMs whose terms may be about the guests.
    fn residents_terms(&mut self, guests: &[(Part, Guest<'a>)], rechecked: &HashSet<Id>) {
        let label_sets: Vec<_> = guests.iter().map(|(_, guest)| guest.labels).collect();
        for vm in self.snapshot.vms_with_terms_on(&label_sets).filter(|vm| !rechecked.contains(&vm.id)) {
            for (term, weight) in vm.rules.affinities().flat_map(|affinity| affinity.mutual_terms()) {
                let Some(selector) = term.selector(vm.labels) else { continue };
                let (tally, _) = self.tally(Counted::Carrying {
                    project: vm.rules.project,
                    selector,
                    key: &term.topology_key,
                    weight,
                });
                self.count(tally, &vm, rechecked);
            }
        }
    }

    /// Applies each tally's selectors to the guests, and to the placed VMs that it counts by their labels.
    fn match_up(&mut self, guests: &[(Part, Guest<'a>)], rechecked: &HashSet<Id>) -> Option<()> {
        let mut matched = 0;
        let mut by_label: HashMap<(&str, &str), Vec<usize>> = HashMap::default();
        for (index, (_, guest)) in guests.iter().enumerate().take_while(|_| !self.tallies.is_empty()) {
            guest
                .labels
                .iter()
                .for_each(|(key, value)| by_label.entry((key, value)).or_default().push(index));
        }
        for (counted, tally) in std::mem::take(&mut self.numbers) {
            let (project, selectors) = match &counted {
                Counted::Matching { project, selectors: Some(selectors), .. } => {
                    (*project, selectors.as_slice())
                }
                Counted::Carrying { project, selector, .. } => (*project, std::slice::from_ref(selector)),
                _ => continue,
            };
            let anchors =
                selectors.iter().map(|selector| selector.anchors()).find(|anchors| !anchors.is_empty());
            let suspects: Vec<_> = match &anchors {
                Some(anchors) => {
                    anchors.iter().filter_map(|label| by_label.get(label)).flatten().copied().collect()
                }
                None => (0..guests.len()).collect(),
            };
            for (part, _) in suspects
                .into_iter()
                .map(|index| guests[index])
                .filter(|(_, guest)| guest.rules.project == project && matches_all(Some(selectors), guest))
            {
                matched = Some(matched + 1).filter(|matched| *matched <= MOST)?;
                match counted {
                    Counted::Carrying { weight, .. } => self.heed(tally, part, weight),
                    _ => self.marks.push((tally, part)),
                }
            }
            if matches!(counted, Counted::Matching { .. }) {
                for vm in self.snapshot.vms_with_any_label(anchors.as_deref()) {
                    if vm.rules.project == project
                        && selectors.iter().all(|selector| selector.matches(vm.labels))
                    {
                        self.count(tally, &vm, rechecked);
                    }
                }
            }
        }
        Some(())
    }

    fn finish(mut self) -> (Vec<Tally<'a>>, Vec<Ties>) {
        // For a tally and a demand: the first and the last of its parts that the tally counts.
        let mut marked: HashMap<(usize, usize), (usize, usize)> = HashMap::default();
        for (tally, (number, member)) in self.marks {
            self.ties[number].marks.push(tally);
            let (first, last) = marked.entry((tally, number)).or_insert((member, member));
            *first = member.min(*first);
            *last = member.max(*last);
        }
        for (tally, (number, member)) in self.exclusions {
            let is_inner = marked.get(&(tally, number)).is_some_and(|parts| *parts != (member, member));
            self.ties[number].exclusions.push(Exclusion { tally, is_inner });
        }
        for ties in &mut self.ties {
            ties.exclusions.sort();
            ties.exclusions.dedup();
            ties.affinities.sort();
            ties.affinities.dedup();
        }
        (self.tallies, self.ties)
    }
}

fn matches_all(selectors: Option<&[Cow<'_, Selector>]>, guest: &Guest<'_>) -> bool {
    selectors.is_some_and(|selectors| selectors.iter().all(|selector| selector.matches(guest.labels)))
}
