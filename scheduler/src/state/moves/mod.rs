//! Moves: migrations and failovers. What moves stays its source's own until an end has stored an outcome.
//!
//! ```text
//! Queued ─▶ Preparing ─▶ Sending ─▶ Cancelling ─▶ Revoking ◀─ TakingOver
//!                           └───────────┴────────────┴────────────┘
//!        HandedOver or Received │                    │ Aborted or Refused
//!                               ▼                    ▼
//!                  Landed ─▶ Clearing            Discarding
//! ```
//!
//! No timer picks a branch. `Cancelling` asks the source. Only when that is silent does `Revoking` ask the
//! destination, and from then on the source's handover counts for nothing, since the destination may have refused it.

mod drain;
mod evict;
mod follow;
mod loss;
mod migrate;
mod record;
mod resume;
mod route;

use hostler_api::tls::Fingerprint;
use hostler_model::assigned::{self, Duty, Epoch, Ownership};
use hostler_model::value::{ByteSize, Id};

pub use record::{Cause, Drain, Halt, InFlightMove, LastMoveFailure, Move, Stage};
pub(super) use resume::Ends;

use super::assignment::assigned_volume;
use super::{Cluster, Key, Resource};

fn move_id(subject: Id, epoch: Epoch) -> Id {
    let digest = Fingerprint::of(format!("{subject} {epoch}").as_bytes()).bytes();
    Id::from_random(digest.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte)))
}

impl Cluster {
    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.moves.values().map(AsRef::as_ref)
    }

    pub fn moves_of(&self, node: Id) -> impl Iterator<Item = &Move> {
        self.index.moves.get(&node).filter_map(|id| self.moves.get(&id).map(AsRef::as_ref))
    }

    pub fn migration_of(&self, resource: &Resource) -> Option<&Move> {
        self.moves.get(&resource.in_flight?.migration).map(AsRef::as_ref)
    }

    /// The resources with a halt or a setback.
    pub fn troubled(&self) -> impl Iterator<Item = &Resource> {
        self.all(self.index.troubled.iter().copied())
    }

    /// Two epochs above all that earlier commands gave out: one for an owner, and one for its successor.
    pub(super) fn next_epochs(&self) -> (Epoch, Epoch) {
        let first = 2 * (self.revision + 1);
        (Epoch(first), Epoch(first + 1))
    }

    /// A VM with its volumes and NICs, or a volume.
    fn members<'a>(&'a self, subject: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        let parts = subject.vm().into_iter().flat_map(|vm| vm.volumes.iter().chain(&vm.nics));
        std::iter::once(subject).chain(self.all(parts.copied()))
    }

    fn edit_members(&mut self, subject: Id, mut edit: impl FnMut(&mut Resource)) {
        let members = self.resource(subject).into_iter().flat_map(|subject| self.members(subject));
        for id in members.map(|member| member.id).collect::<Vec<_>>() {
            self.edit(id, &mut edit);
        }
    }

    /// Reserves the destination.
    fn begin(&mut self, subject: Id, to: Id, cause: Cause, bandwidth: Option<ByteSize>) {
        let (own, epoch) = self.next_epochs();
        // The source claims with it, and so proves that the destination sees the same folder.
        if cause != Cause::Failover && self.resource(subject).is_some_and(|subject| subject.vm().is_some()) {
            self.edit(subject, |vm| vm.ownership.epoch = own);
        }
        let stage = if cause == Cause::Failover { Stage::TakingOver } else { Stage::Queued };
        self.open(
            InFlightMove { migration: move_id(subject, epoch), to },
            subject,
            epoch,
            cause,
            stage,
            bandwidth,
        );
    }

    fn open(
        &mut self,
        in_flight: InFlightMove,
        subject: Id,
        epoch: Epoch,
        cause: Cause,
        stage: Stage,
        bandwidth: Option<ByteSize>,
    ) {
        let InFlightMove { migration: id, to } = in_flight;
        self.edit_members(subject, |member| member.in_flight = Some(in_flight));
        let Some((resource, from)) = self.resource(subject).and_then(|found| Some((found, found.node?)))
        else {
            return;
        };
        self.put(Move {
            id,
            subject,
            from,
            to,
            epoch,
            cause,
            stage,
            vm: self.assigned_vm(resource),
            // Work on a snapshot waits until the volume is its destination's own.
            volumes: self
                .members(resource)
                .filter_map(assigned_volume)
                .map(|volume| assigned::Volume { task: None, ..volume })
                .collect(),
            bandwidth: bandwidth.or(self.settings.migration.bandwidth).filter(|limit| limit.0 > 0),
            has_arrived: false,
        });
    }

    fn set_stage(&mut self, migration: &Move, stage: Stage) {
        self.put(Move { stage, ..migration.clone() });
    }

    /// Gives it to the destination.
    fn commit(&mut self, migration: &Move) {
        let floor = self.restore().and_then(|restore| restore.floor).unwrap_or_default();
        self.edit_members(migration.subject, |member| {
            (member.node, member.in_flight, member.last_move_failure, member.halt) =
                (Some(migration.to), None, None, None);
            member.made |= member.volume().is_some() && migration.cause != Cause::Failover;
            if member.is_local() {
                member.ownership = Ownership::from(migration.epoch);
            }
            if member.vm().is_some() {
                member.ownership.epoch = migration.epoch.max(floor);
            }
        });
        self.set_stage(
            migration,
            if migration.cause == Cause::Failover { Stage::Clearing } else { Stage::Landed },
        );
        self.summon_group(migration.subject);
    }

    /// Gives a setback to those of its group that are elsewhere, which makes them follow.
    pub(super) fn summon_group(&mut self, subject: Id) {
        let Some(subject) = self.resource(subject) else { return };
        let away = self.group(subject).into_iter().filter(|group_member| {
            group_member.node != subject.node && group_member.last_move_failure.is_none()
        });
        let (away, why): (Vec<_>, _) = (
            away.map(|group_member| group_member.id).collect(),
            format!("same_host binds it to {subject}, which is elsewhere"),
        );
        away.into_iter().for_each(|group_member| self.note_move_failure(group_member, why.clone(), None));
    }

    /// What is parted from its group keeps one, and only its count begins again.
    fn forget_move_failure(&mut self, subject: Id) {
        let is_split_from_group =
            self.resource(subject).is_some_and(|subject| self.is_split_from_group(subject));
        self.edit(subject, |subject| {
            subject.last_move_failure.take_if(|_| !is_split_from_group);
            subject.last_move_failure.iter_mut().for_each(|last_move_failure| last_move_failure.times = 0);
        });
    }

    /// Leaves it with the source, under an epoch above the move's.
    fn abort(&mut self, migration: &Move, why: &str) {
        let epoch = self.next_epochs().0;
        self.edit_members(migration.subject, |member| {
            member.in_flight = None;
            if member.vm().is_some() {
                member.ownership.epoch = epoch;
            }
        });
        let to = self.node(migration.to).map_or_else(|| migration.to.into(), |node| node.name.clone());
        self.note_move_failure(
            migration.subject,
            format!("its move to {to} was called off: {why}"),
            Some(migration.to),
        );
        match migration.stage {
            Stage::Queued => self.write(Key::Move(migration.id), None),
            _ => self.set_stage(migration, Stage::Discarding),
        }
    }

    /// `tried` is the node of a move that was begun.
    fn note_move_failure(&mut self, subject: Id, why: String, tried: Option<Id>) {
        self.edit(subject, |resource| {
            let (times, last) =
                resource.last_move_failure.as_ref().map_or((0, None), |old| (old.times, old.tried));
            let times = times.saturating_add(tried.is_some().into());
            resource.last_move_failure =
                Some(Box::new(LastMoveFailure { why, times, tried: tried.or(last) }));
        });
    }

    /// Ends a move that no end can have acted on, or else asks the end that knows.
    fn call_off(&mut self, migration: &Move, why: &str) {
        match migration.stage {
            Stage::Queued | Stage::Preparing => self.abort(migration, why),
            Stage::Sending(_) => self.set_stage(migration, Stage::Cancelling(why.to_owned())),
            Stage::TakingOver => self.set_stage(migration, Stage::Revoking(why.to_owned())),
            _ => {}
        }
    }

    pub(super) fn assigned_move(&self, migration: &Move, node: Id) -> Option<assigned::Move> {
        let key = |of: Id| self.node(of).map(|node| node.key.to_string());
        let is_source = node == migration.from;
        let duty = match (&migration.stage, is_source) {
            (Stage::Sending(address), true) => {
                Duty::Send { peer: key(migration.to)?, address: *address, bandwidth: migration.bandwidth }
            }
            (Stage::TakingOver | Stage::Revoking(_), true) if migration.cause == Cause::Failover => {
                Duty::Yield
            }
            (Stage::Cancelling(_) | Stage::Revoking(_), true) => Duty::Abort,
            (Stage::Landed, true) => Duty::Leave { erase: false },
            (Stage::Clearing, true) => Duty::Leave { erase: true },
            (Stage::Preparing | Stage::Sending(_) | Stage::Cancelling(_), false) => {
                Duty::Receive { peer: key(migration.from)? }
            }
            (Stage::TakingOver, false) => Duty::TakeOver,
            (Stage::Revoking(_), false) => Duty::Refuse,
            (Stage::Discarding, false) => Duty::Discard,
            _ => return None,
        };
        let (mut vm, mut volumes) = (migration.vm.clone(), migration.volumes.clone());
        // What is on a share belongs to no move, so that no end can be told to remove it.
        volumes.retain(|volume| migration.stage.is_open() || volume.share.is_none());
        if !is_source {
            vm.iter_mut().for_each(|vm| vm.ownership = Ownership::from(migration.epoch));
            for volume in volumes.iter_mut().filter(|_| migration.cause != Cause::Failover) {
                volume.made = true;
                volume.copy = if volume.share.is_none() { migration.epoch } else { volume.copy };
            }
        }
        let source_epoch = migration.vm.as_ref().map(|vm| vm.ownership.epoch).unwrap_or_default();
        let peer = Some(if is_source { migration.to } else { migration.from }).filter(|peer| *peer != node);
        Some(assigned::Move {
            id: migration.id,
            epoch: migration.epoch,
            source_epoch,
            vm,
            volumes,
            duty,
            peer,
            is_failover: migration.cause == Cause::Failover,
        })
    }
}
