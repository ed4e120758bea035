//! Where QEMU finds a disk.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Account, file};
use crate::Fault;

/// Two equal sources on one host are the same disk. Agents send sources to each other in a migration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DiskSource {
    File(PathBuf),
}

impl fmt::Display for DiskSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
        }
    }
}

impl DiskSource {
    /// Fails if part of the disk is missing. Call it just before a use, since the last survey may be seconds old.
    pub fn check_whole(&self, account: Account) -> Result<(), Fault> {
        match self {
            Self::File(path) => account.act(|| file::check_whole(path)),
        }
    }

    /// Whether a BIOS would try to boot from the disk.
    pub fn has_boot_signature(&self, account: Account) -> bool {
        match self {
            Self::File(path) => account.act(|| file::has_boot_signature(path)),
        }
    }

    /// Whether a QEMU of any host has the disk open.
    pub fn is_locked(&self, account: Account) -> bool {
        match self {
            Self::File(path) => account.act(|| file::is_locked(path)),
        }
    }

    /// Whether the disk's pool is full, or the account has reached its quota there.
    pub fn is_out_of_room(&self, account: Account) -> bool {
        match self {
            Self::File(path) => account.act(|| file::is_out_of_room(path)),
        }
    }
}
