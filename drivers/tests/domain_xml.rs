//! The XML that libvirt is given. The lab's tests boot it.
#![cfg(test)]

use hostler_drivers::vm::{Definition, DiskFile, Plug};
use hostler_model::assigned::{Disk, Goal, Nic, Vm};
use hostler_model::node::Virtualization;
use hostler_model::value::{ByteSize, Creation, Id, MacAddr};

fn definition(text: &str) -> Definition {
    let disk = Disk { volume: Id::from_random(2), slot: 1 };
    let mac = MacAddr([0x52, 0, 0, 0, 0, 1]);
    let nic = Nic {
        id: Id::from_random(3),
        network: Id::from_random(4),
        slot: 0,
        mac,
        addresses: vec![[10, 0, 0, 1].into()],
        anti_spoofing: true,
    };
    let hardware =
        serde_json::json!({"vcpus": 2, "memory": ByteSize::gib(4), "firmware": "bios", "vnc_password": text});
    Definition {
        is_held: false,
        boot_disk: 0,
        seed: None,
        vm: Vm {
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
    insta::assert_snapshot!(definition("web").to_xml());
}

#[test]
fn users_text_stays_text() {
    let text = "\"'/><x a='&amp;]]>名";
    let xml = definition(text).to_xml();
    let document = roxmltree::Document::parse(&xml).unwrap();
    let find = |name| document.descendants().find(|node| node.has_tag_name(name));
    assert_eq!(find("title").unwrap().text(), Some(text));
    assert_eq!(find("graphics").unwrap().attribute("passwd"), Some(text));
    assert_eq!(find("source").unwrap().attribute("file").unwrap(), format!("/pool/{text}"));
    assert!(find("x").is_none());
}
