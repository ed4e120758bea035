//! End-to-end tests on the lab: the built binary, real libvirtd, and booted guests. They need root.
#![cfg(test)]

mod console;
mod images;
#[path = "../support/kills.rs"]
mod kills;
#[path = "../support/lab.rs"]
mod lab;
mod lifecycle;
mod networks;
mod placement;
mod recovery;
mod repair;
#[path = "../support/mod.rs"]
mod support;
mod the_lab;

fn up(flags: &[&str]) -> lab::Lab {
    lab::Lab::up_with(support::BINARY.as_ref(), flags)
}
