//! Takes what some nodes hold into the records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::{Difference, Holdings};
use hostler_model::assigned::Assignment;
use hostler_model::value::Id;

use super::claims::{Verdicts, decide};
use super::differences::{difference, differences, list_differences};
use super::draft::Draft;
use super::mend::mend;
use super::pick::{drop_overtaken_reverts, pick};
use super::readmit::own_assignment;
use super::reports::{NodeReport, NodeReports};
use super::resume::{
    close_overtaken_moves, finish_abandoned_moves, mark_open_moves, oust, resume_move, stop_arrival,
};
use crate::clock::Timestamp;
use crate::context::Context;
use crate::moves::{is_split_from_group, moves_on_its_own, summon_group};
use crate::records::{INCARNATION, Key, Node, Record, Records, Resource, Restore, Trashed};

pub fn settle(records: &mut Records, heard: &BTreeMap<Id, Holdings>, context: &mut Context<'_>) {
    let Some(mut restore) = records.restore().cloned() else { return };
    let cluster = records.settings().id;
    let nothing = Assignment::empty(cluster, cluster, 0);
    let reports = NodeReports::new(heard.iter().filter_map(|(node, holdings)| {
        let assignment = own_assignment(records, *node, holdings).unwrap_or(&nothing);
        Some(NodeReport { node: *node, known_to: records.node(*node)?.known_to?, assignment, holdings })
    }));
    skip_past_revisions(records, &reports, &restore);
    let without_assignment = nodes_without_assignment(records, &reports);

    let before = records.resources().to_map();
    let partial = finish_abandoned_moves(records, &reports);
    let verdicts = decide(records, &restore, &reports);
    let mut draft = Draft::new(records, context);
    pick(&mut draft, &reports, &verdicts);
    mend(&mut draft);
    drop_overtaken_reverts(&mut draft, &reports, &verdicts);
    let Draft { resources, mut doubts, .. } = draft;
    let changed = replace_resources(records, &before, &resources, context.now);

    for node in reports.by_node.keys().filter_map(|node| records.node(*node)).cloned().collect::<Vec<_>>() {
        records.put(Node { known_to: None, ..node });
    }
    take_in_trash(records, &reports);
    doubts.extend(partial);
    doubts.extend(resume_moves(records, &reports, &verdicts));
    for id in &changed {
        if records
            .resource(*id)
            .is_some_and(|now| moves_on_its_own(records, now) && is_split_from_group(records, now))
        {
            summon_group(records, *id);
        }
    }

    for (id, winner) in &verdicts.winners {
        match winner {
            None => restore.unconfirmed.extend([*id]),
            Some(claim) if claim.held.is_some() => {
                restore.unconfirmed.remove(id);
            }
            Some(_) => {}
        }
    }
    restore.unconfirmed.retain(|id| records.resource(*id).is_some());
    records.put(Restore { is_settled: true, floor: None, ..restore });
    let found = [without_assignment, differences(records, &before, &changed, &doubts)].concat();
    list_differences(records, found, context.now);
}

/// A file that any record calls a volume's is not in the trash, whatever a node says.
fn take_in_trash(records: &mut Records, reports: &NodeReports<'_>) {
    for report in reports.by_node.values() {
        for held in &report.assignment.trash {
            let Ok(trashed) = serde_json::from_str::<Trashed>(held.record.0.get()) else { continue };
            let is_reachable =
                trashed.location().share().is_none_or(|share| records.resource(share).is_some());
            if is_reachable && records.trashed(trashed.volume.creation).is_none_or(|known| !known.is_erasing)
            {
                records.put(Trashed { node: report.node, ..trashed });
            }
        }
    }
    let live = records.resources().values().map(|resource| resource.creation);
    for creation in live.filter(|creation| records.trashed(*creation).is_some()).collect::<Vec<_>>() {
        records.remove(Key::Trash(creation));
    }
}

/// Nodes ignore an assignment that is older than the one that they hold.
fn skip_past_revisions(records: &mut Records, reports: &NodeReports<'_>, restore: &Restore) {
    // The bound keeps a node that lies from using up the numbers.
    let revisions = reports.by_node.values().map(|report| report.assignment.revision.min(u64::MAX >> 8));
    let (highest, own) = (revisions.max().unwrap_or(0), records.revision());
    if !restore.is_settled || highest / INCARNATION >= own / INCARNATION {
        // An earlier restore may have begun the same incarnation, and left no trace but a claim on a share. The clock
        // puts this one further in, within the first half.
        let offset = restore.restored_at.min(u32::MAX.into()) * (INCARNATION >> 33);
        records.raise_revision_to((highest.max(own) / INCARNATION + 1) * INCARNATION + offset);
    }
}

fn nodes_without_assignment(records: &Records, reports: &NodeReports<'_>) -> Vec<Difference> {
    let detail = "it has no stored assignment, so it is given what the backup has for it";
    let reports = reports.by_node.values();
    reports
        .filter(|report| report.assignment.revision == 0 && records.on_node(report.node).next().is_some())
        .map(|report| difference(format_args!("node/{}", records.node_name(report.node)), "doubted", detail))
        .collect()
}

/// Returns the ids of the resources that differ.
fn replace_resources(
    records: &mut Records,
    before: &HashMap<Id, Arc<Resource>>,
    after: &HashMap<Id, Arc<Resource>>,
    now: Timestamp,
) -> Vec<Id> {
    let ids: BTreeSet<_> = before.keys().chain(after.keys()).copied().collect();
    let changed: Vec<_> = ids.into_iter().filter(|id| before.get(id) != after.get(id)).collect();
    // All the old ones go first, so that no name and no address is held twice on the way.
    for id in &changed {
        records.remove(Key::Resource(*id));
    }
    for resource in changed.iter().filter_map(|id| after.get(id)) {
        records.ensure_request(&resource.owner, now);
        records.put(Record::Resource(resource.clone()));
    }
    for old in changed.iter().filter_map(|id| before.get(id)) {
        records.drop_request_if_empty(&old.owner);
    }
    changed
}

/// Returns the subjects whose disks a move leaves in doubt, each with the reason.
fn resume_moves(records: &mut Records, reports: &NodeReports<'_>, verdicts: &Verdicts) -> Vec<(Id, String)> {
    for migration in &verdicts.returned {
        records.remove(Key::Move(*migration));
    }
    close_overtaken_moves(records);
    mark_open_moves(records);
    let mut doubts = Vec::new();
    for ends in &reports.moves {
        if resume_move(records, ends) {
            let subject = ends.migration.subject();
            let to = records.node_name(ends.to);
            doubts.push((subject, format!("it was handed over to {to}, which has no trace of it")));
            records.edit_vm(subject, |_, state| state.is_doubted = true);
        }
        stop_arrival(records, ends);
    }
    for (node, vm) in &verdicts.ousted {
        oust(records, *node, vm, records.next_epochs().0);
    }
    doubts
}
