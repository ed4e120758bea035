//! Lab tests that take too long for every change. `scripts/test --full` runs them.
#![cfg(test)]

#[path = "support/console.rs"]
#[expect(dead_code, reason = "the guests here only write")]
mod console;
#[path = "support/interruptions.rs"]
mod interruptions;
#[path = "support/kills.rs"]
mod kills;
#[path = "support/lab.rs"]
mod lab;
#[expect(dead_code, reason = "nothing here is meant to fail")]
mod support;
#[path = "support/writer.rs"]
mod writer;

use std::process::Command;

use lab::{Lab, guest_vm, request, vlan};
use support::{BINARY, run};

#[test]
fn a_binary_installed_from_git_runs_a_vm_in_a_lab() {
    let home = tempfile::tempdir().unwrap();
    let mut install = Command::new("cargo");
    install.args([
        "install",
        "--git",
        concat!("file://", env!("CARGO_MANIFEST_DIR")),
        "hostler",
        "--root",
        ".",
    ]);
    run(install.current_dir(home.path()).env_remove("CARGO_TARGET_DIR"), b"").ok();

    let lab = Lab::up_with(&home.path().join("bin/hostler"), &["--nodes", "1"]);
    lab.realize(&request(
        "web",
        &[&vlan("front", 100, ""), &guest_vm("web", "node1", "", "{network: front}")],
    ));
    lab.until_answers("operator", "10.0.0.1");
}

#[test]
fn work_completes_through_many_kills_at_every_moment() {
    let lab = Lab::up_with(BINARY.as_ref(), &["--nodes", "1"]);
    let resident = kills::start_resident(&lab);
    for _ in 0..5 {
        for victim in kills::VICTIMS {
            kills::MOMENTS
                .into_iter()
                .for_each(|moment| kills::interrupt_an_apply(&lab, &resident, victim, moment));
        }
    }
    lab.until_phase("vm", "resident", "Running");
    lab.until_answers("operator", "10.0.0.1");
}

#[test]
fn a_migration_survives_every_fault_at_every_stage() {
    let cases =
        interruptions::STAGES.into_iter().flat_map(|stage| interruptions::FAULTS.map(|fault| (stage, fault)));
    interruptions::interrupt_migrations(&Lab::up_with(BINARY.as_ref(), &[]), cases);
}
