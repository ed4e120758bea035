//! `start`, `stop` and `restart`.

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome, PowerChange, Switch};
use hostler_model::kinds::{Kind, Power};
use hostler_model::value::Reference;

use crate::kinds::Halt;
use crate::outcome::change;
use crate::records::Records;

pub fn power(
    records: &mut Records,
    name: &Reference,
    PowerChange { action, force }: PowerChange,
) -> Result<Outcome, ApiError> {
    let vm = records.need(Kind::Vm, name)?.clone();
    let refusal = match (action, vm.halt()) {
        _ if vm.deleting => Some("is being deleted"),
        (Switch::Stop, _) => None,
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
    records.edit_vm(vm.id, |spec, state| {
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
