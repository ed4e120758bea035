//! End-to-end tests on the lab: the built binary, real libvirtd, and booted guests. They need root.
#![cfg(test)]

mod access;
#[path = "../support/backups.rs"]
mod backups;
#[path = "../support/chain.rs"]
mod chain;
mod clocks;
mod clones;
mod cloud_init;
#[path = "../support/console.rs"]
mod console;
mod control_plane;
mod disks;
mod drain;
mod failover;
mod full_disks;
mod images;
#[path = "../support/interruptions.rs"]
mod interruptions;
mod isolation;
#[path = "../support/kills.rs"]
mod kills;
#[path = "../support/lab.rs"]
mod lab;
mod lifecycle;
mod migration;
mod nat;
mod networks;
mod placement;
mod power;
mod recovery;
mod repair;
#[path = "../support/mod.rs"]
mod support;
mod the_lab;
mod trash;
mod vm_backups;
#[path = "../support/writer.rs"]
mod writer;

fn up(flags: &[&str]) -> lab::Lab {
    lab::Lab::up_with(support::BINARY.as_ref(), flags)
}

/// Mounts `/run/nas` on node1. Returns the id of the process that serves it, which hangs the mount when stopped.
fn mount_nas(lab: &lab::Lab) -> String {
    let server = lab.sh(
        "node1",
        "mkdir /run/disk /run/nas; setsid bindfs -f /run/disk /run/nas >/dev/null 2>&1 & echo $!",
    );
    support::until("it is mounted", || lab.holds("node1", "mountpoint /run/nas"));
    server
}
