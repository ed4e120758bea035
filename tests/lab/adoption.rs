//! `adopt`, of domains that the real `virt-install` has made.

use crate::backups::Vault;
use crate::console::Guest;
use crate::firmware::{assert_remembers, make_room_in_tpm, remember};
use crate::kills::{Victim, kill, signal_agent, step_agent};
use crate::lab::Lab;
use crate::support::{files, until};
use crate::writer::Writer;
use crate::{up, up_with_installer};

/// The guest's devices, with their addresses.
const HARDWARE: &str = "cat /sys/class/dmi/id/product_name /sys/class/dmi/id/product_uuid /sys/class/net/eth0/address; \
    readlink /sys/class/net/eth0 /sys/block/vdb; cd /sys/bus/pci/devices; grep . */device; cd /";

/// Makes the domain on node1, on the bridge `br0`. Its first disk is `image`.
fn install(lab: &Lab, name: &str, image: &str, flags: &str) {
    let bridge = "ip link add br0 address 02:00:00:00:05:fe type bridge && ip address add 10.5.0.254/24 dev br0 && ip link set br0 up || :";
    lab.list("nodes").iter().for_each(|node| drop(lab.sh(node["name"].as_str().unwrap(), bridge)));
    lab.sh(
        "node1",
        &format!(
            "mkdir -p /run/old; cp /run/lab/images/{image} /run/old/{name}; virt-install --name {name} --memory 256 --vcpus 1 --import \
             --disk /run/old/{name} --network bridge=br0 --osinfo debian11 --virt-type qemu --noautoconsole --autostart {flags}"
        ),
    );
}

/// An i440fx machine, whose second disk is a raw file of an odd size. Its guest writes to that, and serves a connection.
fn serving_domain(lab: &Lab, name: &str, graphics: &str) -> Writer {
    let flags = format!("--machine pc --graphics {graphics} --disk /run/old/{name}.raw,size=0.01,format=raw");
    install(lab, name, "guest.qcow2", &flags);
    let mut guest = Guest::of_domain(lab, "node1", name);
    guest.sh("ip address add 10.5.0.1/24 dev eth0; ip link set eth0 up");
    lab.sh("node1", "ip neighbour flush dev br0");
    Writer::start_in(lab, (name, guest), "vdb", ("node1", "10.5.0.1"))
}

fn defined(lab: &Lab) -> String {
    lab.sh("node1", "virsh list --all --persistent --name")
}

#[test]
fn a_serving_domain_is_adopted_and_drained_with_its_hardware_and_its_data() {
    let lab = up(&[]);
    let writer = serving_domain(&lab, "old", "spice");
    let (id, xml) = (lab.sh("node1", "virsh domuuid old"), lab.sh("node1", "virsh dumpxml --inactive old"));
    let hardware = Guest::of_domain(&lab, "node1", "old").sh(HARDWARE);
    assert!(hardware.contains("i440FX"), "{hardware}");
    lab.run(&["adopt", "node1", "none"]).fails(1, "cannot find the domain");
    let request = lab.run(&["adopt", "node1", "old", "--dry-run"]).ok();
    assert_eq!((lab.list("vms").len(), defined(&lab)), (0, "old".to_owned()));

    assert_eq!(lab.run(&["adopt", "node1", "old"]).ok(), request);
    assert!(writer.verify(&lab));
    assert_eq!((lab.field("vm", "old", "id"), defined(&lab)), (id.clone(), String::new()));
    assert_eq!(lab.sh("node1", &format!("cat $HOSTLER_STATE_DIR/adopted/{id}.xml")), xml);
    assert!(lab.realize(&request).contains("vm/old unchanged"));
    lab.run(&["adopt", "node1", "old"]).fails(1, "a VM of Hostler's already");
    lab.sh("node1", "rm /run/old/*");
    let vault = Vault::new(&lab);
    vault.back_up("old");
    lab.run(&["snapshot", "create", "old", "first"]).ok();
    lab.run(&["snapshot", "delete", "old", "first"]).ok();
    assert!(writer.verify(&lab));

    lab.run(&["node", "drain", "node1"]).fails(1, "restart it once");
    lab.run(&["node", "drain", "node1", "--allow-restart"]).ok();
    lab.until_empty("node1");
    lab.until_phase("vm", "old", "Running");
    assert!(!writer.verify(&lab));
    let mut guest = Guest::of(&lab, "old");
    assert_eq!(guest.sh(HARDWARE), hardware);
    guest.sh("ip address add 10.5.0.1/24 dev eth0; ip link set eth0 up");
    guest.until_it_reaches("10.5.0.254");

    let boot = guest.boot_id();
    lab.run(&["node", "uncordon", "node1"]).ok();
    lab.run(&["migrate", "old"]).ok();
    assert_eq!(Guest::of(&lab, "old").boot_id(), boot);
    lab.run(&["clone", "old", "clone"]).ok();
    lab.run(&["backup", "restore", "old", "--as", "restored"]).ok();
    for vm in ["clone", "restored"] {
        lab.run(&["start", vm, "--wait"]).ok();
        let places = |all: &str| all.lines().skip(3).map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(places(&Guest::of(&lab, vm).sh(HARDWARE)), places(&hardware), "{vm}");
    }
}

/// Prints 0 until the disks are being copied, then 1, 2 once the guest is paused, 3 once the definition is gone, 4 once the guest
/// has its new disks, 5 once the adoption is committed, and 6 once the guest runs again.
const STAGE_NOW: &str = r#"case $status in
    *"<domstatus state='paused'"*)
        if is_handed_over; then echo 5
        elif ! echo "$status" | grep -q "<mirror"; then echo 4
        elif ls /etc/libvirt/qemu/*.xml >/dev/null 2>&1; then echo 2
        else echo 3; fi ;;
    *"<mirror"*) echo 1 ;;
    *urn:hostler:vm*) echo 6 ;;
    *) echo 0 ;;
esac"#;

/// Leaves the agent frozen at that stage of the adoption of a new domain, `old`.
fn hold_at(lab: &Lab, stage: u8) -> Writer {
    loop {
        let writer = serving_domain(lab, "old", "none");
        // The agent has to answer for the domain first, and waits with the rest while it cannot store its assignment.
        lab.sh("node1", "cd $HOSTLER_STATE_DIR/agent; mount --bind assignment.json assignment.json");
        lab.run(&["adopt", "node1", "old", "--no-wait"]).ok();
        signal_agent(lab, "STOP");
        lab.sh("node1", "umount $HOSTLER_STATE_DIR/agent/assignment.json");
        if step_agent(lab, STAGE_NOW, stage) {
            return writer;
        }
        signal_agent(lab, "CONT");
        until_adopted(lab);
        delete(lab);
    }
}

fn until_adopted(lab: &Lab) {
    until("it has been adopted", || {
        assert!(lab.domains("node1").len() == 1, "there is not just one copy");
        lab.get("vm", "old")["settled"] == true
    });
}

fn delete(lab: &Lab) {
    lab.run(&["delete", "request", "old", "--yes", "--now", "--wait"]).ok();
    lab.until_empty("node1");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn an_adoption_survives_the_death_of_its_agent_at_each_stage() {
    let lab = up(&["--nodes", "1"]);
    for stage in 0..=5 {
        eprintln!("kill the agent at stage {stage}");
        let writer = hold_at(&lab, stage);
        kill(&lab, Victim::Agent);
        until_adopted(&lab);
        assert!(writer.verify(&lab));
        assert_eq!((lab.domains("node1"), defined(&lab)), (vec!["running".to_owned()], String::new()));
        delete(&lab);
    }
}

#[test]
fn a_domain_is_as_it_was_after_a_refusal_and_after_an_adoption_that_is_called_off() {
    let lab = up(&["--nodes", "1"]);
    install(
        &lab,
        "odd",
        "guest.qcow2",
        "--graphics none --filesystem /run/old,old --disk /run/lab/images/guest.qcow2,device=cdrom",
    );
    let said = lab.run(&["adopt", "node1", "odd"]).fails(1, "cannot represent");
    assert!(said.contains("<filesystem>") && said.contains("is not empty"), "{said}");
    assert_eq!((lab.list("vms").len(), lab.domains("node1")), (0, vec!["running".to_owned()]));
    lab.sh("node1", "virsh destroy odd; virsh undefine odd");

    let writer = hold_at(&lab, 1);
    lab.run(&["stop", "old"]).fails(1, "is being adopted");
    lab.run(&["delete", "request", "old", "--yes"]).fails(1, "is being adopted");
    lab.fault("node1", "kill");
    lab.run(&["adopt", "node1", "old", "--cancel", "--no-wait"]).ok();
    lab.fault("node1", "heal");
    lab.run(&["adopt", "node1", "old", "--cancel"]).ok();
    writer.until_it_goes_on();
    let xml = lab.sh("node1", "virsh dumpxml old");
    assert!(
        xml.contains("/run/old/old.raw") && !xml.contains("<mirror") && !xml.contains("hostler"),
        "{xml}"
    );
    assert_eq!((defined(&lab), lab.list("vms").len(), lab.list("nics").len()), ("old".to_owned(), 0, 0));
    until("the copies are erased", || {
        lab.list("volumes").is_empty() && files(&lab.path("node1/state/volumes")).is_empty()
    });
    lab.run(&["adopt", "node1", "old", "--share", "lab"]).ok();
    assert!(writer.verify(&lab));

    // The guest's own shutdown is told from a crash, though its log has another name.
    Guest::of(&lab, "old").type_line("poweroff -f");
    until("it stays off", || lab.get("vm", "old")["spec"]["status"] == "poweroff");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_domain_that_is_shut_off_keeps_its_uefi_variables_and_its_tpm() {
    let lab = up_with_installer(&["--nodes", "1"]);
    install(
        &lab,
        "old",
        "system.raw",
        "--graphics none --memory 384 --boot uefi --tpm emulator,model=tpm-crb",
    );
    let mut guest = Guest::of_domain(&lab, "node1", "old");
    make_room_in_tpm(&mut guest);
    remember(&mut guest, 1);
    lab.sh("node1", "virsh destroy old");
    lab.run(&["adopt", "node1", "old"]).ok();
    assert_eq!(
        (lab.field("vm", "old", "phase"), lab.sh("node1", "virsh list --all --name")),
        ("Stopped".to_owned(), String::new())
    );
    lab.run(&["start", "old", "--wait"]).ok();
    assert_remembers(&lab, "old", 1, "1");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_running_uefi_guest_keeps_what_it_writes_to_its_variables_and_its_tpm_after_its_adoption() {
    let lab = up_with_installer(&[]);
    let drives = "--disk device=cdrom --disk /run/old/data,size=0.01,bus=scsi --sysinfo system.serial=S3RIAL";
    install(
        &lab,
        "old",
        "system.raw",
        &format!("--graphics none --memory 384 --boot uefi --tpm emulator {drives}"),
    );
    let mut guest = Guest::of_domain(&lab, "node1", "old");
    let secure_boot = "xxd -p /sys/firmware/efi/efivars/SecureBoot-*";
    let before = guest.sh(secure_boot);
    let request = lab.run(&["adopt", "node1", "old", "-o", "json"]).ok();
    make_room_in_tpm(&mut guest);
    remember(&mut guest, 1);
    lab.run(&["stop", "old", "--force", "--wait"]).ok();
    assert!(!lab.holds("node1", "virsh start old"));
    lab.run(&["migrate", "old"]).ok();
    until("libvirt has forgotten it", || defined(&lab).is_empty());
    lab.run(&["start", "old", "--wait"]).ok();
    let mut guest = assert_remembers(&lab, "old", 1, "1");
    assert_eq!(
        [guest.sh(secure_boot), guest.sh("cat /sys/class/dmi/id/product_serial")],
        [before, "S3RIAL".to_owned()]
    );

    lab.realize(&request.replace(r#""volumes":"#, r#""cdroms": ["install.iso"], "volumes":"#));
    let xml = lab.sh("node2", "virsh dumpxml $(virsh list --name)");
    assert!(xml.contains("/install.iso'") && xml.contains("<serial>drive-scsi0-0-0-1</serial>"), "{xml}");
}
