//! Backups of VMs, from the command to the repository and back.

use crate::backups::{PASSWORD, Vault, write_noise};
use crate::console::Guest;
use crate::lab::{Lab, guest_vm, idle_vm, request, vlan};
use crate::support::{files, holds_text, until};
use crate::{chain, mount_nas, up};

/// A request for the VM `box`, which boots nothing. `extra` is more fields of its disk.
fn idle_box(extra: &str) -> String {
    request(
        "box",
        &[&format!("{{type: vm, name: box, vcpus: 1, memory: 32m, volumes: [{{size: 64m, {extra}}}]}}")],
    )
}

/// Changes one of the scheduler's limits on backups.
fn limit(lab: &Lab, setting: &str) {
    lab.sh(
        "scheduler",
        &format!(
            "sed -i '/^bandwidth/d; s/^\\[backups\\]/&\\n{setting}/' $HOSTLER_SETTINGS_DIR/scheduler.toml"
        ),
    );
    lab.fault("scheduler", "kill");
    lab.fault("scheduler", "heal");
    lab.until_phase("vm", "box", "Running");
}

fn until_copying(vault: &Vault<'_>) {
    until("the backup is copying", || vault.open_jobs().iter().any(|job| job["message"] == "copying"));
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn every_backup_of_a_writing_guest_on_a_share_holds_its_instant() {
    chain::run(&up(&[]), "nfs", 1);
}

#[test]
fn a_vm_is_restored_in_place_as_a_new_one_and_into_an_empty_cluster() {
    let lab = up(&["--nodes", "1"]);
    let vault = Vault::new(&lab);
    lab.realize(&request(
        "web",
        &[
            &vlan("front", 100, ""),
            &guest_vm("web", "node1", "{name: data, size: 8m, type: volume/nfs}", "{network: front}"),
        ],
    ));
    Guest::of(&lab, "web").write_disk("vdb", "saved");
    let backup = vault.back_up("web");
    assert!(lab.run(&["get", "vms", "-o", "wide"]).ok().contains(backup["created_at"].as_str().unwrap()));
    assert!(lab.run(&["describe", "vm", "web"]).ok().contains(&backup["id"].as_str().unwrap()[..8]));
    assert!(
        lab.run(&["metrics"]).ok().contains("hostler_vm_backup_failed{vm=\"web\",repository=\"vault\"} 0")
    );
    Guest::of(&lab, "web").write_disk("vdb", "later");

    lab.run(&["backup", "restore", "web"]).fails(2, "--yes");
    lab.run(&["backup", "restore", "web", "--yes"]).ok();
    assert_eq!(Guest::of(&lab, "web").read_disk("vdb"), "saved");
    lab.run(&["undelete", "volume", "web-data", "--as", "before"]).ok();
    assert!(vault.bytes_of("before").starts_with(b"later"));
    lab.run(&["stop", "web", "--wait"]).ok();

    lab.run(&["backup", "restore", "web", "--as", "copy", "--local"]).ok();
    assert_eq!(lab.get("vm", "copy")["addresses"][0], "10.0.0.2");
    assert_eq!(lab.field("vm", "copy", "phase"), "Running");
    lab.run(&["stop", "copy", "--force", "--wait"]).ok();
    assert!(vault.bytes_of("copy-data").starts_with(b"saved"));

    // What restic gets out boots.
    let boot_disk = lab.path("boot.raw");
    std::fs::write(&boot_disk, &vault.disks_by_restic(&backup, &["web-disk0"])[0]).unwrap();
    lab.run(&["volume", "import", "rescued", boot_disk.to_str().unwrap()]).ok();
    lab.realize(&request(
        "rescue",
        &["{type: vm, name: rescue, vcpus: 1, memory: 192m, volumes: [rescued]}"],
    ));
    Guest::of(&lab, "rescue").boot_id();
    lab.run(&["stop", "rescue", "--force", "--wait"]).ok();
    vault.until_tidy("node1");
    for file in files(&lab.path("node1")).iter().filter(|file| !file.to_string_lossy().contains("/volumes/"))
    {
        assert!(!holds_text(file, PASSWORD), "{file:?}");
    }
    assert!(!holds_text(&lab.path("scheduler/scheduler.log"), PASSWORD));

    let empty = up(&["--nodes", "1"]);
    vault.restic(
        &format!("cp -a \"$RESTIC_REPOSITORY\" '{}'", empty.path("share/vault").display()),
        &lab.path(""),
    );
    assert_eq!(Vault::new(&empty).list(), [backup]);
    empty.run(&["backup", "restore", "web"]).ok();
    assert_eq!(empty.get("nic", "web-nic0")["hw_addr"], lab.get("nic", "web-nic0")["hw_addr"]);
    assert_eq!(Guest::of(&empty, "web").read_disk("vdb"), "saved");
}

#[test]
fn a_backup_gives_way_to_a_drain_and_to_a_start_and_is_then_done_again() {
    let lab = up(&[]);
    let vault = Vault::new(&lab);
    lab.realize_on_node1(&idle_box("type: volume/nfs"));
    limit(&lab, "bandwidth = \"2MiB\"");
    let noise = write_noise(&lab, "box", 16);
    lab.run(&["backup", "create", "box", "--no-wait"]).ok();
    until_copying(&vault);
    lab.run(&["node", "drain", "node1"]).ok();
    assert!(vault.list().is_empty());
    lab.run(&["stop", "box", "--force", "--wait"]).ok();

    until("it reads the stopped disk", || lab.holds("node2", "grep -aq '^qemu-nb[d]' /proc/[0-9]*/cmdline"));
    lab.run(&["start", "box", "--wait"]).ok();
    assert!(!vault.open_jobs().is_empty(), "the start has waited for the backup");
    until("the backup is done", || vault.open_jobs().is_empty());
    let [backup] = vault.list().try_into().unwrap();
    assert!(vault.disk_by_hostler(&backup, "box-disk0").starts_with(&noise));
    vault.until_tidy("node1");
    vault.until_tidy("node2");
}

#[test]
fn a_hung_repository_and_full_scratch_space_fail_the_backup_and_leave_the_guest_alone() {
    let lab = up(&["--nodes", "1"]);
    let server = mount_nas(&lab);
    let vault = Vault::at(&lab, "/run/nas/vault", lab.path("unseen"));
    lab.sh(
        "node1",
        "mkdir /run/lab/host/state/jobs; mount -t tmpfs -o size=32m tmpfs /run/lab/host/state/jobs",
    );
    lab.realize(&idle_box(""));
    limit(&lab, "bandwidth = \"2MiB\"");
    write_noise(&lab, "box", 20);
    std::thread::scope(|scope| {
        let backup = scope.spawn(|| lab.run(&["backup", "create", "box"]));
        until_copying(&vault);
        lab.sh("node1", &format!("kill -STOP {server}"));
        write_noise(&lab, "box", 2);
        lab.sh("node1", "cat /dev/zero >/run/lab/host/state/jobs/filler || :");
        write_noise(&lab, "box", 3);
        until("the job has ended in libvirt", || {
            !lab.holds("node1", "virsh backup-dumpxml $(virsh list --name)")
        });
        lab.sh("node1", &format!("kill -CONT {server}; rm /run/lab/host/state/jobs/filler"));
        backup.join().unwrap().fails(1, "no room left");
    });
    assert!(!lab.run(&["events", "vm/box"]).ok().contains("paused"));
    assert!(lab.run(&["get", "vms", "-o", "wide"]).ok().contains("failed"));
    limit(&lab, "");
    assert_eq!(vault.back_up("box")["read_bytes"], 20 << 20);
}

#[test]
fn a_repository_that_is_full_unmounted_or_damaged_fails_with_its_cause() {
    let lab = up(&["--nodes", "1"]);
    lab.sh("node1", "mkdir /run/small /run/aside; mount -t tmpfs -o size=24m tmpfs /run/small");
    let vault = Vault::at(&lab, "/run/small", lab.path("unseen"));
    lab.realize(&idle_box(""));
    let noise = write_noise(&lab, "box", 12);
    let first = vault.back_up("box");
    write_noise(&lab, "box", 14);
    lab.run(&["backup", "create", "box"]).fails(1, "the repository is full");

    lab.sh("node1", "mount --bind /run/small /run/aside; umount /run/small");
    lab.run(&["backup", "create", "box"]).fails(1, "there is no repository at /run/small");
    assert_eq!(lab.sh("node1", "ls -A /run/small; mount --bind /run/aside /run/small"), "");
    let stated = |password: &str| {
        request(
            "vault",
            &[&format!("{{type: repository, name: vault, path: /run/small, password: {password}}}")],
        )
    };
    lab.apply(&stated("wrong"), &["--wait"]).fails(1, "the password is wrong");
    lab.realize(&stated(PASSWORD));
    lab.run(&["backup", "verify"]).ok();
    assert!(vault.disk_by_hostler(&first, "box-disk0").starts_with(&noise));

    let volumes = files(&lab.path("node1/state/volumes"));
    lab.sh(
        "node1",
        "dd if=/dev/zero of=$(ls -S /run/small/data/*/* | head -1) bs=16 seek=400000 count=1 conv=notrunc",
    );
    lab.run(&["backup", "restore", "box", "--yes"]).fails(1, "is damaged");
    lab.run(&["backup", "restore", "box", "--as", "copy"]).fails(1, "is damaged");
    lab.run(&["backup", "verify"]).fails(1, "1 of 1 backups are damaged");
    assert_eq!(vault.list()[0]["damaged"], true);
    assert_eq!(files(&lab.path("node1/state/volumes")), volumes);
    assert_eq!(lab.launches("node1", &lab.field("vm", "box", "id")), 1);

    let delete = ["backup", "delete", &first["id"].as_str().unwrap()[..8]];
    lab.run(&delete).fails(1, "delete the volume that is to be made from it");
    lab.run(&["delete", "request", "copy", "--yes", "--wait"]).ok();
    lab.run(&delete).ok();
    assert_eq!(vault.back_up("box")["read_bytes"], 14 << 20);
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_policy_applies_keep_and_stores_the_schedulers_own_backup() {
    let lab = up(&["--nodes", "1"]);
    let vault = Vault::new(&lab);
    lab.realize(&request(
        "box",
        &[
            &idle_vm("box", "node1", "labels: {tier: db}, volumes: [{size: 8m}]"),
            &idle_vm("other", "node1", ""),
        ],
    ));
    let by_hand = vault.back_up("box");
    let policy = "{type: backup_policy, name: often, repository: vault, selector: {tier: db}, schedule: '* * * * *', keep: {last: 1}, cluster_password: apart}";
    lab.realize(&request("policy", &[policy]));
    until("its second run has replaced its first", || {
        lab.run(&["events", "repository/vault"]).ok().contains("deleted the backups")
    });
    until("its jobs have ended", || vault.open_jobs().is_empty());
    lab.run(&["delete", "request", "policy", "--wait"]).ok();
    let backups = vault.list();
    assert_eq!(backups[0], by_hand);
    assert_eq!(backups.iter().filter(|backup| backup["vm"] == "box").count(), 2);
    assert!(backups.iter().all(|backup| backup["vm"] != "other"));

    vault.restic(
        "restic dump --tag cluster-state latest /cluster.backup >cluster.backup; echo apart >password",
        &lab.path("scheduler"),
    );
    assert!(!holds_text(&lab.path("scheduler/cluster.backup"), "PRIVATE KEY"));
    lab.fault("scheduler", "kill");
    lab.sh("scheduler", "cd /run/lab/host; hostler restore cluster.backup --password-file password");
    lab.fault("scheduler", "heal");
    lab.run(&["restore", "--status"]).ok();
    assert_eq!(lab.field("backup_policy", "often", "phase"), "Ready");
}
