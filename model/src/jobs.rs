//! Jobs: the work that a node does in a backup repository, each in a process of its own.
//!
//! A job stays in its node's assignment until the scheduler has heard how it has ended, and every job can be done twice.
//! Jobs hold a repository's secrets, so a node never stores them.

use serde::{Deserialize, Serialize};

use crate::assigned::Volume;
use crate::kinds::{Keep, Repository};
use crate::problem::{Invalid, invalid, quote};
use crate::schedule::Zone;
use crate::value::{ByteSize, Id, Name, ProjectName, Secret, plain};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub repository: JobRepository,
    /// What the job may send to the repository, or fetch from it, in a second.
    pub bandwidth: Option<ByteSize>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRepository {
    pub id: Id,
    pub name: Name,
    pub spec: Repository,
    /// restic's own id of the repository, once a node has opened it. From then on it is never initialised again.
    pub restic_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Work {
    /// Opens the repository, and initialises it if it is new.
    Open,
    BackUp(Box<VmBackup>),
    /// Stores the scheduler's own backup, which the node fetches already encrypted.
    BackUpCluster {
        stamp: Stamp,
    },
    /// Makes each of these volumes from the disk of that name in a backup.
    Restore {
        backup: String,
        /// The project of the volumes. A backup of any other counts as missing.
        #[serde(default)]
        project: ProjectName,
        disks: Vec<(Name, Volume)>,
    },
    /// Reads back every block of the chosen backups.
    Verify {
        choice: Choice,
    },
    /// Deletes one backup, and prunes.
    Delete {
        backup: String,
    },
    /// Deletes the backups of a policy that `keep` lets go and that are not `pinned`, and prunes.
    Retain {
        cluster: Id,
        /// The project of the policy.
        #[serde(default)]
        project: ProjectName,
        policy: Name,
        keep: Keep,
        timezone: Option<Zone>,
        pinned: Vec<String>,
        /// The backups that have failed verification.
        damaged: Vec<String>,
    },
    /// Frees the room of the data that no backup uses.
    Prune,
    List {
        choice: Choice,
    },
    /// Reads one backup's manifest.
    Describe {
        backup: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmBackup {
    pub vm: Id,
    pub name: Name,
    /// A request file that states the VM, with its volumes, NICs and networks.
    pub request: Secret,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<crate::adoption::Inheritance>,
    pub stamp: Stamp,
    /// All the cluster's repositories. A volume's dirty bitmap for any other is of no use any more.
    pub repositories: Vec<Id>,
}

/// What a backup records of its origin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub cluster: Id,
    /// The project of the VM.
    #[serde(default)]
    pub project: ProjectName,
    pub policy: Option<Name>,
    #[serde(default)]
    pub project_of_policy: ProjectName,
    /// When the job was given to the node, by the scheduler's clock, so that no node's clock orders backups.
    pub assigned_at: u64,
    /// It orders the backups of one second.
    pub number: u64,
}

/// Some of a repository's backups. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Those of this project's VMs.
    pub project: Option<ProjectName>,
    /// Those of a VM that had this name.
    pub vm: Option<Name>,
    /// With `vm`, also those of the VM with this id, whatever its name was.
    pub vm_id: Option<Id>,
    /// The one whose id begins with this.
    pub backup: Option<String>,
}

/// A backup's id, or at least its first 8 digits.
pub fn parse_backup_id(text: &str) -> Result<String, Invalid> {
    let id = plain(text).to_ascii_lowercase();
    if !(8..=64).contains(&id.len()) || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        invalid!(
            "{} is not a backup's id; give at least 8 of its digits, as `hostler backup list` shows them",
            quote(text)
        );
    }
    Ok(id)
}
