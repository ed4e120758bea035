//! A guest that boots, beside a real NFS server.

use crate::host::BootedHost;
use crate::site::{Cpu, NFS_SERVER, SHARE, Site};

/// Returns before the guest has run it.
fn type_line(host: &BootedHost, line: &str) {
    host.write("/run/typed", line);
    host.sh("hostler console web --quiet-for 10s </run/typed");
}

#[test]
fn a_nat_guest_cannot_reach_the_nfs_server_pauses_at_a_quota_and_stays_down_once_it_powers_off() {
    let site = Site::with_cluster(Cpu::Plain, "");
    let (hv1, nas) = (&site.hv1, &site.hv2);
    nas.sh(
        "modprobe quota_v2; truncate -s 256M /root/vms.img; mkfs.ext4 -q -O quota /root/vms.img
         mkdir /srv/vms; mount -o loop,usrquota /root/vms.img /srv/vms; setquota -u libvirt-qemu 0 8192 0 0 /srv/vms",
    );
    site.serve_nfs();
    hv1.realize(SHARE);
    hv1.realize(
        "spec: [{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}, {type: vm, name: web, vcpus: 1, memory: 192m, \
         nics: [{network: nat}], volumes: [{size: 64m, image: guest.qcow2}, {type: volume/nfs, size: 64m}]}]",
    );
    let vm = hv1.id("vm", "web");
    let qemu = hv1.qemu_of(&vm);
    hv1.until_guest_says(&vm, "guest: lease", 1);

    // The server is there for the guest, and its NFS ports are there for the node.
    hv1.sh(&format!("for port in 2049 111; do : </dev/tcp/{NFS_SERVER}/$port; done"));
    let tries = format!(
        "ping -c 1 -W 60 {NFS_SERVER} >/dev/null && echo server-answers; for target in '{NFS_SERVER} 2049' '{NFS_SERVER} 111' '198.18.1.1 7443'; \
         do nc -w 15 $target -e true 2>/dev/null && echo port-open || echo port-closed; done"
    );
    type_line(hv1, &tries);
    hv1.until_guest_says(&vm, "^port-", 3);
    assert_eq!(
        hv1.sh("hostler logs web | tr -d '\\r' | grep -E '^(server|port)-' | xargs"),
        "server-answers port-closed port-closed port-closed"
    );

    type_line(hv1, "dd if=/dev/zero of=/dev/vdb bs=1M count=16 conv=fsync; echo written $?");
    hv1.until("hostler get vm web | grep Paused");
    hv1.until(&format!("test $(journalctl -u hostler-agent | grep -c 'done: resume vm {vm}') -ge 3"));
    nas.sh("setquota -u libvirt-qemu 0 0 0 0 /srv/vms");
    hv1.until_guest_says(&vm, "^written 0", 1);
    assert_eq!(hv1.qemu_of(&vm), qemu);

    type_line(hv1, "sleep 30; poweroff -f");
    hv1.until("hostler get vm web -o json | grep '\"status\": \"poweroff\"'");
}
