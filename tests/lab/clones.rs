//! A node's state folder on a second host.

use crate::lab::{idle_vm, request};
use crate::support::{run, until};
use crate::up;

#[test]
fn a_second_host_starts_nothing_until_the_node_is_rehosted_and_then_the_first_starts_nothing() {
    let lab = up(&[]);
    lab.realize(&request("db", &[&idle_vm("db", "node1", "volumes: [{size: 1m}]")]));
    lab.fault("node2", "kill");
    lab.run(&["node", "remove", "node2"]).ok();
    lab.sh("node2", "rm -rf $HOSTLER_STATE_DIR/*");
    run(
        std::process::Command::new("cp")
            .arg("-a")
            .arg(lab.path("node1/state/."))
            .arg(lab.path("node2/state")),
        b"",
    )
    .ok();
    lab.fault("node2", "heal");

    until("the node tells of it", || {
        lab.field("node", "node1", "message").contains("a second host, at 198.18.0.12")
    });
    assert!(lab.run(&["events"]).ok().contains("second-host"));
    assert!(lab.lab("exec", &["node2", "--", "hostler", "doctor"]).stdout.contains("FAIL  host"));
    lab.run(&["node", "rehost", "node1"]).fails(1, "still heard from its first host");

    lab.fault("node1", "crash");
    lab.until_phase("node", "node1", "Unreachable");
    assert!(lab.domains("node2").is_empty());
    lab.run(&["node", "rehost", "node1"]).ok();
    until("it runs on the new host", || lab.domains("node2") == ["running"]);
    lab.until_phase("node", "node1", "Ready");

    lab.fault("node1", "heal");
    until("the old host is refused", || {
        lab.field("node", "node1", "message").contains("a second host, at 198.18.0.11")
    });
    lab.run(&["restart", "db", "--force", "--wait"]).ok();
    assert_eq!(lab.launches("node1", &lab.field("vm", "db", "id")), 1);
}
