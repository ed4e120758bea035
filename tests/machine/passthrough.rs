//! PCI passthrough, behind an emulated IOMMU.

use crate::site::{Cpu, SPARE_CARD, Site};

#[test]
fn a_device_reaches_one_guest_while_another_waits_and_the_host_gets_it_back() {
    let site = Site::with_cluster(Cpu::WithIommu, "");
    let (hv1, (card, mac)) = (&site.hv1, SPARE_CARD);
    let driver = format!("basename $(readlink /sys/bus/pci/devices/{card}/driver)");
    let own_card = hv1.sh("basename $(dirname $(readlink -f /sys/class/net/eth0/device))");
    hv1.sh(&format!(
        "printf '[devices]\\nspare = [\"{card}\"]\\nbusy = [\"{own_card}\"]\\n' >>/etc/hostler/agent.toml; systemctl restart hostler-agent"
    ));
    hv1.until("hostler describe node hv1 | grep -E '^Devices: +spare=1$'");
    let doctor = hv1.run("hostler doctor").stdout;
    assert!(doctor.contains(&format!("guests can be given {card}")), "{doctor}");
    assert!(doctor.contains("its link eth0 is up"), "{doctor}");

    let vm = |name: &str, fields: &str| {
        format!(
            "{{id: {name}, spec: [{{type: vm, name: {name}, vcpus: 1, devices: {{spare: 1}}, {fields}}}]}}"
        )
    };
    hv1.realize(&vm("first", "memory: 192m, volumes: [{size: 64m, image: guest.qcow2}]"));
    assert_eq!(hv1.sh(&driver), "vfio-pci");
    let said = hv1.apply(&vm("second", "memory: 32m"), "").stderr;
    assert!(said.contains("not enough devices of the class spare"), "{said}");
    let first = hv1.id("vm", "first");
    hv1.until_guest_says(&first, "guest: booted", 1);
    hv1.until(&format!(
        "echo 'cat /sys/class/net/eth0/address' | hostler console first --quiet-for 10s | grep {mac}"
    ));
    assert_eq!(hv1.get("vm", "second")["phase"], "Pending");

    hv1.sh("hostler delete request first --yes --now --wait");
    hv1.until("hostler get vm second | grep Running");
    assert_eq!(hv1.sh(&driver), "vfio-pci");
    hv1.sh("hostler delete request second --yes --wait");
    assert_eq!(hv1.sh(&driver), "virtio-pci");
    hv1.sh(&format!("ip link | grep {mac}"));
}
