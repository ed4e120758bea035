//! What a VM's hardware fields mean together, and which combinations are refused.
#![cfg(test)]

use hostler_model::kinds::{Spec, Vm};
use hostler_model::request::{RequestFile, to_json};

fn file(fields: &str) -> String {
    let size = if fields.contains(" memory") { "" } else { "vcpus: 2, memory: 1GiB," };
    format!("spec: [{{type: vm, name: a, {size} {fields}}}]")
}

fn vm(fields: &str) -> Vm {
    let mut parsed = RequestFile::parse(file(fields).as_bytes()).unwrap();
    assert_eq!(
        RequestFile::parse(to_json(&parsed.requests).as_bytes()).unwrap().requests[0].resources,
        parsed.requests[0].resources
    );
    let Some(Spec::Vm(vm)) = parsed.requests.remove(0).resources.remove(0).spec else {
        panic!("it is no VM")
    };
    serde_json::from_value(serde_json::to_value(vm).unwrap()).unwrap()
}

#[test]
fn the_os_chooses_only_what_is_left_out() {
    for (fields, expected) in [
        ("", "bios false false virtio virtio"),
        ("tpm: true", "uefi false true virtio virtio"),
        ("secure_boot: yes", "uefi true false virtio virtio"),
        ("os: Windows", "uefi true true sata e1000e"),
        (
            "os: windows, disk_bus: virtio, nic_model: virtio, secure_boot: false",
            "uefi false true virtio virtio",
        ),
        ("os: windows, firmware: bios", "bios false false sata e1000e"),
    ] {
        let own = vm(fields).hardware;
        let found =
            format!("{} {} {} {} {}", own.firmware, own.secure_boot, own.tpm, own.disk_bus, own.nic_model);
        assert_eq!(found, expected, "{fields}");
    }
}

#[test]
fn a_combination_that_cannot_work_is_refused_with_its_remedy() {
    let upload = format!("cdroms: [{{sha256: {}}}]", "a".repeat(64));
    for (fields, remedy) in [
        ("firmware: bios, tpm: true", "use `firmware: uefi`"),
        ("firmware: bios, secure_boot: true", "use `firmware: uefi`"),
        ("max_vcpus: 1", "raise it to at least 2"),
        ("max_memory: 512MiB", "raise it to at least 1GiB"),
        ("vcpus: 1, memory: 200MiB, max_memory: 1GiB", "make it 256MiB"),
        ("cdroms: [a, b, c, d, e]", "limit of 4"),
        ("cdroms: [/srv/a.iso]", "give its name alone"),
        (&upload, "give its `url`"),
        ("devices: {gpu: 5, nic: 4}", "limit of 8"),
        ("devices: {'my gpu': 1}", "not a class of devices"),
        ("disk_bus: scsi", "sata"),
    ] {
        let problems = RequestFile::parse(file(fields).as_bytes()).unwrap_err();
        assert!(problems[0].message.contains(remedy), "{fields}: {problems:?}");
    }
}

#[test]
fn only_growth_within_the_maximum_and_cdroms_need_no_restart() {
    let most = "max_vcpus: 4, max_memory: 2GiB";
    let old = vm(most);
    for (new, pending) in [
        (format!("vcpus: 4, memory: 2GiB, {most}, cdroms: [a.iso]"), ""),
        (format!("vcpus: 1, memory: 512MiB, {most}"), "vcpus memory"),
        (
            "vcpus: 8, memory: 4GiB, max_vcpus: 8, max_memory: 4GiB".to_owned(),
            "vcpus max_vcpus memory max_memory",
        ),
    ] {
        assert_eq!(old.needing_restart(&vm(&new)).join(" "), pending, "{new}");
    }
    assert_eq!(vm("").needing_restart(&vm("vcpus: 4, memory: 1GiB")), ["vcpus"]);
}
