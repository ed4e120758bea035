//! Kills each process, and cuts off the repository, at each stage of a backup, a prune and a restore.

use std::collections::BTreeMap;

use crate::backups::{Vault, write_noise};
use crate::kills::{self, Victim};
use crate::lab::{Lab, idle_vm, request};
use crate::support::{files, holds_text, until};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Victim),
    KillWorker,
    KillQemu,
    CutOff,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    BackupLocked,
    BackupBegun,
    BackupHalfStored,
    PruneBegun,
    PruneWriting,
    RestoreLocked,
    RestoreWriting,
}

/// More than one pack holds.
const NOISE_MIB: usize = 18;

/// Mounts the repository on the node, slowly enough for each stage to last. Returns the id of the mount's server.
fn mount(lab: &Lab) -> String {
    let server = lab.sh(
        "node1",
        "umount -l /run/nas 2>/dev/null || mkdir /run/nas /run/lab/host/nas
         setsid bindfs -f --read-rate=24M --write-rate=24M /run/lab/host/nas /run/nas >/dev/null 2>&1 & echo $!",
    );
    until("it is mounted", || lab.holds("node1", "mountpoint /run/nas"));
    server
}

fn kill_by_command_line(lab: &Lab, pattern: &str) {
    lab.sh(
        "node1",
        &format!("kill -KILL $(grep -laE '^{pattern}' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3)"),
    );
}

pub fn at_every_stage(lab: &Lab) {
    let mut server = mount(lab);
    let vault = Vault::at(lab, "/run/nas/vault", lab.path("node1/nas/vault"));
    lab.realize(&request("box", &[&idle_vm("box", "node1", "volumes: [{size: 20m}]")]));
    let mut noise = write_noise(lab, "box", NOISE_MIB);
    // What each finished backup has to hold.
    let mut finished =
        BTreeMap::from([(vault.back_up("box")["id"].as_str().unwrap().to_owned(), noise.clone())]);
    let faults = kills::VICTIMS.map(Fault::Kill).into_iter().chain([
        Fault::KillWorker,
        Fault::KillQemu,
        Fault::CutOff,
    ]);
    for fault in faults {
        use Stage::*;
        for stage in [
            BackupLocked,
            BackupBegun,
            BackupHalfStored,
            PruneBegun,
            PruneWriting,
            RestoreLocked,
            RestoreWriting,
        ] {
            eprintln!("{fault:?} at {stage:?}");
            let oldest = vault.list()[0]["id"].as_str().unwrap().to_owned();
            let command = match stage {
                BackupLocked | BackupBegun | BackupHalfStored => {
                    noise = write_noise(lab, "box", NOISE_MIB);
                    vec!["create", "box"]
                }
                PruneBegun | PruneWriting => {
                    // Once the older backups are deleted, a part of a pack is unused, and the rest has to be copied.
                    let part = write_noise(lab, "box", 4);
                    noise[..part.len()].copy_from_slice(&part);
                    let newest = vault.back_up("box")["id"].as_str().unwrap().to_owned();
                    for old in finished.keys().filter(|id| **id != oldest) {
                        std::fs::remove_file(vault.folder.join("snapshots").join(old)).unwrap();
                    }
                    finished.retain(|id, _| *id == oldest);
                    finished.insert(newest, noise.clone());
                    vec!["delete", &oldest]
                }
                RestoreLocked | RestoreWriting => vec!["restore", "box", "--yes"],
            };
            let count = |folder: &str| files(&vault.folder.join(folder)).len();
            let on_node = |folder: &str, extension: &str| {
                files(&lab.path(folder))
                    .iter()
                    .any(|file| file.extension().is_some_and(|own| own == extension))
            };
            let (packs, snapshots) = (count("data"), count("snapshots"));
            let indexes = files(&vault.folder.join("index"));
            lab.run(&[&["backup"], &command[..], &["--no-wait"]].concat()).ok();
            until(&format!("it is at {stage:?}"), || match stage {
                BackupLocked | RestoreLocked => count("locks") > 0,
                BackupBegun => on_node("node1/state/jobs", "scratch"),
                BackupHalfStored => count("data") > packs,
                PruneBegun => count("snapshots") < snapshots,
                PruneWriting => {
                    count("snapshots") < snapshots
                        && (count("tmp") > 0 || files(&vault.folder.join("index")) != indexes)
                }
                RestoreWriting => on_node("node1/state/volumes", "part"),
            });
            match fault {
                Fault::Kill(victim) => kills::kill(lab, victim),
                // A worker that has just finished cannot be killed any more.
                Fault::KillWorker => drop(lab.holds(
                    "node1",
                    "kill -KILL $(grep -la '^hostler.agent-worke[r]' /proc/[0-9]*/cmdline | cut -d/ -f3)",
                )),
                Fault::KillQemu => kill_by_command_line(lab, "/usr/bin/qemu-syste[m]"),
                Fault::CutOff => drop(lab.sh("node1", &format!("kill -KILL {server}"))),
            }
            until("the job has ended", || vault.open_jobs().is_empty());
            if matches!(fault, Fault::CutOff) {
                server = mount(lab);
            }
            until("the VM runs", || lab.get("vm", "box")["settled"] == true);

            // Whichever way the job has ended, the next backup is right, and so the VM's disk is too.
            vault.back_up("box");
            let listed: Vec<_> =
                vault.list().iter().map(|backup| backup["id"].as_str().unwrap().to_owned()).collect();
            finished.retain(|id, _| listed.contains(id) || *id != oldest || command[0] != "delete");
            for id in listed {
                finished.entry(id).or_insert_with(|| noise.clone());
            }
            lab.run(&["backup", "prune"]).ok();
            vault.until_tidy("node1");
            if matches!(stage, BackupHalfStored | PruneWriting | RestoreWriting) {
                check(&vault, &finished);
            }
        }
        lab.run(&["trash", "empty", "--yes"]).ok();
        assert_eq!(files(&lab.path("node1/state/volumes")).len(), 1);
    }
}

/// libvirt takes about a tenth of a second to begin a job, and saves its description only near the end of that.
pub fn while_libvirt_begins_the_job(lab: &Lab) {
    let vault = Vault::new(lab);
    lab.realize(&request("box", &[&idle_vm("box", "node1", "volumes: [{size: 20m}, {size: 1m}]")]));
    let signs = [
        "grep -qs async=.backup /run/libvirt/qemu/*.xml",
        "test -e /run/lab/host/state/jobs/*/$(cat /run/first-disk).scratch",
        "test -e /var/lib/libvirt/qemu/domain-*/hostler-backup.sock",
    ];
    lab.sh("node1", &format!("echo {} >/run/first-disk", lab.field("volume", "box-disk0", "id")));
    for sign in signs.repeat(3) {
        eprintln!("kill libvirtd once this holds: {sign}");
        let noise = write_noise(lab, "box", 8);
        let watch = format!("daemon=$(cat /run/libvirtd.pid); until {sign}; do :; done; kill -KILL $daemon");
        std::thread::scope(|scope| {
            scope.spawn(|| lab.sh("node1", &format!("timeout 60 sh -c '{watch}'")));
            lab.run(&["backup", "create", "box", "--no-wait"]).ok();
        });
        until("the job has ended", || vault.open_jobs().is_empty());
        until("the node is back", || {
            lab.field("node", "node1", "phase") == "Ready" && lab.holds("node1", "virsh list")
        });
        let backup = vault.back_up("box");
        assert!(vault.disks_by_restic(&backup, &["box-disk0"])[0].starts_with(&noise));
        vault.until_tidy("node1");
    }
    assert!(holds_text(&lab.path("node1/agent.log"), "restarting libvirt"), "no kill was in time");
    assert_eq!(lab.launches("node1", &lab.field("vm", "box", "id")), 1);
}

fn check(vault: &Vault<'_>, finished: &BTreeMap<String, Vec<u8>>) {
    let said = vault.restic("restic check --read-data", &vault.lab.path(""));
    assert!(!said.contains("not referenced"), "{said}");
    for (id, noise) in finished {
        assert!(
            vault.disks_by_restic(&serde_json::json!({"id": id}), &["box-disk0"])[0].starts_with(noise),
            "backup {id}"
        );
    }
}
