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
