//! The XML that libvirt is given. The lab's tests boot it.
#![cfg(test)]

use std::process::Command;

use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::pci;
use hostler_drivers::vm::{Definition, DiskFile, Found, Plug, Seed};
use hostler_drivers::volume::{Account, Pool};
use hostler_model::assigned::{Disk, Goal, HardwareVersion, Nic, Vm};
use hostler_model::kinds::Spec;
use hostler_model::node::Virtualization;
use hostler_model::request::RequestFile;
use hostler_model::value::{ByteSize, Creation, Id, MacAddr};

fn account() -> Account {
    Account::named("root").unwrap()
}

fn definition(text: &str) -> Definition {
    let disk = Disk { volume: Id::from_random(2), slot: 1, iops: None };
    let mac = MacAddr([0x52, 0, 0, 0, 0, 1]);
    let nic = Nic {
        id: Id::from_random(3),
        network: Id::from_random(4),
        slot: 0,
        mac,
        addresses: vec![[10, 0, 0, 1].into()],
        anti_spoofing: true,
        bandwidth: None,
    };
    let hardware =
        serde_json::json!({"vcpus": 2, "memory": ByteSize::gib(4), "firmware": "bios", "vnc_password": text});
    Definition {
        is_held: false,
        firmware_state: FirmwareState::in_vm_folder("/logs".into(), account()),
        pci_groups: Vec::new(),
        restored_firmware: None,
        is_urgent: false,
        seed: None,
        vm: Vm {
            pause: None,
            is_kept_running: None,
            ownership: Default::default(),
            tolerated_seconds: None,
            id: Id::from_random(1),
            creation: Creation(0xabc),
            name: text.parse().unwrap(),
            goal: Goal::Run,
            generation: 3,
            boot: Default::default(),
            hardware: serde_json::from_value(hardware).unwrap(),
            machine: "pc-q35-7.2".into(),
            hardware_version: HardwareVersion::FIRST,
            cpu_features: Vec::new(),
            firmware_volume: None,
            layout: None,
            adoption: None,
            ports: Vec::new(),
            cloud_init: None,
            disks: vec![disk],
            nics: vec![nic.clone()],
        },
        cluster: Id::from_random(9),
        virtualization: Virtualization::Kvm,
        disks: vec![DiskFile {
            disk,
            source: hostler_drivers::volume::DiskSource::File(format!("/pool/{text}").into()),
            direct_io: true,
        }],
        nics: vec![Plug { nic, mtu: Some(9000) }],
        folder: "/logs".into(),
    }
}

/// A change here changes the hardware of VMs that exist.
#[test]
fn the_hardware_is_fixed() {
    insta::assert_snapshot!(definition("web").to_xml(&Found::default()).unwrap());
}

/// The XML of a VM with these fields, as a node with KVM would start it.
fn profile(version: HardwareVersion, fields: &str, edit: impl Fn(&mut Definition)) -> String {
    let file = format!("spec: [{{type: vm, name: web, vcpus: 2, memory: 4GiB, {fields}}}]");
    let Some(Spec::Vm(spec)) =
        RequestFile::parse(file.as_bytes()).unwrap().requests[0].resources[0].spec.clone()
    else {
        panic!("{file} states no VM")
    };
    let mut definition = definition("web");
    definition.vm.hardware_version = version;
    definition.vm.hardware = spec.hardware;
    definition.vm.cloud_init = spec.cloud_init;
    definition.seed = Seed::of(&definition.vm, |_| None);
    edit(&mut definition);
    let hardware = &definition.vm.hardware;
    definition
        .to_xml(&Found {
            boot_disk: 0,
            uefi_code: (hardware.firmware.as_str() == "uefi").then(|| "/firmware/code.fd".into()),
            cdroms: hardware.cdroms.iter().map(|image| Some(format!("/images/{image}").into())).collect(),
        })
        .unwrap()
}

fn keep_firmware_beside_the_disk(definition: &mut Definition) {
    let volume = serde_json::json!({
        "id": Id::from_random(2), "creation": Creation(7), "name": "disk", "size": ByteSize::gib(1), "made": true, "erase": false
    });
    let pool = Pool::local("/pool".into(), account());
    definition.firmware_state = pool.firmware_state(&serde_json::from_value(volume).unwrap());
}

fn linux() -> String {
    profile(HardwareVersion::SECOND, "cpu_model: EPYC-Rome", |definition| {
        definition.vm.machine = "pc-q35-9.0".into();
        definition.vm.cpu_features.push("ibpb".into())
    })
}

fn windows() -> String {
    profile(
        HardwareVersion::SECOND,
        "os: windows, cdroms: [windows.iso], cloud_init: {}",
        keep_firmware_beside_the_disk,
    )
}

fn with_a_gpu_and_room_to_grow(definition: &mut Definition) {
    let functions = ["3b:00.0", "3b:00.1"].map(|address| address.parse().unwrap()).into();
    definition.pci_groups.push(pci::Group { functions });
    definition.disks[0].disk.iops = Some(500);
}

#[test]
fn the_second_version_of_the_hardware_is_fixed() {
    insta::assert_snapshot!(linux());
}

#[test]
fn the_hardware_of_windows_is_fixed() {
    insta::assert_snapshot!(windows());
}

#[test]
fn no_disk_has_an_io_thread_where_a_backup_would_crash_qemu() {
    for machine in ["pc-q35-7.2", "pc-q35-8.2", "pc-q35-noble"] {
        let xml = profile(HardwareVersion::SECOND, "", |definition| definition.vm.machine = machine.into());
        assert!(!xml.contains("iothread"), "{xml}");
    }
}

#[test]
fn each_profile_passes_libvirts_schema() {
    let (first, second) = (HardwareVersion::FIRST, HardwareVersion::SECOND);
    let emulate = |definition: &mut Definition| definition.virtualization = Virtualization::Emulation;
    let profiles = [
        linux(),
        windows(),
        profile(first, "", |_| ()),
        profile(first, "firmware: uefi, cdroms: [a.iso], cloud_init: {}", |_| ()),
        profile(second, "cpu_model: x86-64-v3", emulate),
        profile(second, "os: windows, cpu_model: host-passthrough", emulate),
        profile(second, "os: windows, firmware: bios, disk_bus: virtio, nic_model: virtio", |_| ()),
        profile(second, "tpm: true, cpu_model: x86-64-v4, cdroms: [a.iso, b.iso, c.iso, d.iso]", |_| ()),
        profile(second, "max_vcpus: 8, max_memory: 16GiB, cloud_init: {}", with_a_gpu_and_room_to_grow),
    ];
    for xml in profiles {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &xml).unwrap();
        let checked = Command::new("virt-xml-validate").arg(file.path()).arg("domain").output();
        let checked = checked.expect("virt-xml-validate is not installed; run these tests with scripts/test");
        assert!(checked.status.success(), "{}\n{xml}", String::from_utf8_lossy(&checked.stderr));
    }
}

/// A layout comes from another node, or from a backup.
#[test]
fn a_layout_can_name_nothing_of_the_host() {
    let with = |parts: &str| {
        let mut definition = definition("web");
        let layout = serde_json::json!({"machine": "pc-i440fx-7.2", "os": "linux", "disk_bus": "virtio", "nic_model": "virtio", "xml": format!("<layout>{parts}</layout>")});
        definition.vm.layout = Some(serde_json::from_value(layout).unwrap());
        definition.to_xml(&Found::default())
    };
    assert!(with("<devices><sound model='ich6'/></devices>").unwrap().contains("ich6"));
    for parts in [
        "<sysinfo type='fwcfg'><entry name='opt/x' file='/etc/shadow'/></sysinfo>",
        "<devices><filesystem><source dir='/'/></filesystem></devices>",
        "<devices><input type='evdev'><source dev='/dev/input/event0'/></input></devices>",
        "<devices><channel><source path='/run/libvirt/libvirt-sock'/></channel></devices>",
        "<devices><rng><backend model='random'>/dev/sda</backend></rng></devices>",
        "<devices><emulator>/bin/sh</emulator></devices>",
        "<devices><hostdev/></devices>",
    ] {
        assert!(with(parts).unwrap_err().message.contains("does not allow"), "{parts}");
    }
    assert!(
        !with("<q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'/>")
            .unwrap()
            .contains("commandline")
    );
}

#[test]
fn users_text_stays_text() {
    let text = "\"'/><x a='&amp;]]>名";
    let xml = definition(text).to_xml(&Found::default()).unwrap();
    let document = roxmltree::Document::parse(&xml).unwrap();
    let find = |name| document.descendants().find(|node| node.has_tag_name(name));
    assert_eq!(find("title").unwrap().text(), Some(text));
    assert_eq!(find("graphics").unwrap().attribute("passwd"), Some(text));
    assert_eq!(find("source").unwrap().attribute("file").unwrap(), format!("/pool/{text}"));
    assert!(find("x").is_none());
}
