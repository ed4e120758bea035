//! Backups under AppArmor, to a repository on a real NFS server that squashes root.

use crate::site::{Cpu, SHARE, Site, idle_vm};

#[test]
fn a_confined_vm_is_backed_up_to_nfs_and_restored() {
    let site = Site::with_cluster(Cpu::Plain, "");
    let (node, server) = (&site.hv1, &site.hv2);
    site.serve_nfs();
    server.sh("install -d -o nobody -m 700 /srv/vms/vault");
    node.realize(SHARE);
    node.realize(
        &SHARE
            .replace("share", "repository")
            .replace("nas", "vault")
            .replace("/srv/vms", "/srv/vms/vault")
            .replace("url:", "password: sesame, url:"),
    );
    node.realize(&idle_vm(
        "box",
        "volumes: [{size: 64m, image: guest.qcow2}, {type: volume/nfs, size: 64m, image: guest.qcow2}]",
    ));
    node.sh(&format!(
        "grep 'libvirt-.*(enforce)' /proc/{}/attr/current",
        node.qemu_of(&node.id("vm", "box"))
    ));

    let read = || {
        let jobs: serde_json::Value =
            serde_json::from_str(&node.sh("hostler backup create box -o json 2>/dev/null")).unwrap();
        jobs[0]["backup"]["read_bytes"].as_u64().unwrap()
    };
    assert!(read() > 20 << 20);
    assert_eq!(read(), 0);
    node.sh("hostler stop box --force --wait");
    assert_eq!(read(), 0);

    node.sh("hostler backup restore box --yes; hostler backup verify");
    for volume in ["box-disk0", "box-disk1"] {
        node.sh(&format!("hostler volume export {volume} /tmp/{volume}; qemu-img compare /tmp/{volume} /var/lib/hostler/images/guest.qcow2"));
    }
    assert_eq!(node.sh("ls /var/lib/hostler/jobs; grep vault /proc/mounts || :"), "");
    assert_eq!(server.sh("find /srv/vms/vault/locks /srv/vms/vault/tmp -type f"), "");
}
