//! A VM's virtual hardware: the plain fields that reach its node just as the request states them.
//!
//! Add such a field here. Every function below takes the struct apart, so the compiler then asks for its key, its
//! reader, its writer, its edit rule and its capability. The domain's XML is the only other place that needs it.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::capability::Capabilities;
use crate::document::Node;
use crate::fields::Shape::{Integer, Size, Text, Word};
use crate::fields::{Fields, Object, Result, Table, field, keys_of, written_as_json};
use crate::limits;
use crate::problem::quote;
use crate::value::{Arch, ByteSize, Secret, fold, keyword, plain};

/// The CPU model of a VM that names none: the x86-64-v2 level with AES, which servers have had since about
/// 2011, so that the VM can move between any of them.
pub const PORTABLE_CPU: &str = "x86-64-v2-aes";

/// What [`PORTABLE_CPU`] adds to `qemu64`.
pub const PORTABLE_FEATURES: &[&str] =
    &["aes", "cx16", "lahf_lm", "pni", "popcnt", "sse4.1", "sse4.2", "ssse3"];
const MEMORY: RangeInclusive<ByteSize> = ByteSize::mib(8)..=ByteSize::gib(64 << 10);
const VNC_PASSWORD_BYTES: usize = 8;

keyword! {
    #[derive(Default)]
    Firmware, "firmware" {
        #[default]
        Bios = "bios" | "seabios" | "legacy",
        Uefi = "uefi" | "efi" | "ovmf",
    }
}
written_as_json!(Firmware);

/// It is part of stored records and assignments, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    #[serde(default)]
    pub arch: Arch,
    pub vcpus: u32,
    pub memory: ByteSize,
    pub firmware: Firmware,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vnc_password: Option<Secret>,
}

pub(crate) const KEYS: Table = keys_of!(Hardware {
    arch: [field("arch", Word(Arch::WORDS, Arch::SYNONYMS), "`amd64` by default.")],
    vcpus: [field("vcpus", Integer, "Virtual CPUs.").required()],
    memory: [field("memory", Size, "Rounded up to a whole MiB.").required()],
    firmware: [field("firmware", Word(Firmware::WORDS, Firmware::SYNONYMS), "`bios` by default.")],
    cpu_model: [field("cpu_model", Text, "`host-passthrough`, `host-model` or a model that libvirt knows.")],
    vnc_password: [field("vnc_password", Text, "At most 8 bytes.")],
});

/// When an edit of a field takes effect on a VM that is on a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TakesEffect {
    AtRestart,
    /// The edit is refused.
    Never,
}

impl Hardware {
    /// The CPU model that the guest is given.
    pub fn effective_cpu_model(&self) -> &str {
        self.cpu_model.as_deref().unwrap_or(PORTABLE_CPU)
    }

    pub(super) fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            arch: fields.read("arch", Node::parse)?.unwrap_or_default(),
            vcpus: fields.need("vcpus")?.integer("vcpus", 1..=limits::VCPUS)?,
            memory: fields.need("memory")?.size("memory", MEMORY)?.round_up_to(ByteSize::MIB),
            firmware: fields.read("firmware", Node::parse)?.unwrap_or_default(),
            cpu_model: fields.read("cpu_model", cpu_model)?,
            vnc_password: fields.read("vnc_password", vnc_password)?,
        })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self { arch, vcpus, memory, firmware, cpu_model, vnc_password } = self;
        object
            .with("arch", arch)
            .with("vcpus", vcpus)
            .with("memory", memory)
            .with("firmware", firmware)
            .with("cpu_model", cpu_model)
            .with("vnc_password", vnc_password)
    }

    /// The keys whose values differ in `new`, and whose edit takes effect `when`.
    pub(super) fn edited(&self, new: &Self, when: TakesEffect) -> impl Iterator<Item = &'static str> + use<> {
        let Self { arch, vcpus, memory, firmware, cpu_model, vnc_password } = self;
        let rules = [
            ("arch", *arch != new.arch, TakesEffect::Never),
            ("vcpus", *vcpus != new.vcpus, TakesEffect::AtRestart),
            ("memory", *memory != new.memory, TakesEffect::AtRestart),
            ("firmware", *firmware != new.firmware, TakesEffect::Never),
            ("cpu_model", *cpu_model != new.cpu_model, TakesEffect::AtRestart),
            ("vnc_password", *vnc_password != new.vnc_password, TakesEffect::AtRestart),
        ];
        rules.into_iter().filter(move |(_, differs, rule)| *differs && *rule == when).map(|(key, ..)| key)
    }

    /// Every agent knows these fields. A field that is newer than some agents needs a capability whenever it is set.
    pub(super) fn capabilities(&self) -> Capabilities {
        let Self { arch: _, vcpus: _, memory: _, firmware: _, cpu_model: _, vnc_password: _ } = self;
        Capabilities::NONE
    }
}

fn cpu_model(node: &Node) -> Result<String> {
    let model = plain(node.text()?);
    let special = ["host-passthrough", "host-model", PORTABLE_CPU];
    let folded = if fold(&model) == "host" { fold("host-passthrough") } else { fold(&model) };
    if let Some(word) = special.into_iter().find(|word| fold(word) == folded) {
        return Ok(word.to_owned());
    }
    if !(1..=64).contains(&model.len())
        || !model.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return Err(
            node.problem(format!("{} is not a CPU model; use one such as `host-model`", quote(&model)))
        );
    }
    Ok(model)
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
