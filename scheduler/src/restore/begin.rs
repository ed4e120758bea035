//! The beginning and the end of a restore.

use hostler_api::wire::Difference;
use hostler_model::assigned::Verb;
use hostler_model::kinds::Kind;
use hostler_model::node::Condition;
use hostler_model::value::Effect;

use super::differences::{difference, list_differences};
use crate::clock::Timestamp;
use crate::kinds::{Body, VolumeState};
use crate::records::{Key, Node, Records, Resource, Restore, User};

pub fn awaited() -> Condition {
    Condition::NotReady("the restore has not settled with it yet".to_owned())
}

/// Takes out of a backup's records whatever would act on the cluster as it was.
pub fn begin_restore(records: &mut Records, taken_at: Timestamp, now: Timestamp) {
    let revision = records.revision();
    let unconfirmed = records.restore().map(|earlier| earlier.unconfirmed.clone()).unwrap_or_default();
    let mut differences = Vec::new();
    await_nodes(records, &mut differences);
    suspend_users(records, &mut differences);
    revoke_tokens(records, &mut differences);
    drop_moves_and_reverts(records, &mut differences);
    forget_trash(records);
    forget_jobs(records);
    // The restored cluster has one store, and the members that it had are told to leave.
    records.remove(Key::ControlPlane);
    records.put(Restore {
        taken_at,
        restored_at: now,
        revision,
        is_settled: false,
        floor: None,
        unconfirmed,
        differences: Vec::new(),
        unlisted: 0,
    });
    list_differences(records, differences, now);
    records.raise_revision_to(records.next_revision());
}

/// A drain or a NoExecute taint of the backup may have ended since, and must not move anything.
fn await_nodes(records: &mut Records, differences: &mut Vec<Difference>) {
    for mut node in records.nodes().cloned().collect::<Vec<_>>() {
        let object = format!("node/{}", node.name);
        if node.drain.take().is_some() {
            differences.push(difference(
                &object,
                "changed",
                "its drain is not taken up again; it stays cordoned",
            ));
        }
        for taint in node.taints.iter_mut().filter(|taint| taint.effect == Effect::NoExecute) {
            let detail = format!("its taint {taint} is NoSchedule now, since it may have been removed");
            differences.push(difference(&object, "changed", detail));
            taint.effect = Effect::NoSchedule;
        }
        let known_to = node.known_to.or(Some(records.revision()));
        // Its disk may have moved to another host since.
        records.put(Node { condition: awaited(), known_to, host: None, ..node });
    }
}

fn suspend_users(records: &mut Records, differences: &mut Vec<Difference>) {
    for user in records.users().cloned().collect::<Vec<_>>() {
        let (role, name) = (user.role.as_str(), &user.name);
        let detail =
            format!("this {role} may have been revoked since; if not, run `hostler user confirm {name}`");
        differences.push(difference(format_args!("user/{name}"), "suspended", detail));
        for token in &user.tokens {
            differences.push(difference(
                format_args!("api-token/{}", token.id),
                "gone",
                "it may have been revoked",
            ));
        }
        if user.password_hash.is_some() {
            let detail = format!("its password may have been replaced; run `hostler user invite {name}`");
            differences.push(difference(format_args!("user/{name}"), "changed", detail));
        }
        let (tokens, sessions) = (Vec::new(), Vec::new());
        records.put(User {
            is_suspended: true,
            tokens,
            sessions,
            password_hash: None,
            invitation: None,
            ..user
        });
    }
}

fn revoke_tokens(records: &mut Records, differences: &mut Vec<Difference>) {
    for id in records.tokens().map(|token| token.id.clone()).collect::<Vec<_>>() {
        differences.push(difference(format_args!("token/{id}"), "gone", "it may have been used or revoked"));
        records.remove(Key::Token(id));
    }
}

/// Any of them may have been done or cancelled since.
fn forget_jobs(records: &mut Records) {
    for id in records.jobs().map(|job| job.id).collect::<Vec<_>>() {
        records.remove(Key::Job(id));
    }
}

/// A volume may have come back from the trash since. The nodes will say what it holds now.
fn forget_trash(records: &mut Records) {
    for creation in records.trash().map(|trashed| trashed.volume.creation).collect::<Vec<_>>() {
        records.remove(Key::Trash(creation));
    }
}

/// The nodes will say which of them are still under way.
fn drop_moves_and_reverts(records: &mut Records, differences: &mut Vec<Difference>) {
    for id in records.moves().map(|migration| migration.id).collect::<Vec<_>>() {
        records.remove(Key::Move(id));
    }
    let is_reverting = |own: &Resource| own.task().is_some_and(|task| task.verb == Verb::Revert);
    let busy = records.resources().values().filter(|own| own.in_flight.is_some() || is_reverting(own));
    for mut resource in busy.map(|own| Resource::clone(own)).collect::<Vec<_>>() {
        if is_reverting(&resource) {
            let detail = "its revert to a snapshot goes on only if its node is still at it";
            differences.push(difference(resource.full_path(), "changed", detail));
            if let Body::Volume(_, VolumeState { snapshots: Some(snapshots), .. }) = &mut resource.body {
                snapshots.task = None;
            }
        }
        records.put(Resource { in_flight: None, ..resource });
    }
}

/// A claim on a share may be of an epoch that no node remembers. But while a node is awaited, it may be that node's.
pub fn close_restore(records: &mut Records) {
    let Some(restore) = records.open_restore().filter(|_| !records.nodes().any(Node::is_awaited)).cloned()
    else {
        return;
    };
    let floor = records.next_epochs().0;
    let resting = records.of_kind(Kind::Vm).filter(|vm| vm.node.is_some() && vm.in_flight.is_none());
    for vm in resting.map(|vm| vm.id).collect::<Vec<_>>() {
        records.edit_vm(vm, |_, state| state.ownership.epoch = floor);
    }
    records.put(Restore { floor: Some(floor), ..restore });
}
