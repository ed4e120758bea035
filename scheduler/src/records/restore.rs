//! The record of the last restore, and what is unknown until it has heard every node.

use std::collections::BTreeSet;

use hostler_api::wire::Difference;
use hostler_model::assigned::Epoch;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use super::{Records, Resource};
use crate::clock::Timestamp;

/// The revisions between one restore and the next are an *incarnation*. Each has this many, so a restore that skips to
/// the next one is past every revision and epoch that no node has told of.
pub const INCARNATION: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub taken_at: Timestamp,
    pub restored_at: Timestamp,
    /// The revision of the backup.
    pub revision: u64,
    pub is_settled: bool,
    /// Once no node is awaited: an epoch above all that were given out before.
    pub floor: Option<Epoch>,
    /// Volumes on shares that no node has listed. Their records are the backup's word, however they have been edited.
    pub unconfirmed: BTreeSet<Id>,
    pub differences: Vec<Difference>,
    pub unlisted: usize,
}

impl Records {
    pub fn incarnation(&self) -> u64 {
        self.revision() / INCARNATION
    }

    /// The restore, for as long as it awaits a node.
    pub fn open_restore(&self) -> Option<&Restore> {
        self.restore().filter(|restore| restore.floor.is_none())
    }

    /// Whether a VM may have failed over to a node that a restore has not heard. That node may then have moved a disk off
    /// its share, and only its claim keeps the VM from starting on the old file. So such a VM gets no new epoch.
    pub fn may_be_on_unheard_node(&self, vm: &Resource) -> bool {
        let Some(state) = vm.vm_state().filter(|_| self.open_restore().is_some() && vm.node.is_some()) else {
            return false;
        };
        let latest = state.confirmed_in.max(state.ownership.epoch.revision() / INCARNATION);
        latest < self.incarnation() && self.volumes_of(vm).any(|volume| !volume.is_local())
    }

    /// Refuses what would give such a VM a new epoch.
    pub fn check_confirmed(&self, vm: &Resource) -> Result<(), String> {
        if !self.may_be_on_unheard_node(vm) {
            return Ok(());
        }
        Err(format!(
            "{vm} has not run since the restore, and a node that has not been heard may have it; start it first, or wait for that node or remove it"
        ))
    }
}
