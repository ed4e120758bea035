//! Three hosts under systemd, from the package to the loss of the first.

use std::collections::BTreeSet;

use crate::host::eventually;
use crate::site::{Cpu, FILES, SHARE, Site, idle_vm};

#[test]
fn a_promotion_outlasts_being_killed_and_the_cluster_outlasts_its_first_host() {
    let mut site = Site::with_cluster(Cpu::Plain, "");
    let (hv1, hv2, hv3) = (&site.hv1, &site.hv2, site.third_host());
    site.serve_nfs();
    let mut said = String::new();
    for host in [hv2, &hv3] {
        let token = hv1.sh("hostler token create");
        said = host.sh(&format!(
            "apt-get install -y {FILES}/hostler.deb; hostler join --allow-emulation {token} 2>&1"
        ));
    }
    assert!(said.contains("hostler node promote hv2 hv3"), "{said}");
    hv1.realize(SHARE);
    let hasty = "annotations: {tolerations: [{key: hostler.io/unreachable, effect: NoExecute, tolerationSeconds: 5}]}";
    hv1.sh("hostler cordon hv2 hv3");
    hv1.realize(&idle_vm("db", &format!("volumes: [{{type: volume/nfs, size: 8m}}], {hasty}")));
    hv1.sh("hostler uncordon hv2 hv3");
    let vm = hv1.id("vm", "db");
    let qemu = hv1.qemu_of(&vm);
    // Installing etcd-server starts this, on ports that Hostler must leave to it.
    hv1.sh("systemctl start etcd; echo 'trash_seconds = 77' >>/etc/hostler/scheduler.toml; systemctl restart hostler-scheduler");

    // At each new stage, the command and the scheduler that carries it out are both killed.
    let (mut stages, mut acknowledged) = (BTreeSet::new(), Vec::new());
    eventually("the promotion is done", || {
        let ran = hv1.run("timeout -s KILL 2 hostler node promote hv2 hv3 >/dev/null 2>&1 || :; hostler get nodes -o 'jsonpath={[*].scheduler.state} {[*].scheduler.message}'");
        if ran.code == Some(0) && stages.insert(ran.stdout.clone()) {
            let label = format!("stage{}=seen", stages.len());
            acknowledged.extend(
                (hv1.run(&format!("hostler label node/hv1 {label}")).code == Some(0)).then_some(label),
            );
            hv1.sh("systemctl kill --signal KILL hostler-scheduler || :");
        }
        (ran.stdout.matches("Standby").count() == 2).then_some(())
    });
    assert!(stages.len() >= 4, "{stages:#?}");
    hv1.sh("hostler node promote hv2 hv3");
    assert_eq!(hv1.qemu_of(&vm), qemu);
    for host in [hv2, &hv3] {
        host.sh("grep -x 'trash_seconds = 77' /etc/hostler/scheduler.toml; systemctl is-enabled hostler-etcd hostler-scheduler hostler-web");
        assert_eq!(
            host.sh("stat -c '%U %G %a' /var/lib/hostler/member.toml; ps -o user= -C etcd"),
            "root hostler 640\nhostler"
        );
    }
    hv1.until("hostler plan --lose hv1 2>&1 | grep 'control plane survives'");

    site.hv1.qemu.kill().unwrap();
    let hv2 = &site.hv2;
    hv2.until("hostler get vm db | grep 'Running *hv[23]'");
    hv2.sh(&format!("hostler get nodes -l {} | grep hv1", acknowledged.join(",")));
    hv3.realize(&idle_vm("later", ""));
    // An emulated host that starts a VM misses probes, and a demotion is refused while the last member seems down.
    hv2.until("hostler node demote hv1 hv3");
    hv3.until("! systemctl is-enabled hostler-etcd && ! systemctl is-active hostler-scheduler && ! ls /var/lib/hostler | grep -E 'etcd|member|scheduler'");
    assert_eq!(hv2.get("node", "hv2")["scheduler"]["state"], "Only");
}
