//! A domain's name, by which libvirt files its log, its status and its process id.
//!
//! An adopted domain keeps its own name until it ends. That is noted under `/run`, which lasts as long as the domain can.

use std::fs;
use std::path::{Path, PathBuf};

use hostler_model::value::Id;

use super::domain_name;
use crate::Fault;

const NOTES: &str = "/run/hostler/adopted";

fn path_of(vm: Id) -> PathBuf {
    Path::new(NOTES).join(vm.to_string())
}

pub(super) fn note(vm: Id, name: &str) -> Result<(), Fault> {
    let written = fs::create_dir_all(NOTES).and_then(|()| fs::write(path_of(vm), name));
    written.map_err(|error| Fault::passing(format!("cannot write in {NOTES}: {error}")))
}

pub(super) fn forget(vm: Id) {
    drop(fs::remove_file(path_of(vm)));
}

/// The name of the VM's running domain, or of its last.
pub(super) fn current(vm: Id) -> String {
    fs::read_to_string(path_of(vm)).unwrap_or_else(|_| domain_name(vm))
}
