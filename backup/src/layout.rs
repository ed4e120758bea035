//! The files of one backup, in format 1.
//!
//! ```text
//! README                          how to get a disk out with restic alone
//! disks/NAME/GROUP/BLOCK          one block of a disk, named by its number; a block that is left out is zeros
//! disks/NAME/size                 the disk's size in bytes
//! firmware/FILE                   the UEFI variables and the TPM state, if the VM has any
//! vm.json                         the manifest, with the VM as a request file
//! ```
//!
//! restic keeps a folder's entries in one piece, and stores that again if any of them changes. So blocks are in groups.
//! A backup of the scheduler's own state has the one file `cluster.backup` instead.

pub const FORMAT: u32 = 1;

/// The bytes in a block. The last block of a disk may be shorter.
pub const BLOCK: u64 = 1 << 20;
pub const BLOCKS_PER_GROUP: u64 = 1024;

pub const DISKS: &str = "disks";
pub const SIZE: &str = "size";
pub const FIRMWARE: &str = "firmware";
pub const MANIFEST: &str = "vm.json";
pub const CLUSTER: &str = "cluster.backup";
pub const README: &str = "README";
pub const README_TEXT: &str = include_str!("README.txt");

/// The names are padded, so that they sort as their numbers do.
pub fn group_name(group: u64) -> String {
    format!("{group:07}")
}

pub fn block_name(block: u64) -> String {
    format!("{block:010}")
}
