//! `start`, `stop` and `restart`, and a guest's own shutdown.

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome, PowerChange, Switch};
use hostler_model::assigned::{Boot, Goal};
use hostler_model::resource::{Kind, Power, Spec};
use hostler_model::value::Reference;

use super::delete::change;
use super::{Cluster, Halt, Resource};

impl Resource {
    /// Whether the VM is to stay off, now that its guest has shut itself down under `boot`.
    pub(super) fn heeds_shutdown(&self, boot: Boot) -> bool {
        self.goal() == Some(Goal::Run)
            && self.in_flight.is_none()
            && self.vm().is_some_and(|vm| !vm.is_kept_running)
            && self.hardware.as_ref().is_some_and(|hardware| hardware.boot == boot)
    }
}
impl Cluster {
    pub(super) fn power(
        &mut self,
        name: &Reference,
        PowerChange { action, force }: PowerChange,
    ) -> Result<Outcome, ApiError> {
        let vm = self.need(Kind::Vm, name)?.clone();
        let refusal = match (action, vm.halt) {
            _ if vm.deleting => Some("is being deleted"),
            (Switch::Stop, _) => None,
            _ if vm.is_doubted && !force => Some(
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
        self.edit(vm.id, |resource| {
            let (Spec::Vm(spec), Some(hardware)) = (&mut resource.spec, &mut resource.hardware) else {
                return;
            };
            resource.is_doubted &= action == Switch::Stop;
            spec.status = if action == Switch::Stop { Power::Poweroff } else { Power::Running };
            // A forced start cuts short a shutdown that is under way, and leaves a guest alone that is meant to run.
            let is_forced = force
                && (action != Switch::Start || vm.vm().is_some_and(|was| was.status == Power::Poweroff));
            hardware.boot.number += u64::from(is_forced || action == Switch::Restart);
            if is_forced {
                hardware.boot.forced = hardware.boot.number;
            }
        });
        let action = if self.resource(vm.id) == Some(&vm) { Action::Unchanged } else { Action::Updated };
        Ok(Outcome { changes: vec![change(&vm, action)], ..Outcome::default() })
    }
}
