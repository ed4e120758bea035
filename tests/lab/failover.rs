//! Nodes that die, are cut off, or only seem so.

use crate::lab::{request, roaming_vm, vlan};
use crate::support::{holds_text, until};
use crate::writer::Writer;
use crate::{HASTY, is_settled_on, mount_nas, up};

#[test]
fn after_a_crash_or_a_cut_a_shared_vm_runs_elsewhere_and_a_local_one_waits() {
    let lab = up(&[]);
    let local =
        format!("{{type: vm, name: local, vcpus: 1, memory: 32m, volumes: [{{size: 64m}}], {HASTY}}}");
    lab.realize_on_node1(&request(
        "site",
        &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["nfs"], HASTY), &local],
    ));
    assert!(lab.run(&["describe", "vm", "db"]).ok().contains("yes: it would restart on node2"));
    assert!(
        lab.run(&["describe", "vm", "local"])
            .ok()
            .contains("no: volume \"local-disk0\" is on its node's own disk")
    );
    let foreseen = lab.run(&["plan", "--lose", "node1"]);
    assert!(foreseen.stdout.contains("restarts on node2"), "{foreseen:?}");
    foreseen.fails(1, "vm \"local\" would not restart");
    lab.run(&["plan", "--lose", "node2"]).ok();

    // With a permanent ARP entry the operator sends no broadcast, so only the guest's RARP frames can show it the new node.
    lab.until_answers("operator", "10.0.0.1");
    lab.sh("operator", "ip neighbour replace $(ip neighbour show 10.0.0.1 | cut -d' ' -f1-5) nud permanent");

    let writer = Writer::start(&lab, "db", "vdb");
    lab.fault("node1", "crash");
    until("it has failed over", || is_settled_on(&lab, "db", "node2"));
    lab.until_answers("operator", "10.0.0.1");
    assert!(!writer.verify(&lab));
    assert_eq!([lab.field("vm", "local", "phase"), lab.field("vm", "local", "node")], ["Unknown", "node1"]);
    lab.fault("node1", "heal");
    until("the local one is back", || is_settled_on(&lab, "local", "node1"));
    assert_eq!(lab.domains("node1").len(), 1);

    let writer = Writer::start(&lab, "db", "vdb");
    lab.fault("node2", "isolate");
    until("it has failed over again", || is_settled_on(&lab, "db", "node1"));
    assert_eq!(lab.domains("node2"), Vec::<String>::new());
    assert!(!writer.verify(&lab));
    lab.fault("node2", "heal");
    lab.until_empty("node2");
}

#[test]
fn a_dead_agent_or_a_dead_scheduler_stops_and_moves_nothing() {
    let lab = up(&[]);
    lab.realize_on_node1(&request("site", &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["nfs"], HASTY)]));
    let (writer, id) = (Writer::start(&lab, "db", "vdb"), lab.field("vm", "db", "id"));
    lab.fault("node1", "kill");
    until("the other node has claimed it", || holds_text(&lab.path("node2/agent.log"), "done: claim"));
    until("it says why it waits", || lab.field("vm", "db", "message").contains("let go of its lock"));
    writer.until_it_goes_on();
    lab.fault("node1", "heal");
    until("it is its own again", || is_settled_on(&lab, "db", "node1"));
    lab.until_empty("node2");

    // Long enough for any node to count as silent, and to think itself cut off.
    let outlast = || assert!(lab.sh("operator", "ping -c 12 -W 5 10.0.0.1").contains(" 0% packet loss"));
    lab.fault("scheduler", "kill");
    outlast();
    lab.fault("scheduler", "heal");
    until("it is heard again", || is_settled_on(&lab, "db", "node1"));
    lab.fault("scheduler", "isolate");
    until("nobody is heard", || lab.list("nodes").iter().all(|node| node["phase"] == "Unreachable"));
    outlast();
    lab.fault("scheduler", "heal");
    until("it is heard again", || is_settled_on(&lab, "db", "node1"));
    assert!(writer.verify(&lab));
    assert!(lab.launches("node1", &id) == 1);
}

#[test]
fn a_node_that_reaches_neither_scheduler_nor_share_disconnects_only_that_shares_vms() {
    let lab = up(&["--nodes", "1"]);
    let nas = mount_nas(&lab);
    let on = |share| {
        format!(
            "{{type: vm, name: {share}, vcpus: 1, memory: 32m, volumes: [{{type: volume/nfs, share: {share}, size: 1g}}], nics: [{{network: front}}], {HASTY}}}"
        )
    };
    lab.realize(&request(
        "a",
        &[&vlan("front", 100, ""), "{type: share, name: nas, path: /run/nas}", &on("nas"), &on("lab")],
    ));
    assert!(
        lab.run(&["describe", "vm", "nas"]).ok().contains("share \"nas\" has no locks that other hosts see")
    );
    let is_connected = |vm: &str| {
        lab.holds(
            "node1",
            &format!("ip link show $(virsh domiflist {vm} | grep -o 'hst[0-9a-f]*') | grep master"),
        )
    };
    let [hung, well] = ["nas", "lab"].map(|vm| lab.field("vm", vm, "id"));

    lab.fault("scheduler", "kill");
    lab.sh("node1", &format!("kill -STOP {nas}"));
    until("one is disconnected", || !is_connected(&hung));
    assert!(is_connected(&well));
    assert!(lab.domains("node1") == ["running", "running"]);
    lab.sh("node1", &format!("kill -CONT {nas}"));
    until("the claim has confirmed it", || is_connected(&hung));
    assert_eq!(lab.launches("node1", &hung), 1);
}
