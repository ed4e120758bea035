//! What libvirt says of a running domain, Hostler's or not.

use std::collections::BTreeSet;

use hostler_model::assigned::{Epoch, Vm};
use hostler_model::kinds::vm::DiskBus;
use hostler_model::value::{ByteSize, Creation, Id, MacAddr};
use roxmltree::{Document, Node};
use virt::sys;

use super::definition::drives::{SEED_INDEX, device_name};
use super::domain_hardware::{DomainHardware, is_cdrom};
use super::element::Element;
use super::{DISK_ALIAS_PREFIX, HELD_NAMESPACE, METADATA_NAMESPACE, NIC_ALIAS_PREFIX, SEED_FILE, source};
use crate::volume::DiskSource;

/// Hostler's mark, in a domain's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Mark {
    pub cluster: Id,
    pub creation: Creation,
    /// The generation of the spec that it was started from.
    pub generation: u64,
    /// The epoch under which it was launched on this node, or arrived here.
    pub epoch: Epoch,
    /// The number of the restart under which it was launched.
    pub boot: u64,
    /// How often the VM had been told to run when it was launched.
    pub starts: u64,
}

impl Mark {
    /// The mark of a domain that is launched for this VM now.
    pub fn of(vm: &Vm, cluster: Id) -> Self {
        Self {
            cluster,
            creation: vm.creation,
            generation: vm.generation,
            epoch: vm.ownership.epoch,
            boot: vm.boot.number,
            starts: vm.boot.starts,
        }
    }

    pub(super) fn attributes(self, element: Element) -> Element {
        element
            .set("cluster", self.cluster)
            .set("creation", self.creation)
            .set("generation", self.generation)
            .set("epoch", self.epoch)
            .set("boot", self.boot)
            .set("starts", self.starts)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// libvirt is still launching it.
    Launching,
    /// libvirtd died early in its launch. It has no QEMU, and can only be destroyed.
    Abandoned,
    Running,
    /// Someone paused it.
    Paused,
    /// It is paused, on its way in or out.
    Migrating,
    /// A disk is full or failing.
    PausedByDisk,
    /// It is paused and libvirt does not know why, as when libvirtd died at the end of a launch.
    Stalled,
    /// Its guest has panicked, and it can only be destroyed.
    Panicked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    pub id: Id,
    /// libvirt's name for it.
    pub name: String,
    pub mark: Option<Mark>,
    pub state: RunState,
    /// Hostler launched or received it paused, and has not finished releasing it.
    pub is_held: bool,
    pub vcpus: u32,
    pub memory: ByteSize,
    /// Every disk that it has open, without the CD-ROMs and the cloud-init seed.
    pub disks: Vec<DiskSource>,
    /// Those of the disks that Hostler has attached as volumes.
    pub drives: Vec<Drive>,
    pub interfaces: Vec<Interface>,
    /// The PCIe ports, counted from 0, that a device could be plugged into.
    pub free_ports: BTreeSet<u8>,
    pub hardware: DomainHardware,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drive {
    pub source: DiskSource,
    /// Such as `vdb`.
    pub device: String,
    /// The guest was started from it.
    pub is_first: bool,
    pub iops: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub mac: MacAddr,
    pub tap: String,
    pub alias: String,
}

impl Interface {
    /// False for an interface that someone attached by hand.
    pub fn is_ours(&self) -> bool {
        self.alias.starts_with(NIC_ALIAS_PREFIX)
    }
}

impl RunState {
    /// `None` for a domain that has no QEMU.
    pub(super) fn new(state: sys::virDomainState, reason: i32) -> Option<Self> {
        Some(match (state, reason.cast_unsigned()) {
            (sys::VIR_DOMAIN_SHUTOFF, _) => return None,
            (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_STARTING_UP) => Self::Launching,
            (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_MIGRATION) => Self::Migrating,
            (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_IOERROR) => Self::PausedByDisk,
            (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_UNKNOWN) => Self::Stalled,
            (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_SHUTTING_DOWN) => Self::Running,
            (sys::VIR_DOMAIN_CRASHED, _) => Self::Panicked,
            (sys::VIR_DOMAIN_PAUSED | sys::VIR_DOMAIN_PMSUSPENDED, _) => Self::Paused,
            _ => Self::Running,
        })
    }
}

pub(super) fn child<'a, 'i>(node: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
    node.children().find(|child| child.has_tag_name(name))
}

pub(super) fn attribute<'a>(node: Node<'a, '_>, element: &str, name: &str) -> Option<&'a str> {
    child(node, element)?.attribute(name)
}

/// A domain's devices of one kind.
pub(super) fn devices<'a, 'i>(
    domain: Node<'a, 'i>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'i>> {
    let all = child(domain, "devices").into_iter().flat_map(|devices| devices.children());
    all.filter(move |device| device.has_tag_name(name))
}

impl Domain {
    /// Whether it is Hostler's, and still runs as libvirt started it.
    pub fn is_adopted(&self) -> bool {
        self.mark.is_some() && self.hardware.is_foreign_made
    }

    /// Whether a disk stays until the domain ends, as the one that it was started from and any SATA disk does.
    pub fn is_stuck_with(&self, drive: &Drive) -> bool {
        drive.is_first || self.hardware.models.disk_bus == DiskBus::Sata || self.hardware.has_layout()
    }

    pub(super) fn read(xml: &str, state: RunState) -> Option<Self> {
        let document = Document::parse(xml).ok()?;
        let root = document.root_element();
        let text = |name| child(root, name)?.text();
        let devices = |name| devices(root, name);
        let interface = |node| {
            Some(Interface {
                mac: attribute(node, "mac", "address")?.parse().ok()?,
                tap: attribute(node, "target", "dev")?.to_owned(),
                alias: attribute(node, "alias", "name").unwrap_or_default().to_owned(),
            })
        };
        let hardware = DomainHardware::read(root);
        let drive = |node| {
            attribute(node, "alias", "name")
                .filter(|alias| alias.starts_with(DISK_ALIAS_PREFIX) || hardware.is_foreign_made)?;
            let device = attribute(node, "target", "dev")?.to_owned();
            Some(Drive {
                source: source::of_disk(node)?,
                device,
                is_first: attribute(node, "boot", "order") == Some("1"),
                iops: child(node, "iotune")
                    .and_then(|tune| child(tune, "total_iops_sec")?.text()?.parse().ok()),
            })
        };
        Some(Self {
            id: Id(text("uuid")?.parse().ok()?),
            name: text("name").unwrap_or_default().to_owned(),
            mark: child(root, "metadata").and_then(mark),
            state,
            is_held: child(root, "metadata").is_some_and(is_held),
            vcpus: attribute(root, "vcpu", "current").or_else(|| text("vcpu"))?.parse().ok()?,
            // libvirt always answers in KiB.
            memory: ByteSize(text("memory")?.parse::<u64>().ok()?.saturating_mul(1024)),
            // Backing files count, since another tool may have put a snapshot on top of a volume.
            disks: devices("disk")
                .filter(|disk| !is_seed(*disk) && !is_cdrom(*disk))
                .flat_map(|disk| disk.descendants())
                .filter_map(source::read)
                .collect(),
            drives: devices("disk").filter_map(drive).collect(),
            interfaces: devices("interface").filter_map(interface).collect(),
            free_ports: if hardware.has_layout() { BTreeSet::new() } else { free_ports(root) },
            hardware,
        })
    }
}

/// A port's index is the number of the bus behind it.
fn free_ports(domain: Node<'_, '_>) -> BTreeSet<u8> {
    let ports = domain.descendants().filter(|node| node.attribute("model") == Some("pcie-root-port"));
    let mut buses: BTreeSet<u8> = ports.filter_map(|port| port.attribute("index")?.parse().ok()).collect();
    // The address of a device on the host has no type.
    for address in
        domain.descendants().filter(|node| node.has_tag_name("address") && node.has_attribute("type"))
    {
        if let Some(bus) =
            address.attribute("bus").and_then(|bus| u8::from_str_radix(bus.strip_prefix("0x")?, 16).ok())
        {
            buses.remove(&bus);
        }
    }
    buses.into_iter().filter_map(|bus| bus.checked_sub(1)).collect()
}

pub(super) fn is_seed(disk: Node<'_, '_>) -> bool {
    let device = attribute(disk, "target", "dev");
    DiskBus::ALL.iter().any(|bus| device == Some(&device_name(*bus, SEED_INDEX)))
        && attribute(disk, "source", "file").is_some_and(|file| file.ends_with(SEED_FILE))
}

pub(super) fn is_held(metadata: Node<'_, '_>) -> bool {
    metadata.children().any(|node| node.tag_name().namespace() == Some(HELD_NAMESPACE))
}

fn mark(metadata: Node<'_, '_>) -> Option<Mark> {
    let node = metadata.children().find(|node| node.has_tag_name((METADATA_NAMESPACE, "vm")))?;
    Some(Mark {
        cluster: node.attribute("cluster")?.parse().ok()?,
        creation: node.attribute("creation")?.parse().ok()?,
        generation: node.attribute("generation")?.parse().ok()?,
        epoch: Epoch(node.attribute("epoch").unwrap_or("0").parse().ok()?),
        boot: node.attribute("boot").unwrap_or("0").parse().ok()?,
        starts: node.attribute("starts").unwrap_or("0").parse().ok()?,
    })
}

/// The sources of the disks with these device names.
pub(super) fn sources_of(xml: &str, devices: &[String]) -> Vec<DiskSource> {
    let document = Document::parse(xml).ok();
    let disks = document.iter().flat_map(Document::descendants).filter(|node| node.has_tag_name("disk"));
    let is_meant =
        |disk: &Node<'_, '_>| devices.iter().any(|device| attribute(*disk, "target", "dev") == Some(device));
    disks.filter(is_meant).filter_map(source::of_disk).collect()
}
