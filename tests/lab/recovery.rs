//! Daemons that are killed, and nodes that crash.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use hostler_api::ClientConfig;
use hostler_api::tls::Identity;

use crate::console::Guest;
use crate::kills::{self, MOMENTS, VICTIMS, Victim};
use crate::lab::{guest_vm, idle_vm, request, vlan};
use crate::support::{holds_text, until};
use crate::{mount_nas, up};

#[test]
fn a_daemon_killed_at_rest_restarts_no_guest_and_works_again() {
    let lab = up(&["--nodes", "1"]);
    kills::start_resident(&lab);
    let mut guest = Guest::of(&lab, "resident");
    let boot = guest.boot_id();
    for victim in VICTIMS {
        kills::kill(&lab, victim);
        let name = format!("after-{victim:?}");
        lab.realize(&request(&name, &[&idle_vm(&name, "node1", "nics: [{network: front}]")]));
        lab.until_phase("vm", "resident", "Running");
        assert_eq!(guest.boot_id(), boot, "{victim:?}");
        guest.sh("udhcpc -f -q -n -t 20 -T 1 -s /bin/true");
    }
    // Events come over the new connection too.
    let id = lab.field("vm", "after-Agent", "id");
    lab.sh("node1", &format!("virsh destroy {id}"));
    until("it is launched again", || lab.launches("node1", &id) == 2);
}

fn interrupt_applies(victim: Victim) {
    let lab = up(&["--nodes", "1"]);
    let resident = kills::start_resident(&lab);
    MOMENTS.into_iter().for_each(|moment| kills::interrupt_an_apply(&lab, &resident, victim, moment));
    lab.until_answers("operator", "10.0.0.1");
}

#[test]
fn an_apply_completes_though_the_agent_is_killed() {
    interrupt_applies(Victim::Agent);
}

#[test]
fn an_apply_completes_though_libvirtd_is_killed() {
    interrupt_applies(Victim::Libvirtd);
}

#[test]
fn a_launch_that_libvirtd_died_early_in_is_cleared_away_and_made_again() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request("pair", &[&idle_vm("hit", "node1", ""), &idle_vm("spared", "node1", "")]));
    let [hit, spared] = ["hit", "spared"].map(|name| lab.field("vm", name, "id"));
    lab.sh("node1", &format!("set {hit}\n{}", include_str!("../support/abandon.sh")));
    until("it is launched again", || lab.launches("node1", &hit) == 2);
    until("both run", || lab.domains("node1") == ["running", "running"]);
    assert_eq!(lab.launches("node1", &spared), 1);
    assert!(holds_text(&lab.path("node1/agent.log"), "restarting libvirt"));
}

#[test]
fn an_apply_completes_though_the_scheduler_is_killed() {
    interrupt_applies(Victim::Scheduler);
}

#[test]
fn an_agent_that_has_lost_its_state_removes_nothing() {
    let lab = up(&["--nodes", "1"]);
    let id = kills::start_resident(&lab);
    lab.fault("scheduler", "kill");
    lab.fault("node1", "kill");
    std::fs::remove_file(lab.path("node1/state/agent/assignment.json")).unwrap();
    std::fs::write(lab.path("node1/agent.log"), "").unwrap();
    lab.fault("node1", "heal");
    until("the agent runs without a scheduler", || {
        holds_text(&lab.path("node1/agent.log"), "cannot reach the scheduler")
    });
    // Longer than it waits for the scheduler before it acts alone.
    assert!(lab.sh("operator", "ping -c 8 -W 5 10.0.0.1").contains(" 0% packet loss"));
    lab.fault("scheduler", "heal");
    lab.until_phase("vm", "resident", "Running");
    assert_eq!(lab.launches("node1", &id), 1);
}

#[test]
fn after_a_crash_a_nodes_vms_return_with_their_data_even_without_the_scheduler() {
    let lab = up(&[]);
    let vm = guest_vm("db", "node2", "{size: 64m}, {size: 64m, type: volume/nfs}", "{network: front}");
    lab.realize(&request(
        "db",
        &[&vlan("front", 100, ""), &vm, &idle_vm("off", "node2", "status: poweroff")],
    ));
    let mut guest = Guest::of(&lab, "db");
    guest.write_disk("vdb", "local");
    guest.write_disk("vdc", "shared");
    let boot = guest.boot_id();

    lab.fault("node2", "crash");
    lab.until_phase("node", "node2", "Unreachable");
    assert_eq!(
        (lab.field("vm", "db", "phase").as_str(), lab.field("node", "node1", "phase").as_str()),
        ("Unknown", "Ready")
    );
    lab.fault("scheduler", "crash");
    lab.fault("node2", "heal");
    lab.until_answers("operator", "10.0.0.1");

    lab.fault("scheduler", "heal");
    lab.until_phase("vm", "db", "Running");
    let mut guest = Guest::of(&lab, "db");
    assert_ne!(guest.boot_id(), boot);
    assert_eq!(
        [guest.read_disk("vdb"), guest.read_disk("vdc"), lab.field("vm", "off", "phase")],
        ["local", "shared", "Stopped"]
    );
}

#[test]
fn a_node_removed_by_force_stops_and_erases_nothing_starts_nothing_again_and_can_rejoin() {
    let lab = up(&["--nodes", "1"]);
    let web =
        request("web", &[&idle_vm("web", "node1", "volumes: [{size: 1g}, {size: 1g, type: volume/nfs}]")]);
    lab.realize(&web);
    let (id, before) = (lab.field("vm", "web", "id"), lab.vm_files());
    lab.run(&["node", "remove", "node1"]).fails(1, "would lose vm \"web\"");
    lab.run(&["node", "remove", "node1", "--force"]).ok();
    until("the agent has let go", || {
        holds_text(&lab.path("node1/state/agent/assignment.json"), "\"vms\":[]")
    });
    assert_eq!(
        (lab.sh("node1", &format!("virsh domstate {id}")).as_str(), lab.vm_files()),
        ("running", before)
    );
    lab.sh("node1", &format!("virsh destroy {id}"));

    let token = lab.run(&["token", "create"]).ok();
    let join = || lab.lab("exec", &["node1", "--", "hostler", "join", token.trim()]);
    join().fails(1, "an agent or another join is running");
    lab.fault("node1", "kill");
    join().ok();
    lab.fault("node1", "heal");
    assert!(lab.realize(&web).contains("volume/web-disk1 unchanged"));
    assert_eq!(lab.launches("node1", &id), 1);
}

#[test]
fn certificates_renew_while_running_and_a_node_that_was_off_for_too_long_recovers() {
    let lab = up(&["--nodes", "1"]);
    lab.sh("scheduler", "sed -i '/^certificate_lifetime/s/= .*/= 12/' $HOSTLER_SETTINGS_DIR/scheduler.toml");
    kills::kill(&lab, Victim::Scheduler);
    let expiry = || {
        let stored = ClientConfig::load(&lab.path("node1/state/agent/identity.toml")).unwrap().unwrap();
        UNIX_EPOCH + Duration::from_secs(Identity::from_pem(&stored.certificate).unwrap().expires_at)
    };
    let agent = lab.sh("node1", "cat /run/lab/host/daemon.pid");
    let mut seen = BTreeSet::new();
    until("it has been renewed twice", || seen.insert(expiry()) && seen.len() == 3);
    lab.realize(&request("a", &[&idle_vm("a", "node1", "")]));
    assert_eq!(lab.sh("node1", "cat /run/lab/host/daemon.pid"), agent);

    lab.fault("node1", "kill");
    until("it has expired", || expiry().elapsed().is_ok_and(|past| past.as_secs() > 1));
    lab.fault("node1", "heal");
    lab.realize(&request("b", &[&idle_vm("b", "node1", "")]));
    lab.until_phase("vm", "a", "Running");
}

#[test]
fn a_hung_share_holds_up_only_what_is_on_it() {
    let lab = up(&["--nodes", "1"]);
    let nas = mount_nas(&lab);
    let on_it = |name| idle_vm(name, "node1", "volumes: [{type: volume/nfs, share: nas, size: 1g}]");
    lab.realize(&request("first", &["{type: share, name: nas, path: /run/nas}", &on_it("first")]));

    lab.sh("node1", &format!("kill -STOP {nas}"));
    lab.apply(&request("second", &[&on_it("second")]), &[]).ok();
    until("the share is given up", || lab.field("share", "nas", "message").contains("has not answered"));
    let other = idle_vm(
        "other",
        "node1",
        "volumes: [{size: 1g}, {type: volume/nfs, share: lab, size: 1g}], nics: [{network: front}]",
    );
    lab.realize(&request("other", &[&vlan("front", 100, ""), &other]));
    lab.run(&["delete", "request", "other", "--yes", "--now", "--wait"]).ok();
    assert_eq!(
        [lab.field("node", "node1", "phase"), lab.field("vm", "first", "phase")],
        ["Ready", "Running"]
    );

    lab.sh("node1", &format!("kill -CONT {nas}"));
    lab.until_phase("vm", "second", "Running");
}
