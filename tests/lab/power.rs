//! Who may turn a VM off, and what turns it on again.

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, idle_vm, request, vlan};
use crate::support::until;
use crate::up;

fn power_off_from_inside(lab: &Lab, vm: &str) {
    let mut guest = Guest::of(lab, vm);
    guest.type_line("echo bye; poweroff -f");
    guest.hear("bye");
}

#[test]
fn a_guest_that_shuts_itself_down_stays_stopped_unless_its_file_keeps_it_running() {
    let lab = up(&["--nodes", "1"]);
    let file = request("web", &[&guest_vm("web", "node1", "", "")]);
    lab.realize(&file);
    let id = lab.field("vm", "web", "id");
    let until_recorded =
        || until("its shutdown is recorded", || lab.get("vm", "web")["spec"]["status"] == "poweroff");

    power_off_from_inside(&lab, "web");
    until_recorded();
    lab.realize(&file);
    assert_eq!((lab.field("vm", "web", "phase").as_str(), lab.launches("node1", &id)), ("Stopped", 1));

    // A signal from the host is no shutdown of the guest's, and neither is a crash.
    lab.run(&["start", "web", "--wait"]).ok();
    for (signal, launches) in [("TERM", 3), ("KILL", 4)] {
        lab.sh("node1", &format!("kill -{signal} $(cat /run/libvirt/qemu/hostler-{id}.pid)"));
        until("it is started again", || {
            lab.launches("node1", &id) == launches && lab.domains("node1") == ["running"]
        });
    }

    let mut guest = Guest::of(&lab, "web");
    lab.fault("node1", "kill");
    guest.type_line("poweroff -f");
    until("it has ended", || lab.domains("node1").is_empty());
    lab.fault("node1", "heal");
    until_recorded();
    assert_eq!(lab.launches("node1", &id), 4);

    lab.realize(&file.replace("vcpus", "status: running, vcpus"));
    power_off_from_inside(&lab, "web");
    until("it is started again", || lab.launches("node1", &id) == 6);
}

#[test]
fn a_start_right_after_a_stop_meets_no_error() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request(
        "web",
        &[&vlan("front", 100, ""), &idle_vm("web", "node1", "nics: [{network: front}]")],
    ));
    for _ in 0..15 {
        lab.run(&["stop", "web", "--force", "--wait"]).ok();
        let said = lab.run(&["start", "web", "--wait"]).fails(0, "Running");
        assert!(!said.contains("cannot"), "{said}");
    }
}
