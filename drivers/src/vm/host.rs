//! What this host can run.

use std::collections::BTreeSet;
use std::path::Path;

use hostler_model::cpu::{Cpu, MITIGATIONS};
use hostler_model::value::ByteSize;
use procfs::{CpuInfo, Current};
use roxmltree::Document;

use super::domain::child;
use crate::firmware::Uefi;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostCapabilities {
    pub cpus: u32,
    pub memory: ByteSize,
    /// The versioned machine type that `q35` stands for; `None` without an x86-64 QEMU.
    pub machine: Option<String>,
    pub kvm: bool,
    pub uefi: bool,
    /// Microsoft's certificates in its firmware with Secure Boot. `None` if it has no such firmware.
    pub secure_boot: Option<Vec<&'static str>>,
    pub has_swtpm: bool,
    /// Its libvirt can use UEFI variables and a TPM that Hostler keeps.
    pub has_firmware_state: bool,
    pub cpu: Cpu,
}

impl HostCapabilities {
    pub(super) fn new(cpus: u32, memory: ByteSize, capabilities: &str, of_q35: &str) -> Self {
        let document = Document::parse(capabilities).ok();
        let guests = document.iter().flat_map(|document| document.root_element().children());
        let arch = guests
            .filter_map(|guest| child(guest, "arch"))
            .find(|arch| arch.attribute("name") == Some("x86_64"));
        let offers = || arch.into_iter().flat_map(|arch| arch.descendants());
        let q35 = offers().find(|machine| machine.has_tag_name("machine") && machine.text() == Some("q35"));
        Self {
            cpus,
            memory,
            machine: q35.map(|machine| machine.attribute("canonical").unwrap_or("q35").to_owned()),
            kvm: offers()
                .any(|domain| domain.has_tag_name("domain") && domain.attribute("type") == Some("kvm"))
                && Path::new("/dev/kvm").exists()
                && CpuInfo::current().is_ok_and(|cpus| has_hardware_virtualization(&cpus)),
            uefi: Uefi::choose(false, None).is_ok(),
            secure_boot: Uefi::choose(true, None).ok().map(|firmware| firmware.certificates()),
            has_swtpm: offers_external_tpm(of_q35),
            has_firmware_state: false,
            // An emulating QEMU runs every model, and leaves out the features that it lacks.
            cpu: cpu(&of_q35.replace("usable='no'", "usable='yes'"), ""),
        }
    }
}

/// The `<cpu>` of the host itself, out of libvirt's capabilities.
pub(super) fn own_cpu(capabilities: &str) -> Option<&str> {
    let document = Document::parse(capabilities).ok()?;
    capabilities.get(child(child(document.root_element(), "host")?, "cpu")?.range())
}

/// `expanded` is a `<cpu>` that lists every feature.
pub(super) fn cpu(domain_capabilities: &str, expanded: &str) -> Cpu {
    let words = |xml: &str, word: fn(roxmltree::Node<'_, '_>) -> Option<String>| {
        let document = Document::parse(xml).ok();
        document.iter().flat_map(Document::descendants).filter_map(word).collect::<Vec<_>>().join(" ")
    };
    let of_host = words(expanded, |node| {
        let is_there = node.has_tag_name("feature") && node.attribute("policy") != Some("disable");
        node.attribute("name").filter(|_| is_there).map(str::to_owned)
    });
    // KVM offers some mitigations that the host's own CPU does not list.
    let of_kvm = words(domain_capabilities, |node| {
        let is_there = node.has_tag_name("feature") && node.attribute("policy") == Some("require");
        node.attribute("name").filter(|name| is_there && MITIGATIONS.contains(name)).map(str::to_owned)
    });
    let features: BTreeSet<_> =
        of_host.split_whitespace().chain(of_kvm.split_whitespace().filter(|_| !of_host.is_empty())).collect();
    Cpu {
        vendor: words(expanded, |node| {
            node.text().filter(|_| node.has_tag_name("vendor")).map(str::to_owned)
        }),
        features: Vec::from_iter(features).join(" "),
        models: words(domain_capabilities, |node| {
            node.text().filter(|_| node.attribute("usable") == Some("yes")).map(str::to_owned)
        }),
    }
}

/// libvirt offers that only while it finds `swtpm` and its tools.
fn offers_external_tpm(domain_capabilities: &str) -> bool {
    let Ok(document) = Document::parse(domain_capabilities) else { return false };
    let tpm = document.descendants().filter(|node| node.has_tag_name("tpm"));
    tpm.flat_map(|tpm| tpm.descendants()).any(|value| value.text() == Some("external"))
}

/// Some virtual hosts have a `/dev/kvm` without either flag, and a stock guest hangs under it.
fn has_hardware_virtualization(cpus: &CpuInfo) -> bool {
    cpus.flags(0).into_iter().flatten().any(|flag| flag == "vmx" || flag == "svm")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_lists_only_what_a_guest_can_have() {
        let models = "<c><model usable='yes'>Nehalem</model><model usable='no'>EPYC</model></c>";
        let host = "<capabilities><host><cpu><vendor>Intel</vendor><feature name='aes'/>\
                    <feature policy='disable' name='hle'/><feature policy='require' name='avx'/></cpu></host></capabilities>";
        let Cpu { vendor, features, models } = cpu(models, own_cpu(host).unwrap());
        assert_eq!([vendor, features, models], ["Intel", "aes avx", "Nehalem"]);
    }

    #[test]
    fn kvm_needs_a_cpu_flag() {
        let has_it =
            |text: &str| has_hardware_virtualization(&procfs::FromRead::from_read(text.as_bytes()).unwrap());
        assert!(has_it("processor : 0\nflags\t: fpu vmx sse\n"));
        assert!(!has_it("processor : 0\nflags\t: fpu svm_lock hypervisor\nbugs : vmx\n"));
    }
}
