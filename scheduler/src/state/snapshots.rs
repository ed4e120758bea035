//! Snapshots. Each volume records those in its own file, and a VM has those of its volumes.
//!
//! A volume has one task at a time, which stays in its node's assignment until that node says how it has ended.

use std::collections::BTreeMap;

use hostler_api::wire::{Action, ApiError, ErrorCode, NewSnapshot, Outcome, TaskEnd};
use hostler_model::assigned::{Task, Verb};
use hostler_model::limits;
use hostler_model::problem::list;
use hostler_model::resource::Kind;
use hostler_model::value::{Id, Name, Reference};
use serde::{Deserialize, Serialize};

use super::delete::{PendingErasure, change};
use super::{Cluster, Resource, Timestamp};

const DESCRIPTION_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshots {
    /// Oldest first, and never empty.
    pub all: Vec<Snapshot>,
    pub task: Option<Task>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The revision that began it.
    pub tag: u64,
    pub name: Name,
    pub description: String,
    pub created_at: Timestamp,
    /// All that it was taken of.
    pub volumes: Vec<Id>,
    pub is_taken: bool,
    /// Why its last task failed.
    pub failure: Option<String>,
}

impl Resource {
    pub fn task(&self) -> Option<Task> {
        self.snapshots.as_ref()?.task
    }

    pub fn snapshot(&self, tag: u64) -> Option<&Snapshot> {
        self.snapshots.as_ref()?.all.iter().find(|snapshot| snapshot.tag == tag)
    }
}

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

impl Cluster {
    pub fn volumes_of<'a>(&'a self, vm: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        self.all(vm.vm().into_iter().flat_map(|vm| vm.volumes.iter().copied()))
    }

    /// Oldest first. One that has failed on any volume is given as that volume has it.
    pub fn snapshots_of<'a>(&'a self, vm: &'a Resource) -> Vec<&'a Snapshot> {
        let mut all: Vec<_> = self
            .volumes_of(vm)
            .filter_map(|volume| volume.snapshots.as_ref())
            .flat_map(|own| &own.all)
            .collect();
        all.sort_by_key(|snapshot| snapshot.failure.is_some());
        all.into_iter()
            .map(|snapshot| (snapshot.tag, snapshot))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }

    /// The volumes that still have it, wherever they are attached by now.
    pub fn holders_of<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Resource> {
        self.all(snapshot.volumes.iter().copied())
            .filter(|volume| !volume.deleting && volume.snapshot(snapshot.tag).is_some())
    }

    fn need_snapshot(&self, vm: &Reference, name: &Name) -> Result<(&Resource, &Snapshot), ApiError> {
        let vm = self.need(Kind::Vm, vm)?;
        let missing = || {
            ApiError::new(
                ErrorCode::NotFound,
                format!("{vm} has no snapshot \"{name}\"; see `hostler snapshot list`"),
            )
        };
        let named: Vec<_> =
            self.snapshots_of(vm).into_iter().filter(|snapshot| snapshot.name == *name).collect();
        match named.as_slice() {
            [] => Err(missing()),
            [only] => Ok((vm, only)),
            _ => Err(refused(format!(
                "volumes of {vm} have different snapshots called \"{name}\"; take one of those volumes out first"
            ))),
        }
    }

    fn assign(&mut self, vm: Id, volumes: &[Id], verb: Verb, tag: u64) -> Result<Outcome, ApiError> {
        for volume in self.all(volumes.iter().copied()) {
            let why = match volume.node.and_then(|node| self.node(node)) {
                _ if volume.in_flight.is_some() => "is on its way to another node".to_owned(),
                _ if volume.task().is_some() => "is busy with a snapshot".to_owned(),
                Some(node) if node.is_silent() => format!("is on {}, which is unreachable", node.name),
                Some(_) if volume.made => continue,
                _ => "has not been made yet".to_owned(),
            };
            return Err(refused(format!("{volume} {why}; try again later")));
        }
        let task = Some(Task { number: self.revision + 1, verb, tag });
        volumes
            .iter()
            .for_each(|id| self.edit(*id, |volume| volume.snapshots.get_or_insert_default().task = task));
        Ok(Outcome {
            changes: self.all([vm]).map(|vm| change(vm, Action::Updated)).collect(),
            ..Outcome::default()
        })
    }

    /// `options` has a name.
    pub(super) fn take_snapshot(
        &mut self,
        vm: &Reference,
        options: &NewSnapshot,
        now: Timestamp,
    ) -> Result<Outcome, ApiError> {
        let invalid = |why: &dyn std::fmt::Display| ApiError::new(ErrorCode::Invalid, why);
        let name: Name =
            options.name.as_ref().map_or("", Name::as_str).parse().map_err(|why| invalid(&why))?;
        if options.description.len() > DESCRIPTION_BYTES {
            return Err(invalid(&format_args!(
                "the description is past the limit of {DESCRIPTION_BYTES} bytes; shorten it"
            )));
        }
        let vm = self.need(Kind::Vm, vm)?;
        let (volumes, earlier): (Vec<_>, _) =
            (self.volumes_of(vm).map(|volume| volume.id).collect(), self.snapshots_of(vm));
        match () {
            () if vm.deleting => return Err(refused(format!("{vm} is being deleted"))),
            () if volumes.is_empty() => {
                return Err(refused(format!("{vm} has no volume to take a snapshot of")));
            }
            () if earlier.iter().any(|other| other.name == name) => {
                return Err(refused(format!("{vm} has a snapshot \"{name}\" already; choose another name")));
            }
            () if earlier.len() >= limits::SNAPSHOTS => {
                return Err(refused(format!(
                    "{vm} is at the limit of {} snapshots; delete one",
                    limits::SNAPSHOTS
                )));
            }
            () => {}
        }
        let (tag, description) = (self.revision + 1, options.description.clone());
        let outcome = self.assign(vm.id, &volumes, Verb::Take, tag)?;
        let snapshot = Snapshot {
            tag,
            name,
            description,
            created_at: now,
            volumes: volumes.clone(),
            is_taken: false,
            failure: None,
        };
        volumes.iter().for_each(|id| {
            self.edit(*id, |volume| volume.snapshots.get_or_insert_default().all.push(snapshot.clone()))
        });
        Ok(outcome)
    }

    pub(super) fn revert(
        &mut self,
        vm: &Reference,
        name: &Name,
        consent: Option<&str>,
    ) -> Result<Outcome, ApiError> {
        let (vm, snapshot) = self.need_snapshot(vm, name)?;
        let is_whole = |id: &&Id| {
            self.volumes_of(vm)
                .any(|own| own.id == **id && own.snapshot(snapshot.tag).is_some_and(|own| own.is_taken))
        };
        if let Some(id) = snapshot.volumes.iter().find(|id| !is_whole(id)) {
            return Err(refused(
                match self.resource(*id).filter(|volume| volume.snapshot(snapshot.tag).is_some()) {
                    _ if !snapshot.is_taken => format!("snapshot \"{name}\" has not been taken"),
                    Some(volume) => {
                        format!("snapshot \"{name}\" is also of {volume}; attach that to {vm} again first")
                    }
                    None => format!(
                        "snapshot \"{name}\" was also of a volume that has been deleted, so the rest would not fit together"
                    ),
                },
            ));
        }
        let mut erasure = PendingErasure::default();
        for volume in self.holders_of(snapshot) {
            if volume.volume().is_some_and(|spec| spec.protect) {
                return Err(refused(format!(
                    "{volume} is protected, and a revert would erase what it has gained; apply it with `protect: false` first"
                )));
            }
            erasure.add(
                format!("what {volume} has gained since snapshot \"{name}\""),
                volume.creation.0 ^ snapshot.tag,
            );
        }
        let later = list(self.volumes_of(vm).filter(|volume| !snapshot.volumes.contains(&volume.id)));
        let note =
            (!later.is_empty()).then(|| format!("kept {later} as it is, since the snapshot is not of it"));
        let mut outcome = self.assign(vm.id, &snapshot.volumes.clone(), Verb::Revert, snapshot.tag)?;
        outcome.notes.extend(note);
        erasure.check_consent(consent).map(|()| outcome)
    }

    pub(super) fn delete_snapshot(&mut self, vm: &Reference, name: &Name) -> Result<Outcome, ApiError> {
        let (vm, snapshot) = self.need_snapshot(vm, name)?;
        let volumes: Vec<_> = self.holders_of(snapshot).map(|volume| volume.id).collect();
        self.assign(vm.id, &volumes, Verb::Delete, snapshot.tag)
    }

    pub(super) fn end_task(&mut self, node: Id, volume: Id, end: &TaskEnd) {
        let task = self.resource(volume).filter(|volume| volume.node == Some(node)).and_then(Resource::task);
        let Some(Task { verb, tag, .. }) = task.filter(|task| task.number == end.number) else { return };
        self.edit(volume, |volume| {
            let Some(Snapshots { all, task }) = volume.snapshots.as_deref_mut() else { return };
            *task = None;
            all.retain(|snapshot| snapshot.tag != tag || verb != Verb::Delete || end.failure.is_some());
            for snapshot in all.iter_mut().filter(|snapshot| snapshot.tag == tag) {
                snapshot.is_taken |= verb == Verb::Take && end.failure.is_none();
                snapshot.failure.clone_from(&end.failure);
            }
            volume.snapshots.take_if(|snapshots| snapshots.all.is_empty());
        });
    }
}
