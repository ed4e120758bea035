//! Schedulers on the nodes: losing each host, promoting and demoting through failures, and a lost quorum.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::lab::{Lab, idle_vm, request};
use crate::support::{holds_text, until, until_some};
use crate::{HASTY, is_settled_on, up};

const NODES: [&str; 3] = ["node1", "node2", "node3"];
const NETWORK: &str =
    "spec: [{type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/16}]}]";

fn three_hosts() -> Lab {
    up(&["--nodes", "3", "--schedulers-on-nodes"])
}

fn states(lab: &Lab) -> Vec<String> {
    lab.list("nodes")
        .iter()
        .map(|node| node["scheduler"]["state"].as_str().unwrap_or("-").to_owned())
        .collect()
}

fn leader(lab: &Lab) -> &'static str {
    NODES[until_some("a node leads", || states(lab).iter().position(|state| state == "Leader"))]
}

fn until_whole(lab: &Lab) {
    let is_well = |node: &serde_json::Value| {
        node["phase"] == "Ready"
            && node["current"] == true
            && node["scheduler"]["is_vital"] == false
            && node["message"] == ""
    };
    until("any host can be lost", || lab.list("nodes").iter().all(is_well));
}

fn shared_vm(name: &str) -> String {
    request(
        name,
        &[&format!(
            "{{type: vm, name: {name}, vcpus: 1, memory: 32m, volumes: [{{type: volume/nfs, size: 8m}}], {HASTY}}}"
        )],
    )
}

fn names(lab: &Lab, kind: &str) -> BTreeSet<String> {
    lab.list(kind).iter().map(|own| own["name"].as_str().unwrap().to_owned()).collect()
}

/// Runs `work` beside a stream of applies, and checks that none of those that were acknowledged is lost.
fn under_applies(lab: &Lab, work: impl FnOnce(&dyn Fn())) {
    struct EndsOnDrop<'a>(&'a AtomicBool);
    impl Drop for EndsOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    lab.apply(NETWORK, &[]).ok();
    let (acknowledged, is_over) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _ends = EndsOnDrop(&is_over);
        scope.spawn(|| {
            for name in (0..60_000)
                .map(|number| format!("n{number}"))
                .take_while(|_| !is_over.load(Ordering::Relaxed))
            {
                if lab.apply(&format!("spec: [{{type: nic, name: {name}, network: net}}]"), &[]).code
                    == Some(0)
                {
                    acknowledged.lock().unwrap().insert(name);
                }
                // This only leaves the hosts their share of the CPUs.
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        });
        work(&|| {
            let before = acknowledged.lock().unwrap().len();
            until("more are acknowledged", || acknowledged.lock().unwrap().len() > before + 2);
        });
    });
    assert_eq!(
        Vec::from_iter(acknowledged.lock().unwrap().difference(&names(lab, "nics"))),
        Vec::<&String>::new()
    );
}

/// Each VM that was on the host has to run on another, and no VM on two.
fn lose(lab: &Lab, host: &str, fault: &str, until_more: &dyn Fn()) {
    let vms = names(lab, "vms");
    assert!(vms.iter().any(|vm| is_settled_on(lab, vm, host)));
    lab.fault(host, fault);
    until_more();
    let others = || NODES.into_iter().filter(|other| *other != host);
    let alive = || NODES.into_iter().filter(|other| *other != host || fault == "isolate");
    let running = || {
        let ids = alive().flat_map(|node| {
            Vec::from_iter(
                lab.sh(node, "virsh list --state-running --uuid").split_whitespace().map(str::to_owned),
            )
        });
        ids.collect::<Vec<_>>()
    };
    until("its VMs run elsewhere", || {
        vms.iter().all(|vm| others().any(|other| is_settled_on(lab, vm, other)))
    });
    let ids = running();
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (vms.len(), vms.len()), "{ids:?}");
    lab.fault(host, "heal");
    until_whole(lab);
}

#[test]
fn three_hosts_survive_the_first_keep_others_out_of_etcd_and_go_back_to_one() {
    let lab = three_hosts();
    assert_eq!(states(&lab), ["Leader", "Standby", "Standby"]);
    assert!(lab.line("plan --lose node1").stderr.contains("The control plane survives the loss of node1"));
    assert!(lab.sh("node2", "hostler doctor || :").contains("the control plane survives the loss of node2"));
    let ask = |port, who: &str| {
        let text = std::fs::read_to_string(lab.path(&format!("node2/{who}"))).unwrap();
        let pair = match toml::from_str::<hostler_api::ClientConfig>(&text) {
            Ok(config) => config.certificate + config.key.expose(),
            Err(_) => text,
        };
        std::fs::write(lab.path("node2/pair.pem"), pair).unwrap();
        let curl = format!("curl -skf --http1.1 --cert /run/lab/host/pair.pem https://node1:{port}/version");
        lab.sh("node2", &format!("openssl x509 -in /run/lab/host/pair.pem -noout; {curl} || echo refused"))
    };
    for port in [7448, 7449] {
        assert!(ask(port, "state/etcd/member.pem").contains("etcdserver"));
        assert_eq!(
            [ask(port, "state/agent/identity.toml"), ask(port, "state/scheduler/admin.toml")],
            ["refused"; 2]
        );
    }

    lab.realize_on_node1(&shared_vm("db"));
    under_applies(&lab, |until_more| {
        lose(&lab, "node1", "crash", until_more);
        let old = leader(&lab);
        lab.run(&["drain", old]).ok();
        until("the drained leader has handed over", || leader(&lab) != old);
        lab.run(&["uncordon", old]).ok();

        // A setting that is changed on a standby comes to hold for all.
        lab.sh(old, "sed -i 's/^trash_seconds = .*/trash_seconds = 77/' $HOSTLER_SETTINGS_DIR/scheduler.toml; kill $(cat /run/lab/scheduler.pid)");
        until("all have it", || {
            NODES.iter().all(|node| {
                holds_text(&lab.path(&format!("{node}/settings/scheduler.toml")), "trash_seconds = 77")
            })
        });
        until_more();
        until_whole(&lab);

        lab.line("node remove node2 --force").fails(1, "hostler node demote node2");
        lab.line("node demote node1 node2").ok();
        until_more();
    });
    assert_eq!(states(&lab), ["-", "-", "Only"]);
    let has = |node: &str, name: &str| lab.path(&format!("{node}/state/{name}")).exists();
    until("no copy of the store is left", || {
        NODES.iter().all(|node| {
            !has(node, "etcd") && !has(node, "member.toml") && has(node, "scheduler") == (*node == "node3")
        })
    });
    lab.until_phase("vm", "db", "Running");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn each_host_is_crashed_and_isolated_in_turn_under_a_stream_of_applies() {
    let lab = three_hosts();
    NODES.iter().for_each(|node| drop(lab.realize(&shared_vm(&format!("from-{node}")))));
    under_applies(&lab, |until_more| {
        for (host, fault) in
            ["crash", "isolate"].into_iter().flat_map(|fault| NODES.map(|host| (host, fault)))
        {
            lab.run(&["migrate", &format!("from-{host}"), "--to", host]).ok();
            // The worst host to lose is the leader.
            while leader(&lab) != host {
                let old = leader(&lab);
                lab.sh(old, "kill $(cat /run/lab/scheduler.pid)");
                until_more();
                until_whole(&lab);
            }
            lose(&lab, host, fault, until_more);
        }
    });
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_promotion_is_undone_or_goes_on_whenever_its_leader_is_killed_and_disturbs_no_vm() {
    let lab = three_hosts();
    lab.realize(&request("vms", &NODES.map(|node| idle_vm(node, node, "")).each_ref().map(String::as_str)));
    lab.line("node demote node2 node3").ok();
    let mut stages = BTreeSet::new();
    under_applies(&lab, |until_more| {
        lab.line("node promote node2 node3 --no-wait").ok();
        until("etcd has begun", || lab.path("node2/state/etcd/data").exists());
        lab.line("node demote node2").ok();
        until("all is undone", || NODES.iter().all(|node| !lab.path(&format!("{node}/state/etcd")).exists()));
        assert_eq!(states(&lab), ["Only", "-", "-"]);

        lab.line("node promote node2 node3 --no-wait").ok();
        until("it is done", || {
            let nodes = lab.line("get nodes -o jsonpath={[*].scheduler.message}");
            if nodes.code == Some(0) && stages.insert(nodes.stdout.clone()) {
                lab.holds("node1", "kill -KILL $(cat /run/lab/scheduler.pid)");
            }
            nodes.code == Some(0) && nodes.stdout.trim().is_empty()
        });
        until_more();
    });
    assert!(stages.len() >= 6, "{stages:#?}");
    assert!(lab.line("node promote node2 node3").ok().contains("unchanged"));
    for node in NODES {
        assert_eq!(lab.launches(node, &lab.field("vm", node, "id")), 1);
    }
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn the_last_host_recovers_from_a_lost_quorum_and_the_others_come_back_as_plain_nodes() {
    let lab = three_hosts();
    lab.realize(&request("db", &[&idle_vm("db", "node3", "")]));
    lab.sh("node3", "rm /run/lab/host/scheduler.on; kill -USR1 1; while [ -e /run/lab/scheduler.pid ]; do sleep 0.1; done");
    lab.lab("exec", &["node3", "hostler", "restore", "--from-etcd"]).fails(1, "a scheduler is running");
    ["node1", "node2"].iter().for_each(|node| lab.fault(node, "crash"));
    lab.sh("node3", "hostler restore --from-etcd; touch /run/lab/host/scheduler.on; kill -USR1 1");
    lab.line("restore --proceed").ok();
    lab.realize(&request("later", &[&idle_vm("later", "node3", "")]));

    // These two still have a quorum of the old etcd. Their agents hang on reading a pipe, and so do not clear it away.
    let settings = |node: &str| lab.path(&format!("{node}/settings/agent.toml"));
    for node in ["node1", "node2"] {
        std::fs::rename(settings(node), settings(node).with_extension("kept")).unwrap();
        nix::unistd::mkfifo(&settings(node), nix::sys::stat::Mode::S_IRWXU).unwrap();
        lab.fault(node, "heal");
    }
    until("they know that they are out of date", || {
        holds_text(&lab.path("node1/scheduler.log"), "leads from another store")
    });
    for node in ["node1", "node2"] {
        assert!(!lab.holds(node, "curl -skf https://127.0.0.1:7443/v1/leader"));
    }
    for node in ["node1", "node2"] {
        std::fs::rename(settings(node).with_extension("kept"), settings(node)).unwrap();
        ["kill", "heal"].iter().for_each(|fault| lab.fault(node, fault));
    }
    until("all are plain nodes", || {
        NODES.iter().all(|node| !lab.path(&format!("{node}/state/etcd")).exists())
    });
    until("all are ready", || lab.list("nodes").iter().all(|node| node["phase"] == "Ready"));
    lab.line("node promote node1 node2").ok();
    assert_eq!((names(&lab, "vms").len(), lab.launches("node3", &lab.field("vm", "db", "id"))), (2, 1));
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn the_members_outlive_their_first_certificates_and_shrink_their_files() {
    let lab = three_hosts();
    lab.line("node demote node2 node3").ok();
    until("etcd is gone", || NODES.iter().all(|node| !lab.path(&format!("{node}/state/etcd")).exists()));
    lab.sh("node1", "sed -i '/^certificate_lifetime/s/= .*/= 40/' $HOSTLER_SETTINGS_DIR/scheduler.toml; kill $(cat /run/lab/scheduler.pid)");
    until("the promotion is done", || lab.line("node promote node2 node3").code == Some(0));
    let folder = "/run/lab/host/state/etcd";
    NODES.iter().for_each(|node| drop(lab.sh(node, &format!("cp {folder}/member.pem /run/first.pem"))));

    let address = lab.sh("node1", "getent hosts node1 | cut -d ' ' -f 1");
    let etcdctl = format!(
        "cd {folder}; export ETCDCTL_API=3 ETCDCTL_ENDPOINTS=https://{address}:7448 ETCDCTL_CACERT=ca.pem ETCDCTL_CERT=member.pem ETCDCTL_KEY=member.pem"
    );
    let size = |node: &str| {
        std::fs::metadata(lab.path(&format!("{node}/state/etcd/data/member/snap/db"))).unwrap().len() >> 20
    };
    lab.sh(
        "node1",
        &format!("{etcdctl}; for key in $(seq 70); do head -c 1M /dev/zero | etcdctl put litter/$key; done"),
    );
    until("the files have grown", || NODES.iter().all(|node| size(node) >= 70));
    lab.sh("node1", &format!("{etcdctl}; etcdctl compact $(etcdctl del --prefix litter/ -w fields | awk '/Revision/ {{ print $3; exit }}')"));
    until("they have been defragmented", || NODES.iter().all(|node| size(node) < 35));

    until("the first certificates have expired", || {
        NODES.iter().all(|node| !lab.holds(node, "openssl x509 -in /run/first.pem -noout -checkend 0"))
    });
    // A member that comes back has to shake hands with the others anew.
    ["crash", "heal"].iter().for_each(|fault| lab.fault("node3", fault));
    lab.apply(NETWORK, &[]).ok();
    until_whole(&lab);
    lab.fault("node2", "crash");
    until("the other two take a change", || lab.line("label node/node1 outlived=yes").code == Some(0));
}
