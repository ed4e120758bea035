//! A host that has KVM, on emulated AMD-V.

use crate::site::{Cpu, Site};

#[test]
fn a_guest_boots_under_kvm() {
    let site = Site::with_cluster(Cpu::WithKvm, "");
    let hv1 = &site.hv1;
    hv1.realize(
        "spec: [{type: vm, name: db, vcpus: 1, memory: 192m, volumes: [{size: 64m, image: guest.qcow2}]}]",
    );
    let vm = hv1.id("vm", "db");
    hv1.sh(&format!("ls -l /proc/{}/fd | grep kvm-vcpu", hv1.qemu_of(&vm)));
    hv1.until_guest_says(&vm, "guest: booted", 1);
}
