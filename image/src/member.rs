//! Tells an archive's disk from its other members.

use std::io;

use hostler_model::problem::quote;

use crate::refused;

const DISK_SUFFIXES: [&str; 8] = ["raw", "img", "qcow2", "qcow", "vmdk", "vhd", "vhdx", "vdi"];
const COMPANION_SUFFIXES: [&str; 7] = ["iso", "pdf", "nvram", "html", "json", "txt", "log"];
/// A member with a name that tells nothing is a disk from this size on.
const SMALLEST_NAMELESS_DISK: u64 = 1 << 20;

/// Nothing is ever made under a member's name. But only a hostile archive has one like these.
pub fn check_name(name: &str) -> io::Result<()> {
    if name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..") {
        return Err(refused(format!("holds {}, which leads out of the archive", quote(name))));
    }
    Ok(())
}

pub fn is_disk(name: &str, length: u64) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let suffix = file.rsplit('.').next().unwrap_or_default();
    // macOS keeps a file's attributes under such a name.
    !file.starts_with("._")
        && (DISK_SUFFIXES.contains(&suffix)
            || (length >= SMALLEST_NAMELESS_DISK && !COMPANION_SUFFIXES.contains(&suffix)))
}
