//! The end of a restore in place: the new files take the place of the old ones, or else they are erased.

use hostler_model::capability::Capabilities;
use hostler_model::kinds::project::Measure;
use hostler_model::kinds::{Hardware, Kind, Power, Spec};
use hostler_model::limits;
use hostler_model::node::Capacity;
use hostler_model::problem::list;
use hostler_model::value::{Id, Reference};

use crate::clock::Timestamp;
use crate::commands::put_in_trash;
use crate::kinds::Body;
use crate::records::{Job, JobWork, Machine, NewDisk, Records, Replacement, Resource, Trashed};

/// Has the job's node erase whatever it has made of the new files.
pub(super) fn discard_disks(records: &mut Records, job: &Job, now: Timestamp) {
    let (JobWork::Replace(replacement), Some(node)) = (&job.work, job.node) else { return };
    for disk in &replacement.disks {
        if records.node(node).is_some()
            && disk.volume.on_share().is_none_or(|share| records.resource(share).is_some())
        {
            let revision = records.next_revision();
            records.put(Trashed {
                volume: disk.volume.clone(),
                node,
                deleted_at: now,
                revision,
                is_erasing: true,
            });
        }
    }
}

/// Why a new disk cannot take its place, if something has changed since the restore began.
fn objection(records: &Records, vm: Id, disk: &NewDisk) -> Option<String> {
    let NewDisk { volume, replaces, .. } = disk;
    let Some(old) = records.resource(volume.id) else {
        let is_taken =
            records.find(volume.project(), Kind::Volume, &Reference::Name(volume.name.clone())).is_some();
        let is_homeless =
            volume.on_share().is_some_and(|share| records.resource(share).is_none_or(|share| share.deleting));
        return (is_taken || is_homeless)
            .then(|| format!("the name or the share of {volume} is not free any more"));
    };
    let why = match old.volume() {
        _ if Some(old.creation) != *replaces || old.deleting => "has been deleted or made anew",
        Some(spec) if spec.protect => "has been protected",
        _ if old.in_flight.is_some() || old.disk_move().is_some() => "has begun to move",
        _ if records.users_of(old.id).any(|user| user.id != vm) => "has been given to another VM",
        _ => return None,
    };
    Some(format!("{} {why} meanwhile", old.title_for(volume.project())))
}

/// Returns what to tell the user. It changes nothing if it fails.
pub(super) fn swap_disks(
    records: &mut Records,
    job: &Job,
    replacement: &Replacement,
    now: Timestamp,
) -> Result<String, String> {
    let Replacement { vm: id, backup, disks, machine } = replacement;
    let vm = records.resource(*id).filter(|vm| !vm.deleting && vm.in_flight.is_none() && vm.node == job.node);
    let (vm, node) = vm.cloned().zip(job.node).ok_or("the VM has moved or gone meanwhile")?;
    let mut spec = vm.vm().ok_or("it is no VM")?.clone();
    if let Some(why) = disks.iter().find_map(|disk| objection(records, *id, disk)) {
        return Err(format!("{why}, so nothing was changed"));
    }
    let restored: Vec<_> = disks.iter().map(|disk| disk.volume.id).collect();
    let mut notes = vec![format!("from backup {backup:.8}")];
    match machine {
        Some(Machine { power, is_kept_running, is_recreated: true, .. }) => {
            spec.status = *power;
            spec.is_kept_running = *is_kept_running;
        }
        Some(Machine { hardware, power, .. }) => {
            let later: Vec<_> = spec.volumes.iter().copied().filter(|own| !restored.contains(own)).collect();
            notes.extend(
                (!later.is_empty())
                    .then(|| format!("kept {} as it is", list(records.all(later.iter().copied())))),
            );
            spec.volumes = [restored, later].concat();
            spec.status = *power;
            // What is in its drives, and what it has been given of its node's devices, is no part of its past.
            let Hardware { vnc_password, cdroms, devices, .. } = spec.hardware.clone();
            let hardware = Hardware { vnc_password, cdroms, devices, ..hardware.clone() };
            match fits(records, &vm, &hardware) {
                true => spec.hardware = hardware,
                false => notes.push(
                    "kept the VM's hardware, since its node or its quota cannot give it what it had"
                        .to_owned(),
                ),
            }
        }
        None => spec
            .volumes
            .extend(restored.into_iter().filter(|new| !spec.volumes.contains(new)).collect::<Vec<_>>()),
    }
    if spec.volumes.len() > limits::VM_VOLUMES {
        return Err(format!(
            "the VM would be past the limit of {} volumes, so nothing was changed",
            limits::VM_VOLUMES
        ));
    }

    for disk in disks {
        take_place(records, disk, node, now);
    }
    let epoch = records.next_epochs().0;
    records.edit(*id, |vm| vm.body.update(Spec::Vm(Box::new(spec)), &mut vm.node));
    records.edit_vm(*id, |spec, state| {
        // The running guest has the old files open, so it is ended, and the VM starts on the new ones.
        state.boot.number += 1;
        state.ownership.epoch = epoch;
        state.is_doubted &= machine.is_none();
        // A backup has the firmware state of its first volume.
        state.former_first_volume.take_if(|_| machine.is_some());
        if machine.is_some() || spec.status == Power::Poweroff {
            state.boot.forced = state.boot.number;
        }
    });
    Ok(notes.join("; "))
}

fn fits(records: &Records, vm: &Resource, hardware: &Hardware) -> bool {
    let more =
        Capacity { cpus: hardware.vcpus.into(), memory: hardware.memory, ..Capacity::default() } - vm.needs();
    let (quota, charged) = (&records.project(vm.project()).quota.0, records.charged(vm.project()));
    let is_within_quota =
        [(Measure::Cpus, more.cpus), (Measure::Memory, more.memory.0)].iter().all(|(measure, more)| {
            *more == 0
                || quota.get(measure).is_none_or(|limit| charged.of(*measure).saturating_add(*more) <= *limit)
        });
    is_within_quota
        && vm.node.and_then(|id| records.node(id)).is_some_and(|node| {
            let (facts, free) = (&node.facts, node.facts.capacity - records.used(node));
            free.holds(more)
                && hardware.capabilities() - facts.capabilities == Capabilities::NONE
                && (facts.secure_boot || !hardware.secure_boot)
                && (facts.tpm || !hardware.tpm)
        })
}

fn take_place(records: &mut Records, disk: &NewDisk, node: Id, now: Timestamp) {
    let mut new = Resource { node: Some(node), changed: records.next_revision(), ..disk.volume.clone() };
    if let Body::Volume(_, state) = &mut new.body {
        state.is_made = true;
    }
    if let Some(old) = records.resource(new.id).cloned() {
        if let Some(holder) = old.node {
            put_in_trash(records, &old, holder, now);
        }
        new = Resource {
            name: old.name,
            labels: old.labels,
            owner: old.owner,
            created_at: old.created_at,
            ..new
        };
    }
    records.ensure_request(&new.owner, now);
    records.put(new);
}
