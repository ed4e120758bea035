//! Snapshots, and what the work on them adds to a view.

use hostler_api::wire::{ApiError, Phase, SnapshotView};
use hostler_model::assigned::Verb;
use hostler_model::kinds::Kind;
use hostler_model::value::Reference;

use super::summary::Summary;
use super::{Subject, Viewer, rfc3339};
use crate::commands::{holders_of, snapshots_of};
use crate::kinds::VolumeSnapshot;
use crate::records::Resource;

impl Viewer<'_> {
    pub(super) fn with_tasks(&self, resource: &Resource, summary: Summary) -> Summary {
        let busy = |volume: &Resource| {
            let task = volume.task()?;
            let doing = match task.verb {
                Verb::Take => "taking",
                Verb::Revert => "reverting to",
                Verb::Delete => "deleting",
            };
            let why = self
                .status_of(volume)
                .filter(|status| !status.message.is_empty())
                .map(|status| format!(": {}", status.message));
            Some(format!(
                "{doing} snapshot \"{}\"{}",
                volume.snapshot(task.tag)?.name,
                why.unwrap_or_default()
            ))
        };
        match self.records.volumes_of(resource).chain([resource]).find_map(busy) {
            Some(_) if matches!(summary.phase, Phase::Unknown | Phase::Failed) => summary,
            Some(message) => Summary { message, settled: false, ..summary },
            None => summary,
        }
    }

    pub fn snapshots(&self, vm: &Reference) -> Result<Vec<SnapshotView>, ApiError> {
        self.need(Kind::Vm, vm).map(|vm| self.snapshots_of(vm))
    }

    pub fn listed_snapshots(&self, subject: &Subject) -> Vec<SnapshotView> {
        let Subject::Resource(id) = subject else { return Vec::new() };
        self.records.all([*id]).filter(|vm| self.is_listed(vm)).flat_map(|vm| self.snapshots_of(vm)).collect()
    }

    fn snapshots_of(&self, vm: &Resource) -> Vec<SnapshotView> {
        let view = |snapshot: &VolumeSnapshot| {
            let task = holders_of(self.records, snapshot)
                .find_map(|volume| volume.task().filter(|task| task.tag == snapshot.tag));
            let phase = match task.map(|task| task.verb) {
                Some(Verb::Take) => Phase::Creating,
                Some(Verb::Delete) => Phase::Deleting,
                _ if snapshot.is_taken => Phase::Ready,
                _ => Phase::Failed,
            };
            SnapshotView {
                name: snapshot.name.clone(),
                vm: Some(vm.name.clone()),
                project: vm.project().clone(),
                phase,
                message: snapshot.failure.clone().unwrap_or_default(),
                created_at: rfc3339(snapshot.created_at),
                description: snapshot.description.clone(),
                volumes: holders_of(self.records, snapshot).map(|volume| volume.name.clone()).collect(),
                quiesced: snapshot.is_quiesced,
            }
        };
        snapshots_of(self.records, vm).into_iter().map(view).collect()
    }
}
