//! Starts a VM, once its files and its devices have been made ready.

use hostler_drivers::Fault;
use hostler_drivers::vm::{Definition, Found, tpm};
use hostler_drivers::volume::Account;
use hostler_model::kinds::Firmware;

use crate::services::Services;
use crate::stored::make_vm_folder;

pub fn start(definition: &Definition, services: &Services) -> Result<(), Fault> {
    let (account, hardware) = (services.setup.account, &definition.vm.hardware);
    make_vm_folder(&definition.folder)?;
    if let Some(seed) = &definition.seed {
        seed.write(&definition.folder, account)?;
    }
    for disk in &definition.disks {
        disk.source.check_whole(account)?;
    }
    for group in &definition.pci_groups {
        group.check_unused()?;
    }
    let cdroms = hardware.cdroms.iter().map(|image| match services.images.cdrom(image, account) {
        Err(_) if definition.is_urgent => Ok(None),
        found => found.map(|(path, _)| Some(path)),
    });
    let found = Found {
        boot_disk: boot_disk(definition, account),
        cdroms: cdroms.collect::<Result<_, _>>()?,
        uefi_code: (hardware.firmware == Firmware::Uefi)
            .then(|| prepare_firmware(definition, account))
            .transpose()?,
    };
    services.libvirt.start(definition, &found).map_err(|fault| {
        tpm::stop(definition.vm.id);
        // libvirt has no error code for a disk whose lock another QEMU holds, so the disks are asked.
        let is_locked = || definition.disks.iter().any(|disk| disk.source.is_locked(account));
        if !fault.is_lasting() && is_locked() { Fault::locked(fault) } else { fault }
    })
}

/// Makes the UEFI variables ready, and starts the TPM's emulator. Returns the firmware's code.
fn prepare_firmware(definition: &Definition, account: Account) -> Result<std::path::PathBuf, Fault> {
    let (vm, state) = (&definition.vm, &definition.firmware_state);
    if let Some(restored) = &definition.restored_firmware {
        state.take_back(restored)?;
    }
    state.gather(&definition.folder)?;
    state.discard_tpm_drafts(vm.ownership.epoch)?;
    let code = state.prepare_variables(vm.hardware.secure_boot)?;
    if vm.hardware.tpm {
        tpm::start(vm.id, &state.prepare_tpm(vm.ownership.epoch)?, account)?;
    }
    Ok(code)
}

/// SeaBIOS tries one disk only, so it is given the first that it could boot. UEFI tries each in turn.
fn boot_disk(definition: &Definition, account: Account) -> usize {
    if definition.vm.hardware.firmware != Firmware::Bios || definition.disks.len() < 2 {
        return 0;
    }
    definition.disks.iter().position(|disk| disk.source.has_boot_signature(account)).unwrap_or(0)
}
