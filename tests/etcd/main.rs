//! The stores, and several schedulers, against a real etcd on loopback. None of this needs root.
#![cfg(test)]

#[path = "../support/etcd.rs"]
mod etcd;
mod leaders;
mod stores;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::process::{Child, Command};

fn signal(process: &Child, name: &str) {
    assert!(Command::new("kill").args([name, &process.id().to_string()]).status().unwrap().success());
}

/// The threads of a process stop one by one, some time after the signal is sent.
fn freeze(process: &Child) {
    signal(process, "-STOP");
    support::until("every thread has stopped", || {
        std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten().all(|thread| {
            std::fs::read_to_string(thread.path().join("status"))
                .is_ok_and(|status| status.contains("State:\tT"))
        })
    });
}
