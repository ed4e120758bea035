//! Snapshots, and what the work on them adds to a view.

use hostler_api::wire::{Phase, SnapshotView};
use hostler_model::assigned::Verb;

use super::summary::Summary;
use super::{Viewer, rfc3339};
use crate::state::{Resource, VolumeSnapshot};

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
        match self.cluster.volumes_of(resource).chain([resource]).find_map(busy) {
            Some(_) if matches!(summary.phase, Phase::Unknown | Phase::Failed) => summary,
            Some(message) => Summary { message, settled: false, ..summary },
            None => summary,
        }
    }

    pub fn snapshots(&self, vm: &Resource) -> Vec<SnapshotView> {
        let view = |snapshot: &VolumeSnapshot| {
            let task = self
                .cluster
                .holders_of(snapshot)
                .find_map(|volume| volume.task().filter(|task| task.tag == snapshot.tag));
            let phase = match task.map(|task| task.verb) {
                Some(Verb::Take) => Phase::Creating,
                Some(Verb::Delete) => Phase::Deleting,
                _ if snapshot.is_taken => Phase::Ready,
                _ => Phase::Failed,
            };
            SnapshotView {
                name: snapshot.name.clone(),
                phase,
                message: snapshot.failure.clone().unwrap_or_default(),
                created_at: rfc3339(snapshot.created_at),
                description: snapshot.description.clone(),
                volumes: self.cluster.holders_of(snapshot).map(|volume| volume.name.clone()).collect(),
            }
        };
        self.cluster.snapshots_of(vm).into_iter().map(view).collect()
    }
}
