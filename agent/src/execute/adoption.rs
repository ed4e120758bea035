//! The files of an adoption: the domain's definition, its UEFI variables and its TPM's state.

use std::fs;
use std::path::{Path, PathBuf};

use hostler_api::durable::{self, FileError, ignore_missing};
use hostler_drivers::Fault;
use hostler_drivers::firmware::{FirmwareState, Part};
use hostler_drivers::vm::tpm;

use crate::plan::DomainCopy;
use crate::services::Services;
use crate::stored::make_vm_folder;

/// A file in a VM's folder. It names the firmware's files that the adopted QEMU goes on writing to.
const FIRMWARE_NOTE: &str = "adopted-firmware.json";

/// A TPM that has never been started has no file.
fn copy_firmware(files: &[(Part, PathBuf)], state: &FirmwareState) -> Result<(), Fault> {
    for (part, path) in files {
        let bytes =
            ignore_missing(fs::read(path)).map_err(FileError::of("read", path)).map_err(Fault::passing)?;
        let bytes = bytes.map(|bytes| if *part == Part::Tpm { tpm::as_single_file(&bytes) } else { bytes });
        bytes.map_or(Ok(()), |bytes| state.write((*part).into(), &bytes))?;
    }
    Ok(())
}

pub fn copy_domain(
    work: &DomainCopy,
    services: &Services,
    go_on: &mut dyn FnMut(u64, u64) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (definition, firmware) = services.libvirt.copy_domain(&work.takeover, go_on)?;
    let folder = services.setup.folders.adopted();
    let file = folder.join(format!("{}.xml", work.takeover.vm));
    durable::private_folder(&folder)
        .and_then(|()| durable::write_private(&file, definition.as_bytes()))
        .map_err(Fault::passing)?;
    copy_firmware(&firmware, &work.firmware)?;
    if work.takeover.was_running && !firmware.is_empty() {
        make_vm_folder(&work.folder)?;
        let note = serde_json::to_vec(&firmware).map_err(Fault::passing)?;
        durable::write_private(&work.folder.join(FIRMWARE_NOTE), &note).map_err(Fault::passing)?;
    }
    Ok(())
}

/// Before an adopted VM's first start, takes over what its guest has written to its firmware since the adoption.
pub fn catch_up_firmware(vm_folder: &Path, state: &FirmwareState) -> Result<(), Fault> {
    let path = vm_folder.join(FIRMWARE_NOTE);
    let Some(note) = durable::read(&path).map_err(Fault::passing)? else { return Ok(()) };
    copy_firmware(&serde_json::from_str::<Vec<_>>(&note).map_err(Fault::passing)?, state)?;
    let remove = || fs::remove_file(&path).and_then(|()| fs::File::open(vm_folder)?.sync_all());
    remove().map_err(FileError::of("remove", &path)).map_err(Fault::passing)
}
