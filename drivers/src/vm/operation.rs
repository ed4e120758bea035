//! What can be done to a running domain.

use std::path::Path;

use hostler_model::kinds::Image;
use hostler_model::limits;
use hostler_model::value::{ByteSize, Id, MacAddr};
use virt::error::Error;
use virt::sys;

use super::abandoned::Abandoned;
use super::announcement::announce_nics;
use super::definition::{drives, machine, nics};
use super::{
    DiskFile, Domain, Drive, HELD_NAMESPACE, Libvirt, Mark, Plug, RunState, bitmaps, describe, domain, fault,
    is_gone, panics, raw, read, shutdown,
};
use crate::Fault;
use crate::volume::DiskSource;

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// Presses the ACPI power button.
    PressPower,
    Destroy,
    Pause,
    Resume,
    /// Resumes it, takes its hold off, and announces its NICs.
    Release,
    /// Resumes a domain that a disk has paused. If one of the shared disks has failed for anything but lack of
    /// room, its lock may be lost, and another host may have written to it. The domain is then destroyed instead.
    Recover {
        shared: Vec<DiskSource>,
    },
    Plug(Plug),
    /// Needs the guest to let go of the device.
    Unplug(MacAddr),
    Attach(DiskFile),
    /// Needs the guest to let go of the device.
    Detach(Drive),
    GrowDisk {
        source: DiskSource,
        size: ByteSize,
    },
    LimitDisk {
        device: String,
        iops: Option<u32>,
    },
    /// Takes out what is in a CD-ROM drive, even if the guest has locked it, and puts in the image, if there is one.
    ChangeCdrom {
        drive: usize,
        image: Option<Image>,
    },
    /// Ends any job that copies this disk, and fails if the guest has been given the copy.
    EndMirror(DiskSource),
    /// These two give the amount that the domain is to have.
    AddVcpus(u32),
    AddMemory(ByteSize),
}

impl Libvirt {
    /// Does nothing if the domain has ended, or is no longer the one with `mark`. `cdrom` is the file of the image that the
    /// operation puts into a drive.
    pub fn operate(
        &self,
        id: Id,
        mark: Mark,
        operation: &Operation,
        cdrom: Option<&Path>,
    ) -> Result<(), Fault> {
        let connection = self.connect()?;
        let handle = match virt::domain::Domain::lookup_by_uuid(&connection.connect, id.0) {
            Err(error) if is_gone(&error) => return Ok(()),
            found => found.map_err(|error| fault("find its domain", &error))?,
        };
        let current = || match describe(&handle).map_err(|error| fault("read its domain", &error))? {
            Some((xml, state)) => {
                read(&xml, state).map(|domain| Some(domain).filter(|domain| domain.mark == Some(mark)))
            }
            None => Ok(None),
        };
        let Some(domain) = current()? else { return Ok(()) };
        if domain.state == RunState::Abandoned && *operation == Operation::Destroy {
            return Abandoned::find(id).map_or(Ok(()), Abandoned::clear);
        }
        let models = domain.hardware.models;
        let attach = |device: super::element::Element| handle.attach_device(&device.to_xml()).map(drop);
        let detach = |device: super::element::Element| handle.detach_device(&device.to_xml()).map(drop);
        let (action, done) = match operation {
            Operation::PressPower => {
                shutdown::write(id, shutdown::Note::AskedToShutDown);
                ("shut it down", handle.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN).map(drop))
            }
            Operation::Destroy if domain.state == RunState::Panicked => {
                ("stop it", handle.destroy().map(|()| panics::count(id, mark)))
            }
            Operation::Destroy => ("stop it", handle.destroy()),
            Operation::Pause => ("pause it", handle.suspend().map(drop)),
            Operation::Resume => ("resume it", handle.resume().map(drop)),
            Operation::Release => ("resume it", release(&handle, &domain).map(|()| announce_nics(&handle))),
            Operation::Recover { shared } => ("resume it", recover(&handle, shared)),
            Operation::Plug(plug) => {
                ("plug in a NIC", attach(plug.element(models)).map(|()| announce_nics(&handle)))
            }
            Operation::Unplug(mac) => ("unplug a NIC", detach(nics::interface(*mac))),
            Operation::Attach(file) if domain.disks.contains(&file.source) => return Ok(()),
            Operation::Attach(file) => {
                let is_free = |index: &usize| {
                    domain
                        .drives
                        .iter()
                        .all(|drive| drive.device != drives::device_name(models.disk_bus, *index))
                };
                let free = (0..=limits::VM_VOLUMES).find(is_free).unwrap_or_default();
                ("plug in a disk", attach(file.element(models, free, None)))
            }
            Operation::Detach(drive) if !domain.disks.contains(&drive.source) => return Ok(()),
            Operation::Detach(drive) => {
                ("unplug a disk", detach(drives::drive(&drive.source, &drive.device)))
            }
            Operation::GrowDisk { source: source @ DiskSource::File(path), size } => {
                // QEMU refuses to resize a file with an inconsistent bitmap.
                bitmaps::remove(&handle, source, |bitmap| !bitmap.is_sound)?;
                let grown =
                    handle.block_resize(&path.to_string_lossy(), size.0, sys::VIR_DOMAIN_BLOCK_RESIZE_BYTES);
                ("grow it", grown.map(drop))
            }
            Operation::LimitDisk { device, iops } => {
                ("limit a disk", raw::limit_iops(&handle, device, iops.unwrap_or(0)))
            }
            Operation::ChangeCdrom { drive, image: _ } => {
                let flags = sys::VIR_DOMAIN_DEVICE_MODIFY_LIVE | sys::VIR_DOMAIN_DEVICE_MODIFY_FORCE;
                let xml = handle.get_xml_desc(0).map_err(|error| fault("read its domain", &error))?;
                let drive = drives::changed_cdrom(&xml, *drive, cdrom)
                    .ok_or_else(|| Fault::passing("it has no such CD-ROM drive"))?;
                ("change a CD-ROM", handle.update_device_flags(&drive.to_xml(), flags).map(drop))
            }
            Operation::EndMirror(source) => return super::mirror::end_mirror(&handle, source),
            Operation::AddVcpus(vcpus) if domain.vcpus >= *vcpus => return Ok(()),
            Operation::AddVcpus(vcpus) => {
                ("add CPUs", handle.set_vcpus_flags(*vcpus, sys::VIR_DOMAIN_VCPU_LIVE).map(drop))
            }
            Operation::AddMemory(memory) if domain.memory >= *memory => return Ok(()),
            Operation::AddMemory(memory) => {
                ("add memory", attach(machine::memory_module(ByteSize(memory.0 - domain.memory.0))))
            }
        };
        match (done, operation) {
            (Err(error), _) if current()?.is_some() => Err(fault(action, &error)),
            // libvirt reports success once it has asked the guest, whatever the guest does.
            (_, Operation::Unplug(mac))
                if current()?.is_some_and(|now| now.interfaces.iter().any(|nic| nic.mac == *mac)) =>
            {
                Err(Fault::passing(format!("the guest has not let go of the NIC {mac}")))
            }
            (_, Operation::Detach(drive))
                if current()?.is_some_and(|now| now.disks.contains(&drive.source)) =>
            {
                Err(Fault::passing("the guest has not let go of a disk"))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn release(handle: &virt::domain::Domain, domain: &Domain) -> Result<(), Error> {
    if domain.state != RunState::Running {
        handle.resume()?;
    }
    if domain.is_held {
        let element = sys::VIR_DOMAIN_METADATA_ELEMENT.cast_signed();
        handle.set_metadata(element, None, None, Some(HELD_NAMESPACE), sys::VIR_DOMAIN_AFFECT_LIVE)?;
    }
    Ok(())
}

fn recover(handle: &virt::domain::Domain, shared: &[DiskSource]) -> Result<(), Error> {
    if shared.is_empty() {
        return handle.resume().map(drop);
    }
    let failed = raw::failed_disks(handle)?;
    let xml = handle.get_xml_desc(0)?;
    match domain::sources_of(&xml, &failed).iter().find(|disk| shared.contains(disk)) {
        Some(disk) => {
            tracing::warn!("{disk} has failed, and may have lost its lock, so its VM is stopped");
            handle.destroy()
        }
        None => handle.resume().map(drop),
    }
}
