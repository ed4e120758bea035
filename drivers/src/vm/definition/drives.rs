//! A domain's volumes, its CD-ROM drives and its cloud-init disk.

use std::path::Path;

use hostler_model::assigned::Disk;
use hostler_model::kinds::vm::DiskBus;
use roxmltree::Document;

use super::addresses::{FIRST_SATA_SLOT, SEED_PORT_SLOT, behind_port, on_root, root_port};
use super::{Definition, DeviceModels, Found, is_modern};
use crate::vm::adoption::portable::copy_named;
use crate::vm::domain::{attribute, devices};
use crate::vm::element::{Element, element};
use crate::vm::source::{disk_element, unlabelled_file};
use crate::vm::{CDROM_ALIAS_PREFIX, DISK_ALIAS_PREFIX, SEED_FILE};
use crate::volume::DiskSource;

pub(super) const PORTS_PER_SATA_CONTROLLER: usize = 6;
/// A drive cannot be plugged into a running guest, so there is room for an installer and its drivers from the start.
const FEWEST_CDROM_DRIVES: usize = 2;
/// The cloud-init disk has the last letter. No volume gets this far in the alphabet.
pub(in crate::vm) const SEED_INDEX: usize = 25;

#[derive(Clone, Debug, PartialEq)]
pub struct DiskFile {
    pub disk: Disk,
    pub source: DiskSource,
    pub direct_io: bool,
}

pub(in crate::vm) fn cache_mode(direct_io: bool) -> &'static str {
    if direct_io { "none" } else { "writeback" }
}

pub(in crate::vm) fn device_name(bus: impl std::fmt::Display, index: usize) -> String {
    format!("{}{}", prefix_of(&bus.to_string()), char::from(b'a' + (index % 26) as u8))
}

fn driver(format: &str) -> Element {
    element("driver").set("name", "qemu").set("type", format)
}

pub(super) fn sata_port(controller: usize, port: usize) -> Element {
    element("address")
        .set("type", "drive")
        .set("controller", controller)
        .set("bus", 0)
        .set("target", 0)
        .set("unit", port)
}

fn disk(driver: Element, source: &DiskSource, device: &str, bus: impl std::fmt::Display) -> Element {
    disk_element(source, driver)
        // States that there is no backing file, so that libvirt does not look for one.
        .child(element("backingStore"))
        .child(element("target").set("dev", device).set("bus", bus))
}

/// Enough of a virtio disk for libvirt to find it.
pub(in crate::vm) fn drive(source: &DiskSource, device: &str) -> Element {
    disk(driver("qcow2"), source, device, DiskBus::Virtio)
}

/// A running domain's CD-ROM drive, with another file in it.
pub(in crate::vm) fn changed_cdrom(xml: &str, index: usize, file: Option<&Path>) -> Option<Element> {
    let (document, alias) = (Document::parse(xml).ok()?, format!("{CDROM_ALIAS_PREFIX}{index}"));
    let drive = devices(document.root_element(), "disk")
        .find(|own| attribute(*own, "alias", "name") == Some(&alias))?;
    Some(
        unplaced_cdrom(index, file, attribute(drive, "target", "bus")?)
            .children(copy_named(drive, &["address"]).ok()?),
    )
}

/// libvirt tells by a name's first letters which bus it is for.
pub(super) fn prefix_of(bus: &str) -> &'static str {
    match bus {
        "virtio" => "vd",
        "ide" => "hd",
        _ => "sd",
    }
}

/// A CD-ROM drive, with the file that is in it. Its format is stated, so that nothing in the file is read as a header.
pub(super) fn unplaced_cdrom(index: usize, file: Option<&Path>, bus: &str) -> Element {
    let device = format!("{}a{}", prefix_of(bus), char::from(b'a' + (index % 26) as u8));
    element("disk")
        .set("type", "file")
        .set("device", "cdrom")
        .child(driver("raw"))
        .children(file.map(unlabelled_file))
        .child(element("target").set("dev", device).set("bus", bus))
        .child(element("readonly"))
        .child(element("alias").set("name", format!("{CDROM_ALIAS_PREFIX}{index}")))
}

impl DiskFile {
    /// `index` gives it its name. A disk that is plugged in later has no place in the boot order.
    pub(in crate::vm) fn element(
        &self,
        models: DeviceModels,
        index: usize,
        boot_order: Option<usize>,
    ) -> Element {
        let address = match models.disk_bus {
            DiskBus::Virtio => behind_port(self.disk.slot),
            DiskBus::Sata => {
                sata_port(1 + index / PORTS_PER_SATA_CONTROLLER, index % PORTS_PER_SATA_CONTROLLER)
            }
        };
        self.unplaced(models.disk_bus.as_str(), models.has_io_thread, index, boot_order)
            .child(self.serial())
            .child(address)
    }

    /// Both buses hold 20 bytes: the first and the last group of the id.
    pub(super) fn serial(&self) -> Element {
        let id = self.disk.volume.0.simple().to_string();
        element("serial").text(format!("{}{}", &id[..8], &id[20..]))
    }

    /// Without its serial number and its address.
    pub(super) fn unplaced(
        &self,
        bus: &str,
        has_io_thread: bool,
        index: usize,
        boot_order: Option<usize>,
    ) -> Element {
        let driver = driver("qcow2")
            .set("cache", cache_mode(self.direct_io))
            .set("discard", "unmap")
            // A full or failing disk pauses the guest, where an error would damage its file systems.
            .set("error_policy", "stop")
            .set_if("iothread", has_io_thread.then_some(1));
        disk(driver, &self.source, &device_name(bus, index), bus)
            .children(
                self.disk.iops.map(|iops| element("iotune").child(element("total_iops_sec").text(iops))),
            )
            .children(boot_order.map(|order| element("boot").set("order", order)))
            .child(
                element("alias").set("name", format!("{DISK_ALIAS_PREFIX}{}", self.disk.volume.0.simple())),
            )
    }
}

impl Found {
    pub(super) fn boot_order(&self, disk: usize) -> usize {
        if disk == self.boot_disk { 1 } else { disk + 1 + usize::from(disk < self.boot_disk) }
    }
}

impl Definition {
    /// The firmware tries the disks, and then the CD-ROMs. So an installer can stay in its drive once it has done its work.
    pub(super) fn drives(&self, found: &Found, models: DeviceModels) -> Vec<Element> {
        let disks = self
            .disks
            .iter()
            .enumerate()
            .map(|(index, disk)| disk.element(models, index, Some(found.boot_order(index))));

        let sata_disks = if models.disk_bus == DiskBus::Sata { self.disks.len() } else { 0 };
        let controllers = (0..sata_disks.div_ceil(PORTS_PER_SATA_CONTROLLER) as u8).map(|number| {
            element("controller")
                .set("type", "sata")
                .set("index", number + 1)
                .child(on_root(FIRST_SATA_SLOT + number))
        });

        let drives = found.cdroms.len().max(if is_modern(&self.vm) { FEWEST_CDROM_DRIVES } else { 0 });
        let cdroms = (0..drives).map(|index| {
            unplaced_cdrom(index, found.cdroms.get(index).and_then(Option::as_deref), "sata")
                .child(sata_port(0, index))
                .child(element("boot").set("order", self.disks.len() + index + 1))
        });
        controllers.chain(disks).chain(cdroms).chain(self.seed_devices(models.disk_bus)).collect()
    }

    pub(super) fn unplaced_seed(&self, bus: DiskBus) -> Element {
        let source = DiskSource::File(self.folder.join(SEED_FILE));
        disk(driver("raw"), &source, &device_name(bus, SEED_INDEX), bus)
    }

    fn seed_devices(&self, bus: DiskBus) -> Vec<Element> {
        let (seed, port) = (self.unplaced_seed(bus), self.port_count());
        match bus {
            _ if self.seed.is_none() => Vec::new(),
            DiskBus::Virtio => {
                vec![
                    root_port(port, on_root(SEED_PORT_SLOT)),
                    seed.child(element("readonly")).child(behind_port(port)),
                ]
            }
            // A SATA disk cannot be read-only. The next start writes the file anew.
            DiskBus::Sata => vec![seed.child(sata_port(0, PORTS_PER_SATA_CONTROLLER - 1))],
        }
    }
}
