//! Migration under AppArmor, and failover behind a real NFS lease.

use crate::host::eventually;
use crate::site::{Cpu, FILES, SHARE, Site, idle_vm};

#[test]
fn a_vm_migrates_and_then_fails_over_and_its_old_qemu_writes_nothing_more() {
    let site = Site::boot(Cpu::Plain);
    // The host that stays is the scheduler and the NFS server too.
    let (lost, kept) = (&site.hv1, &site.hv2);
    for host in [lost, kept] {
        host.sh(&format!(
            "apt-get install -y {FILES}/hostler.deb; cp {FILES}/guest.qcow2 /var/lib/hostler/images"
        ));
    }
    site.serve_nfs();
    kept.sh("hostler init --allow-emulation");
    lost.sh(&format!("hostler join --allow-emulation {}", kept.sh("hostler token create")));
    kept.realize(SHARE);

    kept.realize(&idle_vm(
        "roamer",
        "volumes: [{size: 64m}, {type: volume/nfs, size: 64m}], cloud_init: {user: admin}",
    ));
    let roamer = kept.id("vm", "roamer");
    assert!(kept.sh("hostler migrate roamer").contains("moved to hv2"));
    kept.sh(&format!("grep -e -incoming /var/log/libvirt/qemu/hostler-{roamer}.log; grep 'libvirt-.*(enforce)' /proc/{}/attr/current", kept.qemu_of(&roamer)));
    kept.sh("hostler delete request roamer --yes --now --wait");

    kept.realize(
        "{id: db, annotations: {tolerations: [{key: hostler.io/unreachable, effect: NoExecute, tolerationSeconds: 5}]}, spec: [
          {type: vm, name: db, vcpus: 1, memory: 192m, volumes: [{type: volume/nfs, size: 64m, image: guest.qcow2}, {type: volume/nfs, size: 64m}]}]}",
    );
    let vm = kept.id("vm", "db");
    let (qemu, data) = (lost.qemu_of(&vm), format!("/srv/vms/*/{}.*.qcow2", kept.id("volume", "db-disk1")));
    lost.until_guest_says(&vm, "built-in shell", 1);
    // Only this boot ever writes to that disk. QEMU looks once a second whether the terminal is open, and
    // what is typed before is lost.
    let writer = "while n=$((n + 1)); do echo written $n | dd of=/dev/vdb conv=fsync status=none; done";
    eventually("the guest writes", || {
        lost.sh(&format!("{{ printf '\\n%s\\n' '{writer}'; sleep 3; }} >$(virsh ttyconsole {vm})"));
        (kept.run(&format!("grep -qaE 'written [0-9]{{2}}' {data}")).code == Some(0)).then_some(())
    });

    // Without its agent, nothing but the lock stands between the old QEMU and the disk.
    lost.sh("systemctl stop hostler-agent");
    site.set_plugged(lost, false);
    kept.until("hostler get vm db | grep 'Running *hv2'");
    let before = kept.sh(&format!("md5sum {data}"));
    site.set_plugged(lost, true);
    lost.until(&format!("virsh domstate --reason {vm} | grep 'I/O error'"));
    lost.sh("systemctl start hostler-agent");
    lost.until(&format!("! kill -0 {qemu}"));
    kept.until("hostler get node hv1 | grep Ready");
    assert_eq!((kept.sh(&format!("md5sum {data}")), lost.sh("virsh --quiet list")), (before, String::new()));
    kept.until_guest_says(&vm, "guest: booted", 1);
}
