//! A VM's virtual hardware: the plain fields that reach its node just as the request states them.
//!
//! Add such a field here. Every function below takes the struct apart, so the compiler then asks for its key, its
//! reader, its writer, its edit rule and its capability. The domain's XML is the only other place that needs it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::capability::{Capabilities, Capability};
use crate::cpu::{self, PORTABLE_CPU};
use crate::document::Node;
use crate::fields::Shape::{Counts, Either, Flag, Integer, List, Map, Size, Text, Word};
use crate::fields::{Fields, Object, Result, Table, field, keys_of, written_as_json};
use crate::kinds::volume::{self, Download, Image};
use crate::limits;
use crate::problem::{Problem, quote};
use crate::value::{Arch, ByteSize, Secret, check_label_key, is_default, keyword, tidy};

const MEMORY: RangeInclusive<ByteSize> = ByteSize::mib(8)..=ByteSize::gib(64 << 10);
/// Linux takes added memory in blocks of this size, and ignores any rest.
const MEMORY_BLOCK: ByteSize = ByteSize::mib(128);
const VNC_PASSWORD_BYTES: usize = 8;
const DISK_SUFFIXES: [&str; 5] = [".qcow2", ".vmdk", ".vhd", ".vhdx", ".vdi"];

keyword! {
    #[derive(Default)]
    Firmware, "firmware" {
        #[default]
        Bios = "bios" | "seabios" | "legacy",
        Uefi = "uefi" | "efi" | "ovmf",
    }
}

keyword! {
    /// The family of a guest's operating system.
    #[derive(Default)]
    Os, "os" {
        #[default]
        Linux = "linux",
        Windows = "windows" | "win",
    }
}

keyword! {
    #[derive(Default)]
    DiskBus, "disk bus" {
        #[default]
        Virtio = "virtio" | "virtio-blk",
        Sata = "sata" | "ahci",
    }
}

keyword! {
    #[derive(Default)]
    NicModel, "NIC model" {
        #[default]
        Virtio = "virtio" | "virtio-net",
        E1000e = "e1000e",
    }
}

/// How many PCI devices there are of each class.
pub type DeviceCounts = BTreeMap<String, u32>;
written_as_json!(Firmware, Os, DiskBus, NicModel, DeviceCounts);

/// It is part of stored records and assignments, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    #[serde(default)]
    pub arch: Arch,
    #[serde(default, skip_serializing_if = "is_default")]
    pub os: Os,
    pub vcpus: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_vcpus: Option<u32>,
    pub memory: ByteSize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_memory: Option<ByteSize>,
    pub firmware: Firmware,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secure_boot: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tpm: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_bus: DiskBus,
    #[serde(default, skip_serializing_if = "is_default")]
    pub nic_model: NicModel,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cdroms: Vec<Image>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: DeviceCounts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vnc_password: Option<Secret>,
}

pub(crate) const KEYS: Table = keys_of!(Hardware {
    arch: [field("arch", Word(Arch::WORDS, Arch::SYNONYMS), "`amd64` by default.")],
    os: [field(
        "os",
        Word(Os::WORDS, Os::SYNONYMS),
        "Chooses the clock, and the defaults of the fields below."
    )],
    vcpus: [field("vcpus", Integer, "Virtual CPUs.").required()],
    max_vcpus: [field("max_vcpus", Integer, "`vcpus` can be raised to this while the guest runs.")],
    memory: [field("memory", Size, "Rounded up to a whole MiB.").required()],
    max_memory: [field("max_memory", Size, "`memory` can be raised to this while the guest runs.")],
    firmware: [field("firmware", Word(Firmware::WORDS, Firmware::SYNONYMS), "`bios` by default.")],
    secure_boot: [field("secure_boot", Flag, "Boots only what Microsoft's certificates have signed.")],
    tpm: [field("tpm", Flag, "Gives the guest a TPM 2.0.")],
    disk_bus: [field("disk_bus", Word(DiskBus::WORDS, DiskBus::SYNONYMS), "`virtio` by default.")],
    nic_model: [field("nic_model", Word(NicModel::WORDS, NicModel::SYNONYMS), "`virtio` by default.")],
    cpu_model: [field(
        "cpu_model",
        Text,
        "A level such as `x86-64-v3`, `host-passthrough`, `host-model`, or a model that libvirt knows.",
    )],
    cdroms: [field(
        "cdroms",
        List(&Either(&[Text, Map(&[volume::DOWNLOAD_KEYS])])),
        "ISO images, each a file name in the node's image folders, or a URL and its checksum.",
    )],
    devices: [field("devices", Counts, "How many PCI devices of each class to pass through.")],
    vnc_password: [field("vnc_password", Text, "At most 8 bytes.")],
});

/// When an edit of a field takes effect on a VM that is on a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TakesEffect {
    AtOnce,
    AtRestart,
    /// The edit is refused.
    Never,
}

impl Hardware {
    /// The CD-ROMs that a node has to fetch.
    pub fn downloads(&self) -> impl Iterator<Item = &Download> {
        self.cdroms
            .iter()
            .filter_map(|image| if let Image::Url(download) = image { Some(&**download) } else { None })
    }

    pub(super) fn read(fields: &Fields<'_>) -> Result<Self> {
        let os = fields.read("os", Node::parse)?.unwrap_or_default();
        let is_windows = os == Os::Windows;
        let (firmware, secure_boot, tpm) = read_firmware(fields, is_windows)?;
        let vcpus = fields.need("vcpus")?.integer("vcpus", 1..=limits::VCPUS)?;
        let memory = fields.need("memory")?.size("memory", MEMORY)?.round_up_to(ByteSize::MIB);
        let (disk_bus, nic_model) =
            if is_windows { (DiskBus::Sata, NicModel::E1000e) } else { (DiskBus::Virtio, NicModel::Virtio) };
        Ok(Self {
            arch: fields.read("arch", Node::parse)?.unwrap_or_default(),
            os,
            vcpus,
            max_vcpus: fields.read("max_vcpus", |node| max_vcpus(node, vcpus))?,
            memory,
            max_memory: fields.read("max_memory", |node| max_memory(node, memory))?,
            firmware,
            secure_boot,
            tpm,
            disk_bus: fields.read("disk_bus", Node::parse)?.unwrap_or(disk_bus),
            nic_model: fields.read("nic_model", Node::parse)?.unwrap_or(nic_model),
            cpu_model: fields.read("cpu_model", cpu_model)?,
            cdroms: fields.list("cdroms", limits::VM_CDROMS)?.iter().map(cdrom).collect::<Result<_>>()?,
            devices: fields.read("devices", devices)?.unwrap_or_default(),
            vnc_password: fields.read("vnc_password", vnc_password)?,
        })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self {
            arch,
            os,
            vcpus,
            max_vcpus,
            memory,
            max_memory,
            firmware,
            secure_boot,
            tpm,
            disk_bus,
            nic_model,
            cpu_model,
            cdroms,
            devices,
            vnc_password,
        } = self;
        // Windows has other defaults, so nothing that `os` chooses is left out for it.
        fn shown<T: Copy + Default + PartialEq>(value: &T, os: Os) -> Option<T> {
            (os == Os::Windows || !is_default(value)).then_some(*value)
        }
        object
            .with("arch", arch)
            .with("os", &shown(os, *os))
            .with("vcpus", vcpus)
            .with("max_vcpus", max_vcpus)
            .with("memory", memory)
            .with("max_memory", max_memory)
            .with("firmware", firmware)
            .with("secure_boot", &shown(secure_boot, *os))
            .with("tpm", &shown(tpm, *os))
            .with("disk_bus", &shown(disk_bus, *os))
            .with("nic_model", &shown(nic_model, *os))
            .with("cpu_model", cpu_model)
            .with("cdroms", cdroms)
            .with("devices", devices)
            .with("vnc_password", vnc_password)
    }

    /// The keys whose values differ in `new`, and whose edit takes effect `when`.
    pub(super) fn edited(&self, new: &Self, when: TakesEffect) -> impl Iterator<Item = &'static str> + use<> {
        let Self {
            arch,
            os,
            vcpus,
            max_vcpus,
            memory,
            max_memory,
            firmware,
            secure_boot,
            tpm,
            disk_bus,
            nic_model,
            cpu_model,
            cdroms,
            devices,
            vnc_password,
        } = self;
        let at_once_if = |is_live| if is_live { TakesEffect::AtOnce } else { TakesEffect::AtRestart };
        let gains_vcpus = new.vcpus > *vcpus && Some(new.vcpus) <= *max_vcpus;
        let gains_memory = new.memory > *memory && Some(new.memory) <= *max_memory;
        let rules = [
            ("arch", *arch != new.arch, TakesEffect::Never),
            ("os", *os != new.os, TakesEffect::AtRestart),
            ("vcpus", *vcpus != new.vcpus, at_once_if(gains_vcpus)),
            ("max_vcpus", *max_vcpus != new.max_vcpus, TakesEffect::AtRestart),
            ("memory", *memory != new.memory, at_once_if(gains_memory)),
            ("max_memory", *max_memory != new.max_memory, TakesEffect::AtRestart),
            ("firmware", *firmware != new.firmware, TakesEffect::Never),
            ("secure_boot", *secure_boot != new.secure_boot, TakesEffect::AtRestart),
            ("tpm", *tpm != new.tpm, TakesEffect::AtRestart),
            ("disk_bus", *disk_bus != new.disk_bus, TakesEffect::AtRestart),
            ("nic_model", *nic_model != new.nic_model, TakesEffect::AtRestart),
            ("cpu_model", *cpu_model != new.cpu_model, TakesEffect::AtRestart),
            // The node says so if the guest has too few drives.
            ("cdroms", *cdroms != new.cdroms, TakesEffect::AtOnce),
            ("devices", *devices != new.devices, TakesEffect::AtRestart),
            ("vnc_password", *vnc_password != new.vnc_password, TakesEffect::AtRestart),
        ];
        rules.into_iter().filter(move |(_, differs, rule)| *differs && *rule == when).map(|(key, ..)| key)
    }

    /// A field that is newer than some agents needs a capability whenever it is set.
    pub fn capabilities(&self) -> Capabilities {
        let Self {
            arch: _,
            os,
            vcpus: _,
            max_vcpus,
            memory: _,
            max_memory,
            firmware: _,
            secure_boot,
            tpm,
            disk_bus,
            nic_model,
            cpu_model,
            cdroms,
            devices,
            vnc_password: _,
        } = self;
        let is_level =
            cpu_model.as_deref().is_some_and(|model| model != PORTABLE_CPU && cpu::level(model).is_some());
        let is_plain = is_default(&(*os, *max_vcpus, *max_memory, *secure_boot, *tpm, *disk_bus, *nic_model))
            && !is_level
            && cdroms.is_empty()
            && devices.is_empty();
        let own = Capability::Guests.when(!is_plain) | Capability::FirmwareState.when(*secure_boot || *tpm);
        self.downloads().fold(own, |all, download| all | download.capabilities())
    }
}

/// The firmware, and whether it has Secure Boot and a TPM.
fn read_firmware(fields: &Fields<'_>, is_windows: bool) -> Result<(Firmware, bool, bool)> {
    let stated = fields.read("firmware", Node::parse)?;
    let feature = |key: &str| match fields.read(key, Node::flag)? {
        Some(true) if stated == Some(Firmware::Bios) => Err(fields
            .need(key)?
            .problem(format!("`{key}` needs UEFI; use `firmware: uefi`, or leave `firmware` out"))),
        flag => Ok(flag.unwrap_or(is_windows && stated != Some(Firmware::Bios))),
    };
    let (secure_boot, tpm) = (feature("secure_boot")?, feature("tpm")?);
    let implied = if is_windows || secure_boot || tpm { Firmware::Uefi } else { Firmware::Bios };
    Ok((stated.unwrap_or(implied), secure_boot, tpm))
}

fn max_vcpus(node: &Node, vcpus: u32) -> Result<u32> {
    let most = node.integer("max_vcpus", 1..=limits::VCPUS)?;
    if most < vcpus {
        return Err(node.problem(format!("`max_vcpus` is below `vcpus`; raise it to at least {vcpus}")));
    }
    Ok(most)
}

fn max_memory(node: &Node, memory: ByteSize) -> Result<ByteSize> {
    let most = node.size("max_memory", *MEMORY.start()..=limits::MAX_MEMORY)?.round_up_to(MEMORY_BLOCK);
    let whole = memory.round_up_to(MEMORY_BLOCK);
    if most < memory {
        return Err(node.problem(format!("`max_memory` is below `memory`; raise it to at least {whole}")));
    }
    if whole != memory {
        return Err(node.problem(format!(
            "with `max_memory`, `memory` has to be a multiple of {MEMORY_BLOCK}; make it {whole}"
        )));
    }
    Ok(most)
}

fn cdrom(node: &Node) -> Result<Image> {
    match volume::read_image(node)? {
        Image::Url(download) if download.is_upload() => Err(node
            .problem("a CD-ROM cannot be uploaded; give its `url`, or its name in the nodes' image folders")),
        Image::Backup(_) | Image::Volume(_) => {
            Err(node.problem("this is a disk, and no CD-ROM; list it under `volumes`"))
        }
        Image::Named(name) if DISK_SUFFIXES.iter().any(|suffix| name.to_lowercase().ends_with(suffix)) => {
            Err(node.problem(format!(
                "{} is a disk, and no ISO; give it as the `image` of a volume",
                quote(&name)
            )))
        }
        image @ (Image::Named(_) | Image::Url(_)) => Ok(image),
    }
}

fn devices(node: &Node) -> Result<DeviceCounts> {
    let mut counts = DeviceCounts::new();
    for entry in node.entries()? {
        let class = tidy(&entry.key);
        check_label_key(&class).map_err(|_| {
            let remedy = "use a name from `[devices]` in the nodes' agent.toml, such as `gpu`";
            Problem::at(entry.at, format!("{} is not a class of devices; {remedy}", quote(&class)))
        })?;
        let count = entry.value.integer(&class, 0..=limits::VM_DEVICES)?;
        if counts.insert(class, count).is_some() {
            return Err(crate::document::repeated(&entry.key, entry.at));
        }
    }
    counts.retain(|_, count| *count > 0);
    if counts.values().sum::<u32>() > limits::VM_DEVICES {
        return Err(
            node.problem(format!("this is past the limit of {} devices; use fewer", limits::VM_DEVICES))
        );
    }
    Ok(counts)
}

fn cpu_model(node: &Node) -> Result<String> {
    cpu::parse_model(node.text()?).map_err(|invalid| node.problem(invalid))
}

fn vnc_password(node: &Node) -> Result<Secret> {
    let password = node.text()?;
    if !(1..=VNC_PASSWORD_BYTES).contains(&password.len()) {
        return Err(
            node.problem(format!("a VNC password holds 1 to {VNC_PASSWORD_BYTES} bytes; change its length"))
        );
    }
    if password.contains(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}')) {
        return Err(node.problem("the VNC password holds a control character; remove it"));
    }
    Ok(Secret::new(password))
}
