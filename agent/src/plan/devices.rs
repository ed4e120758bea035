//! Plans changes to the devices and the size of a running VM. They are made one at a time, and removals come first.

use hostler_api::wire::Lag;
use hostler_drivers::vm::{DiskFile, Domain, Interface, Mark, Operation};
use hostler_drivers::volume::DiskSource;
use hostler_model::assigned::{Disk, Nic, Vm};

use hostler_model::kinds::Image;
use hostler_model::kinds::vm::DiskBus;

use super::{Action, Blocker, Hypervisor, Planner};

impl Planner<'_> {
    fn source_of(&self, disk: &Disk) -> Option<DiskSource> {
        let volume = self.lookup.volumes.get(&disk.volume)?;
        Some(self.pool_of(volume).ok()?.source_of(volume))
    }

    pub(super) fn lists(&self, vm: &Vm, source: &DiskSource) -> bool {
        vm.disks.iter().any(|disk| self.source_of(disk).is_none_or(|own| own == *source))
    }

    pub(super) fn is_plugged(&self, nic: &Nic, hypervisor: &Hypervisor, domain: &Domain) -> bool {
        let alias = self.plug(nic).alias();
        domain.interfaces.iter().any(|interface| match domain.is_adopted() {
            true => interface.mac == nic.mac,
            false => interface.alias == alias && hypervisor.open_taps.contains(&interface.tap),
        })
    }

    fn nic_change(&self, vm: &Vm, hypervisor: &Hypervisor, domain: &Domain) -> Option<Operation> {
        // QEMU cannot be handed a new tap, so a NIC whose tap was removed is unplugged and plugged in again.
        let is_stale = |interface: &&Interface| {
            let is_wanted = vm.nics.iter().any(|nic| self.plug(nic).alias() == interface.alias);
            interface.is_ours() && !(is_wanted && hypervisor.open_taps.contains(&interface.tap))
        };
        let is_missing = |nic: &&Nic| {
            !self.is_plugged(nic, hypervisor, domain)
                && self.wired(nic).is_ok()
                && domain.free_ports.contains(&nic.slot)
        };
        match domain.interfaces.iter().find(is_stale) {
            Some(stale) => Some(Operation::Unplug(stale.mac)),
            None => vm.nics.iter().find(is_missing).map(|nic| Operation::Plug(self.plug(nic))),
        }
    }

    /// The disk that the guest was started from stays until it stops, and its successor waits for that too.
    fn disk_change(&self, vm: &Vm, domain: &Domain) -> Result<Option<Operation>, Blocker> {
        if domain.hardware.models.disk_bus == DiskBus::Sata || domain.hardware.has_layout() {
            return Ok(None);
        }
        let mut stale = domain.drives.iter().filter(|drive| !self.lists(vm, &drive.source));
        if let Some(drive) = stale.clone().find(|drive| !drive.is_first) {
            return Ok(Some(Operation::Detach(drive.clone())));
        }
        let mut missing = vm.disks.iter().skip(stale.next().is_some().into());
        let Some(disk) =
            missing.find(|disk| self.is_unattached(disk, domain) && domain.free_ports.contains(&disk.slot))
        else {
            return Ok(None);
        };
        let (source, direct_io) = self.disks.get(&disk.volume).cloned().ok_or_else(Blocker::quietly)??;
        match self.open_in(&source) {
            _ if self.is_reverting(disk.volume) => Err(Blocker::quietly()),
            Some(holder) => Err(self.in_use(holder, Some(&source))),
            None => Ok(Some(Operation::Attach(DiskFile { disk: *disk, source, direct_io }))),
        }
    }

    fn is_unattached(&self, disk: &Disk, domain: &Domain) -> bool {
        self.source_of(disk).is_some_and(|source| !domain.disks.contains(&source))
    }

    /// A guest has the PCIe ports that it was started with, and no more.
    fn lacks_a_port(&self, vm: &Vm, hypervisor: &Hypervisor, domain: &Domain) -> bool {
        let nics = vm.nics.iter().filter(|nic| !self.is_plugged(nic, hypervisor, domain)).map(|nic| nic.slot);
        let has_ports = domain.hardware.models.disk_bus == DiskBus::Virtio;
        let disks = vm
            .disks
            .iter()
            .filter(|disk| has_ports && self.is_unattached(disk, domain))
            .map(|disk| disk.slot);
        nics.chain(disks).any(|slot| !domain.free_ports.contains(&slot))
    }

    fn limit_change(&self, vm: &Vm, domain: &Domain) -> Option<Operation> {
        vm.disks.iter().find_map(|disk| {
            let source = self.source_of(disk)?;
            let drive =
                domain.drives.iter().find(|drive| drive.source == source && drive.iops != disk.iops)?;
            Some(Operation::LimitDisk { device: drive.device.clone(), iops: disk.iops })
        })
    }

    fn cdrom_change(&mut self, vm: &Vm, domain: &Domain) -> Result<Option<Operation>, Blocker> {
        let mut drives = domain.hardware.cdroms.iter().enumerate();
        let wanted = |drive: usize| vm.hardware.cdroms.get(drive);
        let Some((drive, _)) =
            drives.find(|(drive, held)| **held != wanted(*drive).and_then(Image::file_name))
        else {
            return Ok(None);
        };
        wanted(drive).map_or(Ok(()), |image| self.cdrom_at_hand(image))?;
        Ok(Some(Operation::ChangeCdrom { drive, image: wanted(drive).cloned() }))
    }

    /// A disk or a CD-ROM that is not ready delays no other change.
    fn next_change(
        &mut self,
        vm: &Vm,
        hypervisor: &Hypervisor,
        domain: &Domain,
    ) -> Result<Option<Operation>, Blocker> {
        let change = self.limit_change(vm, domain).or_else(|| self.nic_change(vm, hypervisor, domain));
        if change.is_some() {
            return Ok(change);
        }
        let disk = self.disk_change(vm, domain).map_err(|blocker| match blocker {
            Blocker::Fault(fault) => fault.of("a volume cannot be attached").into(),
            waiting => waiting,
        });
        let growth = (lacks_vcpus(vm, domain).then_some(Operation::AddVcpus(vm.hardware.vcpus)))
            .or(lacks_memory(vm, domain).then_some(Operation::AddMemory(vm.hardware.memory)));
        let changes = [disk, self.cdrom_change(vm, domain), Ok(growth)];
        let first_blocker = changes.iter().find_map(|change| change.as_ref().err()).cloned();
        changes
            .into_iter()
            .flatten()
            .flatten()
            .next()
            .map_or(first_blocker.map_or(Ok(None), Err), |change| Ok(Some(change)))
    }

    /// Returns a message for the VM's status, and whether a change is under way that has not failed.
    pub(super) fn change_devices(
        &mut self,
        vm: &Vm,
        hypervisor: &Hypervisor,
        domain: &Domain,
        mark: Mark,
    ) -> (String, bool) {
        let blocker = match self.next_change(vm, hypervisor, domain) {
            Ok(None) if vm.hardware.cdroms.len() > domain.hardware.cdroms.len() => {
                return (
                    "the guest has too few CD-ROM drives; a restart is needed to add one".to_owned(),
                    false,
                );
            }
            Ok(None) if self.lacks_a_port(vm, hypervisor, domain) => {
                return (
                    "the guest has no free port for another device; a restart is needed to add it".to_owned(),
                    false,
                );
            }
            Ok(None) => return (String::new(), false),
            Ok(Some(_)) if !self.observed.has_asked => Blocker::quietly(),
            Ok(Some(operation @ Operation::Attach(_))) => match self
                .may_run(vm)
                .and_then(|()| self.claims(vm))
            {
                Ok(claims) => self.attempt(
                    vm.id,
                    None,
                    Action::InOrder([claims, vec![Action::Operate { vm: vm.id, mark, operation }]].concat()),
                    "",
                ),
                Err(blocker) => blocker,
            },
            Ok(Some(operation)) => {
                self.attempt(vm.id, None, Action::Operate { vm: vm.id, mark, operation }, "")
            }
            Err(Blocker::Fault(fault)) => return (fault.message, false),
            Err(blocker) => blocker,
        };
        match blocker {
            // A restart would meet the same fault.
            Blocker::Fault(cause) if cause.is_lasting() && lacks_cdroms(vm, domain) => (cause.message, false),
            Blocker::Fault(cause) => (format!("{cause}; a restart would apply the change"), false),
            waiting => (waiting.message(), true),
        }
    }

    pub(super) fn lag(&self, vm: &Vm, domain: &Domain, mark: Mark, is_changing: bool) -> Option<Lag> {
        let is_open = |disk: &Disk| self.source_of(disk).is_some_and(|source| domain.disks.contains(&source));
        let disks =
            !vm.disks.iter().all(is_open) || domain.drives.iter().any(|drive| !self.lists(vm, &drive.source));
        let lag = Lag {
            generation: mark.generation,
            disks,
            cdroms: lacks_cdroms(vm, domain),
            vcpus: lacks_vcpus(vm, domain),
            memory: lacks_memory(vm, domain),
            is_adopted: domain.is_adopted(),
            is_changing,
        };
        Some(lag).filter(|lag| *lag != Lag { generation: vm.generation, ..Lag::default() })
    }
}

fn lacks_cdroms(vm: &Vm, domain: &Domain) -> bool {
    !domain.hardware.cdroms.iter().flatten().cloned().eq(vm
        .hardware
        .cdroms
        .iter()
        .filter_map(Image::file_name))
}

/// Whether the domain has fewer than its VM should, and can be given the rest while it runs.
fn lacks_vcpus(vm: &Vm, domain: &Domain) -> bool {
    domain.vcpus < vm.hardware.vcpus && vm.hardware.vcpus <= domain.hardware.max_vcpus
}

fn lacks_memory(vm: &Vm, domain: &Domain) -> bool {
    domain.memory < vm.hardware.memory && vm.hardware.memory <= domain.hardware.max_memory
}
