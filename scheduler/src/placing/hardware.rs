//! The hardware that a VM is given when it is first placed, and keeps from then on.

use std::sync::Arc;

use hostler_model::assigned::HardwareVersion;
use hostler_model::capability::Capability;
use hostler_model::cpu::DefaultCpu;
use hostler_model::kinds::Firmware;
use hostler_model::node::Facts;
use hostler_model::value::Id;

use crate::kinds::{Body, FirmwareHome};
use crate::records::Records;

/// The CPU of a new VM on this node, unless the VM names one.
pub fn default_cpu(records: &Records, node: &Facts) -> Option<Arc<DefaultCpu>> {
    match &records.settings().default_cpu_model {
        Some(model) => Some(Arc::new(DefaultCpu::plain(model))),
        None => records.fleet().common_cpu(node),
    }
}

/// Puts a resource on a node. A VM that has never been on one gets the newest hardware that this node's agent knows.
pub(super) fn put_on_node(records: &mut Records, id: Id, node: Id) {
    let Some(facts) = records.node(node).map(|node| node.facts.clone()) else { return };
    let unplaced = records.resource(id).filter(|own| own.node.is_none()).and_then(|own| own.vm_state());
    let has_layout = unplaced.is_some_and(|state| state.layout.is_some());
    let is_new = has_layout || unplaced.is_some_and(|state| state.machine.is_none());
    let is_modern = is_new && !has_layout && facts.capabilities.contains(Capability::Guests);
    let cpu = if is_modern { default_cpu(records, &facts) } else { None };
    records.edit(id, |resource| {
        resource.node = Some(node);
        let Body::Vm(vm, state) = &mut resource.body else { return };
        state.machine = state.machine.take().or_else(|| facts.machine.clone());
        if is_modern {
            state.version = HardwareVersion::SECOND;
            state.default_cpu = cpu;
        }
        if is_new
            && vm.hardware.firmware == Firmware::Uefi
            && facts.capabilities.contains(Capability::FirmwareState)
        {
            state.firmware_home = FirmwareHome::Volume;
        }
    });
}
