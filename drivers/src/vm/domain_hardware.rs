//! The parts of a running domain that can lag behind its VM's spec, or that come from the host.

use std::path::{Path, PathBuf};

use hostler_model::value::ByteSize;
use roxmltree::Node;

use super::domain::{attribute, child, devices};
use super::{CDROM_ALIAS_PREFIX, DeviceModels, GUEST_AGENT_CHANNEL, domain_name};
use crate::pci;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DomainHardware {
    pub models: DeviceModels,
    /// What it can be given without a restart.
    pub max_vcpus: u32,
    pub max_memory: ByteSize,
    /// For each CD-ROM drive, the name of the file that is in it.
    pub cdroms: Vec<Option<String>>,
    pub uefi_variables: Option<PathBuf>,
    pub has_tpm: bool,
    /// It is emulated, and could not be given the size of memory that is safe to copy while it runs.
    pub must_pause_to_migrate: bool,
    /// The host's devices that it has been given.
    pub pci: Vec<pci::Address>,
    /// A program in the guest has opened the port of the guest agent.
    pub has_guest_agent: bool,
    /// Hostler has not written its XML.
    pub is_foreign_made: bool,
}

/// Whether a `<disk>` is one of the CD-ROM drives that Hostler has given to the domain.
pub(super) fn is_cdrom(disk: Node<'_, '_>) -> bool {
    attribute(disk, "alias", "name").is_some_and(|alias| alias.starts_with(CDROM_ALIAS_PREFIX))
}

pub(super) fn file_name(path: &str) -> Option<String> {
    Some(Path::new(path).file_name()?.to_str()?.to_owned())
}

fn host_address(device: Node<'_, '_>) -> Option<pci::Address> {
    let address = child(child(device, "source")?, "address")?;
    let part = |name| address.attribute(name)?.strip_prefix("0x");
    format!("{}:{}:{}.{}", part("domain")?, part("bus")?, part("slot")?, part("function")?).parse().ok()
}

impl DomainHardware {
    /// Whether its devices are where an adopted guest knows them. No disk or NIC can then be plugged in.
    pub fn has_layout(&self) -> bool {
        self.is_foreign_made || self.models.is_inherited
    }

    pub(super) fn read(domain: Node<'_, '_>) -> Self {
        let text = |name| child(domain, name)?.text();
        let number = |name| text(name)?.parse::<u64>().ok();
        let variables = child(domain, "os").and_then(|os| child(os, "nvram"));
        let is_agent = |target: Node<'_, '_>| {
            (target.attribute("name"), target.attribute("state"))
                == (Some(GUEST_AGENT_CHANNEL), Some("connected"))
        };
        // libvirt sorts the drives by their names, which is their order.
        let cdroms = devices(domain, "disk").filter(|disk| is_cdrom(*disk));
        Self {
            models: child(domain, "metadata").and_then(DeviceModels::read).unwrap_or_default(),
            max_vcpus: number("vcpu").and_then(|most| most.try_into().ok()).unwrap_or_default(),
            max_memory: ByteSize(number("maxMemory").unwrap_or_default().saturating_mul(1024)),
            cdroms: cdroms.map(|disk| attribute(disk, "source", "file").and_then(file_name)).collect(),
            uefi_variables: variables
                .and_then(|own| attribute(own, "source", "file").or(own.text()))
                .map(PathBuf::from),
            has_tpm: devices(domain, "tpm").next().is_some(),
            is_foreign_made: text("name")
                != text("uuid").and_then(|id| id.parse().ok()).map(domain_name).as_deref(),
            must_pause_to_migrate: domain.attribute("type") == Some("qemu")
                && child(domain, "maxMemory").or_else(|| child(child(domain, "features")?, "smm")).is_some(),
            // A NIC that another tool has passed through names its source in the same way.
            pci: devices(domain, "hostdev")
                .chain(devices(domain, "interface"))
                .filter_map(host_address)
                .collect(),
            has_guest_agent: devices(domain, "channel")
                .filter_map(|channel| child(channel, "target"))
                .any(is_agent),
        }
    }
}
