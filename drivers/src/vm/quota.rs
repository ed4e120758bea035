//! Keeps a guest paused while its share is at a quota.
//!
//! QEMU reports a quota as it reports a lost lock: as a failure, and not as a lack of room. A guest whose shared disk
//! has failed is otherwise destroyed. So a quota that was seen is noted under `/run`, and earns the guest one resume
//! once there is room. If the lock is lost too, the next write fails again, and nothing is noted for that.

use std::fs;
use std::path::{Path, PathBuf};

use hostler_model::value::Id;

use super::{Domain, Libvirt, Mark, Operation, RunState};
use crate::Fault;
use crate::volume::DiskSource;

const NOTES: &str = "/run/hostler/at-quota";

fn note_of(vm: Id) -> PathBuf {
    Path::new(NOTES).join(vm.to_string())
}

/// Returns whether there was a note.
pub(super) fn forget(vm: Id) -> bool {
    fs::remove_file(note_of(vm)).is_ok()
}

impl Domain {
    /// Whether it is paused, and a share of its disks has been seen to be out of room since.
    pub fn is_at_quota(&self) -> bool {
        self.state == RunState::PausedByDisk && note_of(self.id).exists()
    }
}

impl Libvirt {
    /// As [`Operation::Recover`], given whether a share of these disks is out of room just now.
    pub fn recover(
        &self,
        vm: Id,
        mark: Mark,
        shared: &[DiskSource],
        is_out_of_room: bool,
    ) -> Result<(), Fault> {
        if is_out_of_room {
            let noted = fs::create_dir_all(NOTES).and_then(|()| fs::write(note_of(vm), ""));
            return noted.map_err(|error| Fault::passing(format!("cannot write in {NOTES}: {error}")));
        }
        let operation =
            if forget(vm) { Operation::Resume } else { Operation::Recover { shared: shared.to_vec() } };
        self.operate(vm, mark, &operation, None)
    }
}
