//! NFS servers that refuse, and one that goes away.

use serde_json::json;

use crate::site::{Cpu, NFS_SERVER, SHARE, Site, idle_vm};

#[test]
fn a_stopped_nfs_server_holds_up_only_what_is_on_it() {
    let site = Site::with_cluster(Cpu::Plain, "");
    let (hv1, nas) = (&site.hv1, &site.hv2);
    site.serve_nfs();
    for (export, cause) in [("/srv/none", "correct `url`"), ("/srv/roots", "give its folder to uid")] {
        let share = format!("spec: [{{type: share, name: bad, url: 'nfs://{NFS_SERVER}{export}'}}]");
        hv1.apply(&share, "--wait").fails(1, cause);
        hv1.sh("hostler delete share bad --wait");
    }
    hv1.sh(&format!("mount -o soft,nosharecache {NFS_SERVER}:/srv/vms /mnt"));
    hv1.apply("spec: [{type: share, name: bad, path: /mnt}]", "--wait").fails(1, "mounted with soft");
    hv1.sh("hostler delete share bad --wait; umount /mnt");

    hv1.realize(SHARE);
    hv1.realize("spec: [{type: vm, name: db, vcpus: 1, memory: 192m, volumes: [{type: volume/nfs, size: 64m, image: guest.qcow2}]}]");
    let vm = hv1.id("vm", "db");
    let qemu = hv1.qemu_of(&vm);
    // The guest is still booting, so its QEMU is left with a read that never ends.
    // nfsdcld would spin on the pipe that the server has closed.
    nas.sh("systemctl stop nfs-server nfsdcld");
    hv1.until("hostler get share nas | grep 'has not answered'");
    let said = hv1.apply(&idle_vm("later", "volumes: [{type: volume/nfs, size: 64m}]"), "").stderr;
    assert!(said.contains("share \"nas\" is not usable there"), "{said}");
    let doctor = hv1.run("hostler doctor");
    assert!(doctor.code == Some(1), "{doctor:#?}");
    assert!(doctor.stdout.contains("FAIL  share nas"), "{doctor:#?}");

    // The second round meets an agent that has started with the share hung.
    for round in ["true", "systemctl restart hostler-agent"] {
        hv1.sh(round);
        hv1.realize(&idle_vm("local", "volumes: [{size: 64m, image: guest.qcow2}]"));
        hv1.sh("hostler delete request local --yes --now --wait");
        assert_eq!(hv1.get("node", "hv1")["phase"], json!("Ready"));
    }
    hv1.sh("! journalctl -u 'hostler-*' | grep -E 'node is unreachable|Watchdog|State .* timed out'");

    nas.sh("systemctl start nfs-server");
    hv1.until("hostler get vm later | grep Running");
    hv1.until_guest_says(&vm, "guest: booted", 1);
    assert_eq!(hv1.qemu_of(&vm), qemu);

    hv1.sh("echo Y >/sys/module/nfs/parameters/recover_lost_locks");
    hv1.until("hostler get share nas | grep 'takes back NFS locks'");
    hv1.sh(&format!("kill -0 {qemu}"));
}
