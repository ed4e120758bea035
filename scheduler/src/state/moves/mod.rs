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
use hostler_model::assigned::{self, Duty, Epoch, Tenure};
use hostler_model::value::{ByteSize, Id};

pub use record::{Bound, Cause, Drain, Halt, Move, Setback, Stage};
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

    pub fn way_of(&self, resource: &Resource) -> Option<&Move> {
        self.moves.get(&resource.bound?.way).map(AsRef::as_ref)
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
            self.edit(subject, |vm| vm.tenure.epoch = own);
        }
        let stage = if cause == Cause::Failover { Stage::TakingOver } else { Stage::Queued };
        self.open(Bound { way: move_id(subject, epoch), to }, subject, epoch, cause, stage, bandwidth);
    }

    fn open(
        &mut self,
        bound: Bound,
        subject: Id,
        epoch: Epoch,
        cause: Cause,
        stage: Stage,
        bandwidth: Option<ByteSize>,
    ) {
        let Bound { way: id, to } = bound;
        self.edit_members(subject, |member| member.bound = Some(bound));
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

    fn set_stage(&mut self, way: &Move, stage: Stage) {
        self.put(Move { stage, ..way.clone() });
    }

    /// Gives it to the destination.
    fn commit(&mut self, way: &Move) {
        let floor = self.restore().and_then(|restore| restore.floor).unwrap_or_default();
        self.edit_members(way.subject, |member| {
            (member.node, member.bound, member.setback, member.halt) = (Some(way.to), None, None, None);
            member.made |= member.volume().is_some() && way.cause != Cause::Failover;
            if member.is_local() {
                member.tenure = Tenure::from(way.epoch);
            }
            if member.vm().is_some() {
                member.tenure.epoch = way.epoch.max(floor);
            }
        });
        self.set_stage(way, if way.cause == Cause::Failover { Stage::Clearing } else { Stage::Landed });
        self.call_fellows(way.subject);
    }

    /// Gives a setback to those of its group that are elsewhere, which makes them follow.
    pub(super) fn call_fellows(&mut self, subject: Id) {
        let Some(subject) = self.resource(subject) else { return };
        let away = self
            .group(subject)
            .into_iter()
            .filter(|fellow| fellow.node != subject.node && fellow.setback.is_none());
        let (away, why): (Vec<_>, _) = (
            away.map(|fellow| fellow.id).collect(),
            format!("same_host binds it to {subject}, which is elsewhere"),
        );
        away.into_iter().for_each(|fellow| self.set_back(fellow, why.clone(), None));
    }

    /// What is parted from its group keeps one, and only its count begins again.
    fn forget_setback(&mut self, subject: Id) {
        let is_parted = self.resource(subject).is_some_and(|subject| self.is_parted(subject));
        self.edit(subject, |subject| {
            subject.setback.take_if(|_| !is_parted);
            subject.setback.iter_mut().for_each(|setback| setback.times = 0);
        });
    }

    /// Leaves it with the source, under an epoch above the move's.
    fn abort(&mut self, way: &Move, why: &str) {
        let epoch = self.next_epochs().0;
        self.edit_members(way.subject, |member| {
            member.bound = None;
            if member.vm().is_some() {
                member.tenure.epoch = epoch;
            }
        });
        let to = self.node(way.to).map_or_else(|| way.to.into(), |node| node.name.clone());
        self.set_back(way.subject, format!("its move to {to} was called off: {why}"), Some(way.to));
        match way.stage {
            Stage::Queued => self.write(Key::Move(way.id), None),
            _ => self.set_stage(way, Stage::Discarding),
        }
    }

    /// `tried` is the node of a move that was begun.
    fn set_back(&mut self, subject: Id, why: String, tried: Option<Id>) {
        self.edit(subject, |resource| {
            let (times, last) = resource.setback.as_ref().map_or((0, None), |old| (old.times, old.tried));
            let times = times.saturating_add(tried.is_some().into());
            resource.setback = Some(Box::new(Setback { why, times, tried: tried.or(last) }));
        });
    }

    /// Ends a move that no end can have acted on, or else asks the end that knows.
    fn call_off(&mut self, way: &Move, why: &str) {
        match way.stage {
            Stage::Queued | Stage::Preparing => self.abort(way, why),
            Stage::Sending(_) => self.set_stage(way, Stage::Cancelling(why.to_owned())),
            Stage::TakingOver => self.set_stage(way, Stage::Revoking(why.to_owned())),
            _ => {}
        }
    }

    pub(super) fn assigned_move(&self, way: &Move, node: Id) -> Option<assigned::Move> {
        let key = |of: Id| self.node(of).map(|node| node.key.to_string());
        let is_source = node == way.from;
        let duty = match (&way.stage, is_source) {
            (Stage::Sending(address), true) => {
                Duty::Send { peer: key(way.to)?, address: *address, bandwidth: way.bandwidth }
            }
            (Stage::TakingOver | Stage::Revoking(_), true) if way.cause == Cause::Failover => Duty::Yield,
            (Stage::Cancelling(_) | Stage::Revoking(_), true) => Duty::Abort,
            (Stage::Landed, true) => Duty::Leave { erase: false },
            (Stage::Clearing, true) => Duty::Leave { erase: true },
            (Stage::Preparing | Stage::Sending(_) | Stage::Cancelling(_), false) => {
                Duty::Receive { peer: key(way.from)? }
            }
            (Stage::TakingOver, false) => Duty::TakeOver,
            (Stage::Revoking(_), false) => Duty::Refuse,
            (Stage::Discarding, false) => Duty::Discard,
            _ => return None,
        };
        let (mut vm, mut volumes) = (way.vm.clone(), way.volumes.clone());
        // What is on a share belongs to no move, so that no end can be told to remove it.
        volumes.retain(|volume| way.stage.is_open() || volume.share.is_none());
        if !is_source {
            vm.iter_mut().for_each(|vm| vm.tenure = Tenure::from(way.epoch));
            for volume in volumes.iter_mut().filter(|_| way.cause != Cause::Failover) {
                volume.made = true;
                volume.copy = if volume.share.is_none() { way.epoch } else { volume.copy };
            }
        }
        let source_epoch = way.vm.as_ref().map(|vm| vm.tenure.epoch).unwrap_or_default();
        let peer = Some(if is_source { way.to } else { way.from }).filter(|peer| *peer != node);
        Some(assigned::Move {
            id: way.id,
            epoch: way.epoch,
            source_epoch,
            vm,
            volumes,
            duty,
            peer,
            is_failover: way.cause == Cause::Failover,
        })
    }
}
