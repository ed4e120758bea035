//! Restarts, upgrades, reboots and removal.

use crate::site::{Cpu, FILES, SHARE, Site, idle_vm};

#[test]
fn guests_outlast_the_agent_and_the_package_and_return_after_a_reboot() {
    let site = Site::with_cluster(Cpu::Plain, "");
    let hv1 = &site.hv1;
    site.serve_nfs();
    hv1.realize(SHARE);
    hv1.realize("spec: [{type: vm, name: db, vcpus: 1, memory: 192m, volumes: [{type: volume/nfs, size: 64m, image: guest.qcow2}, {size: 64m}]}]");
    let vm = hv1.id("vm", "db");
    let qemu = hv1.qemu_of(&vm);
    // The agent has reported on a request that it got after its start.
    let agent_works = || {
        hv1.realize(&idle_vm("uefi", "firmware: uefi"));
        hv1.sh("hostler delete vm uefi --wait");
    };
    let daemons = || hv1.sh("systemctl show --value -p MainPID hostler-agent hostler-scheduler | xargs");

    hv1.sh("systemctl restart hostler-agent");
    agent_works();
    assert_eq!(hv1.qemu_of(&vm), qemu);

    hv1.realize(&idle_vm("hit", ""));
    let hit = hv1.id("vm", "hit");
    hv1.sh(&format!("set {hit}\n{}", include_str!("../support/abandon.sh")));
    hv1.until(&format!(
        "journalctl -u hostler-agent | grep 'restarting libvirt'; virsh domstate {hit} | grep running"
    ));
    hv1.sh("hostler delete vm hit --wait");
    assert_eq!(hv1.qemu_of(&vm), qemu);

    let before = daemons();
    hv1.sh(&format!("apt-get install -y {FILES}/later.deb"));
    assert!(daemons().split(' ').all(|pid| pid != "0" && !before.split(' ').any(|old| old == pid)));
    agent_works();
    assert_eq!(hv1.qemu_of(&vm), qemu);

    // A frozen daemon feeds no watchdog, and the other one, which runs, is left alone.
    let before = daemons();
    hv1.sh("systemctl kill --signal STOP hostler-scheduler");
    hv1.until("journalctl -u hostler-scheduler | grep 'Watchdog timeout'");
    hv1.until("hostler get node hv1 | grep -w Ready");
    assert_eq!(daemons().split(' ').zip(before.split(' ')).filter(|(now, then)| now == then).count(), 1);
    let fed = "systemctl show --value -p WatchdogTimestampMonotonic hostler-agent";
    hv1.until(&format!("test $({fed}) -gt {}", hv1.sh(fed)));

    // Without libvirt's own service, it is Hostler that must stop the guests, and one of them ignores the button.
    hv1.until_guest_says(&vm, "guest: booted", 1);
    hv1.realize(&idle_vm("deaf", ""));
    hv1.sh("echo 'shutdown_timeout_seconds = 40' >>/etc/hostler/agent.toml; echo ON_SHUTDOWN=suspend >>/etc/default/libvirt-guests");
    hv1.reboot();
    // The button is pressed until the guest has gone, so a slow one says it more than once.
    hv1.sh(&format!("grep 'guest: powering off' /var/lib/hostler/vms/{vm}.*/serial.log"));
    let last_boot = hv1.sh("journalctl --boot -1 -u hostler-agent | grep -A99 'host is going down'");
    assert_eq!(last_boot.matches("stopped by force").count(), 1, "{last_boot}");
    assert!(!last_boot.contains("cannot unmount"), "{last_boot}");
    assert!(!last_boot.contains("start vm"), "{last_boot}");
    hv1.until_guest_says(&vm, "guest: booted", 2);
    hv1.until("hostler get vm deaf | grep Running");

    let (qemu, volumes) = (hv1.qemu_of(&vm), "ls /var/lib/hostler/volumes /run/hostler/shares/*/");
    let before = hv1.sh(volumes);
    for verb in ["remove", "purge"] {
        hv1.sh(&format!("apt-get {verb} -y hostler; ! systemctl is-active hostler-agent hostler-scheduler"));
        assert_eq!(hv1.sh(&format!("kill -0 {qemu}; {volumes}")), before);
    }
    hv1.sh(&format!("apt-get install -y {FILES}/hostler.deb; hostler init --allow-emulation"));
    hv1.until("hostler get vm db | grep Running");
    assert_eq!(hv1.qemu_of(&vm), qemu);
}
