//! What the agent works towards, and keeps on disk so that it needs no scheduler after a reboot.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use hostler_api::durable::{self, FileError};
use hostler_api::wire::Holdings;
use hostler_model::assigned::{Assignment, Goal, Move, Network, Task, Verb, Vm, Volume};
use hostler_model::filtering::Filtering;
use hostler_model::jobs::Job;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::AgentError;

/// The format of the stored file. A file with a higher number is refused and left untouched.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Desired {
    format: u32,
    pub assignment: Assignment,
    /// VMs that left the assignment without a deletion. While they run, they keep their network and their firewalls.
    #[serde(default)]
    pub unclaimed: Vec<Unclaimed>,
    /// The assignment's jobs. They are kept apart from it, so that their secrets reach neither the disk nor a restore.
    #[serde(skip)]
    pub jobs: Vec<Job>,
    /// The assignment is empty since the node has been removed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_disowned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unclaimed {
    pub vm: Vm,
    pub networks: Vec<Network>,
    #[serde(default, skip_serializing_if = "Filtering::is_empty")]
    pub filtering: Filtering,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ignored {
    #[error("it is for another cluster or node")]
    Foreign,
    #[error("its revision {offered} is older than the stored {held}")]
    Older { offered: u64, held: u64 },
}

fn volumes_mut(assignment: &mut Assignment) -> impl Iterator<Item = &mut Volume> {
    assignment
        .volumes
        .iter_mut()
        .chain(assignment.moves.iter_mut().flat_map(|migration| &mut migration.volumes))
}

/// What a restored scheduler is told.
pub fn holdings(desired: Option<&Desired>, ledger: &BTreeMap<Id, Entry>) -> Holdings {
    let with = |meant: &[Entry]| {
        ledger.iter().filter(|(_, entry)| meant.contains(entry)).map(|(migration, _)| *migration).collect()
    };
    Holdings {
        assignment: desired.map(|desired| desired.assignment.clone()),
        handed_over: with(&[Entry::HandedOver, Entry::Unreadable]),
        received: with(&[Entry::Received]),
        is_disowned: desired.is_some_and(|desired| desired.is_disowned),
    }
}

impl Desired {
    pub fn new(mut assignment: Assignment) -> Self {
        Self {
            format: FORMAT,
            jobs: std::mem::take(&mut assignment.jobs),
            assignment,
            unclaimed: Vec::new(),
            is_disowned: false,
        }
    }

    /// The state of a node that has been removed. As with any empty assignment, what runs is left running, and nothing is started again.
    pub fn disowned(&self) -> Result<Self, Ignored> {
        let Assignment { cluster, node, revision, .. } = self.assignment;
        Ok(Self { is_disowned: true, ..self.accepting(Assignment::empty(cluster, node, revision))? })
    }

    /// The state after taking `new`, which forgets neither a VM that may be running nor that a volume was made.
    pub fn accepting(&self, mut new: Assignment) -> Result<Self, Ignored> {
        let old = &self.assignment;
        if (new.cluster, new.node) != (old.cluster, old.node) {
            return Err(Ignored::Foreign);
        }
        if new.revision < old.revision {
            return Err(Ignored::Older { offered: new.revision, held: old.revision });
        }
        // A migration's destination is told that every volume is made, whether or not it is.
        let is_known = |migration: &&Move| migration.is_failover || migration.duty.is_for_source();
        let known = old.volumes.iter().chain(old.moves.iter().filter(is_known).flat_map(|own| &own.volumes));
        let made: HashSet<_> =
            known.filter(|known| known.made).map(|known| (known.id, known.creation)).collect();
        for volume in volumes_mut(&mut new) {
            volume.made |= made.contains(&(volume.id, volume.creation));
        }
        let claimed: HashSet<_> = new.vms.iter().map(|vm| (vm.id, vm.creation)).collect();
        let is_claimed = |old: &Vm| claimed.contains(&(old.id, old.creation));
        let dropped = old
            .vms
            .iter()
            .filter(|vm| matches!(vm.goal, Goal::Run | Goal::Stop) && !is_claimed(vm))
            .map(|vm| {
                let used =
                    old.networks.iter().filter(|network| vm.nics.iter().any(|nic| nic.network == network.id));
                Unclaimed {
                    vm: vm.clone(),
                    networks: used.cloned().collect(),
                    filtering: old.filtering.only(vm.id),
                }
            });
        let unclaimed =
            self.unclaimed.iter().cloned().chain(dropped).filter(|old| !is_claimed(&old.vm)).collect();
        Ok(Self { unclaimed, ..Self::new(new) })
    }

    pub fn note_made(&mut self, volumes: &[Id]) {
        let volumes: HashSet<_> = volumes.iter().collect();
        for volume in volumes_mut(&mut self.assignment) {
            volume.made |= volumes.contains(&volume.id);
        }
    }

    /// The node's own volumes, and those of its moves.
    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.assignment
            .volumes
            .iter()
            .chain(self.assignment.moves.iter().flat_map(|migration| &migration.volumes))
    }

    /// Every volume that may have a file here, those in the trash included.
    pub fn files(&self) -> impl Iterator<Item = &Volume> {
        let moving = self.assignment.disk_moves.iter().map(|own| &own.other);
        self.volumes().chain(moving).chain(self.assignment.trash.iter().map(|trashed| &trashed.volume))
    }

    /// The volumes that are to go back to a snapshot, each with its task.
    pub fn reverts(&self) -> BTreeMap<Id, Task> {
        let revert =
            |volume: &Volume| Some((volume.id, volume.task.filter(|task| task.verb == Verb::Revert)?));
        self.volumes().filter_map(revert).collect()
    }

    /// The VMs that are the node's own, or may become so by a move.
    pub fn own_and_expected_vms(&self) -> BTreeSet<Id> {
        let incoming = self.assignment.moves.iter().filter(|migration| migration.duty.is_incoming());
        let expected = incoming.flat_map(|migration| &migration.vm);
        self.assignment.vms.iter().chain(expected).map(|vm| vm.id).collect()
    }

    /// Whether `id` is that of a move, or of a VM or a volume that is moving.
    pub fn is_moving(&self, id: Id) -> bool {
        let is_part = |migration: &Move| {
            migration.id == id
                || migration.subject() == id
                || migration.volumes.iter().any(|volume| volume.id == id)
        };
        let mut adoptions = self.assignment.vms.iter().filter_map(|vm| vm.adoption.as_ref());
        self.assignment.moves.iter().any(is_part)
            || adoptions.any(|own| own.id == id)
            || self.assignment.disk_moves.iter().any(|own| own.id == id)
    }

    /// A damaged file counts as none: the agent then does nothing until the scheduler answers.
    pub fn load(path: &Path) -> Result<Option<Self>, AgentError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Some(bytes) =
            durable::ignore_missing(std::fs::read(path)).map_err(FileError::of("read", path))?
        else {
            return Ok(None);
        };
        if let Ok(Header { format }) = serde_json::from_slice(&bytes)
            && format > FORMAT
        {
            return Err(AgentError::NewerFormat { found: format, known: FORMAT });
        }
        let desired = serde_json::from_slice(&bytes).ok();
        if desired.is_none() {
            tracing::warn!("{} is damaged; changing nothing until the scheduler answers", path.display());
        }
        Ok(desired)
    }

    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let bytes = serde_json::to_vec(self).map_err(|error| FileError::of("write", path)(error.into()))?;
        durable::write_private(path, &bytes)
    }
}
