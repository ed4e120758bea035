//! `start`, `stop`, `restart`, `pause` and `resume`.

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome, PowerChange, Switch};
use hostler_model::assigned::{Goal, Pause};
use hostler_model::capability::Capability;
use hostler_model::kinds::{Kind, Power};
use hostler_model::value::{ProjectName, Reference};

use super::firewalls::check_enforceable;
use crate::kinds::Halt;
use crate::outcome::change;
use crate::records::{Records, Resource};

/// Why a guest cannot be paused or resumed just now. One that is frozen for a snapshot could not be thawed.
fn check_pause(records: &Records, vm: &Resource, pause: Pause) -> Result<(), &'static str> {
    let node = vm.node.and_then(|node| records.node(node)).filter(|_| vm.goal() == Some(Goal::Run));
    let is_busy =
        records.volumes_of(vm).any(|volume| volume.task().is_some() || volume.disk_move().is_some())
            || records.open_jobs_of(vm.id).any(|job| job.node.is_some());
    match node {
        None => Err("is not running"),
        Some(node) if !node.facts.capabilities.contains(Capability::Pause) => {
            Err("is on a node whose agent is too old for this; upgrade that first")
        }
        Some(_) if vm.in_flight.is_some() => Err("is on its way to another node; try again when it is there"),
        Some(_) if pause == Pause::Keep && is_busy => {
            Err("is busy with a snapshot, a backup or a disk move; try again when that is done")
        }
        Some(_) => Ok(()),
    }
}

pub fn power(
    records: &mut Records,
    project: &ProjectName,
    name: &Reference,
    PowerChange { action, force }: PowerChange,
) -> Result<Outcome, ApiError> {
    let vm = records.need(project, Kind::Vm, name)?.clone();
    let refusal = match (action, vm.halt()) {
        _ if vm.deleting => Some("is being deleted"),
        (Switch::Stop, _) => None,
        (Switch::Pause, _) => check_pause(records, &vm, Pause::Keep).err(),
        (Switch::Resume, _) => check_pause(records, &vm, Pause::Lift).err(),
        _ if vm.is_doubted_vm() && !force => Some(
            "may have disks that are out of date; see `hostler restore --status`, and add --force to start it all the same",
        ),
        (_, Some(Halt::Drain)) => Some("is kept down by its node's drain; uncordon that node"),
        (_, Some(Halt::Taint)) => {
            Some("has been evicted, and has nowhere to go; make room, or remove its node's taint")
        }
        (Switch::Restart, _) if vm.in_flight.is_some() => {
            Some("is on its way to another node; restart it when it is there")
        }
        _ => None,
    };
    if let Some(why) = refusal {
        return Err(ApiError::new(ErrorCode::Refused, format!("{vm} {why}")));
    }
    if matches!(action, Switch::Start | Switch::Restart) {
        check_enforceable(records, &vm).map_err(|why| ApiError::new(ErrorCode::Refused, why))?;
    }
    records.edit_vm(vm.id, |spec, state| {
        state.pause = match action {
            Switch::Pause => Some(Pause::Keep),
            Switch::Resume => Some(Pause::Lift),
            Switch::Start | Switch::Stop | Switch::Restart => state.pause.map(|_| Pause::Lift),
        };
        if matches!(action, Switch::Pause | Switch::Resume) {
            return;
        }
        // A forced start cuts short a shutdown that is under way, and leaves a guest alone that is meant to run.
        let is_forced = force && (action != Switch::Start || spec.status == Power::Poweroff);
        spec.status = if action == Switch::Stop { Power::Poweroff } else { Power::Running };
        state.is_doubted &= action == Switch::Stop;
        state.boot.number += u64::from(is_forced || action == Switch::Restart);
        if is_forced {
            state.boot.forced = state.boot.number;
        }
    });
    let action = if records.resource(vm.id) == Some(&vm) { Action::Unchanged } else { Action::Updated };
    Ok(Outcome { changes: vec![change(&vm, action)], ..Outcome::default() })
}
