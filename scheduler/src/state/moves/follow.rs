//! Takes moves forward: by what their ends report, and by what has changed around them.

use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::{MoveStatus, Report, State};
use hostler_model::assigned::{Goal, Ownership};
use hostler_model::value::Id;

use super::{Cause, Halt, Move, Stage};
use crate::state::{Cluster, Condition, Key, Resource};

impl Cluster {
    pub(in crate::state) fn follow_moves(&mut self, node: Id, report: &Report) {
        for (id, status) in &report.moves {
            if let Some(migration) = self.moves.get(id).cloned() {
                if node == migration.from {
                    self.hear_source(&migration, status);
                } else if node == migration.to {
                    self.hear_destination(&migration, status);
                }
            }
        }
        let landed = self
            .moves
            .values()
            .filter(|migration| migration.stage == Stage::Landed && self.is_safe(migration, node, report));
        for migration in landed.cloned().collect::<Vec<_>>() {
            self.set_stage(&migration, Stage::Clearing);
        }
    }

    fn hear_source(&mut self, migration: &Move, status: &MoveStatus) {
        match (status, &migration.stage) {
            (MoveStatus::HandedOver, Stage::Sending(_) | Stage::Cancelling(_)) => self.commit(migration),
            (MoveStatus::Aborted(why), Stage::Sending(_))
            | (MoveStatus::Aborted(_), Stage::Cancelling(why) | Stage::Revoking(why))
                if migration.cause != Cause::Failover =>
            {
                self.abort(migration, why);
            }
            (MoveStatus::Cleared, Stage::Clearing) => self.write(Key::Move(migration.id), None),
            _ => {}
        }
    }

    fn hear_destination(&mut self, migration: &Move, status: &MoveStatus) {
        match (status, &migration.stage) {
            (MoveStatus::Listening, Stage::Preparing) => {
                match self.node(migration.to).and_then(|to| to.facts.address.zip(to.facts.migration_port)) {
                    Some(address) => self.set_stage(migration, Stage::Sending(SocketAddr::from(address))),
                    None => self.abort(migration, "the node has no address"),
                }
            }
            (MoveStatus::Failed(why), _) => self.call_off(migration, why),
            (MoveStatus::Arrived, stage) if stage.is_open() => {
                self.put(Move { has_arrived: true, ..migration.clone() })
            }
            (
                MoveStatus::Received,
                Stage::Sending(_) | Stage::Cancelling(_) | Stage::TakingOver | Stage::Revoking(_),
            ) => {
                self.commit(migration);
            }
            (MoveStatus::Refused, Stage::Revoking(why)) => self.abort(migration, why),
            (MoveStatus::Cleared, Stage::Discarding) => self.write(Key::Move(migration.id), None),
            _ => {}
        }
    }

    /// Whether this report shows that the source's copies are not needed any more.
    fn is_safe(&self, migration: &Move, node: Id, report: &Report) -> bool {
        let volumes = migration
            .volumes
            .iter()
            .filter(|volume| volume.share.is_none())
            .map(|volume| (volume.id, volume.creation));
        let moved = migration.vm.iter().map(|vm| (vm.id, vm.creation)).chain(volumes);
        let is_well = |resource: &Resource| {
            let state = report.statuses.get(&resource.id).map(|status| status.state);
            let goal = match resource.goal() {
                None => State::Ready,
                Some(Goal::Run) => State::Running,
                Some(_) => State::Stopped,
            };
            report.revision >= resource.changed && state == Some(goal)
        };
        let mut left = moved
            .filter_map(|(id, creation)| self.resource(id).filter(|found| found.creation == creation))
            .peekable();
        // Its parts may have gone separate ways since, and then the first speaks for them.
        let home = left.peek().map(|first| first.node);
        home.is_none_or(|home| home == Some(node)) && left.filter(|part| part.node == Some(node)).all(is_well)
    }

    /// Calls off the moves that make no sense any more, lifts halts, and lets queued moves begin.
    pub(in crate::state) fn tend_moves(&mut self) {
        let lifted = self.troubled().filter(|vm| vm.halt.is_some_and(|halt| !self.is_kept_down(vm, halt)));
        for vm in lifted.map(|vm| vm.id).collect::<Vec<_>>() {
            self.edit(vm, |vm| vm.halt = None);
            self.forget_move_failure(vm);
        }
        let open = self.moves.values().filter(|migration| migration.stage.is_open());
        let doomed: Vec<_> =
            open.filter_map(|migration| Some((migration.clone(), self.objection(migration)?))).collect();
        doomed.iter().for_each(|(migration, why)| self.call_off(migration, why));
        self.admit_queued();
    }

    fn is_kept_down(&self, vm: &Resource, halt: Halt) -> bool {
        vm.node.and_then(|node| self.node(node)).is_some_and(|node| match halt {
            Halt::Drain => node.unschedulable,
            Halt::Taint => node.evicting_taints().any(|taint| self.tolerated_seconds(vm, taint).is_some()),
        })
    }

    fn objection(&self, migration: &Move) -> Option<String> {
        let (subject, from, to) =
            (self.resource(migration.subject)?, self.node(migration.from)?, self.node(migration.to)?);
        let is_early = matches!(migration.stage, Stage::Queued | Stage::Preparing);
        let mut shares = self.all(migration.volumes.iter().filter_map(|volume| volume.share));
        if let Some(share) = shares.find(|share| !self.uses_share(to, share)) {
            return Some(format!("{} does not use {share} any more", to.name));
        }
        let why = match (migration.cause, &to.condition) {
            _ if subject.deleting => "it is being deleted".to_owned(),
            _ if subject.goal() != migration.vm.as_ref().map(|vm| vm.goal) => {
                "it has been started or stopped".to_owned()
            }
            (Cause::Failover, _) if !from.is_silent() => format!("{} is back", from.name),
            (_, Condition::NotReady(why)) => format!("{} is not ready: {why}", to.name),
            (Cause::Failover, _) => return None,
            (_, Condition::Unreachable) => format!("{} is unreachable", to.name),
            _ if from.is_silent() => format!("{} is unreachable", from.name),
            _ if self.is_split_from_group(subject) => return None,
            _ if is_early && to.unschedulable => format!("{} is cordoned", to.name),
            (Cause::Drain, _) if from.drain.is_none() => "the drain was cancelled".to_owned(),
            (Cause::Eviction, _)
                if is_early
                    && from.automatic_taint().is_none()
                    && from.evicting_taints().next().is_none() =>
            {
                "the taint is gone".to_owned()
            }
            _ => return None,
        };
        Some(why)
    }

    /// Oldest first, within the limits.
    fn admit_queued(&mut self) {
        let mut queued: Vec<_> =
            self.moves.values().filter(|migration| migration.stage == Stage::Queued).cloned().collect();
        if queued.is_empty() {
            return;
        }
        queued.sort_by_cached_key(|migration| {
            (migration.epoch, self.resource(migration.subject).map(|found| found.name.natural_order()))
        });
        let limits = self.settings.migration;
        let (mut all, mut by_node) = (0, HashMap::<Id, u32>::default());
        // One whose end is silent sends nothing, and must not hold up the others.
        let is_heard = |node: Id| self.node(node).is_some_and(|node| !node.is_silent());
        let is_running = |migration: &&Arc<Move>| {
            matches!(migration.stage, Stage::Preparing | Stage::Sending(_) | Stage::Cancelling(_))
                && is_heard(migration.from)
                && is_heard(migration.to)
        };
        let running: Vec<_> = self.moves.values().filter(is_running).cloned().collect();
        for migration in running.iter().chain(&queued) {
            let has_room = |node| by_node.get(node).copied().unwrap_or(0) < limits.per_node.get();
            if migration.stage == Stage::Queued {
                if all >= limits.per_cluster.get() || !has_room(&migration.from) || !has_room(&migration.to) {
                    continue;
                }
                self.set_stage(migration, Stage::Preparing);
            }
            all += 1;
            [migration.from, migration.to]
                .into_iter()
                .for_each(|node| *by_node.entry(node).or_default() += 1);
        }
    }

    /// The operator's word that a node is gone settles what only that node could have. Returns what became of each.
    pub(in crate::state) fn settle_moves_without(
        &mut self,
        node: Id,
        force: bool,
    ) -> Result<Vec<String>, String> {
        let mut notes = Vec::new();
        let mut migrations: Vec<_> = self.moves_of(node).cloned().collect();
        // Where a later move has left its subject decides what an earlier one is still good for.
        migrations.sort_by_key(|migration| (!migration.stage.is_open(), std::cmp::Reverse(migration.epoch)));
        for migration in migrations {
            let subject = self.resource(migration.subject).map(ToString::to_string).unwrap_or_default();
            if migration.stage.is_open() && !force {
                return Err(format!(
                    "{subject} is on its way to or from that node; wait, or if the host is gone for good, add --force"
                ));
            }
            let needs_nothing = migration.has_arrived
                || migration.vm.as_ref().is_some_and(|vm| vm.tolerated_seconds.is_some());
            let (is_source, fresh) = (migration.from == node, Ownership::from(self.next_epochs().0));
            let may_have_it =
                matches!(migration.stage, Stage::Sending(_) | Stage::Cancelling(_) | Stage::Revoking(_));
            if let Some(to) = self
                .node(migration.to)
                .filter(|to| is_source && may_have_it && !needs_nothing && to.is_silent())
            {
                return Err(format!(
                    "{subject} was on its way to {}, which is unreachable and may have the only copy; wait for that node, or remove it first",
                    to.name
                ));
            }
            let keeper = match migration.stage {
                Stage::Landed if force && !is_source && self.can_return(&migration) => {
                    self.edit_members(migration.subject, |member| {
                        member.node = Some(migration.from);
                        if let Some(old) = migration.volumes.iter().find(|old| old.id == member.id) {
                            member.ownership = Ownership::from(old.copy);
                        }
                    });
                    Some(migration.from)
                }
                Stage::Landed | Stage::Clearing | Stage::Discarding => None,
                _ if is_source && needs_nothing => {
                    self.commit(&migration);
                    Some(migration.to)
                }
                _ => {
                    self.abort(&migration, "a node was removed");
                    (!is_source && migration.cause == Cause::Failover).then_some(migration.from)
                }
            };
            if let Some(name) = keeper.and_then(|keeper| self.node(keeper)).map(|keeper| keeper.name.clone())
            {
                // The lost node may have run it, so no domain that is left can be trusted.
                migration.vm.iter().for_each(|vm| self.edit(vm.id, |vm| vm.ownership = fresh));
                notes.push(format!("{subject} was moving, and goes on from the disks that {name} has"));
            }
            let has_work_left =
                self.moves.get(&migration.id).is_some_and(|migration| match migration.stage {
                    Stage::Discarding => is_source,
                    Stage::Landed => {
                        !is_source
                            && keeper.is_none()
                            && self.resource(migration.subject).is_some_and(|moved| moved.node != Some(node))
                    }
                    _ => !is_source && keeper.is_none() && migration.stage == Stage::Clearing,
                });
            if !has_work_left {
                self.write(Key::Move(migration.id), None);
            }
        }
        Ok(notes)
    }

    /// Whether the source's copies are all that the subject needs.
    fn can_return(&self, migration: &Move) -> bool {
        self.resource(migration.subject).is_some_and(|subject| {
            let is_kept = |volume: &Resource| {
                migration.volumes.iter().any(|old| (old.id, old.creation) == (volume.id, volume.creation))
            };
            let is_alone = subject.vm().is_some() || self.users_of(subject.id).next().is_none();
            (subject.node, subject.in_flight, subject.ownership.since)
                == (Some(migration.to), None, migration.epoch)
                && is_alone
                && self
                    .members(subject)
                    .filter(|member| member.volume().is_some() && member.is_local())
                    .all(is_kept)
        })
    }
}
