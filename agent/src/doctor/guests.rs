//! What the host has for guests that need more than a BIOS, a disk and a NIC.

use hostler_drivers::firmware::MICROSOFT_CERTIFICATES;
use hostler_drivers::vm::HostCapabilities;
use hostler_drivers::{Fault, pci};
use hostler_model::problem::list;

use super::Finding;
use crate::Config;

/// Guests that do not ask for these run without them, so none is a failure.
pub fn firmware(host: &HostCapabilities) -> Vec<Finding> {
    let has =
        |is_there: bool, good: String, bad: &str| if is_there { Ok(good) } else { Err(Fault::lasting(bad)) };
    let with_libvirt = |found: Result<String, Fault>| {
        has(
            host.has_firmware_state,
            String::new(),
            "this libvirt is too old for it; install libvirt 9.0 or later",
        )
        .and(found)
    };
    let uefi = has(host.uefi, "guests can boot by UEFI".to_owned(), "no UEFI firmware for guests");
    let secure_boot = host
        .secure_boot
        .as_deref()
        .map(certificates)
        .ok_or_else(|| Fault::lasting("no firmware with its keys"));
    let tpm = has(host.has_swtpm, "guests can have a TPM 2.0".to_owned(), "libvirt has no TPM emulator");
    [
        Finding::new("uefi", uefi, "install ovmf, and restart the agent"),
        Finding::new("secure boot", with_libvirt(secure_boot), "install ovmf, and restart the agent"),
        Finding::new("tpm", with_libvirt(tpm), "install swtpm-tools, and restart the agent"),
    ]
    .map(|finding| finding.failing_if(false))
    .into()
}

fn certificates(trusted: &[&str]) -> String {
    let lacking = list(MICROSOFT_CERTIFICATES.iter().filter(|name| !trusted.contains(name)));
    let trusted =
        if trusted.is_empty() { "none of Microsoft's certificates".to_owned() } else { list(trusted) };
    match lacking.as_str() {
        "" => format!("new guests trust {trusted}"),
        _ => format!("new guests trust {trusted}, and not {lacking}, which a newer ovmf may have"),
    }
}

/// A device that `agent.toml` lists and the node cannot offer is a warning.
pub fn devices(config: &Config) -> Vec<Finding> {
    let finding = |pci::Offer { class, group }| {
        let found = group.map(|group| format!("guests can be given {}", list(group.functions)));
        Finding::new(&format!("device {class}"), found, "correct `[devices]` in agent.toml").failing_if(false)
    };
    pci::survey(&config.devices).into_iter().map(finding).collect()
}
