//! The machine tier: the package on booted hosts, with systemd, AppArmor, 802.1Q and NFS. It needs root.
//!
//! The hosts are emulated, and their guests doubly so. `scripts/test --full` runs each module as a part.
#![cfg(test)]

#[path = "../support/agreement.rs"]
mod agreement;
mod backups;
mod failover;
mod firewalls;
mod guests;
mod host;
mod install;
mod kvm;
#[path = "../support/namespaces.rs"]
mod namespaces;
mod outage;
mod overlays;
mod passthrough;
#[path = "../support/probes.rs"]
mod probes;
mod promotion;
mod site;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "the binary runs inside the hosts here")]
mod support;
mod tpm;
mod upkeep;
mod vlans;
