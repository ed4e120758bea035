//! Plans what a VM needs of the host beside its disks and NICs: its firmware state, its CD-ROMs and its PCI devices.

use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::vm::DeviceModels;
use hostler_drivers::{Fault, pci};
use hostler_model::assigned::Vm;
use hostler_model::kinds::{Firmware, Image};

use super::{Action, Blocker, Hypervisor, Planner};

impl Planner<'_> {
    /// Where the VM's next domain is to have its UEFI variables and TPM state.
    pub(super) fn firmware_state(&self, vm: &Vm) -> Result<FirmwareState, Fault> {
        let Some(id) = vm.firmware_volume else {
            return Ok(FirmwareState::in_vm_folder(self.setup.folders.of_vm(vm), self.setup.account));
        };
        let volume =
            self.lookup.volumes.get(&id).ok_or_else(|| Fault::passing("its first volume is not assigned"))?;
        Ok(self.pool_of(volume)?.firmware_state(volume))
    }

    /// Where reverts and restores put the firmware state of a VM that keeps it beside no volume.
    pub(super) fn restored_firmware(&self, vm: &Vm) -> Option<FirmwareState> {
        let first = vm.disks.first().filter(|_| vm.firmware_volume.is_none())?;
        let volume = self.lookup.volumes.get(&first.volume)?;
        Some(self.pool_of(volume).ok()?.firmware_state(volume))
    }

    /// The state in a UEFI guest's own folder, and the one beside which its snapshots keep their copies of that.
    pub(super) fn unmoved_firmware(&self, vm: &Vm) -> Option<(FirmwareState, FirmwareState)> {
        let beside = self.restored_firmware(vm).or_else(|| self.firmware_state(vm).ok())?;
        (vm.hardware.firmware == Firmware::Uefi)
            .then(|| (FirmwareState::in_vm_folder(self.setup.folders.of_vm(vm), self.setup.account), beside))
    }

    /// The models of the VM's domain or, if it has none, of its next.
    pub(super) fn models_of(&self, vm: &Vm) -> DeviceModels {
        let domain = self.hypervisor().ok().and_then(|hypervisor| self.own_domain(hypervisor, vm));
        domain.map_or_else(|| DeviceModels::of(vm), |(domain, _)| domain.hardware.models)
    }

    /// Whether a CD-ROM's file is at hand. One by URL is fetched, and is kept in the cache for as long as this is asked.
    pub(super) fn cdrom_at_hand(&mut self, image: &Image) -> Result<(), Blocker> {
        match image {
            Image::Url(download) => self.downloaded(download),
            Image::Named(_) | Image::Backup(_) | Image::Volume(_) => Ok(()),
        }
    }

    /// What stands in the way of each of the VM's CD-ROMs that is not at hand.
    pub(super) fn await_cdroms(&mut self, vm: &Vm) -> Vec<Blocker> {
        vm.hardware.cdroms.iter().filter_map(|image| self.cdrom_at_hand(image).err()).collect()
    }

    /// Chooses devices that no domain has, and that no start under way is taking.
    pub(super) fn choose_devices(
        &self,
        vm: &Vm,
        hypervisor: &Hypervisor,
    ) -> Result<Vec<pci::Group>, Blocker> {
        if vm.hardware.devices.is_empty() {
            return Ok(Vec::new());
        }
        let steps = self.history.busy.values().chain(self.plan.steps.iter().map(|step| &step.action));
        let starting = steps.filter_map(Action::starts).filter(|other| other.vm.id != vm.id);
        let being_taken = starting.flat_map(|other| &other.pci_groups).flat_map(|group| &group.functions);
        let held = hypervisor.domains.values().flat_map(|domain| &domain.hardware.pci);
        let taken: Vec<_> = held.chain(being_taken).copied().collect();
        let mut chosen = Vec::new();
        for (class, count) in &vm.hardware.devices {
            let free =
                hypervisor.devices.iter().filter(|(own, group)| own == class && !group.overlaps(&taken));
            let groups: Vec<_> = free.map(|(_, group)| group.clone()).take(*count as usize).collect();
            if groups.len() < *count as usize {
                return Err(Blocker::Waiting(format!(
                    "waiting for a free device of the class {class}; `hostler doctor` on its node lists them"
                )));
            }
            chosen.extend(groups);
        }
        Ok(chosen)
    }
}
