//! What moves, halts and drains add to a view.

use hostler_api::wire::{DrainView, MoveStatus, Phase, Transit};
use hostler_model::assigned::Goal;
use hostler_model::kinds::Power;
use hostler_model::value::{ByteSize, Id};

use super::Viewer;
use super::summary::Summary;
use crate::assignment::tolerated_seconds;
use crate::kinds::{AdoptionStage, DiskMoveStage, Halt};
use crate::moves::{failover_after, is_failover_paused, is_split_from_group, moves_on_its_own};
use crate::records::{Cause, Move, Node, Resource, Stage};

pub(super) const PAUSED: &str = "failover is paused while over half of the nodes are silent";

pub(super) fn drain_message(drain: &DrainView) -> String {
    match &drain.failure {
        Some(why) => format!("its drain has stopped: {why}"),
        None if drain.done => "drained".to_owned(),
        None => format!("draining: {} left", drain.left.len()),
    }
}

const DOUBTED: &str = "it is kept down, since its disks may be out of date; see `hostler restore --status`, then `hostler start --force`";

impl Viewer<'_> {
    pub(super) fn is_paused(&self) -> bool {
        *self.paused.get_or_init(|| is_failover_paused(self.records))
    }

    /// What a volume's node says of its disk move.
    fn disk_move_message(&self, volume: &Resource, node: &Node) -> Option<String> {
        let own = volume.disk_move()?;
        let detail = match self.reports.report(node.id).and_then(|report| report.moves.get(&own.id)) {
            Some(MoveStatus::Working(why)) if !why.is_empty() => format!(": {why}"),
            Some(MoveStatus::Sending { done, total }) if *total > 0 => {
                format!(": {} of {}", ByteSize(*done).human(), ByteSize(*total).human())
            }
            _ => String::new(),
        };
        let place = self.records.place_name(own.other);
        Some(match own.stage {
            DiskMoveStage::Copying => format!("moving to {place}{detail}"),
            DiskMoveStage::Cancelling => format!("calling off its move to {place}{detail}"),
            DiskMoveStage::Clearing => format!("erasing the file that its move has left on {place}{detail}"),
        })
    }

    fn said(&self, node: Id, migration: &Move) -> Option<&MoveStatus> {
        self.reports.report(node)?.moves.get(&migration.id)
    }

    pub(super) fn transit(&self, resource: &Resource) -> Option<Transit> {
        let migration =
            self.records.migration_of(resource).filter(|migration| migration.subject == resource.id)?;
        let (done, total) = match self.said(migration.from, migration) {
            Some(MoveStatus::Sending { done, total }) => (*done, *total),
            _ => (0, 0),
        };
        Some(Transit { to: self.records.node(migration.to)?.name.clone(), done, total })
    }

    fn migration_message(
        &self,
        migration: &Move,
        from: &Node,
        Transit { to, done, total }: Transit,
    ) -> String {
        let waits = |node| match self.said(node, migration) {
            Some(MoveStatus::Working(why)) if !why.is_empty() => format!(": {why}"),
            _ => String::new(),
        };
        match &migration.stage {
            Stage::Queued => format!("waiting for its turn to move to {to}"),
            Stage::Preparing => format!("{to} is preparing for it{}", waits(migration.to)),
            Stage::TakingOver => {
                format!("node {} is unreachable; failing over to {to}{}", from.name, waits(migration.to))
            }
            Stage::Cancelling(_) if from.is_silent() => format!(
                "node {0} is unreachable, and only it knows whether the move to {to} was handed over; if {0} is gone for good, remove it with --force",
                from.name
            ),
            Stage::Cancelling(why) | Stage::Revoking(why) => format!("calling off its move to {to}: {why}"),
            _ if total == 0 => format!("moving to {to}{}", waits(migration.from)),
            _ => format!("moving to {to}: {} of {}", ByteSize(done).human(), ByteSize(total).human()),
        }
    }

    pub(super) fn with_moves(&self, resource: &Resource, summary: Summary) -> Summary {
        let Some(node) = resource.node.and_then(|node| self.records.node(node)) else { return summary };
        if let Some(why) = resource.adoption().and_then(AdoptionStage::failure) {
            let message = format!("its domain was not adopted, and is as it was: {why}; delete this VM");
            return Summary::new(Phase::Failed, message);
        }
        if resource.is_being_adopted() {
            return Summary { settled: false, ..summary };
        }
        if let Some(message) = self.disk_move_message(resource, node) {
            let phase = if node.is_silent() { summary.phase } else { Phase::Migrating };
            return Summary { phase, message, settled: false, ..summary };
        }
        let why = || resource.last_move_failure().map(|last_move_failure| last_move_failure.why.as_str());
        if let Some((migration, transit)) = self.records.migration_of(resource).zip(self.transit(resource)) {
            let is_migrating =
                migration.cause != Cause::Failover && migration.stage != Stage::Queued && !node.is_silent();
            let phase = if is_migrating { Phase::Migrating } else { summary.phase };
            return Summary {
                phase,
                message: self.migration_message(migration, node, transit),
                settled: false,
                ..summary
            };
        }
        let is_kept_down =
            summary.phase == Phase::Stopped && resource.vm().is_some_and(|vm| vm.status == Power::Running);
        let (phase, message) = match (resource.halt(), why()) {
            _ if resource.is_doubted_vm() => (summary.phase, DOUBTED.to_owned()),
            _ if node.is_silent() && resource.goal() == Some(Goal::Run) => {
                let outlook = match (failover_after(self.records, resource), why()) {
                    _ if node.is_awaited() => {
                        "it waits for it, since it has not been heard since the restore".to_owned()
                    }
                    (Err(why), _) => format!("it waits for it, since {why}"),
                    _ if self.is_paused() => PAUSED.to_owned(),
                    (Ok(seconds), None) => format!("it fails over after {seconds} s"),
                    (Ok(seconds), Some(why)) => {
                        format!("it fails over after {seconds} s, and at the last try {why}")
                    }
                };
                (summary.phase, format!("{}; {outlook}", summary.message))
            }
            (Some(Halt::Drain), _) if is_kept_down => {
                (Phase::Stopped, format!("it is shut down until {} is uncordoned", node.name))
            }
            (Some(Halt::Taint), Some(why)) if is_kept_down => {
                (Phase::Pending, format!("a taint of {} has evicted it, and it waits: {why}", node.name))
            }
            (None, Some(why)) if summary.message.is_empty() && self.must_leave(resource, node) => {
                (summary.phase, format!("it has to leave {}, but {why}", node.name))
            }
            _ => return summary,
        };
        Summary { phase, message, ..summary }
    }

    fn must_leave(&self, resource: &Resource, node: &Node) -> bool {
        let mut taints = node.evicting_taints().cloned().chain(node.automatic_taint());
        node.drain.is_some()
            || taints.any(|taint| tolerated_seconds(self.records, resource, &taint).is_some())
            || is_split_from_group(self.records, resource)
    }

    pub(super) fn drain(&self, node: &Node) -> Option<DrainView> {
        let drain = node.drain.as_ref()?;
        let is_left = |resource: &&Resource| match resource.halt() {
            _ if resource.deleting => resource.is_local(),
            Some(Halt::Drain) if resource.in_flight.is_none() => {
                let summary = self.summary(resource);
                resource.vm().is_some() && !(summary.phase == Phase::Stopped && summary.current)
            }
            _ => moves_on_its_own(self.records, resource),
        };
        let left: Vec<_> =
            self.records.on_node(node.id).filter(is_left).map(|resource| resource.id).collect();
        // What another node has yet to discard is no reason to wait.
        let mut moves = self.records.moves_of(node.id).filter(|migration| {
            migration.stage.is_open() || (migration.from == node.id) != (migration.stage == Stage::Discarding)
        });
        let has_moved_all = left.is_empty() && moves.next().is_none();
        let foreign = node.foreign_guests_left().filter(|_| has_moved_all && !drain.ignore_foreign);
        Some(DrainView {
            done: has_moved_all && foreign.is_none(),
            left,
            failure: drain.failure.clone().or(foreign),
        })
    }
}
