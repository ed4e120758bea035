//! Which waiting requests a change of a record could help. A search is dear, so it runs only after one that could.

use hostler_model::kinds::Kind;
use hostler_model::node::Facts;
use hostler_model::placement::Annotations;

use crate::records::{Node, Record, Records, RequestId, Resource};

/// Which waiting requests are meant. Each variant includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Audience {
    #[default]
    Nobody,
    /// Requests with a VM that has to be near another or spread among others, or that uses what another request owns.
    NearOthers,
    /// Requests with a rule that looks at labels.
    SelectingByLabel,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Relevance {
    helps: Audience,
    /// Any request may now wait for another reason.
    alters_reasons: bool,
}

impl Relevance {
    pub const HELPS_ALL: Self = Self::helping(Audience::All);
    /// The relevance of a request that has just been placed.
    pub const PLACED: Self = Self::helping(Audience::NearOthers);

    const fn helping(helps: Audience) -> Self {
        Self { helps, alters_reasons: false }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            helps: self.helps.max(other.helps),
            alters_reasons: self.alters_reasons || other.alters_reasons,
        }
    }
}

/// A stopped VM keeps its place, so its power is nothing to placement.
fn is_alike_but_for_power(old: &Resource, new: &Resource) -> bool {
    match (old.vm(), new.vm()) {
        (Some(was), Some(is)) => was.equals_but_for_power(is),
        _ => old.spec() == new.spec(),
    }
}

fn offers_more(old: &Node, new: &Node) -> bool {
    let offer = |node: &Node| node.facts.capacity - node.facts.unreserved_use;
    let Facts { capacity, unreserved_use, foreign_guests, other_addresses, .. } = Facts::clone(&old.facts);
    let abilities =
        Facts { capacity, unreserved_use, foreign_guests, other_addresses, ..Facts::clone(&new.facts) };
    new.is_open()
        && (!old.is_open()
            || !offer(old).holds(offer(new))
            || abilities != *old.facts
            || old.taints.iter().any(|taint| !new.taints.contains(taint)))
}

pub fn relevance(records: &Records, old: Option<&Record>, new: Option<&Record>) -> Relevance {
    // A placed VM's anti-affinity can keep out any newcomer, by the labels of either or of their nodes.
    // A firewall keeps the VMs that it selects off the nodes that cannot enforce it.
    let by_labels = if records.has_affinity_terms() || records.of_kind(Kind::Firewall).next().is_some() {
        Audience::All
    } else {
        Audience::SelectingByLabel
    };
    let helps = match (old, new) {
        (Some(Record::Node(old)), Some(Record::Node(new))) if offers_more(old, new) => Audience::All,
        (Some(Record::Node(old)), Some(Record::Node(new))) => {
            let is_relabelled = old.labels != new.labels;
            let alters_reasons = (&old.condition, old.unschedulable, &old.taints, &old.facts)
                != (&new.condition, new.unschedulable, &new.taints, &new.facts);
            return Relevance {
                helps: if is_relabelled { by_labels } else { Audience::Nobody },
                alters_reasons,
            };
        }
        (Some(Record::Node(_)), None) | (None, Some(Record::Node(_))) => Audience::All,
        (_, Some(Record::Cluster(_) | Record::Restore(_))) => Audience::All,
        (Some(Record::Request(old)), Some(Record::Request(new)))
            if !new.annotations.has_same_rules(&old.annotations) =>
        {
            Audience::All
        }
        (Some(Record::Resource(old)), Some(Record::Resource(new))) => of_edit(old, new, by_labels),
        (Some(Record::Resource(old)), None) if old.node.is_some() || !old.is_local() => Audience::All,
        // It frees no room, but its request may now fit without it.
        (Some(Record::Resource(old)), None) if records.request(&old.owner).is_some() => Audience::All,
        (None, Some(Record::Resource(new))) if new.node.is_some() => Audience::NearOthers,
        _ => Audience::Nobody,
    };
    Relevance::helping(helps)
}

/// Whether a search that is under way could come out otherwise.
pub fn disturbs_search(records: &Records, old: Option<&Record>, new: Option<&Record>) -> bool {
    let comes_or_goes =
        old.is_none() != new.is_none() && old.or(new).is_some_and(|record| record.resource().is_some());
    comes_or_goes || relevance(records, old, new) != Relevance::default()
}

/// `None` if the change is nothing to the request, and `false` if it only alters why it waits.
pub fn could_help(records: &Records, relevance: Relevance, id: &RequestId) -> Option<bool> {
    let helps = match relevance.helps {
        Audience::Nobody => false,
        Audience::NearOthers => is_near_others(records, id),
        Audience::SelectingByLabel => is_near_others(records, id) || selects_by_label(records, id),
        Audience::All => true,
    };
    (helps || relevance.alters_reasons).then_some(helps)
}

fn annotations_of<'a>(records: &'a Records, id: &RequestId) -> impl Iterator<Item = &'a Annotations> {
    let own = records.owned_by(id).filter_map(Resource::vm).map(|vm| &vm.annotations);
    records.request(id).map(|request| &request.annotations).into_iter().chain(own)
}

fn is_near_others(records: &Records, id: &RequestId) -> bool {
    let mut affinities = annotations_of(records, id).filter_map(|annotations| annotations.affinity.as_ref());
    let mut volumes =
        records.all(records.owned_by(id).filter_map(Resource::vm).flat_map(|vm| vm.volumes.iter().copied()));
    affinities.any(|affinity| !affinity.near.required.is_empty())
        || annotations_of(records, id).any(|annotations| !annotations.spread.is_empty())
        || volumes.any(|volume| volume.owner != *id)
}

fn selects_by_label(records: &Records, id: &RequestId) -> bool {
    annotations_of(records, id)
        .any(|annotations| !annotations.node_selector.is_empty() || annotations.affinity.is_some())
        || !records.project(&id.project).node_selector.is_empty()
        || records.owned_by(id).filter_map(Resource::volume).any(|volume| !volume.location.is_local())
}

fn of_edit(old: &Resource, new: &Resource, by_labels: Audience) -> Audience {
    let is_alike = is_alike_but_for_power(old, new)
        && (old.in_flight, &old.owner, old.deleting) == (new.in_flight, &new.owner, new.deleting)
        // A volume on a share that has been made needs its image no more.
        && (old.is_made() == new.is_made() || new.is_local());
    match (old.node, new.node) {
        _ if !is_alike => Audience::All,
        (Some(_), _) if old.node != new.node => Audience::All,
        _ if old.labels != new.labels => by_labels,
        (None, Some(_)) => Audience::NearOthers,
        // A volume that was busy with a snapshot can be attached now.
        _ if old.task().is_some() && new.task().is_none() => Audience::NearOthers,
        _ => Audience::Nobody,
    }
}
