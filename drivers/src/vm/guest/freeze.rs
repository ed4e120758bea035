//! Freezes and thaws a guest's file systems.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use hostler_model::value::{Creation, Id};
use serde_json::json;

use super::{GuestAgent, QUICK_SECONDS, garbled};
use crate::Fault;
use crate::vm::Libvirt;

const NOTES: &str = "/run/hostler/frozen";
/// A guest first writes out its cache, and Windows also asks its applications to.
const FREEZE_SECONDS: i32 = 30;
const THAW_SECONDS: i32 = 10;

/// Says that a guest may be frozen. Its holder keeps it locked, and removes it once the guest is thawed. So a note that
/// nobody has locked is of a guest whose freezer has died.
pub struct FreezeNote {
    vm: Id,
    _lock: File,
}

fn path_of(vm: Id) -> PathBuf {
    Path::new(NOTES).join(vm.to_string())
}

impl FreezeNote {
    fn lock(vm: Id, may_create: bool) -> Option<Self> {
        let file = File::options().write(true).create(may_create).truncate(false).open(path_of(vm)).ok()?;
        // Its last holder may have removed it meanwhile.
        (file.try_lock().is_ok() && path_of(vm).exists()).then_some(Self { vm, _lock: file })
    }

    /// `None` if another process is freezing or thawing the guest.
    pub fn take(vm: Id) -> Option<Self> {
        fs::create_dir_all(NOTES).ok()?;
        Self::lock(vm, true)
    }

    /// The note of a guest that has been left frozen, if this one has.
    pub fn orphan(vm: Id) -> Option<Self> {
        Self::lock(vm, false)
    }

    /// The guests that have a note.
    pub fn all() -> Vec<Id> {
        let entries = fs::read_dir(NOTES).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn remove(self) {
        Self::forget(self.vm);
    }

    pub(in crate::vm) fn forget(vm: Id) {
        drop(fs::remove_file(path_of(vm)));
    }
}

fn count(agent: &GuestAgent<'_>, command: &str, seconds: i32) -> Result<u64, Fault> {
    agent.ask(command, &json!({}), seconds)?.as_u64().ok_or_else(garbled)
}

impl Libvirt {
    pub fn ping_guest(&self, vm: Id, creation: Creation) -> Result<(), Fault> {
        self.with_guest_agent(vm, creation, |agent| {
            agent.ask("guest-ping", &json!({}), QUICK_SECONDS).map(drop)
        })
    }

    /// Returns how many file systems it has frozen. After a failure the guest may yet freeze, so a thaw has to follow either way.
    pub fn freeze_guest(&self, note: &FreezeNote, creation: Creation) -> Result<u64, Fault> {
        self.with_guest_agent(note.vm, creation, |agent| {
            count(agent, "guest-fsfreeze-freeze", FREEZE_SECONDS)
        })
    }

    /// Returns how many file systems were frozen.
    pub fn thaw_guest(&self, note: &FreezeNote, creation: Creation) -> Result<u64, Fault> {
        self.with_guest_agent(note.vm, creation, |agent| count(agent, "guest-fsfreeze-thaw", THAW_SECONDS))
    }
}
