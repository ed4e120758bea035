//! The files of an adoption: the domain's definition, its UEFI variables and its TPM's state.

use std::fs;
use std::os::unix::fs::symlink;

use hostler_api::durable::{self, FileError, ignore_missing};
use hostler_drivers::Fault;
use hostler_drivers::firmware::Part;

use crate::plan::DomainCopy;
use crate::services::Services;
use crate::stored::make_vm_folder;

pub fn copy_domain(
    work: &DomainCopy,
    services: &Services,
    go_on: &mut dyn FnMut(u64, u64) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (definition, firmware) = services.libvirt.copy_domain(&work.takeover, go_on)?;
    let kept = &work.takeover.kept;
    let keep = |path, bytes: &[u8]| {
        durable::private_folder(durable::folder_of(kept))
            .and_then(|()| durable::write_private(&kept.with_extension(path), bytes))
    };
    keep("xml", definition.as_bytes()).map_err(Fault::passing)?;
    for (part, path) in firmware {
        let bytes = fs::read(&path).map_err(FileError::of("read", &path)).map_err(Fault::passing)?;
        if part == Part::Tpm {
            // libvirt erases its own with the domain's definition.
            keep("tpm", &bytes).map_err(Fault::passing)?;
        }
        if work.takeover.was_running {
            // The guest goes on writing to libvirt's file, so the VM's folder leads there until the next start.
            make_vm_folder(&work.folder)?;
            let link = work.folder.join(part.name());
            let make = || {
                ignore_missing(fs::remove_file(&link))?;
                symlink(&path, &link).and_then(|()| fs::File::open(&work.folder)?.sync_all())
            };
            make().map_err(FileError::of("write", &link)).map_err(Fault::passing)?;
        } else {
            work.firmware.write(part.into(), &bytes)?;
        }
    }
    Ok(())
}
