//! Backup repositories in restic's format. This crate knows neither libvirt nor the cluster, and all its calls block.
//!
//! One backup is one of restic's snapshots, which holds each disk as files of one *block* each. `layout` describes them.
//!
//! | Module | Job |
//! |---|---|
//! | `storage` | reads and writes the repository's files, in a folder or on S3 |
//! | `monitor` | holds a job's progress and its first failure, which stops all its threads |
//! | `backend` | gives the storage to `rustic_core`, which packs, compresses and encrypts |
//! | `lock` | writes and honours restic's lock files, which `rustic_core` does not |
//! | `catalog` | lists backups by their tags |
//! | `write`, `read`, `verify`, `prune` | do the work, each under its lock |

mod backend;
mod catalog;
mod error;
mod layout;
mod lock;
mod monitor;
mod prune;
mod read;
mod repository;
mod retention;
mod seal;
mod storage;
mod verify;
mod write;

pub use error::Error;
pub use layout::BLOCK;
pub use monitor::Monitor;
pub use prune::Spared;
pub use read::{Reader, StoredDisk};
pub use repository::Repository;
pub use write::{Disk, DiskToBackUp, Origin, Parent, VmToBackUp, Writer};
