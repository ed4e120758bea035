//! Chooses the parts of a VM's hardware that its request leaves open: once at its first placement, and again at an upgrade.

use std::sync::Arc;

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome};
use hostler_model::assigned::HardwareVersion;
use hostler_model::capability::Capability;
use hostler_model::kinds::{Firmware, Kind};
use hostler_model::problem::list;
use hostler_model::value::{ProjectName, Reference};

use crate::kinds::FirmwareHome;
use crate::outcome::change;
use crate::placing::{check_at_rest, default_cpu};
use crate::records::{Node, Records, Resource};

/// Gives a VM the hardware that a new one would get. Its guest sees that from its next start.
pub fn upgrade(records: &mut Records, project: &ProjectName, name: &Reference) -> Result<Outcome, ApiError> {
    let refused = |why: String| ApiError::new(ErrorCode::Refused, why);
    let vm = records.need(project, Kind::Vm, name)?.clone();
    check_at_rest(records, &vm).map_err(refused)?;
    let mut outcome = Outcome::default();
    // A VM that is not placed yet gets the newest hardware anyway.
    if vm.inheritance().is_some() {
        outcome.notes.push(format!("{vm} keeps the machine that it was adopted with"));
    } else if let Some((node, state)) = vm.node.and_then(|id| records.node(id)).zip(vm.vm_state()) {
        if !node.facts.capabilities.contains(Capability::Guests) {
            return Err(refused(format!(
                "{vm} is on {}, whose agent is too old; upgrade that first",
                node.name
            )));
        }
        let machine =
            state.machine.as_deref().and_then(|own| records.fleet().newer_machine(own)).map(str::to_owned);
        let cpu = default_cpu(records, &node.facts).filter(|cpu| !cpu.is_beyond(&node.facts.cpu));
        let keeps_firmware = node.facts.capabilities.contains(Capability::FirmwareState);
        records.edit_vm(vm.id, |spec, state| {
            if keeps_firmware
                && (spec.hardware.firmware, state.firmware_home) == (Firmware::Uefi, FirmwareHome::Node)
            {
                state.firmware_home = FirmwareHome::Moving;
            }
            let mut fields = Vec::new();
            if machine.is_some() {
                state.machine = machine;
                fields.push("machine");
            }
            if std::mem::replace(&mut state.version, HardwareVersion::SECOND) != HardwareVersion::SECOND {
                fields.push("hardware");
            }
            if cpu.is_some() && cpu != state.default_cpu {
                state.default_cpu = cpu;
                fields.extend(spec.hardware.cpu_model.is_none().then_some("cpu_model"));
            }
            if !fields.is_empty() {
                outcome.notes.push(format!("{vm} gets its new {} at its next start", list(&fields)));
            }
            state.await_restart(fields);
        });
    }
    let action = if records.resource(vm.id) == Some(&vm) { Action::Unchanged } else { Action::Updated };
    outcome.changes.push(change(&vm, action));
    Ok(outcome)
}

/// Says which VMs could never move to a node, since its processor is older than the CPU that they have been given.
pub fn cpu_warning(records: &Records, node: &Node) -> Option<String> {
    /// So many are named.
    const NAMED: usize = 5;
    let cpu = &node.facts.cpu;
    if cpu.models.is_empty() {
        return None;
    }
    let mut verdicts = foldhash::HashMap::default();
    let mut is_beyond = |vm: &&Resource| {
        let Some((spec, state)) = vm.vm().zip(vm.vm_state()) else { return false };
        match (&spec.hardware.cpu_model, &state.default_cpu) {
            (Some(model), _) => cpu.cannot_run(model),
            (None, Some(given)) => {
                *verdicts.entry(Arc::as_ptr(given)).or_insert_with(|| given.is_beyond(cpu))
            }
            (None, None) => false,
        }
    };
    let mut names: Vec<_> = records.of_kind(Kind::Vm).filter(&mut is_beyond).map(|vm| &vm.name).collect();
    names.sort_by_cached_key(|name| name.natural_order());
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    (!names.is_empty()).then(|| {
        format!(
            "this host cannot run the CPU model of these VMs, so they can neither migrate nor fail over to it: {}{more}. \
             Give each a `cpu_model` that it can run or, if it is of the same vendor, run `hostler upgrade vm`",
            list(names.iter().take(NAMED))
        )
    })
}
