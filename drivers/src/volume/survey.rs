//! What a look at a pool finds.

use std::collections::BTreeMap;

use hostler_model::assigned::Epoch;
use hostler_model::value::ByteSize;

use super::DiskSource;
use crate::Fault;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Survey {
    /// The pool is on a share that this node has to mount, and has not mounted.
    Unmounted,
    /// The pool's folder is not there, though its parent is. An unmounted share looks like this, so it says
    /// nothing about any volume.
    NoFolder {
        /// The folder's parent is on a mount other than `/`.
        is_on_a_mount: bool,
    },
    Found {
        /// Each disk that was asked about, with `None` if it does not exist.
        disks: BTreeMap<DiskSource, Result<Option<Stored>, Fault>>,
        /// Every other host that sees this pool also sees the locks on its disks.
        has_locks: bool,
        /// How much may still be written to the pool.
        room: ByteSize,
        /// It has so little room left that guests could soon fill it.
        is_nearly_full: bool,
        space: hostler_model::node::Space,
    },
}

/// A volume as its pool has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    /// The size that a guest sees.
    pub size: ByteSize,
    /// The room that it takes up in the pool.
    pub allocated: ByteSize,
    /// QEMU can bypass the host's page cache for it.
    pub direct_io: bool,
    /// The highest claim on a shared volume.
    pub claim: Epoch,
    /// Whether a QEMU of any host has a shared volume open.
    pub is_locked: bool,
    /// The file ends before all that it points to, so that a guest would read zeros for its data.
    pub is_cut_short: bool,
    /// It has snapshots, and no room is set aside for deleting them.
    pub lacks_reserve: bool,
}
