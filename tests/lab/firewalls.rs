//! Firewalls, on real packets.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use crate::agreement::compare;
use crate::console::Guest;
use crate::lab::{Lab, idle_vm, request, roaming_vm, vlan};
use crate::support::until;
use crate::{HASTY, is_settled_on, namespace_of, up};

const FIREWALL: &str = "{type: firewall, name: db, selector: {tier: db}, ingress: [{from: [{selector: {tier: web}}], ports: [80, 5432]}]}";

fn agree(seed: u64, rounds: u16) {
    let lab = up(&["--nodes", "1", "--cpus", "16"]);
    let counts = compare(&lab, namespace_of(&lab, "node1"), seed, rounds);
    assert!(counts.iter().all(|count| *count >= 10), "too few of some outcome: {counts:?}");
}

#[test]
fn real_packets_agree_with_firewall_check() {
    agree(1, 12);
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn real_packets_agree_with_firewall_check_for_more_seeds() {
    (2..6).for_each(|seed| agree(seed, 30));
}

/// The web server of the test guest stands for the database.
fn only_web_reaches_db(lab: &Lab, web: &mut Guest) {
    until("web reaches the database", || web.holds("timeout 3 wget -q -O - http://10.0.0.2/"));
    assert!(!web.holds("ping -c 1 -W 1 10.0.0.2"));
    assert!(!lab.holds("operator", "curl -sS -m 1 http://10.0.0.2/"));
}

#[test]
fn only_web_reaches_the_database_across_a_migration_a_restart_a_flush_and_a_failover() {
    let lab = up(&["--unreachable-after", "8s"]);
    let site = |tier: &str, firewall: &str| {
        let web = roaming_vm("web", 1, &["file"], &format!("labels: {{tier: {tier}}}"));
        request(
            "site",
            &[
                &vlan("front", 100, ""),
                &web,
                &roaming_vm("db", 2, &["nfs"], &format!("labels: {{tier: db}}, {HASTY}")),
                firewall,
            ],
        )
    };
    lab.realize_on_node1(&site("web", ""));
    let [mut web, mut db] = ["web", "db"].map(|vm| Guest::of(&lab, vm));
    until("the database is open to all", || lab.holds("operator", "curl -fsS -m 2 http://10.0.0.2/"));
    lab.realize(&site("web", FIREWALL));
    only_web_reaches_db(&lab, &mut web);

    // One connection comes in, and one goes out. On each, its server speaks first after the move.
    db.sh("mkfifo /tmp/say; (nc -l -p 5432 <>/tmp/say >/dev/null 2>&1 &); until netstat -ltn | grep -q 5432; do sleep 1; done");
    web.sh("mkfifo /tmp/say; (nc 10.0.0.2 5432 <>/tmp/say >/tmp/heard 2>&1 &); until netstat -tn | grep -q '5432 *EST'; do sleep 1; done");
    let listener = lab.in_network_of("operator", || TcpListener::bind("0.0.0.0:9000")).unwrap();
    db.sh("(nc 10.0.0.254 9000 -e cat >/dev/null 2>&1 &)");
    let mut outgoing = BufReader::new(listener.accept().unwrap().0);
    outgoing.get_ref().set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut both_go_on = |web: &mut Guest, word: &str| {
        writeln!(outgoing.get_mut(), "{word}").unwrap();
        let mut echo = String::new();
        outgoing.read_line(&mut echo).unwrap();
        assert_eq!(echo.trim(), word);
        Guest::of(&lab, "db").sh(&format!("echo {word} >/tmp/say"));
        until("web hears the database", || web.holds(&format!("grep {word} /tmp/heard")));
    };
    drop(db);
    for node in ["node2", "node1", "node2"] {
        lab.run(&["migrate", "db", "--to", node]).ok();
        both_go_on(&mut web, &format!("on-{node}-{}", lab.launches(node, &lab.field("vm", "db", "id"))));
    }
    only_web_reaches_db(&lab, &mut web);

    lab.fault("node2", "kill");
    only_web_reaches_db(&lab, &mut web);
    lab.fault("node2", "heal");
    let handle = || lab.sh("node2", "nft --handle list ruleset | grep 'table bridge hostler-firewall' || :");
    until("the agent counts again", || {
        lab.get("vm", "db")["dropped"]["inbound"].is_u64() && lab.get("firewall", "db")["settled"] == true
    });
    both_go_on(&mut web, "restarted");
    let before = handle();
    lab.sh("node2", "nft flush ruleset");
    until("the rules are back", || ![String::new(), before.clone()].contains(&handle()));
    only_web_reaches_db(&lab, &mut web);
    both_go_on(&mut web, "flushed");
    until("the drops are counted", || lab.get("firewall", "db")["dropped"]["inbound"].as_u64() > Some(0));
    assert!(lab.line("describe vm db").ok().contains(" packets inbound, 0 outbound"));
    assert!(lab.line("metrics").ok().contains("hostler_vm_firewall_inbound_dropped_packets_total{"));

    // A new label changes only a set on the database's node.
    let table = handle();
    lab.realize(&site("app", FIREWALL));
    until("web is kept out", || !web.holds("timeout 3 wget -q -O - http://10.0.0.2/"));
    lab.realize(&site("web", FIREWALL));
    assert_eq!(handle(), table);

    lab.fault("node2", "crash");
    until("the database has failed over", || is_settled_on(&lab, "db", "node1"));
    only_web_reaches_db(&lab, &mut web);
}

#[test]
fn a_node_that_cannot_enforce_a_firewall_says_so_and_starts_no_vm_behind_it() {
    let lab = up(&["--nodes", "1"]);
    let vm = |name| idle_vm(name, "node1", "labels: {tier: db}, nics: [{network: front}]");
    lab.realize(&request("site", &[&vlan("front", 100, ""), &vm("old")]));
    // The agent looks for nft here first.
    lab.sh("node1", r#"real=$(command -v nft); own=$(dirname "$(command -v hostler)")/nft
        printf '#!/bin/sh\n[ "$2" = --file ] || exec %s "$@"\nrules=$(cat)\ncase $rules in *ingress_*) echo broken >&2; exit 1; esac\necho "$rules" | %s "$@"\n' $real $real >$own
        chmod +x $own"#);
    lab.apply(&request("rules", &[FIREWALL]), &["--wait"])
        .fails(1, "it is not enforced on vm \"old\": on node1, nftables refused");
    lab.apply(&request("new", &[&vm("new")]), &[]).ok();
    until("the new VM is held back", || {
        lab.field("vm", "new", "message").contains("its firewall: nftables refused")
    });
    assert_eq!(lab.domains("node1"), ["running"]);

    lab.sh("node1", r#"rm "$(dirname "$(command -v hostler)")/nft""#);
    lab.until_phase("firewall", "db", "Ready");
    lab.until_phase("vm", "new", "Running");
}
