//! `import --dry-run`, which needs no cluster.

use std::process::Command;

use serde_json::{Value, json};

use crate::ova::{MAC, description, pack};
use crate::support::{BINARY, Ran, run};

fn dry_run(description: &str, tamper: &str, flags: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let raw = folder.path().join("disk.raw");
    std::fs::write(&raw, vec![7; 1 << 20]).unwrap();
    let ova = pack(folder.path(), description, &raw, tamper);
    run(Command::new(BINARY).args(["import", "--dry-run", "-o", "json"]).arg(ova).args(flags), b"")
}

fn vm_of(description: &str, flags: &[&str]) -> Value {
    serde_json::from_str::<Value>(&dry_run(description, "", flags).ok()).unwrap()["spec"][0].take()
}

#[test]
fn an_ova_becomes_a_request_with_hardware_that_its_guest_has_drivers_for() {
    let ran = dry_run(&description("disk1.vmdk"), "", &[]);
    assert!(ran.stderr.contains("left out: `Parallel port 1`"), "{ran:?}");
    let mut vm = serde_json::from_str::<Value>(&ran.ok()).unwrap()["spec"][0].take();
    assert_eq!(vm["volumes"][0]["image"].take()["sha256"].as_str().unwrap().len(), 64);
    let expected = json!({
        "type": "vm/kvm", "name": "Mail-server-old", "os": "linux", "vcpus": 1, "memory": "384MiB", "firmware": "uefi",
        "secure_boot": false, "tpm": false, "disk_bus": "sata", "nic_model": "e1000e",
        "volumes": [{"name": "disk0", "size": "64MiB", "image": null}, {"name": "disk1", "size": "1GiB"}],
        "nics": [{"network": "VM-Network", "hw_addr": MAC}],
    });
    assert_eq!(vm, expected);
}

#[test]
fn virtualboxs_own_spellings_are_read() {
    let machine = r#"<vbox:Machine xmlns:vbox="http://www.virtualbox.org/ovf/machine"><Firmware type="EFI"/>
        <Adapter slot="0" enabled="true" MACAddress="080027C0FFEE"/></vbox:Machine></VirtualSystem>"#;
    let text = description("disk1.vmdk")
        .replace("byte * 2^20</rasd", "MegaBytes</rasd")
        .replace("ovf:/disk/", "/disk/")
        .replace("VirtualSCSI", "VirtioSCSI")
        .replace("VmxNet3", "virtio")
        .replace(MAC, "")
        .replace("vmw:value=\"efi\"", "vmw:value=\"\"")
        .replace("</VirtualSystem>", machine);
    let vm = vm_of(&format!("\u{feff}{text}"), &["--name", "box", "--network", "lan"]);
    assert_eq!(
        [&vm["name"], &vm["firmware"], &vm["disk_bus"], &vm["nic_model"]],
        ["box", "uefi", "virtio", "virtio"]
    );
    assert_eq!(vm["nics"], json!([{"network": "lan", "hw_addr": "08:00:27:c0:ff:ee"}]));

    let windows = vm_of(&text.replace("debian11_64Guest", "windows2019srv_64Guest"), &[]);
    assert_eq!([&windows["os"], &windows["disk_bus"]], ["windows", "sata"]);
    assert_eq!(vm_of(&text.replace("debian11_64Guest", "darwin64Guest"), &[])["os"], "linux");
}

#[test]
fn a_hostile_or_damaged_ova_is_refused() {
    let good = description("disk1.vmdk");
    let entity = good
        .replace("<Envelope ", "<!DOCTYPE Envelope [<!ENTITY x SYSTEM \"file:///etc/passwd\">]><Envelope ");
    let descriptor = "printf '# Disk DescriptorFile\\nRW 8 FLAT \"/etc/passwd\" 0\\n' >disk1.vmdk; : >vm.mf; sha1sum disk1.vmdk >vm.mf";
    for (text, tamper, why) in [
        (description("/etc/passwd"), "", "names the file `/etc/passwd`, which is not in it"),
        (description("../disk1.vmdk"), "", "which is not in it"),
        (description("http://192.0.2.1/disk1.vmdk"), "", "which is not in it"),
        (entity, "", "cannot be read"),
        (good.clone(), descriptor, "is a VMDK descriptor"),
        (
            good.clone(),
            "printf x | dd of=disk1.vmdk bs=1 seek=9000 conv=notrunc",
            "differs from its manifest",
        ),
        (good.clone(), "sed -i /vmdk/d vm.mf", "leaves out `disk1.vmdk`"),
        (good.replace(">384<", ">99999999999999999999<"), "", "cannot be read"),
        (good.replace("Quantity>1<", "Quantity>999<"), "", "cannot be made"),
    ] {
        dry_run(&text, tamper, &[]).fails(2, why);
    }
}
