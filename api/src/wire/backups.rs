//! Backups of VMs, and the jobs that make, check, restore and delete them.

use hostler_model::value::{ByteSize, Creation, Id, Name, ProjectName, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outcome;

/// One backup, which is one of restic's snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackupView {
    /// restic's id of the snapshot.
    pub id: String,
    /// The name that the VM had. It is `null` for a backup of the scheduler's own state.
    pub vm: Option<Name>,
    pub vm_id: Option<Id>,
    #[serde(default)]
    pub project: ProjectName,
    /// The cluster that made it.
    pub cluster: Id,
    pub repository: Name,
    pub policy: Option<Name>,
    /// RFC 3339, by the clock of that cluster's scheduler.
    pub created_at: String,
    /// The size of its disks, as the guest saw them.
    pub size_bytes: u64,
    /// How much of the disks had to be read.
    pub read_bytes: u64,
    /// How much it added to the repository.
    pub stored_bytes: u64,
    /// The guest's agent had frozen its file systems for it.
    #[serde(default)]
    pub quiesced: bool,
    /// This cluster's last verification of it has failed.
    #[serde(default)]
    pub damaged: bool,
}

/// The query of `GET /v1/backups`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BackupQuery {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vm: Option<Name>,
    /// The default is every repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Reference>,
}

/// `POST /v1/backups`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBackups {
    pub vms: Vec<Reference>,
    /// It is optional while there is one.
    #[serde(default)]
    pub repository: Option<Reference>,
}

/// The query of `DELETE /v1/backups/{id}`, and the body of `POST /v1/prunes`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InRepository {
    /// The default is every repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Reference>,
}

/// `POST /v1/verifications`. What is left out means all.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verification {
    pub vm: Option<Name>,
    pub backup: Option<String>,
    pub repository: Option<Reference>,
}

/// `POST /v1/backup-restores`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupRestore {
    pub vm: Name,
    /// The default is the VM's latest.
    #[serde(default)]
    pub backup: Option<String>,
    #[serde(default)]
    pub repository: Option<Reference>,
    /// Makes a new VM of this name or, with `volume`, a new volume.
    #[serde(default, rename = "as")]
    pub new_name: Option<Name>,
    /// Restores only this volume.
    #[serde(default)]
    pub volume: Option<Name>,
    /// The node for what has to be made anew.
    #[serde(default)]
    pub node: Option<Name>,
    /// The share for the volumes that have to be made anew.
    #[serde(default)]
    pub share: Option<Reference>,
    /// Puts those volumes on their node's own disk.
    #[serde(default)]
    pub local: bool,
    /// See [`super::Erasure`].
    #[serde(default)]
    pub erase: Option<String>,
}

/// A restore that has been accepted. It is done when its jobs have succeeded, and what it has changed is settled.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RestoreBegun {
    pub backup: BackupView,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub id: Id,
    /// `open`, `backup`, `restore`, `verify`, `delete`, `retain` or `prune`.
    pub action: String,
    /// Such as `vm/web` or `repository/vault`.
    pub subject: String,
    /// It is `null` for work on a whole repository.
    #[serde(default)]
    pub project: Option<ProjectName>,
    pub repository: Name,
    pub policy: Option<Name>,
    pub node: Option<Name>,
    pub phase: JobPhase,
    pub message: String,
    /// How far it has come. For a backup and a restore these are bytes.
    pub done: u64,
    pub total: u64,
    /// RFC 3339, by the scheduler's clock.
    pub created_at: String,
    /// The backup that it has made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum JobPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// How a VM's backups to one repository stand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VmBackups {
    pub repository: Name,
    /// The id and the time of the last one that this cluster has made.
    pub id: Option<String>,
    pub created_at: Option<String>,
    /// Why the last try failed, or the last backup cannot be restored.
    pub failure: Option<String>,
    /// A policy should have made one over six hours ago.
    pub overdue: bool,
}

/// What a node says of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Working(JobProgress),
    Succeeded(Box<JobResult>),
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobProgress {
    pub doing: String,
    pub done: u64,
    pub total: u64,
}

/// Each kind of job fills in what it has found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobResult {
    pub restic_id: String,
    /// The backup that was made, or those that were asked for. They are oldest first.
    pub backups: Vec<BackupView>,
    pub manifest: Option<Manifest>,
    /// How many backups were read back, and each of those that is damaged, with the cause.
    pub verified: usize,
    pub damaged: Vec<(String, String)>,
    /// The files that a restore has made. Each try of a restore in place has its own, so these tell the tries apart.
    pub made: Vec<Creation>,
    pub deleted: Vec<String>,
    /// Why the room of deleted backups has not been freed yet.
    pub prune_failure: Option<String>,
}

/// The file `vm.json` of a backup.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// A request file that states the VM. It holds the VM's secrets.
    pub request: serde_json::Value,
    pub disks: Vec<ManifestDisk>,
    /// The machine that an adopted guest knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<hostler_model::adoption::Inheritance>,
}

impl std::fmt::Debug for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Manifest").field("disks", &self.disks).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestDisk {
    pub volume: Name,
    /// The name of its folder in `disks/`.
    pub folder: String,
    pub size: ByteSize,
    /// The names of the files in `firmware/` that belong beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub firmware: Vec<String>,
}
