//! Tells whether the host itself is using a PCI device. Where that cannot be told, it is.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::libc::{IFF_UP, makedev};

use super::attribute;

/// The drivers that hold a device only to keep the host off it.
const PLACEHOLDERS: [&str; 2] = ["vfio-pci", "pci-stub"];
/// The start of the class of a bridge, such as the one to the host's ISA bus.
const CHIPSET_CLASS: &str = "0x06";
/// How deep below a device its disks and links can be, as behind a USB hub.
const DEPTH: usize = 12;

/// The name of what a link in sysfs points to.
fn linked(folder: &Path, link: &str) -> Option<String> {
    Some(fs::read_link(folder.join(link)).ok()?.file_name()?.to_str()?.to_owned())
}

/// All that the kernel has made of a device. No link is followed.
fn descendants(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if depth > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            descendants(&entry.path(), depth - 1, found);
            found.push(entry.path());
        }
    }
}

/// Whether a process has one of these character devices open. A QEMU does not count, since its domain lists its devices.
fn is_any_open(numbers: &[u64]) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = processes.filter(|process| !attribute(&process.path(), "comm").starts_with("qemu-"));
    let files =
        processes.filter_map(|process| fs::read_dir(process.path().join("fd")).ok()).flatten().flatten();
    // Only files in /dev are looked at, since a look at one on a share could hang.
    let mut nodes =
        files.filter(|file| fs::read_link(file.path()).is_ok_and(|path| path.starts_with("/dev")));
    nodes.any(|file| {
        fs::metadata(file.path())
            .is_ok_and(|own| own.file_type().is_char_device() && numbers.contains(&own.rdev()))
    })
}

/// Why the host counts as using the device in this folder of sysfs. The answer follows "since".
pub(super) fn by_host(folder: &Path) -> Option<String> {
    if attribute(folder, "class").starts_with(CHIPSET_CLASS) {
        return Some("it is part of the chipset".to_owned());
    }
    match linked(folder, "driver") {
        // Drivers in user space, such as DPDK's, open its group as QEMU does.
        Some(driver) if PLACEHOLDERS.contains(&driver.as_str()) => {
            let group = fs::metadata(Path::new("/dev/vfio").join(linked(folder, "iommu_group")?)).ok()?;
            return is_any_open(&[group.rdev()]).then(|| "a program has it open".to_owned());
        }
        // Its device files are not in sysfs.
        Some(driver) if driver == "nvidia" => return Some("NVIDIA's driver has it".to_owned()),
        _ => {}
    }
    if attribute(folder, "boot_vga") == "1" {
        return Some("it is the host's console".to_owned());
    }
    if !matches!(attribute(folder, "sriov_numvfs").as_str(), "" | "0") {
        return Some("it has virtual functions".to_owned());
    }
    let mut parts = Vec::new();
    descendants(folder, DEPTH, &mut parts);
    let mut character_devices = Vec::new();
    for part in &parts {
        let name = part.file_name().unwrap_or_default().to_string_lossy();
        let is_down = || {
            let flags = i32::from_str_radix(attribute(part, "flags").trim_start_matches("0x"), 16);
            flags.is_ok_and(|flags| flags & IFF_UP == 0) && linked(part, "master").is_none()
        };
        match linked(part, "subsystem").as_deref() {
            // A disk that is not mounted may hold the host's data all the same.
            Some("block" | "nvme") => return Some(format!("the disk {name} is on it")),
            Some("net") if !is_down() => {
                return Some(format!("its link {name} is up, or is part of another"));
            }
            _ => {}
        }
        let number = |(major, minor): (&str, &str)| Some(makedev(major.parse().ok()?, minor.parse().ok()?));
        character_devices.extend(attribute(part, "dev").split_once(':').and_then(number));
    }
    (!character_devices.is_empty() && is_any_open(&character_devices))
        .then(|| "a program has it open".to_owned())
}
