//! End-to-end tests on the lab: the built binary, real libvirtd, and booted guests. They need root.
#![cfg(test)]

mod access;
mod adoption;
#[path = "../support/agreement.rs"]
mod agreement;
#[path = "../support/backups.rs"]
mod backups;
mod cdroms;
#[path = "../support/chain.rs"]
mod chain;
mod clocks;
mod clones;
mod cloud_init;
#[path = "../support/console.rs"]
mod console;
mod control_plane;
mod copies;
#[path = "../support/disk_moves.rs"]
mod disk_moves;
mod disks;
mod drain;
mod failover;
mod firewalls;
mod firmware;
mod full_disks;
mod guest_agent;
mod hardware;
mod images;
#[path = "../support/interruptions.rs"]
mod interruptions;
mod ipv6;
mod isolation;
#[path = "../support/kills.rs"]
mod kills;
#[path = "../support/lab.rs"]
mod lab;
mod lifecycle;
mod migration;
#[path = "../support/namespaces.rs"]
mod namespaces;
mod nat;
mod networks;
#[path = "../support/ova.rs"]
mod ova;
mod placement;
mod power;
#[path = "../support/probes.rs"]
mod probes;
mod promotion;
mod published;
mod recovery;
mod repair;
#[path = "../support/mod.rs"]
mod support;
mod teams;
mod the_lab;
mod trash;
mod vm_backups;
mod volume_moves;
#[path = "../support/writer.rs"]
mod writer;

fn up(flags: &[&str]) -> lab::Lab {
    lab::Lab::up_with(support::BINARY.as_ref(), flags)
}

/// A lab whose nodes have `install.iso`, and the disk that it installs as `system.raw`.
fn up_with_installer(flags: &[&str]) -> lab::Lab {
    lab::Lab::up_with_images(support::BINARY.as_ref(), flags, &["install.iso", "system.raw"])
}

/// A VM's annotation that makes it fail over as soon as its node is unreachable.
const HASTY: &str = "annotations: {tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]}";

fn namespace_of(lab: &lab::Lab, host: &str) -> namespaces::Namespace {
    let init = std::fs::read_to_string(lab.path(&format!("{host}/init.pid"))).unwrap();
    namespaces::Namespace::of_process(init.split(' ').next().unwrap())
}

fn is_settled_on(lab: &lab::Lab, vm: &str, node: &str) -> bool {
    let view = lab.get("vm", vm);
    view["node"] == node && view["settled"] == true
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
