//! A guest writes all the while through a chain of backups, and each backup must hold exactly the bytes of its instant.
//!
//! Step `n` writes one sector to the first data disk, the same to the second, and then `n` to the second's first sector.
//! So that sector tells a backup's instant, and the bytes of both disks follow from it. The sectors name the boot that
//! wrote them, so that what a revert has undone cannot pass for what was written afterwards.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::Value;

use crate::backups::Vault;
use crate::console::Guest;
use crate::lab::{Lab, request};
use crate::support::until;

const SECTOR: usize = 512;
const DATA_DISKS: [&str; 2] = ["db-disk1", "db-disk2"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Restart,
    BackupWhileStopped,
    Migration,
    Crash,
    Resize,
    Revert,
}

/// The writes go round five blocks, so that most backups leave some of those out.
fn sector_of(step: usize) -> usize {
    step / 8 % 5 * 2048 + 1 + step % 2047
}

struct Chain<'a> {
    vault: Vault<'a>,
    lab: &'a Lab,
    kind: &'a str,
    size_mib: usize,
    /// For each boot, the first step that it took. Later boots overrule earlier ones.
    boots: Vec<usize>,
    /// Each backup, with the boots before it, its size, and the least step that it must hold.
    backups: Vec<(Value, Vec<usize>, usize, usize)>,
}

impl Chain<'_> {
    fn apply(&self) {
        let (kind, size) = (self.kind, self.size_mib);
        let volumes = format!(
            "{{size: 64m, type: volume/{kind}, image: guest.qcow2}}, {{size: {size}m, type: volume/{kind}}}, {{size: 16m, type: volume/{kind}}}"
        );
        let toleration =
            "tolerations: [{key: hostler.io/unreachable, effect: NoExecute, tolerationSeconds: 0}]";
        self.lab.realize(&request("db", &[&format!("{{type: vm, name: db, vcpus: 1, memory: 192m, annotations: {{{toleration}}}, volumes: [{volumes}]}}")]));
    }

    fn step(&self, guest: &mut Guest) -> usize {
        guest.sh("echo 0$(dd if=/dev/vdc bs=512 count=1 status=none | tr -d '\\000')").parse().unwrap()
    }

    /// Starts the writer in a guest that has just booted.
    fn resume_writing(&mut self) {
        let mut guest = Guest::of(self.lab, "db");
        let done = self.step(&mut guest);
        let put = "dd bs=512 conv=sync,fsync,notrunc status=none";
        let write = format!(
            "for disk in vdb vdc; do echo $n {} | {put} of=/dev/$disk seek=$((n / 8 % 5 * 2048 + 1 + n % 2047)); done",
            self.boots.len()
        );
        guest.sh(&format!(
            "echo 'n={done}; while n=$((n + 1)); do {write}; echo $n | {put} of=/dev/vdc; usleep 50000; done' >/writer; \
             setsid sh -e /writer </dev/null >/dev/null 2>&1 &"
        ));
        self.boots.push(done + 1);
        until("the guest writes", || self.step(&mut guest) > done + 1);
    }

    /// Returns whether the backup has read the boot disk, which nothing ever writes to.
    fn back_up(&mut self, least_step: Option<usize>) -> bool {
        let least = least_step.unwrap_or_else(|| self.step(&mut Guest::of(self.lab, "db")));
        let backup = self.vault.back_up("db");
        let is_full = backup["read_bytes"].as_u64().unwrap() > 10 << 20;
        self.backups.push((backup, self.boots.clone(), self.size_mib, least));
        is_full
    }

    fn undergo(&mut self, event: Event) {
        let lab = self.lab;
        match event {
            Event::Restart => drop(lab.run(&["restart", "db", "--wait"]).ok()),
            Event::BackupWhileStopped => {
                let least = self.step(&mut Guest::of(lab, "db"));
                lab.run(&["stop", "db", "--wait"]).ok();
                assert!(!self.back_up(Some(least)), "a stop has lost the tracking");
                lab.run(&["start", "db", "--wait"]).ok();
            }
            Event::Migration => return drop(lab.run(&["migrate", "db"]).ok()),
            Event::Crash => {
                let node = lab.field("vm", "db", "node");
                lab.fault(&node, "crash");
                until("the crash is noticed", || match self.kind {
                    "nfs" => lab.field("vm", "db", "node") != node,
                    _ => lab.field("node", &node, "phase") == "Unreachable",
                });
                lab.fault(&node, "heal");
                lab.until_phase("node", &node, "Ready");
                lab.until_phase("vm", "db", "Running");
                // The crash has left a bitmap that QEMU would refuse to resize.
                self.undergo(Event::Resize);
            }
            Event::Resize => {
                self.size_mib += 1;
                return self.apply();
            }
            Event::Revert => {
                lab.run(&["snapshot", "create", "db", "before"]).ok();
                assert!(!self.back_up(None), "a snapshot has lost the tracking");
                lab.run(&["snapshot", "revert", "db", "before", "--yes"]).ok();
                lab.run(&["snapshot", "delete", "db", "before"]).ok();
            }
        }
        self.resume_writing();
    }

    fn check(&self, (backup, boots, size_mib, least): &(Value, Vec<usize>, usize, usize)) {
        let disks = self.vault.disks_by_restic(backup, &DATA_DISKS);
        let done: usize =
            String::from_utf8_lossy(&disks[1][..SECTOR]).trim_end_matches(['\0', '\n']).parse().unwrap();
        assert!(done >= *least, "{backup} is of step {done}, and was asked for after step {least}");
        let after = |last: usize, mib: usize, counter: Option<usize>| {
            let mut disk = vec![0; mib << 20];
            let mut put = |sector: usize, text: String| {
                disk[sector * SECTOR..][..SECTOR].fill(0);
                disk[sector * SECTOR..][..text.len()].copy_from_slice(text.as_bytes());
            };
            for step in 1..=last {
                put(
                    sector_of(step),
                    format!("{step} {}\n", boots.iter().rposition(|first| *first <= step).unwrap()),
                );
            }
            if let Some(counter) = counter {
                put(0, format!("{counter}\n"));
            }
            disk
        };
        // The next step may have reached the first disk, or both.
        let instants = [(done, done), (done + 1, done), (done + 1, done + 1)];
        let is_exact = |(first, second)| {
            disks[0] == after(first, *size_mib, None) && disks[1] == after(second, 16, Some(done))
        };
        assert!(instants.into_iter().any(is_exact), "{backup} is of no instant");
        assert!(
            self.vault.disk_by_hostler(backup, DATA_DISKS[0]) == disks[0],
            "{backup} is not restored as restic reads it"
        );
    }
}

/// `kind` is that of the volumes, `file` or `nfs`. On a share, the crash is a failover.
pub fn run(lab: &Lab, kind: &str, seed: u64) {
    let mut chain =
        Chain { vault: Vault::new(lab), lab, kind, size_mib: 16, boots: Vec::new(), backups: Vec::new() };
    chain.apply();
    chain.resume_writing();
    assert!(chain.back_up(None));
    let mut events = [
        Event::Restart,
        Event::BackupWhileStopped,
        Event::Migration,
        Event::Crash,
        Event::Resize,
        Event::Revert,
    ];
    events.shuffle(&mut StdRng::seed_from_u64(seed));
    for event in events {
        eprintln!("seed {seed}: {event:?}");
        chain.undergo(event);
        assert_eq!(
            chain.back_up(None),
            matches!(event, Event::Crash | Event::Revert),
            "after {event:?} in {events:?}"
        );
    }
    lab.run(&["stop", "db", "--force", "--wait"]).ok();
    chain.backups.iter().for_each(|backup| chain.check(backup));
    chain.vault.restic("restic check --read-data", &lab.path(""));
    for node in ["node1", "node2"] {
        chain.vault.until_tidy(node);
    }
}
