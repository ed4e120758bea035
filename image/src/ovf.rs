//! Reads the description of a VM in the Open Virtualization Format, with VMware's and VirtualBox's extensions.
//!
//! Exporters differ in their namespaces, so every name is matched without one.

use hostler_model::kinds::vm::{DiskBus, Firmware, NicModel, Os};
use hostler_model::problem::quote;
use hostler_model::value::{ByteSize, MacAddr};
use roxmltree::{Document, Node, ParsingOptions};

/// A description with more than this is refused, which bounds the time of every search in it.
const MOST_NODES: u32 = 100_000;
const MOST_ITEMS: usize = 256;

// The numbers that the standard gives to the kinds of a VM's items.
const OTHER: u32 = 1;
const CPU: u32 = 3;
const MEMORY: u32 = 4;
const NIC: u32 = 10;
const DISKS: [u32; 2] = [17, 31];
/// Controllers, drives for removable media, USB, video and sound. A VM has its own of these, or needs none.
const REPLACED: [u32; 10] = [0, 5, 6, 14, 15, 16, 20, 23, 24, 35];

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub name: String,
    pub os: Os,
    pub vcpus: u64,
    pub memory: ByteSize,
    pub firmware: Firmware,
    pub secure_boot: bool,
    pub tpm: bool,
    /// These two are virtio only where the guest has had that. Otherwise they are what every system has drivers for.
    pub disk_bus: DiskBus,
    pub nic_model: NicModel,
    pub disks: Vec<Disk>,
    pub nics: Vec<Nic>,
    /// The names of the devices that Hostler has nothing for.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    /// `None` for a blank disk.
    pub file: Option<String>,
    pub size: ByteSize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub network: String,
    pub mac: Option<MacAddr>,
}

fn all<'a, 'i>(within: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    within.descendants().filter(move |node| node.tag_name().name() == name)
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value().trim())
}

fn field<'a>(item: Node<'a, '_>, name: &str) -> &'a str {
    let child = item.children().find(|child| child.tag_name().name() == name);
    child.and_then(|child| child.text()).unwrap_or_default().trim()
}

fn kind(item: Node<'_, '_>) -> u32 {
    field(item, "ResourceType").parse().unwrap_or_default()
}

fn has_subtype(item: Node<'_, '_>, word: &str) -> bool {
    field(item, "ResourceSubType").to_lowercase().contains(word)
}

/// `units` is such as `byte * 2^20` or `MegaBytes`.
fn size(amount: &str, units: &str) -> Result<ByteSize, String> {
    let units = units.to_lowercase().replace(char::is_whitespace, "");
    let factor = match units.trim_end_matches('s') {
        "byte" | "" => Some(1),
        "kb" | "kilobyte" => Some(1 << 10),
        "mb" | "megabyte" => Some(1 << 20),
        "gb" | "gigabyte" => Some(1 << 30),
        power => power
            .strip_prefix("byte*")
            .and_then(|power| power.split_once('^'))
            .and_then(|(base, exponent)| base.parse::<u64>().ok()?.checked_pow(exponent.parse().ok()?)),
    };
    let bytes =
        factor.zip(amount.parse::<u64>().ok()).and_then(|(factor, amount)| amount.checked_mul(factor));
    bytes.map(ByteSize).ok_or_else(|| {
        format!("states the size {} in {}, which cannot be read", quote(amount), quote(&units))
    })
}

/// The items of the default configuration, without those that only state a range.
fn items<'a, 'i>(envelope: Node<'a, 'i>, system: Node<'a, 'i>) -> Result<Vec<Node<'a, 'i>>, String> {
    let configurations =
        || all(envelope, "DeploymentOptionSection").flat_map(|section| all(section, "Configuration"));
    let default =
        configurations().find(|own| attribute(*own, "default") == Some("true")).or(configurations().next());
    let default = default.and_then(|configuration| attribute(configuration, "id"));
    let is_meant = |item: &Node<'_, '_>| {
        item.tag_name().name().ends_with("Item")
            && attribute(*item, "bound").is_none_or(|bound| bound == "normal")
            && attribute(*item, "configuration")
                .is_none_or(|ids| ids.split_whitespace().any(|id| Some(id) == default))
    };
    let hardware = all(system, "VirtualHardwareSection").next().ok_or("describes no hardware")?;
    let items: Vec<_> = hardware.children().filter(is_meant).collect();
    if items.len() > MOST_ITEMS {
        Err(format!("describes more than {MOST_ITEMS} devices"))
    } else {
        Ok(items)
    }
}

fn disk(envelope: Node<'_, '_>, item: Node<'_, '_>) -> Result<Disk, String> {
    let resource = field(item, "HostResource");
    let id = resource.strip_prefix("ovf:").unwrap_or(resource).trim_start_matches('/').strip_prefix("disk/");
    let disk = all(envelope, "Disk").find(|disk| id.is_some() && attribute(*disk, "diskId") == id);
    let disk = disk.ok_or_else(|| format!("has a disk at {}, which is not in it", quote(resource)))?;
    if attribute(disk, "parentRef").is_some() {
        return Err(
            "has a disk that holds only the changes to another; export its VM without snapshots".to_owned()
        );
    }
    let file = attribute(disk, "fileRef").map(|id| {
        let file = all(envelope, "File").find(|file| attribute(*file, "id") == Some(id));
        let file =
            file.ok_or_else(|| format!("has a disk in the file {}, which it does not list", quote(id)))?;
        match attribute(file, "chunkSize") {
            Some(_) => Err("has a disk that is split into chunks; export it without splitting".to_owned()),
            None => Ok(attribute(file, "href").unwrap_or_default().to_owned()),
        }
    });
    let [capacity, units] =
        ["capacity", "capacityAllocationUnits"].map(|name| attribute(disk, name).unwrap_or_default());
    Ok(Disk { file: file.transpose()?, size: size(capacity, units)? })
}

fn nics(system: Node<'_, '_>, items: &[Node<'_, '_>]) -> Vec<Nic> {
    let adapters = all(system, "Adapter").filter(|adapter| attribute(*adapter, "enabled") == Some("true"));
    let mut of_virtualbox = adapters.map(|adapter| attribute(adapter, "MACAddress").unwrap_or_default());
    let nic = |item: &Node<'_, '_>| {
        let stated = [field(*item, "Address"), of_virtualbox.next().unwrap_or_default()];
        Nic {
            network: field(*item, "Connection").to_owned(),
            mac: stated.into_iter().find_map(|mac| mac.parse().ok()),
        }
    };
    items.iter().filter(|item| kind(**item) == NIC).map(nic).collect()
}

fn os(system: Node<'_, '_>) -> Os {
    let section = all(system, "OperatingSystemSection").next();
    let texts = section.into_iter().flat_map(|section| {
        let named = section
            .children()
            .filter(|child| child.tag_name().name() != "Info")
            .filter_map(|child| child.text());
        named.chain(attribute(section, "osType"))
    });
    let is_windows = texts
        .map(|text| text.trim().to_lowercase())
        .any(|text| text.starts_with("win") || text.contains("windows"));
    if is_windows { Os::Windows } else { Os::Linux }
}

impl Machine {
    /// The error continues the sentence "the file …".
    pub fn read(text: &str) -> Result<Self, String> {
        let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
        let document = Document::parse_with_options(text, options)
            .map_err(|error| format!("has an .ovf that cannot be read: {error}"))?;
        let envelope = document.root_element();
        let [system] = all(envelope, "VirtualSystem").collect::<Vec<_>>()[..] else {
            return Err("describes no VM, or several; export one at a time".to_owned());
        };
        let items = items(envelope, system)?;
        let of_kind =
            |kinds: &'static [u32]| items.iter().copied().filter(|item| kinds.contains(&kind(*item)));
        let memory = of_kind(&[MEMORY]).next_back().ok_or("states no memory")?;
        let is_set = |key: &str, value: &str| {
            all(system, "Config")
                .any(|own| (attribute(own, "key"), attribute(own, "value")) == (Some(key), Some(value)))
        };
        let is_uefi = is_set("firmware", "efi")
            || all(system, "Firmware")
                .any(|own| attribute(own, "type").is_some_and(|kind| kind.starts_with("EFI")));
        let is_on_virtio = |disk: Node<'_, '_>| {
            items.iter().any(|item| {
                field(*item, "InstanceID") == field(disk, "Parent") && has_subtype(*item, "virtio")
            })
        };
        let has_tpm = of_kind(&[OTHER]).any(|item| has_subtype(item, "tpm"))
            || all(system, "TrustedPlatformModule").any(|own| attribute(own, "type") == Some("v2_0"));
        let is_known = |item: &Node<'_, '_>| {
            [&[CPU, MEMORY, NIC][..], &DISKS, &REPLACED].concat().contains(&kind(*item))
                || ["tpm", "vmci"].iter().any(|word| has_subtype(*item, word))
        };
        let name = Some(field(system, "Name")).filter(|name| !name.is_empty()).or(attribute(system, "id"));
        let os = os(system);
        Ok(Self {
            name: name.unwrap_or_default().to_owned(),
            os,
            vcpus: of_kind(&[CPU])
                .next_back()
                .and_then(|item| field(item, "VirtualQuantity").parse().ok())
                .unwrap_or(1),
            memory: size(field(memory, "VirtualQuantity"), field(memory, "AllocationUnits"))?,
            firmware: if is_uefi { Firmware::Uefi } else { Firmware::Bios },
            secure_boot: is_uefi && is_set("bootOptions.efiSecureBootEnabled", "true"),
            tpm: is_uefi && has_tpm,
            // Windows has another driver for virtio's SCSI controller than for its disks.
            disk_bus: match os == Os::Linux && of_kind(&DISKS).all(is_on_virtio) {
                true => DiskBus::Virtio,
                false => DiskBus::Sata,
            },
            nic_model: match of_kind(&[NIC]).all(|nic| has_subtype(nic, "virtio")) {
                true => NicModel::Virtio,
                false => NicModel::E1000e,
            },
            disks: of_kind(&DISKS).map(|item| disk(envelope, item)).collect::<Result<_, _>>()?,
            nics: nics(system, &items),
            left_out: items
                .iter()
                .filter(|item| !is_known(item))
                .map(|item| field(*item, "ElementName").to_owned())
                .collect(),
        })
    }
}
