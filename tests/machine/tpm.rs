//! Secure Boot and a TPM, under AppArmor and systemd, with their state on an export that squashes root.

use crate::site::{Cpu, FILES, SHARE, Site};

/// Like Ubuntu's, it allows none of Hostler's files, and includes the site's own rules. Debian 12 has none.
const CONFINE_SWTPM: &str = "cd /etc/apparmor.d; touch local/usr.bin.swtpm; printf '%s\\n' 'include <tunables/global>' \
    'profile swtpm /usr/bin/swtpm {' 'include <abstractions/base>' 'include <abstractions/nameservice>' \
    'include <abstractions/openssl>' 'include <local/usr.bin.swtpm>' 'capability,' 'unix,' '/usr/bin/swtpm rm,' '}' \
    >usr.bin.swtpm; apparmor_parser -r usr.bin.swtpm";

#[test]
fn the_tpm_outlives_the_agents_unit_and_keeps_its_state_on_nfs() {
    let site = Site::with_cluster(Cpu::Plain, "");
    let (hv1, nas) = (&site.hv1, &site.hv2);
    site.serve_nfs();
    hv1.sh(&format!("cp {FILES}/install.iso /var/lib/hostler/images"));
    hv1.realize(SHARE);
    hv1.sh(CONFINE_SWTPM);
    let with = |cdroms: &str| {
        format!(
            "spec: [{{type: vm, name: win, os: windows, vcpus: 1, memory: 256m, volumes: [{{type: volume/nfs, size: 64m}}], cdroms: [{cdroms}]}}]"
        )
    };
    hv1.realize(&with(""));
    let vm = hv1.id("vm", "win");
    let (qemu, emulator) = (hv1.qemu_of(&vm), hv1.sh("pgrep -u libvirt-qemu -x swtpm"));
    hv1.sh(&format!("grep enforce /proc/{qemu}/attr/current; grep enforce /proc/{emulator}/attr/current"));
    assert_eq!(
        nas.sh("cd /srv/vms/*/*.firmware; find . -type f -size +0 | sort | xargs"),
        "./secure-boot-variables.fd ./tpm"
    );

    hv1.sh("systemctl restart hostler-agent");
    hv1.until("hostler describe node hv1 | grep install.iso");
    hv1.realize(&with("install.iso"));
    hv1.sh(&format!("ls -l /proc/{qemu}/fd | grep install.iso; hostler snapshot create win first; kill -0 {qemu} {emulator}"));
    hv1.sh("! journalctl -k | grep -E 'DENIED.*(tpm|firmware|iso)'");

    hv1.sh("hostler restart win --force --wait");
    assert_ne!(hv1.sh("pgrep -u libvirt-qemu -x swtpm"), emulator);
    hv1.sh("hostler delete request win --yes --now --wait");
    hv1.until("! pgrep -x swtpm");
    assert_eq!(nas.sh("find /srv/vms -mindepth 2"), "");
}
