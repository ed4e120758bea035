//! Takes the record that came with each winning claim, and corrects what only the claim can tell: where the resource is,
//! and under which epoch.

use std::cmp::Reverse;

use hostler_model::assigned::{self, Assignment, Goal, Ownership, Verb};
use hostler_model::kinds::{Kind, Power};
use hostler_model::value::{Creation, Id};

use super::claims::{Claim, Verdicts};
use super::draft::Draft;
use super::format_1;
use super::reports::{Held, NodeReport, NodeReports};
use crate::kinds::{Body, VolumeState};
use crate::records::Resource;

pub fn pick(draft: &mut Draft<'_, '_>, reports: &NodeReports<'_>, verdicts: &Verdicts) {
    let cluster = draft.records.settings().id;
    let nothing = Assignment::empty(cluster, cluster, 0);
    let is_last =
        draft.records.nodes().all(|node| !node.is_awaited() || reports.by_node.contains_key(&node.id));
    for (&id, winner) in &verdicts.winners {
        let Some(claim) = winner else {
            lose(draft, id);
            continue;
        };
        let Some((held, speaker)) = &claim.held else { continue };
        let assignment = reports.by_node.get(speaker).map_or(&nothing, |report| report.assignment);
        match held {
            Held::Vm(vm) => pick_vm(draft, vm, claim, assignment, is_last),
            Held::Volume(volume) => pick_volume(draft, volume, claim, assignment),
        }
        draft.doubts.extend(claim.doubt.clone().map(|why| (id, why)));
    }

    let mut newest_first: Vec<_> = reports.by_node.values().collect();
    newest_first.sort_by_key(|report| Reverse(report.assignment.revision));
    for report in newest_first {
        resume_reverts(draft, report);
        if report.assignment.revision > report.known_to {
            pick_shared(draft, report.assignment);
        }
    }
}

/// The record that an assignment carries, if that is of the right resource.
fn carried(assignment: &Assignment, id: Id, kind: Kind, creation: Option<Creation>) -> Option<Resource> {
    let record: Resource = serde_json::from_str(assignment.records.get(&id)?.0.get()).ok()?;
    (record.id == id && record.kind() == kind && creation.is_none_or(|own| own == record.creation))
        .then_some(record)
}

/// The moves that are under way are recorded again afterwards.
fn as_claimed(record: Resource, claim: &Claim) -> Resource {
    Resource { node: claim.node, changed: claim.revision, in_flight: None, ..record }
}

/// A volume on a share may have been handed to a node that has not heard of it, so only its file can tell if it is gone.
fn lose(draft: &mut Draft<'_, '_>, id: Id) {
    if draft.resources.get(&id).is_none_or(|old| old.is_local()) {
        draft.resources.remove(&id);
        return;
    }
    let revision = draft.records.next_revision();
    draft.edit(id, |volume| {
        volume.changed = revision;
        if let Body::Volume(_, state) = &mut volume.body {
            state.may_be_gone = true;
            state.is_made = true;
        }
    });
}

fn pick_volume(draft: &mut Draft<'_, '_>, held: &assigned::Volume, claim: &Claim, assignment: &Assignment) {
    let record = carried(assignment, held.id, Kind::Volume, Some(held.creation));
    let mut volume = record.unwrap_or_else(|| format_1::volume(draft, held, assignment));
    let known = draft.records.resource(held.id).filter(|known| known.creation == held.creation);
    if let Body::Volume(_, state) = &mut volume.body {
        state.is_made |= held.made || known.is_some_and(Resource::is_made);
        state.is_unmakeable = false;
        state.copy = held.copy;
    }
    draft.keep(as_claimed(volume, claim));
}

/// `is_last` says that no node is awaited after these.
fn pick_vm(
    draft: &mut Draft<'_, '_>,
    held: &assigned::Vm,
    claim: &Claim,
    assignment: &Assignment,
    is_last: bool,
) {
    let records = draft.records;
    let record = carried(assignment, held.id, Kind::Vm, Some(held.creation));
    let is_down = record.as_ref().map_or(Some(held.goal), Resource::goal) != Some(Goal::Run);
    let (mut resource, nics) = match record {
        Some(vm) => {
            let nics =
                vm.spec().targets().filter_map(|id| carried(assignment, id, Kind::Nic, None)).collect();
            (vm, nics)
        }
        None => format_1::vm_and_nics(draft, held, assignment),
    };
    let known = records.resource(held.id).filter(|known| known.creation == held.creation);
    let stays_as_known = known.filter(|known| is_down && known.goal() != Some(Goal::Run));
    if let Body::Vm(vm, state) = &mut resource.body {
        // No node is sent a VM's annotations, so only the backup can have them.
        if let Some(known) = known.and_then(Resource::vm) {
            vm.annotations = known.annotations.clone();
        }
        // A restore takes up no drain and no eviction, so a VM that only one of those has stopped would start again.
        if state.relocation.halt.is_some() && stays_as_known.is_none() {
            vm.status = Power::Poweroff;
        }
        state.relocation.halt = stays_as_known.and_then(Resource::halt);
        // A move that has ended since the record was written has taken the doubted disks along.
        let has_same_disks =
            |known: &Resource| known.node == claim.node || held.ownership.since > known.ownership().epoch;
        state.is_doubted |= claim.doubt.is_some()
            || stays_as_known.is_some_and(|known| known.is_doubted_vm() && has_same_disks(known));
        // Another node may have claimed its disks with the epoch that the scheduler knows. A new epoch outranks that
        // claim, but would outrank an unheard node's too.
        let own = held.ownership.epoch;
        let epoch = match known.filter(|known| !own.is_zero() && known.ownership().epoch > own) {
            Some(known) if is_last || !records.may_be_on_unheard_node(known) => records.next_epochs().1,
            Some(known) if known.node == claim.node => known.ownership().epoch,
            _ => own,
        };
        state.ownership = Ownership { epoch, ..held.ownership };
    }
    for nic in nics {
        draft.nics.insert((held.id, nic.id), as_claimed(nic, claim));
    }
    draft.keep(as_claimed(resource, claim));
}

/// No VM has run on the volume since its node stored the revert, so going on can lose nothing. Half a revert would
/// leave disks that do not fit together.
fn resume_reverts(draft: &mut Draft<'_, '_>, report: &NodeReport<'_>) {
    for held in report
        .assignment
        .volumes
        .iter()
        .filter(|held| held.task.is_some_and(|task| task.verb == Verb::Revert))
    {
        draft.edit(held.id, |volume| {
            if (volume.node, volume.creation) == (Some(report.node), held.creation)
                && let Body::Volume(_, VolumeState { snapshots: Some(snapshots), .. }) = &mut volume.body
            {
                snapshots.task = snapshots.task.or(held.task);
            }
        });
    }
}

/// A volume on a share follows its VM, which may have run on since another node was told to revert it. So the revert
/// goes along only to a node that is at it too.
pub fn drop_overtaken_reverts(draft: &mut Draft<'_, '_>, reports: &NodeReports<'_>, verdicts: &Verdicts) {
    for (&id, claim) in verdicts.winners.iter().filter_map(|(id, winner)| Some((id, winner.as_ref()?))) {
        let Some(volume) = draft.resources.get(&id).filter(|volume| volume.node != claim.node) else {
            continue;
        };
        let Some(revert) = volume.task().filter(|task| task.verb == Verb::Revert) else { continue };
        let report = volume.node.and_then(|node| reports.by_node.get(&node));
        let mut held = report.into_iter().flat_map(|report| &report.assignment.volumes);
        if !held.any(|held| (held.id, held.task) == (id, Some(revert))) {
            draft.edit(id, |volume| {
                if let Body::Volume(_, VolumeState { snapshots: Some(snapshots), .. }) = &mut volume.body {
                    snapshots.task = None;
                }
            });
        }
    }
}

/// Takes the records of what several nodes hold: networks, shares and firewalls.
fn pick_shared(draft: &mut Draft<'_, '_>, assignment: &Assignment) {
    let is_newer = |draft: &Draft<'_, '_>, id| {
        draft.resources.get(&id).is_none_or(|known| known.changed < assignment.revision)
    };
    for held in &assignment.networks {
        if is_newer(draft, held.id) {
            let record = carried(assignment, held.id, Kind::Network, None);
            let network = record.unwrap_or_else(|| format_1::network(draft, held, assignment));
            keep_shared(draft, network, assignment.revision);
        }
    }
    for held in &assignment.filtering.firewalls {
        if let Some(firewall) =
            carried(assignment, held.id, Kind::Firewall, None).filter(|_| is_newer(draft, held.id))
        {
            keep_shared(draft, firewall, assignment.revision);
        }
    }
    for held in &assignment.shares {
        if is_newer(draft, held.id) {
            let record = carried(assignment, held.id, Kind::Share, None);
            let share = record.unwrap_or_else(|| format_1::share(draft, held, assignment));
            keep_shared(draft, share, assignment.revision);
        }
    }
}

/// No one node can tell whether the deletion of a network or a share has ended, or who has to make a share's folder.
/// Those stay as the scheduler knows them.
fn keep_shared(draft: &mut Draft<'_, '_>, record: Resource, revision: u64) {
    let known = draft.records.resource(record.id);
    let (node, deleting) = known.map_or((None, false), |known| (known.node, known.deleting));
    draft.keep(Resource { node, deleting, changed: revision, ..record });
}
