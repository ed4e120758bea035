//! Decides which node each VM and volume is on.
//!
//! A *claim* is one statement that a node has a resource. It comes from the node's own assignment, from a move that
//! either end remembers, or from the record. The claim with the latest move wins, and of equals the later revision.

use std::collections::BTreeMap;

use foldhash::HashMap;
use hostler_model::assigned::{self, Epoch, Ownership};
use hostler_model::kinds::Kind;
use hostler_model::value::{Creation, Id};

use super::reports::{Held, MoveEnds, NodeReport, NodeReports};
use crate::assignment::assigned_vm;
use crate::records::{Records, Resource, Restore, Stage};

pub const MAY_BE_PARTIAL: &str =
    "its source has it no more, and the copy that was on its way may not be whole";

/// A destination's right to a VM whose migration may have been called off. It ends the guest that has arrived, since the
/// source may have written to the disks after sending that memory.
pub fn starting_afresh(migration: Epoch) -> Ownership {
    Ownership::from(migration.next())
}

pub struct Claim {
    /// `None` for a record that is not placed.
    pub node: Option<Id>,
    creation: Creation,
    /// The epoch since which the node has owned it.
    since: Epoch,
    /// The revision as of which the claim was true.
    pub revision: u64,
    /// What is held, and the node whose assignment says so. It is `None` for the record's own claim.
    pub held: Option<(Held, Id)>,
    /// Why the disks may not be what they seem.
    pub doubt: Option<String>,
}

#[derive(Default)]
pub struct Verdicts {
    /// The winning claim on each resource, or `None` for one that is gone.
    pub winners: BTreeMap<Id, Option<Claim>>,
    /// Nodes that may run a VM which is not theirs.
    pub ousted: Vec<(Id, assigned::Vm)>,
    /// Moves whose subject goes back to the source's copies.
    pub returned: Vec<Id>,
}

impl Claim {
    /// `speaker` says that `node` had it as of `revision`.
    fn new(held: Held, node: Id, revision: u64, speaker: Id) -> Self {
        Self {
            node: Some(node),
            creation: held.creation(),
            since: held.since(),
            revision,
            held: Some((held, speaker)),
            doubt: None,
        }
    }
}

/// Whether a disk move lies between a volume's record and a claim on it. A destination is not told which local copy its
/// source has.
fn is_another_file(record: &Resource, claim: &Claim) -> bool {
    let (Some(spec), Some((Held::Volume(held), _))) = (record.volume(), &claim.held) else { return false };
    spec.location != held.location || (!held.location.is_local() && record.ownership().since != held.copy)
}

pub fn decide(records: &Records, restore: &Restore, reports: &NodeReports<'_>) -> Verdicts {
    let judge = Judge { records, restore, reports };
    let mut of_unheard_sources = judge.claims_of_unheard_sources();
    let mut claims = judge.claims_of_nodes();
    for id in of_unheard_sources.keys() {
        claims.entry(*id).or_default();
    }

    let mut verdicts = Verdicts::default();
    for (id, mut claims) in claims {
        judge.add_record_and_rank(id, &mut claims);
        claims.extend(
            of_unheard_sources
                .remove(&id)
                .filter(|source| judge.unheard_source_leads(id, source, claims.last())),
        );
        if let [.., second, best] = &claims[..]
            && judge.is_undone(id, best, second)
        {
            claims.pop();
        }
        let winner =
            claims.pop_if(|best| !judge.is_refuted(id, best) && !judge.was_deleted_before_backup(id, best));
        verdicts.ousted.extend(judge.losers(id, winner.as_ref(), claims));
        verdicts.winners.insert(id, winner);
    }
    judge.return_what_never_arrived(&mut verdicts);
    verdicts
}

struct Judge<'a> {
    records: &'a Records,
    restore: &'a Restore,
    reports: &'a NodeReports<'a>,
}

impl Judge<'_> {
    /// For a node that is still awaited, the revision up to which the records know what it holds.
    fn known_to(&self, node: Option<Id>) -> Option<u64> {
        self.records.node(node?)?.known_to
    }

    fn is_awaited(&self, node: Id) -> bool {
        self.known_to(Some(node)).is_some()
    }

    /// What the reporting nodes list, and what their moves have delivered. A resource that the records put on one of
    /// those nodes has an entry even if nobody claims it.
    fn claims_of_nodes(&self) -> BTreeMap<Id, Vec<Claim>> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for report @ &NodeReport { node, assignment, .. } in self.reports.by_node.values() {
            for held in Held::all(&assignment.vms, &assignment.volumes) {
                let (id, claim) = (held.id(), Claim::new(held, node, assignment.revision, node));
                let since = report.switched_copy(id).unwrap_or(claim.since);
                claims.entry(id).or_default().push(Claim { since, ..claim });
            }
            for recorded in
                self.records.on_node(node).filter(|own| matches!(own.kind(), Kind::Vm | Kind::Volume))
            {
                claims.entry(recorded.id).or_default();
            }
        }
        for ends in self.reports.moves.iter().filter(|ends| self.has_delivered(ends)) {
            for (id, claim) in Self::claims_of_destination(ends) {
                claims.entry(id).or_default().push(claim);
            }
        }
        claims
    }

    /// Whether a move has given its subject to the destination, and the records do not know that yet.
    fn has_delivered(&self, ends: &MoveEnds<'_>) -> bool {
        let has_arrived = ends.is_received
            || ends.is_committed()
            || (ends.source.is_none() && self.has_source_let_go(ends));
        let was_heard_earlier = !self.reports.by_node.contains_key(&ends.to) && !self.is_awaited(ends.to);
        let is_open = self.records.migration(&ends.migration.id).is_some_and(|known| known.stage.is_open());
        let is_recorded = was_heard_earlier && !ends.migration.is_failover && !is_open;
        ends.from != ends.to && !ends.is_discarded() && has_arrived && !is_recorded
    }

    /// Whether the source of a move is known to have none of what it was sending.
    fn has_source_let_go(&self, ends: &MoveEnds<'_>) -> bool {
        let (migration, moved) = (ends.migration, Held::in_move(ends.migration));
        if self.reports.by_node.contains_key(&ends.from) {
            return self.reports.has_let_go(ends.from, moved, migration.epoch, migration.is_failover);
        }
        let is_recorded_there =
            |part: Held| self.records.resource(part.id()).is_some_and(|own| own.node == Some(ends.from));
        !self.is_awaited(ends.from) && !moved.filter(Held::is_local).any(is_recorded_there)
    }

    fn claims_of_destination(ends: &MoveEnds<'_>) -> Vec<(Id, Claim)> {
        let epoch = ends.migration.epoch;
        let (migration, speaker) =
            ends.destination.map_or((ends.migration, ends.from), |migration| (migration, ends.to));
        let is_sure = ends.is_received || ends.is_committed();
        let has_copies = migration.volumes.iter().any(|volume| volume.location.is_local());
        let claim = |part: Held| {
            let mut claim = Claim::new(part.landed(epoch), ends.to, epoch.revision(), speaker);
            match &mut claim.held {
                _ if is_sure || migration.is_failover => {}
                _ if has_copies => claim.doubt = Some(MAY_BE_PARTIAL.to_owned()),
                Some((Held::Vm(vm), _)) => vm.ownership = starting_afresh(epoch),
                _ => {}
            }
            claim
        };
        Held::in_move(migration).map(|part| (part.id(), claim(part))).collect()
    }

    /// A destination tells what a source had at the move's epoch. That source corrects the rest when it is heard.
    fn claims_of_unheard_sources(&self) -> HashMap<Id, Claim> {
        let is_unheard = |node| !self.reports.by_node.contains_key(&node) && self.is_awaited(node);
        let mut claims = HashMap::default();
        // Oldest first, so that the newest move of a resource counts.
        for ends in
            self.reports.moves.iter().rev().filter(|ends| is_unheard(ends.from) && !ends.is_discarded())
        {
            let epoch = ends.migration.epoch;
            for mut part in Held::in_move(ends.migration).map(|part| part.landed(Epoch::default())) {
                // A destination is told that every volume is made, whether or not it is.
                if let Held::Volume(volume) = &mut part {
                    volume.made = false;
                }
                claims.insert(
                    part.id(),
                    Claim { since: epoch, ..Claim::new(part, ends.from, epoch.revision(), ends.to) },
                );
            }
        }
        claims
    }

    /// Sorts the claims, with the best last. A resource may have been deleted and made again under one id, so only
    /// claims on its latest creation can win. The record wins a tie.
    fn add_record_and_rank(&self, id: Id, claims: &mut Vec<Claim>) {
        claims.extend(self.records.resource(id).map(|record| self.claim_of_record(record)));
        let latest = claims.iter().max_by_key(|claim| claim.revision).map(|claim| claim.creation);
        claims.sort_by_key(|claim| {
            (Some(claim.creation) == latest, claim.node.is_some(), claim.since, claim.revision)
        });
    }

    fn claim_of_record(&self, record: &Resource) -> Claim {
        let revision = if self.restore.unconfirmed.contains(&record.id) {
            0
        } else {
            self.known_to(record.node).unwrap_or(record.changed.max(self.restore.revision))
        };
        Claim {
            node: record.node,
            creation: record.creation,
            since: record.ownership().since,
            revision,
            held: None,
            doubt: None,
        }
    }

    /// Whether what a destination says of an unheard source is newer than the best other claim.
    fn unheard_source_leads(&self, id: Id, source: &Claim, best: Option<&Claim>) -> bool {
        let record = self.records.resource(id);
        let is_on_a_share = record.is_some_and(|record| !record.is_local());
        best.is_none_or(|best| {
            let has_changed_pools = best.held.is_none()
                && best.revision < source.revision
                && record.is_some_and(|record| is_another_file(record, source));
            has_changed_pools || (!is_on_a_share && best.node != source.node && best.since < source.since)
        })
    }

    /// Whether the claim's node has reported as of a later time, and has no trace of the resource.
    fn is_refuted(&self, id: Id, claim: &Claim) -> bool {
        let Some(report) = claim.node.and_then(|node| self.reports.by_node.get(&node)) else { return false };
        let revision = report.assignment.revision;
        let is_later =
            (revision > report.known_to || claim.held.is_some()) && revision >= claim.since.revision();
        (is_later || report.holdings.is_disowned)
            && !self.reports.lists_as_own(report.node, id)
            && !self.reports.expects(report.node, id, claim.since)
    }

    /// Whether an earlier restore, of an older backup, has taken back the move that `best` rests on. The node of `best`
    /// then still waits for the resource to come from that of `second`.
    fn is_undone(&self, id: Id, best: &Claim, second: &Claim) -> bool {
        let is_on_its_way = |ends: &MoveEnds<'_>| {
            (Some(ends.from), Some(ends.to)) == (second.node, best.node)
                && !ends.is_discarded()
                && ends.destination.is_some_and(|end| Held::in_move(end).any(|part| part.id() == id))
        };
        self.is_refuted(id, best) && self.reports.moves.iter().any(is_on_its_way)
    }

    /// The backup is newer than the claim, and has no record of the resource.
    fn was_deleted_before_backup(&self, id: Id, claim: &Claim) -> bool {
        self.records.resource(id).is_none()
            && !self.restore.is_settled
            && Some(claim.revision) <= self.known_to(claim.node)
    }

    /// The nodes that may be running a VM which has turned out to be another node's, or gone.
    fn losers(&self, id: Id, winner: Option<&Claim>, lost: Vec<Claim>) -> Vec<(Id, assigned::Vm)> {
        let has_lost = |node: Id| winner.is_none_or(|winner| winner.node != Some(node));
        let mut losers = Vec::new();
        for claim in lost {
            if let Some((Held::Vm(vm), speaker)) = claim.held
                && claim.node == Some(speaker)
                && has_lost(speaker)
            {
                losers.push((speaker, *vm));
            }
        }
        // A node that was heard earlier has been given the VM since, on the strength of the record.
        if let Some(record) = self.records.resource(id)
            && let Some(holder) = record.node.filter(|node| !self.is_awaited(*node) && has_lost(*node))
        {
            losers.extend(assigned_vm(self.records, record).map(|vm| (holder, vm)));
        }
        losers
    }

    /// What was given to a node before that node was heard, and is not there, must not cost the source its copies.
    fn return_what_never_arrived(&self, verdicts: &mut Verdicts) {
        let doubt = "it was handed over to a node that has no trace of it, so this is the copy from before";
        let landed = self.records.moves().filter(|migration| migration.stage == Stage::Landed);
        for migration in landed.filter(|migration| self.reports.by_node.contains_key(&migration.to)) {
            let (from, revision) = (migration.from, migration.epoch.revision());
            let parts: Vec<_> =
                Held::all(migration.vm.as_slice(), &migration.volumes).filter(Held::is_local).collect();
            let is_lost = |part: &Held| matches!(verdicts.winners.get(&part.id()), Some(None));
            let has_moved_on = |part: &Held| {
                self.reports
                    .moves
                    .iter()
                    .any(|ends| ends.from == migration.to && ends.migration.subject() == part.id())
            };
            if self.records.node(from).is_none()
                || !parts.iter().all(is_lost)
                || parts.iter().any(has_moved_on)
            {
                continue;
            }
            for part in parts {
                let id = part.id();
                verdicts.winners.insert(
                    id,
                    Some(Claim { doubt: Some(doubt.to_owned()), ..Claim::new(part, from, revision, from) }),
                );
            }
            verdicts.returned.push(migration.id);
        }
    }
}
