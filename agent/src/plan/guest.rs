//! What the node reports of a VM's guest, and what its other tasks need to know of one that runs.

use std::path::PathBuf;

use hostler_api::wire::GuestStatus;
use hostler_drivers::vm::Domain;
use hostler_model::assigned::Vm;
use hostler_model::value::{Creation, Id, MacAddr};

use super::Planner;

/// A VM that has a domain.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub vm: Id,
    pub folder: PathBuf,
    pub taps: Vec<String>,
    /// A firewall selects it.
    pub is_guarded: bool,
    /// `None` unless the guest's agent has its port open.
    pub agent: Option<GuestAgent>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuestAgent {
    pub creation: Creation,
    /// Only the addresses of these NICs are of interest.
    pub macs: Vec<MacAddr>,
}

impl Planner<'_> {
    /// Adds to the statuses of the VM and of its NICs, which must have been reported.
    pub(super) fn describe_guest(&mut self, vm: &Vm, domain: Option<&Domain>) {
        let has_agent = domain.is_some_and(|domain| domain.hardware.has_guest_agent);
        let panics = self.hypervisor().ok().and_then(|hypervisor| hypervisor.panics.get(&vm.id));
        let variables = domain.and_then(|domain| domain.hardware.uefi_variables.as_deref());
        let is_on_volume = |variables: &std::path::Path| {
            self.firmware_state(vm)
                .is_ok_and(|state| state.is_beside_a_volume() && variables.starts_with(&state.folder))
        };
        let status = GuestStatus {
            has_agent,
            addresses: Vec::new(),
            panics: panics.map_or(0, |panics| panics.count),
            is_firmware_on_volume: variables.is_some_and(is_on_volume),
        };
        self.add_guest_status(vm.id, status);

        let reported = self.observed.guest_addresses.get(&vm.id).filter(|_| has_agent);
        for nic in &vm.nics {
            let own = reported.into_iter().flatten().filter(|(mac, _)| *mac == nic.mac);
            let addresses = own.map(|(_, address)| *address).collect();
            self.add_guest_status(nic.id, GuestStatus { addresses, ..GuestStatus::default() });
        }

        let agent =
            || GuestAgent { creation: vm.creation, macs: vm.nics.iter().map(|nic| nic.mac).collect() };
        self.plan.guests.extend(domain.map(|domain| Guest {
            vm: vm.id,
            folder: self.setup.folders.of_vm(vm),
            taps: domain.interfaces.iter().map(|interface| interface.tap.clone()).collect(),
            is_guarded: self.desired.assignment.filtering.of_vm(vm.id).next().is_some(),
            agent: has_agent.then(agent),
        }));
    }

    fn add_guest_status(&mut self, id: Id, guest: GuestStatus) {
        if guest != GuestStatus::default() {
            self.plan.statuses.entry(id).and_modify(|status| status.guest = Some(Box::new(guest)));
        }
    }

    /// Whether the guest has panicked, and nobody has started or restarted the VM since.
    pub(super) fn has_panicked(&self, vm: &Vm) -> bool {
        let panics = self.hypervisor().ok().and_then(|hypervisor| hypervisor.panics.get(&vm.id));
        panics
            .is_some_and(|panics| (panics.last.boot, panics.last.starts) == (vm.boot.number, vm.boot.starts))
    }
}
