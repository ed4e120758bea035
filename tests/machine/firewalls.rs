//! Firewalls on Debian's kernel, which has conntrack in the bridge family.

use crate::agreement::compare;
use crate::namespaces::Namespace;
use crate::site::{Cpu, FILES, Site};
use crate::support::Terminal;

#[test]
fn real_packets_agree_with_firewall_check() {
    let site = Site::with_cluster(Cpu::Plain, "--no-web");
    let hv1 = &site.hv1;
    hv1.sh("printf '[overcommit]\\ncpus = 8\\n' >>/etc/hostler/agent.toml; systemctl restart hostler-agent");
    assert!(
        hv1.run("hostler doctor")
            .stdout
            .lines()
            .any(|line| line.contains("bridge conntrack") && line.contains("the kernel has it"))
    );
    hv1.sh(&format!("systemd-run --unit compare --remain-after-exit {FILES}/tests --ignored --nocapture compare_on_this_host"));
    // It may take longer than any one wait.
    while hv1.run("timeout 600 sh -c 'while systemctl show compare | grep -x SubState=running; do sleep 5; done' >/dev/null").code != Some(0) {}
    let said = hv1.sh("journalctl -o cat -u compare");
    eprintln!("{said}");
    assert!(said.contains("1 passed"), "{}", hv1.sh("nft list ruleset; cat /proc/net/nf_conntrack"));
    assert_eq!(
        hv1.sh("nft list tables | grep firewall; lsmod | grep -c br_netfilter || :"),
        "table bridge hostler-firewall\n0"
    );
}

#[test]
#[ignore = "the test above runs it inside a booted host"]
fn compare_on_this_host() {
    assert_eq!(
        nix::unistd::gethostname().unwrap(),
        "hv1",
        "it changes the network of the host that it runs on"
    );
    let hostler = Terminal {
        binary: "/usr/bin/hostler".into(),
        config: "/var/lib/hostler/scheduler/admin.toml".into(),
    };
    let counts = compare(&hostler, Namespace::of_process("self"), 1, 12);
    assert!(counts.iter().all(|count| *count >= 10), "too few of some outcome: {counts:?}");
}
