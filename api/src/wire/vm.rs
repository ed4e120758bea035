//! What is done to one VM: its power, its snapshots, and commands in its guest.

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_model::value::{Name, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Phase;

/// `POST /v1/vms/{name}/power`. It sets the VM's `status`, as applying its request again also would.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PowerChange {
    pub action: Switch,
    /// Ends the guest at once, in place of pressing its power button.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    Start,
    Stop,
    Restart,
    /// The guest keeps its memory, and its CPUs stand still.
    Pause,
    Resume,
}

/// `POST /v1/vms/{name}/snapshots`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSnapshot {
    /// The default is the time.
    pub name: Option<Name>,
    pub description: String,
}

/// The query of a revert.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RevertOptions {
    /// Agrees to losing what was written since, as for a deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotView {
    pub name: Name,
    #[serde(default)]
    pub vm: Option<Name>,
    #[serde(default)]
    pub project: hostler_model::value::ProjectName,
    /// `Creating`, `Ready`, `Failed` or `Deleting`.
    pub phase: Phase,
    /// Why the last work on it failed.
    pub message: String,
    pub created_at: String,
    pub description: String,
    pub volumes: Vec<Name>,
    /// The guest's agent had frozen its file systems for it.
    #[serde(default)]
    pub quiesced: bool,
}

/// `POST /v1/vms/{name}/exec`. The guest's agent runs the command as root, or as SYSTEM, and with no shell.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    /// The program, and then its arguments.
    pub command: Vec<String>,
    /// Its standard input, in Base64.
    #[serde(default)]
    pub stdin: String,
    /// How long to wait for it. It runs on afterwards.
    #[serde(default = "Exec::default_timeout")]
    pub timeout_seconds: u32,
}

impl Exec {
    pub const LONGEST_TIMEOUT_SECONDS: u32 = 60 * 60;
    /// The most bytes in the command, and in its input.
    pub const INPUT_BYTES: usize = 256 << 10;
    /// The most bytes that are returned of each of its outputs.
    pub const OUTPUT_BYTES: usize = 1 << 20;

    fn default_timeout() -> u32 {
        60
    }

    /// What is wrong with it, if anything.
    pub fn check(&self) -> Result<(), String> {
        let command_bytes: usize = self.command.iter().map(|word| word.len() + 1).sum();
        if self.command.first().is_none_or(String::is_empty) {
            return Err("`command` names no program; give one".to_owned());
        }
        if self.command.iter().any(|word| word.contains('\0')) {
            return Err("`command` holds a NUL; remove it".to_owned());
        }
        let stdin = BASE64_STANDARD.decode(&self.stdin).map_err(|_| "`stdin` is not Base64".to_owned())?;
        if command_bytes.max(stdin.len()) > Self::INPUT_BYTES {
            return Err(format!("the command or its input is past the limit of {} bytes", Self::INPUT_BYTES));
        }
        if !(1..=Self::LONGEST_TIMEOUT_SECONDS).contains(&self.timeout_seconds) {
            return Err(format!("the timeout is from 1 to {} seconds", Self::LONGEST_TIMEOUT_SECONDS));
        }
        Ok(())
    }
}

/// The arguments and the input may hold passwords.
impl std::fmt::Debug for Exec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Exec").field("program", &self.command.first()).finish_non_exhaustive()
    }
}

/// How a command in a guest has ended, as the guest tells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExecResult {
    /// It is `null` if a signal has ended the command.
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    /// Both are in Base64.
    pub stdout: String,
    pub stderr: String,
    /// An output was past the limit of 1 MiB, and its end is left out.
    pub truncated: bool,
}

/// `POST /v1/vms/{name}/clone`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewClone {
    /// The name of the clone, and of its request.
    pub name: Name,
    /// Makes this many, named `NAME-1`, `NAME-2` and so on.
    #[serde(default)]
    pub count: Option<u32>,
    /// Copies the disks as they were at this snapshot.
    #[serde(default)]
    pub snapshot: Option<Name>,
}

/// `POST /v1/adoptions`: takes over a libvirt domain.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAdoption {
    pub node: Reference,
    /// libvirt's name for it, or its UUID.
    pub domain: String,
    /// The default is the domain's name.
    #[serde(default)]
    pub name: Option<Name>,
    /// One for every NIC, or one for each. The default is the flat network on each NIC's bridge, which is made if there is none.
    #[serde(default)]
    pub networks: Vec<Name>,
    /// Puts its disks on this share.
    #[serde(default)]
    pub share: Option<Name>,
    /// Only says what would be done.
    #[serde(default)]
    pub dry_run: bool,
    /// Calls off its adoption, unless the node has committed that.
    #[serde(default)]
    pub cancel: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AdoptionBegun {
    /// The request that states the VM. It is `null` if the adoption was under way already.
    pub request: serde_json::Value,
    pub outcome: super::Outcome,
}
