//! The default machine: its CPU and devices, growth while it runs, limits, and panics.

use serde_json::json;

use crate::console::Guest;
use crate::lab::{request, vlan};
use crate::support::until;
use crate::up_with_installer;

fn db(size: &str, disk: &str, nic: &str) -> String {
    let parts =
        format!("volumes: [{{size: 64m, image: system.raw, {disk}}}], nics: [{{network: front, {nic}}}]");
    request("db", &[&vlan("front", 100, ""), &format!("{{type: vm, name: db, {size}, {parts}}}")])
}

#[test]
fn a_guest_gains_cpus_and_memory_while_it_runs_and_moves_with_them() {
    let lab = up_with_installer(&[]);
    let sized = |size| db(&format!("{size}, max_vcpus: 2, max_memory: 1GiB"), "", "");
    lab.realize_on_node1(&sized("vcpus: 1, memory: 256MiB"));
    let mut guest = Guest::of(&lab, "db");
    let boot = guest.boot_id();
    guest.sh("grep -w avx2 /proc/cpuinfo");

    lab.realize(&sized("vcpus: 2, memory: 512MiB"));
    assert_eq!(lab.get("vm", "db")["pending"], json!([]));
    until("the guest has the CPU", || guest.holds("echo 1 >/sys/devices/system/cpu/cpu1/online"));
    let has_all = "test $(nproc) = 2 && test $(awk '/MemTotal/ { print $2 }' /proc/meminfo) -gt 400000";
    until("the guest has the memory", || guest.holds(has_all));

    lab.run(&["migrate", "db"]).ok();
    let mut guest = Guest::of(&lab, "db");
    assert_eq!(guest.boot_id(), boot);
    guest.sh(has_all);
    lab.until_answers("operator", "10.0.0.1");

    lab.realize(&sized("vcpus: 1, memory: 256MiB"));
    assert_eq!(lab.get("vm", "db")["pending"], json!(["memory", "vcpus"]));
}

#[test]
fn limits_come_and_go_live_and_a_panic_is_reported_and_restarts_the_guest() {
    let lab = up_with_installer(&["--nodes", "1"]);
    let size = "vcpus: 1, memory: 256MiB";
    lab.realize(&db(size, "iops: 5000", ""));
    let (mut guest, id) = (Guest::of(&lab, "db"), lab.field("vm", "db", "id"));
    guest.until_it_has("10.0.0.1");
    let limit = || {
        lab.sh("node1", &format!("virsh blkdeviotune {id} vda | awk '/^total_iops_sec *:/ {{ print $NF }}'"))
    };
    // The burst is five seconds' worth of the limit below, and goes out at once.
    let answers = || -> u32 {
        let summary =
            lab.sh("operator", "ping -q -c 50 -l 50 -s 10000 -W 5 10.0.0.1 | grep -o '[0-9]* received' || :");
        summary.split(' ').next().unwrap().parse().unwrap()
    };
    assert_eq!(limit(), "5000");
    // Until the guest's MAC address is known, ping sends no burst.
    lab.sh("operator", "ping -c 1 -w 60 10.0.0.1");

    lab.realize(&db(size, "iops: 100", "bandwidth: 100000B"));
    assert_eq!(limit(), "100");
    assert!(answers() < 20);
    lab.realize(&db(size, "", ""));
    assert_eq!(limit(), "0");
    until("the burst gets through", || answers() >= 20);
    assert_eq!(lab.launches("node1", &id), 1);

    let boot = guest.boot_id();
    guest.type_line("echo c >/proc/sysrq-trigger");
    until("it has been restarted", || lab.field("vm", "db", "message").contains("had panicked"));
    assert_ne!(Guest::of(&lab, "db").boot_id(), boot);
    assert!(lab.run(&["events"]).ok().contains("panicked"));
    assert!(
        lab.run(&["metrics"])
            .ok()
            .lines()
            .any(|line| line.contains("vm_panics_total{") && line.ends_with(" 1.0"))
    );
}
