//! The rules of a survey, on a made-up sysfs. The machine tests survey a real one.

use std::os::unix::fs::symlink;

use super::*;

struct Sysfs(tempfile::TempDir);

impl Sysfs {
    /// Each device has its address, its IOMMU group, and its ids or else the word `bridge`.
    fn with(devices: &[(&str, Option<u8>, &str)]) -> Self {
        let sysfs = Self(tempfile::tempdir().unwrap());
        for (address, group, ids) in devices {
            let (vendor, model) = ids.split_once(':').unwrap_or_default();
            sysfs.write(address, "vendor", &format!("0x{vendor}\n"));
            sysfs.write(address, "device", &format!("0x{model}\n"));
            sysfs.write(address, "class", if *ids == "bridge" { "0x060400" } else { "0x030000" });
            if let Some(group) = group {
                let members = sysfs.0.path().join(format!("groups/{group}/devices"));
                fs::create_dir_all(&members).unwrap();
                symlink(sysfs.path(address, ""), members.join(address)).unwrap();
                symlink(members.parent().unwrap(), sysfs.path(address, "iommu_group")).unwrap();
            }
        }
        sysfs
    }

    fn path(&self, address: &str, file: &str) -> PathBuf {
        let path = self.0.path().join("devices").join(address).join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, address: &str, file: &str, text: &str) {
        fs::write(self.path(address, file), text).unwrap();
    }

    fn link(&self, address: &str, file: &str, target: &str) {
        symlink(format!("/nowhere/{target}"), self.path(address, file)).unwrap();
    }

    fn offers(&self, selectors: &[&str]) -> Vec<String> {
        let selectors =
            selectors.iter().map(|text| Selector::try_from((*text).to_owned()).unwrap()).collect();
        let offers = survey_in(&self.0.path().join("devices"), &[("gpu".to_owned(), selectors)].into());
        let text = |offer: Offer| match offer.group {
            Ok(group) => Vec::from_iter(group.functions.iter().map(ToString::to_string)).join(" "),
            Err(fault) => fault.message,
        };
        offers.into_iter().map(text).collect()
    }
}

const GPU: &str = "0000:3b:00.0";

#[test]
fn a_card_is_offered_once_with_all_its_functions_and_without_its_bridge() {
    let sysfs = Sysfs::with(&[
        ("0000:3a:00.0", Some(1), "bridge"),
        (GPU, Some(1), "10de:2236"),
        ("0000:3b:00.1", Some(1), "10de:1aef"),
        ("0000:5e:00.0", Some(2), "10de:2236"),
    ]);
    assert_eq!(sysfs.offers(&["[10DE:2236]", "3b:00.1"]), ["0000:3b:00.0 0000:3b:00.1", "0000:5e:00.0"]);
}

#[test]
fn another_card_in_the_group_has_to_be_listed() {
    let sysfs = Sysfs::with(&[(GPU, Some(1), "10de:2236"), ("0000:3c:00.0", Some(1), "8086:1533")]);
    assert!(sysfs.offers(&[GPU])[0].contains("shares its IOMMU group with 0000:3c:00.0"));
    assert_eq!(sysfs.offers(&[GPU, "8086:1533"]), ["0000:3b:00.0 0000:3c:00.0"]);
}

#[test]
fn only_a_graphics_card_brings_its_other_functions_along() {
    let sysfs =
        Sysfs::with(&[("0000:00:1f.3", Some(1), "8086:a348"), ("0000:00:1f.6", Some(1), "8086:15bc")]);
    sysfs.write("0000:00:1f.6", "class", "0x020000");
    assert!(sysfs.offers(&["00:1f.6"])[0].contains("shares its IOMMU group with 0000:00:1f.3"));
}

#[test]
fn a_missing_device_and_a_missing_iommu_are_named() {
    let offers = Sysfs::with(&[(GPU, None, "10de:2236")]).offers(&["1002:0001", GPU]);
    assert!(offers[0].contains("no device 1002:0001"), "{offers:?}");
    assert!(offers[1].contains("no IOMMU group"), "{offers:?}");
}

#[test]
fn a_device_that_the_host_uses_is_not_offered() {
    let null = fs::File::open("/dev/null").unwrap();
    type Arrange = fn(&Sysfs);
    let uses: [(&str, Arrange); 6] = [
        ("chipset", |sysfs| sysfs.write(GPU, "class", "0x060100")),
        ("console", |sysfs| sysfs.write(GPU, "boot_vga", "1")),
        ("NVIDIA", |sysfs| sysfs.link(GPU, "driver", "nvidia")),
        ("the disk sda", |sysfs| sysfs.link(GPU, "ata1/block/sda/subsystem", "block")),
        ("its link eth0", |sysfs| {
            sysfs.link(GPU, "net/eth0/subsystem", "net");
            sysfs.write(GPU, "net/eth0/flags", "0x1003");
        }),
        ("a program", |sysfs| sysfs.write(GPU, "drm/card0/dev", "1:3")),
    ];
    for (why, arrange) in uses {
        let sysfs = Sysfs::with(&[(GPU, Some(1), "10de:2236")]);
        arrange(&sysfs);
        assert!(sysfs.offers(&[GPU])[0].contains(why), "{why}: {:?}", sysfs.offers(&[GPU]));
    }
    drop(null);
}

#[test]
fn a_console_that_is_bound_to_vfio_is_offered() {
    let sysfs = Sysfs::with(&[(GPU, Some(1), "10de:2236")]);
    sysfs.write(GPU, "boot_vga", "1");
    sysfs.link(GPU, "driver", "vfio-pci");
    assert_eq!(sysfs.offers(&[GPU]), [GPU]);
}
