//! What a node's report changes in the store. Everything else in it is kept in memory only.

use std::sync::Arc;

use hostler_api::wire::{Report, State, Status};
use hostler_model::assigned::{Goal, Pause};
use hostler_model::capability::Capability;
use hostler_model::kinds::{Firmware, Image, Kind, Power};
use hostler_model::node::Condition;
use hostler_model::value::Id;

use super::adopt::follow_adoptions;
use super::delete::{release, remove_resource};
use super::leave::adopt;
use super::snapshots::end_task;
use super::trash::{follow_trash, put_in_trash};
use crate::assignment::uses_share;
use crate::clock::Timestamp;
use crate::kinds::{AdoptionStage, Body, FirmwareHome};
use crate::moves::{follow_disk_moves, follow_moves};
use crate::records::{Node, Records, Resource};

pub fn observe(records: &mut Records, node: Id, report: &Report, now: Timestamp) {
    if records.node(node).is_none_or(Node::is_awaited) {
        return;
    }
    update_node(records, node, report);
    follow_moves(records, node, report);
    for share in follow_disk_moves(records, node, report) {
        release(records, share);
    }
    follow_adoptions(records, node, report);
    for (volume, end) in &report.tasks {
        end_task(records, node, *volume, end);
    }

    for share in follow_trash(records, node, report, now) {
        release(records, share);
    }

    let mut gone = Vec::new();
    for (&id, status) in &report.statuses {
        let Some(resource) =
            records.resource(id).filter(|resource| is_about(records, resource, node, report, status))
        else {
            continue;
        };
        let is_current = report.revision >= resource.changed;
        let may_go = resource.deleting || (resource.may_be_gone() && is_current);
        // A node that has not heard of a later `delete --now` has yet to erase the file.
        let is_trashed = status.state == State::Trashed
            && resource.volume_state().is_some_and(|state| state.goes_to_trash);
        if (is_trashed || (status.state == State::Gone && may_go))
            && resource.node == Some(node)
            && resource.in_flight.is_none()
        {
            gone.push((resource.kind(), id, is_trashed));
            continue;
        }
        match resource.kind() {
            Kind::Vm => {
                observe_vm(records, id, status, is_current);
                confirm_owner(records, id, report);
            }
            Kind::Volume => observe_volume(records, id, status.state, is_current),
            Kind::Share => observe_share(records, id, status.state, node),
            Kind::Nic
            | Kind::Network
            | Kind::Repository
            | Kind::BackupPolicy
            | Kind::Firewall
            | Kind::Project => {}
        }
    }
    // What uses a resource is removed before it. A volume whose VM is not gone yet stays, and the node will report it
    // again.
    gone.sort();
    for (_, id, is_trashed) in gone.into_iter().rev() {
        if records.is_used(id) {
            continue;
        }
        if let Some(volume) = records.resource(id).filter(|_| is_trashed).cloned() {
            put_in_trash(records, &volume, node, now);
        }
        remove_resource(records, id);
    }
}

fn update_node(records: &mut Records, id: Id, report: &Report) {
    let Some(node) = records.node(id) else { return };
    let condition = if report.revision > records.revision() {
        let why = "it holds a newer assignment than the scheduler's store, which must have been put back; use `hostler restore` for that";
        Condition::NotReady(why.to_owned())
    } else {
        report.problem.clone().map_or(Condition::Ready, Condition::NotReady)
    };
    let gained: Vec<_> = report.facts.shares.difference(&node.facts.shares).copied().collect();
    let gains_firmware =
        (report.facts.capabilities - node.facts.capabilities).contains(Capability::FirmwareState);

    if (&*node.facts, &node.condition) != (&report.facts, &condition) {
        records.put(Node { facts: Arc::new(report.facts.clone()), condition, ..node.clone() });
    }
    if gains_firmware && all_keep_firmware(records) {
        move_all_firmware(records);
    }
    for share in gained {
        adopt(records, share);
    }
}

/// Whether a status is about the resource as it is recorded, and not about an earlier one with its id.
fn is_about(records: &Records, resource: &Resource, node: Id, report: &Report, status: &Status) -> bool {
    match resource.kind() {
        Kind::Vm | Kind::Volume => resource.node == Some(node) && status.creation == Some(resource.creation),
        // A share has no creation on a node, so the report must be of the share as it is now.
        Kind::Share => {
            report.revision >= resource.changed
                && records.node(node).is_some_and(|node| uses_share(records, node, resource))
        }
        Kind::Nic
        | Kind::Network
        | Kind::Repository
        | Kind::BackupPolicy
        | Kind::Firewall
        | Kind::Project => false,
    }
}

fn observe_vm(records: &mut Records, id: Id, status: &Status, is_current: bool) {
    let Some(resource) = records.resource(id) else { return };
    let Body::Vm(vm, state) = &resource.body else { return };
    // A shutdown from before the last start or restart counts no more.
    let has_shut_itself_down = status.state == State::Stopped
        && status.shut_down == Some(state.boot)
        && resource.goal() == Some(Goal::Run)
        && resource.in_flight.is_none();
    let has_all_disks = matches!(status.state, State::Running | State::Stopped)
        && is_current
        && status.lag.is_none_or(|lag| !lag.disks);
    let home =
        firmware_home(records, resource, status, is_current).filter(|home| *home != state.firmware_home);
    let is_restarted = resource.adoption() == Some(&AdoptionStage::Unrestarted)
        && matches!(status.state, State::Running | State::Stopped)
        && is_current
        && status.lag.is_none_or(|lag| !lag.is_adopted);
    let has_shrunk = state.held.is_some()
        && matches!(status.state, State::Running | State::Stopped)
        && is_current
        && status.lag.is_none_or(|lag| lag.generation >= state.generation && !lag.vcpus && !lag.memory);
    let is_resumed = state.pause == Some(Pause::Lift) && status.state == State::Running && is_current;
    if has_shut_itself_down && !vm.is_kept_running {
        records.edit_vm(id, |vm, _| vm.status = Power::Poweroff);
    } else if has_all_disks && state.locked.is_some() {
        records.edit_vm(id, |_, state| state.locked = None);
    }
    if has_shrunk {
        records.edit_vm(id, |_, state| state.held = None);
    }
    if is_resumed {
        records.edit_vm(id, |_, state| state.pause = None);
    }
    if is_restarted {
        records.edit_vm(id, |_, state| state.adoption = None);
    }
    if let Some(home) = home {
        records.edit_vm(id, |_, state| state.firmware_home = home);
    }
}

/// A guest that runs, on a node that can see its disks, has their locks. So no other node has taken it over.
fn confirm_owner(records: &mut Records, id: Id, report: &Report) {
    let Some(vm) = records.resource(id).filter(|vm| records.may_be_on_unheard_node(vm)) else { return };
    let has_state = |id: Id, state: State| report.statuses.get(&id).is_some_and(|own| own.state == state);
    if report.revision >= vm.changed
        && has_state(id, State::Running)
        && records.volumes_of(vm).all(|volume| has_state(volume.id, State::Ready))
    {
        let incarnation = records.incarnation();
        records.edit_vm(id, |_, state| state.confirmed_in = incarnation);
    }
}

/// A UEFI guest's variables leave its node's own disk once every node can keep them beside a volume. Any sooner, the VM
/// could not move to the other nodes.
fn firmware_home(
    records: &Records,
    resource: &Resource,
    status: &Status,
    is_current: bool,
) -> Option<FirmwareHome> {
    resource.vm().filter(|vm| vm.hardware.firmware == Firmware::Uefi && resource.in_flight.is_none())?;
    let has_moved = is_current && status.guest.as_ref().is_some_and(|guest| guest.is_firmware_on_volume);
    match resource.vm_state()?.firmware_home {
        FirmwareHome::Node => all_keep_firmware(records).then_some(FirmwareHome::Moving),
        FirmwareHome::Moving => has_moved.then_some(FirmwareHome::Volume),
        FirmwareHome::Volume => None,
    }
}

fn all_keep_firmware(records: &Records) -> bool {
    records.nodes().all(|node| node.facts.capabilities.contains(Capability::FirmwareState))
}

/// Other nodes do not report again just because the last one has been upgraded.
fn move_all_firmware(records: &mut Records) {
    let has_unmoved = |vm: &&Resource| {
        let Body::Vm(spec, state) = &vm.body else { return false };
        (spec.hardware.firmware, state.firmware_home) == (Firmware::Uefi, FirmwareHome::Node)
            && vm.node.is_some()
            && vm.in_flight.is_none()
    };
    for id in Vec::from_iter(records.of_kind(Kind::Vm).filter(has_unmoved).map(|vm| vm.id)) {
        records.edit_vm(id, |_, state| state.firmware_home = FirmwareHome::Moving);
    }
}

fn observe_volume(records: &mut Records, id: Id, reported: State, is_current: bool) {
    let Some(state) = records.resource(id).and_then(Resource::volume_state) else { return };
    if reported == State::Ready && state.may_be_gone && is_current {
        records.edit_volume(id, |state| state.may_be_gone = false);
    } else if !state.is_made {
        records.edit(id, |resource| {
            let Body::Volume(volume, state) = &mut resource.body else { return };
            state.is_made = reported == State::Ready;
            state.is_unmakeable = reported == State::Failed && is_current;
            // An older agent cannot read such an image, and the volume may move to one.
            volume.image.take_if(|image| state.is_made && matches!(image, Image::Backup(_)));
        });
    }
}

/// The first node to find a new share blank is chosen to make Hostler's folder there.
fn observe_share(records: &mut Records, id: Id, reported: State, node: Id) {
    if records.resource(id).is_none_or(Resource::is_made) {
        return;
    }
    records.edit(id, |resource| match (&mut resource.body, reported) {
        (Body::Share(_, state), State::Ready) => state.is_made = true,
        (_, State::Blank) => resource.node = resource.node.or(Some(node)),
        _ => {}
    });
}

pub fn mark_silent(records: &mut Records, id: Id) {
    if let Some(node) = records.node(id) {
        records.put(Node { condition: Condition::Unreachable, ..node.clone() });
    }
    let unmade = records
        .on_node(id)
        .filter(|resource| resource.kind() == Kind::Share && !resource.is_made() && !resource.deleting);
    for share in unmade.map(|share| share.id).collect::<Vec<_>>() {
        records.edit(share, |share| share.node = None);
    }
}
