//! Finds the host's builds of UEFI firmware, by the descriptors that distributions install for QEMU.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::Fault;

/// A descriptor in the second folder replaces one of the same name in the first.
const DESCRIPTOR_FOLDERS: [&str; 2] = ["/usr/share/qemu/firmware", "/etc/qemu/firmware"];

/// The names of the certificates that sign the boot loaders of Windows and of other systems.
pub const MICROSOFT_CERTIFICATES: [&str; 4] = [
    "Microsoft Windows Production PCA 2011",
    "Microsoft Corporation UEFI CA 2011",
    "Windows UEFI CA 2023",
    "Microsoft UEFI CA 2023",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uefi {
    pub code: PathBuf,
    /// What a guest's variables begin as.
    pub template: PathBuf,
}

/// A build for a q35 machine whose code and variables are raw files, if it has Secure Boot with its keys or else lacks it.
fn described(descriptor: &Value, secure_boot: bool) -> Option<Uefi> {
    let lists =
        |list: &Value, word: &str| list.as_array().is_some_and(|words| words.iter().any(|own| own == word));
    let is_q35 = |target: &Value| {
        let mut machines = target["machines"].as_array().into_iter().flatten().filter_map(Value::as_str);
        target["architecture"] == "x86_64" && machines.any(|machine| machine.contains("q35"))
    };
    let (features, mapping) = (&descriptor["features"], &descriptor["mapping"]);
    let file = |key: &str| {
        mapping[key]["filename"].as_str().filter(|_| mapping[key]["format"] == "raw").map(PathBuf::from)
    };
    let is_meant = lists(&descriptor["interface-types"], "uefi")
        && descriptor["targets"].as_array()?.iter().any(is_q35)
        && lists(features, "secure-boot") == secure_boot
        && lists(features, "enrolled-keys") == secure_boot;
    Some(Uefi { code: file("executable")?, template: file("nvram-template")? }).filter(|_| is_meant)
}

impl Uefi {
    /// Chooses the first build, or with Secure Boot the one that trusts the most of Microsoft's certificates. A guest that
    /// has variables of `length` bytes already needs a build with the same layout.
    pub fn choose(secure_boot: bool, length: Option<u64>) -> Result<Self, Fault> {
        let entries =
            DESCRIPTOR_FOLDERS.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        let by_name: BTreeMap<_, _> = entries.map(|entry| (entry.file_name(), entry.path())).collect();
        let descriptors =
            by_name.values().filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
        let fits = |build: &Self| {
            build.code.exists()
                && fs::metadata(&build.template)
                    .is_ok_and(|own| length.is_none_or(|length| own.len() == length))
        };
        let builds = descriptors.filter_map(|descriptor| described(&descriptor, secure_boot)).filter(fits);
        let best = builds
            .min_by_key(|build| std::cmp::Reverse(if secure_boot { build.certificates().len() } else { 0 }));
        best.ok_or_else(|| {
            let kind = if secure_boot { " with Secure Boot" } else { "" };
            Fault::lasting(match length {
                Some(length) => format!(
                    "this node has no UEFI firmware{kind} for its variables of {length} bytes; install the ovmf that it was first started with"
                ),
                None => format!("this node has no UEFI firmware{kind}; install ovmf"),
            })
        })
    }

    /// Those of [`MICROSOFT_CERTIFICATES`] that its template holds. A certificate has its name in plain text.
    pub fn certificates(&self) -> Vec<&'static str> {
        let template = fs::read(&self.template).unwrap_or_default();
        let text = String::from_utf8_lossy(&template);
        MICROSOFT_CERTIFICATES.into_iter().filter(|name| text.contains(name)).collect()
    }
}
