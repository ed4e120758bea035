//! What the scheduler knows of a volume's file.

use hostler_model::assigned::{Epoch, Task};
use hostler_model::kinds::{Location, Volume};
use hostler_model::value::{Id, Name};
use serde::{Deserialize, Serialize};

use super::{NodeImpact, Relocation};
use crate::clock::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeState {
    /// A node has made the file, so it may hold data and must never be made again.
    pub is_made: bool,
    /// Its node has found that it cannot be made as it is stated, so there is no disk to protect.
    pub is_unmakeable: bool,
    /// The epoch of the move that brought the file to where it is. It tells that copy from others.
    pub copy: Epoch,
    /// They are inside the volume's file, and go wherever that does.
    pub snapshots: Option<Box<Snapshots>>,
    /// It is known only from a restored backup, so it is forgotten if its file is missing.
    pub may_be_gone: bool,
    /// It is being deleted, and its file is to stay in the trash.
    pub goes_to_trash: bool,
    /// The id in its file's name, if it has come back from the trash under another.
    pub filed_as: Option<Id>,
    pub relocation: Relocation,
    /// Where its data comes from, while it is a copy that is still to be made.
    pub origin: Option<Box<CopyOrigin>>,
    pub disk_move: Option<Box<DiskMove>>,
    /// Why its last disk move did not happen. A `String` would put every resource into a larger size class of the allocator.
    pub move_failure: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyOrigin {
    Waiting(String),
    /// It stays so until the volume is edited.
    Failed(String),
    /// `sender` is the node that has the snapshot, once that is taken.
    Snapshot {
        volume: Id,
        tag: u64,
        sender: Option<Id>,
    },
}

/// A move of a volume between the pools of its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskMove {
    pub id: Id,
    /// These two name the file that is not the volume's: the new one or, while it is cleared, whichever is left over.
    pub other: Location,
    pub copy: Epoch,
    pub stage: DiskMoveStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskMoveStage {
    Copying,
    Cancelling,
    Clearing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshots {
    /// Oldest first, and never empty.
    pub all: Vec<VolumeSnapshot>,
    /// The work that its node has yet to report on.
    pub task: Option<Task>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeSnapshot {
    /// The revision that began it.
    pub tag: u64,
    pub name: Name,
    pub description: String,
    pub created_at: Timestamp,
    /// All the volumes that it was taken of.
    pub volumes: Vec<Id>,
    pub is_taken: bool,
    /// The guest had frozen its file systems for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_quiesced: bool,
    /// It was taken for copies, and is deleted when they are made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
    /// It was once temporary, so no quota counts it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_copies: bool,
    /// The nodes that have yet to copy it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<Id>,
    /// Why its last task failed.
    pub failure: Option<String>,
}

impl VolumeState {
    pub(super) fn follow_edit(&mut self, old: &Volume, new: &Volume) {
        self.is_unmakeable &= old == new;
        self.origin.take_if(|origin| {
            old.image != new.image || (old != new && matches!(**origin, CopyOrigin::Failed(_)))
        });
    }

    pub(super) fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self {
            is_made,
            is_unmakeable: _,
            copy,
            snapshots,
            may_be_gone,
            goes_to_trash,
            filed_as,
            relocation,
            origin,
            disk_move,
            move_failure: _,
        } = self;
        let differs = (copy, snapshots, may_be_gone) != (&old.copy, &old.snapshots, &old.may_be_gone)
            || (goes_to_trash, filed_as) != (&old.goes_to_trash, &old.filed_as)
            || disk_move != &old.disk_move
            || (!is_made && origin != &old.origin);
        NodeImpact::MustAct
            .when(differs)
            .max(NodeImpact::Informed.when(*is_made != old.is_made))
            .max(relocation.impact_since(&old.relocation))
    }
}
