//! From the package to a running VM.

use std::process::Command;

use serde_json::{Value, json};

use crate::site::{Cpu, FILES, SHARE, Site, built};
use crate::support::run;

const NODE: &str = "0b6f3c1e-52a4-4d0c-9a55-7e1d2f8c4b90";

#[test]
fn the_package_is_complete_and_lintian_finds_no_error() {
    let package = built("HOSTLER_TEST_PACKAGE");
    let listing = run(Command::new("dpkg-deb").arg("--contents").arg(&package), b"").ok();
    for file in [
        "usr/bin/hostler",
        "systemd/system/hostler-agent.service",
        "systemd/system/hostler-scheduler.service",
        "systemd/system/hostler-web.service",
        "etc/hostler/agent.toml",
        "etc/hostler/scheduler.toml",
        "man1/hostler.1.gz",
        "man1/hostler-token-create.1.gz",
        "bash-completion/completions/hostler",
        "zsh/vendor-completions/_hostler",
    ] {
        assert!(listing.contains(&format!("{file}\n")), "{file} is not in:\n{listing}");
    }
    run(Command::new("lintian").args(["--allow-root", "--fail-on", "error"]).arg(&package), b"").ok();
}

#[test]
fn after_init_the_long_form_runs_confined_with_its_volume_on_nfs() {
    let site = Site::boot(Cpu::Plain);
    let (hv1, nas) = (&site.hv1, &site.hv2);
    assert_eq!(hv1.sh("cat /proc/1/comm /sys/module/apparmor/parameters/enabled"), "systemd\nY");
    hv1.sh(&format!(
        "apt-get install -y {FILES}/hostler.deb; cp {FILES}/guest.qcow2 /var/lib/hostler/images"
    ));
    hv1.sh("! systemctl is-active hostler-agent hostler-scheduler");

    // The request's volumes are larger than the host's disk.
    hv1.sh("echo 'overcommit.disk = 10' >>/etc/hostler/agent.toml");

    // A host without KVM must be told so at once, and running it again must mend that.
    let init = format!("umask 077; hostler init --uplink eth0 --node-id {NODE}");
    hv1.run(&init).fails(1, "KVM is not usable");
    let said = hv1.sh(&format!("{init} --allow-emulation 2>&1"));
    assert!(
        said.contains("node/hv1 is Ready\n")
            && said.contains("The web console is at https://198.18.1.1:7446\n"),
        "{said}"
    );
    let invitation =
        said.split_once("https://198.18.1.1:7446/invitation#").unwrap().1.lines().next().unwrap();
    let attempt =
        json!({"method": "invitation", "invitation": invitation, "new_password": "correct horse battery"});
    let signed_in = hv1.sh(&format!(
    "printf 'POST /session HTTP/1.0\\r\\nHost: hv1\\r\\nOrigin: https://hv1\\r\\nContent-Length: {}\\r\\n\\r\\n%s' '{attempt}' | openssl s_client -quiet -ignore_unexpected_eof -connect 127.0.0.1:7446",
    attempt.to_string().len()
));
    assert!(signed_in.contains("set-cookie: __Host-hostler="), "{signed_in}");
    hv1.sh("test $(ps -o user:20= $(systemctl show --value -p MainPID hostler-web)) = hostler-web");
    let state = "systemctl show -p MainPID,NRestarts,UnitFileState hostler-agent hostler-scheduler hostler-web; hostler token list; hostler user list";
    let before = hv1.sh(state);
    hv1.sh(&format!("{init} --allow-emulation"));
    assert_eq!(hv1.sh(state), before, "a repeat changes nothing");
    assert_eq!(before.matches("UnitFileState=enabled").count(), 3);
    let node = hv1.get("node", "hv1");
    assert_eq!(node["address"], "198.18.1.1");
    let taint =
        json!({"key": "node-role.kubernetes.io/control-plane", "value": "", "effect": "PreferNoSchedule"});
    assert_eq!(node["taints"], json!([taint]));
    let scheduler = hv1.sh("p=$(systemctl show --value -p MainPID hostler-scheduler); ps -o user= $p; grep -E '^(CapEff|Seccomp):' /proc/$p/status");
    assert_eq!(scheduler, "hostler\nCapEff:\t0000000000000000\nSeccomp:\t2");

    site.serve_nfs();
    hv1.realize(SHARE);
    hv1.realize(include_str!("../fixtures/long-form.yaml"));
    let (vm, volume) = (hv1.get("vm", "wiki"), hv1.id("volume", "uploads"));
    assert_eq!((&vm["phase"], &vm["addresses"]), (&json!("Running"), &json!(["192.168.0.1"])));
    let id = vm["id"].as_str().unwrap();
    let qemu = hv1.qemu_of(id);
    let confinement = hv1.sh(&format!(
        "ps -o user:20= {qemu}; grep CapEff /proc/{qemu}/status; cat /proc/{qemu}/attr/current"
    ));
    assert_eq!(confinement, format!("libvirt-qemu\nCapEff:\t0000000000000000\nlibvirt-{id} (enforce)"));
    hv1.sh("test -z \"$(dpkg --verify libvirt-daemon-system libvirt-daemon-driver-qemu | grep /etc/)\"");

    assert!(nas.sh("exportfs -v | grep -A1 /srv/vms").contains(",root_squash"));
    let file = format!("/srv/vms/hostler-*/{volume}.*.qcow2");
    assert_eq!(nas.sh(&format!("stat -c '%U %a' {file}")), "libvirt-qemu 600");
    nas.run(&format!("qemu-img check {file}")).fails(1, "lock");
    let options = hv1.sh("findmnt --noheadings --types nfs4 --output OPTIONS");
    assert!(
        ["vers=4.2", ",hard", "local_lock=none"].iter().all(|option| options.contains(option)),
        "{options}"
    );

    let findings: Vec<Value> = serde_json::from_str(&hv1.sh("hostler doctor -o json")).unwrap();
    let unwell: Vec<_> = findings
        .iter()
        .filter(|finding| finding["status"] != "ok")
        .map(|finding| &finding["check"])
        .collect();
    assert_eq!(unwell, ["kvm"], "{findings:#?}");
    assert!(findings.iter().any(|finding| finding["check"] == "share nas"));

    hv1.sh("hostler delete request 7 nas --yes --now --wait");
    assert_eq!(nas.sh("ls -A /srv/vms"), "");
    hv1.until("test -z \"$(ls -A /run/hostler/shares)\"");
}
