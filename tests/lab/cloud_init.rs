//! The cloud-init disk, as a guest finds it on each node that it comes to.

use crate::console::Guest;
use crate::lab::{request, roaming_vm, vlan};
use crate::support::until;
use crate::up;

#[test]
fn the_seed_comes_after_the_volumes_and_follows_its_vm_through_migration_and_failover() {
    let lab = up(&[]);
    let site = |data: &str| {
        let hasty = "annotations: {tolerations: [{key: hostler.io/unreachable, effect: NoExecute, tolerationSeconds: 0}]}";
        request(
            "site",
            &[
                &vlan("front", 100, ""),
                &roaming_vm("db", 1, &["nfs"], &format!("cloud_init: {{user_data: {data}}}, {hasty}")),
            ],
        )
    };
    lab.realize_on_node1(&site("edition-1"));
    let read = "dd if=/dev/vdc bs=64k iflag=direct status=none | strings | grep -Eo 'edition-.|instance-id[^,]*' | sort; cat /sys/block/vdc/ro";
    let seed = |edition| format!("edition-{edition}\ninstance-id\":\"{}\"\n1", lab.field("vm", "db", "id"));
    assert_eq!(Guest::of(&lab, "db").sh(read), seed(1));

    lab.realize(&site("edition-2"));
    assert!(lab.field("vm", "db", "message").contains("next started"));
    lab.run(&["migrate", "db"]).ok();
    assert_eq!(Guest::of(&lab, "db").sh(read), seed(1));
    lab.until_empty("node1");

    lab.fault("node2", "crash");
    until("it has failed over", || {
        lab.field("vm", "db", "node") == "node1" && lab.get("vm", "db")["settled"] == true
    });
    assert_eq!(Guest::of(&lab, "db").sh(read), seed(2));
    lab.run(&["delete", "request", "site", "--yes", "--now", "--wait"]).ok();
    lab.until_empty("node1");
}
