//! Where each device is on the guest's PCI buses. A change here changes the hardware of VMs that exist.

use crate::vm::element::{Element, element};

pub const VIDEO_SLOT: u8 = 0x01;
/// Ports for disks and NICs come in eights, which are the functions of one slot.
pub const FIRST_PORT_SLOT: u8 = 0x02;
pub const BALLOON_SLOT: u8 = 0x10;
pub const RNG_SLOT: u8 = 0x11;
/// The cloud-init disk has a port of its own, after all others, so that the guest finds it after the volumes.
pub const SEED_PORT_SLOT: u8 = 0x12;
pub const USB_SLOT: u8 = 0x13;
pub const WATCHDOG_SLOT: u8 = 0x14;
pub const VIRTIO_SERIAL_SLOT: u8 = 0x15;
/// Four SATA controllers for volumes begin here. The chipset's own comes after them, with the CD-ROM drives.
pub const FIRST_SATA_SLOT: u8 = 0x16;
/// Each function of this slot is a port for one of the host's IOMMU groups.
pub const PASSTHROUGH_PORT_SLOT: u8 = 0x1a;

fn pci(bus: u16, slot: u8, function: u8) -> Element {
    element("address")
        .set("type", "pci")
        .set("domain", 0)
        .set("bus", bus)
        .set("slot", slot)
        .set("function", function)
}

/// The address of a device that has a slot of the root bus to itself.
pub fn on_root(slot: u8) -> Element {
    pci(0, slot, 0)
}

/// The address of one of several functions that share a slot.
pub fn function_of(bus: u16, slot: u8, function: u8) -> Element {
    let address = pci(bus, slot, function);
    if function == 0 { address.set("multifunction", "on") } else { address }
}

/// The bus behind a port. Ports are counted from 0.
pub fn bus_of(port: u8) -> u16 {
    u16::from(port) + 1
}

pub fn behind_port(port: u8) -> Element {
    pci(bus_of(port), 0, 0)
}

pub fn root_port(port: u8, address: Element) -> Element {
    element("controller")
        .set("type", "pci")
        .set("index", bus_of(port))
        .set("model", "pcie-root-port")
        .child(address)
}
