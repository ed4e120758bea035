//! After a restore, records the moves that nodes are in the middle of, so that they end as any other does.

use hostler_model::assigned::{self, Duty, Epoch};
use hostler_model::value::Id;

use super::{Cause, InFlightMove, Move, Stage, move_id};
use crate::state::{Cluster, Resource};

const WHY: &str = "the scheduler was restored";

/// What is known of one move. At least one end has spoken.
pub struct Ends<'a> {
    /// As the source has it, if that has spoken.
    pub migration: &'a assigned::Move,
    pub from: Id,
    pub to: Id,
    pub source: Option<&'a assigned::Move>,
    pub destination: Option<&'a assigned::Move>,
    pub is_handed_over: bool,
    pub is_received: bool,
}

impl Ends<'_> {
    /// The scheduler had recorded it as the destination's.
    pub fn is_committed(&self) -> bool {
        self.source.is_some_and(|migration| matches!(migration.duty, Duty::Leave { .. }))
    }

    pub fn is_discarded(&self) -> bool {
        self.destination.is_some_and(|migration| migration.duty == Duty::Discard)
    }

    fn closed(&self, stage: Stage, end: &assigned::Move) -> Move {
        Move {
            id: end.id,
            subject: end.subject(),
            from: self.from,
            to: self.to,
            epoch: end.epoch,
            cause: if end.is_failover { Cause::Failover } else { Cause::Operator },
            stage,
            vm: end.vm.clone(),
            volumes: end.volumes.clone(),
            bandwidth: None,
            has_arrived: false,
        }
    }
}

impl Cluster {
    /// The newest move of a subject has to come first. Returns whether it leaves the subject's disks in doubt.
    pub(in crate::state) fn resume(&mut self, ends: &Ends<'_>) -> bool {
        let (migration, subject) = (ends.migration, ends.migration.subject());
        if self.moves.contains_key(&migration.id) {
            return false;
        }
        let is_behind =
            |found: &&Resource| found.node == Some(ends.from) && found.ownership.since < migration.epoch;
        match self.resource(subject).filter(is_behind) {
            Some(found)
                if found.in_flight.is_none()
                    && found.ownership.epoch < migration.epoch
                    && !ends.is_discarded() =>
            {
                if ends.destination.is_none() && !self.node(ends.to).is_some_and(|to| to.is_awaited()) {
                    // The destination has either refused it, or had it and let it go.
                    return ends.is_handed_over;
                }
                let asks_destination = migration.is_failover
                    || ends.destination.is_some_and(|migration| migration.duty == Duty::Refuse);
                let stage =
                    if asks_destination { Stage::Revoking } else { Stage::Cancelling }(WHY.to_owned());
                let cause = if migration.is_failover { Cause::Failover } else { Cause::Operator };
                self.open(
                    InFlightMove { migration: migration.id, to: ends.to },
                    subject,
                    migration.epoch,
                    cause,
                    stage,
                    None,
                );
            }
            Some(_) => {
                ends.destination.into_iter().for_each(|end| self.put(ends.closed(Stage::Discarding, end)));
                self.stop_takeover(ends);
            }
            None => self.clear_after(ends),
        }
        false
    }

    /// For a subject that has left the source, by this move or otherwise.
    fn clear_after(&mut self, ends: &Ends<'_>) {
        let holder = self.resource(ends.migration.subject()).and_then(|found| found.node);
        let left_over = ends.destination.filter(|_| holder != Some(ends.to) || ends.is_discarded());
        let (node, mut migration) = match (ends.source, left_over) {
            (Some(end), _) if end.duty == (Duty::Leave { erase: true }) => {
                (ends.from, ends.closed(Stage::Clearing, end))
            }
            (Some(end), _) if end.is_failover => (ends.from, ends.closed(Stage::Clearing, end)),
            (Some(end), _) => (ends.from, ends.closed(Stage::Landed, end)),
            (None, Some(end)) if !ends.is_received => (ends.to, ends.closed(Stage::Discarding, end)),
            (None, _) => return,
        };
        // No move may erase the copy that counts.
        let counts = |copy: &assigned::Volume| {
            self.resource(copy.id)
                .is_some_and(|own| (own.node, own.ownership.since) == (Some(node), copy.copy))
        };
        migration.volumes.retain(|copy| copy.share.is_some() || !counts(copy));
        if left_over.is_some() {
            self.stop_takeover(ends);
        }
        self.put(migration);
    }

    /// A destination that is taking over may start the VM at any moment, and would then discard nothing.
    fn stop_takeover(&mut self, ends: &Ends<'_>) {
        if let Some(vm) = ends
            .destination
            .filter(|migration| migration.is_failover && !ends.is_discarded())
            .and_then(|migration| migration.vm.as_ref())
        {
            self.oust(ends.to, vm, Epoch(ends.migration.epoch.0.saturating_add(1)));
        }
    }

    /// Has a node end its domain from before `epoch`, of a VM that is another's or is gone. It erases nothing.
    pub(in crate::state) fn oust(&mut self, node: Id, vm: &assigned::Vm, epoch: Epoch) {
        self.put(Move {
            id: move_id(move_id(vm.id, epoch), Epoch(node.0.as_u64_pair().0 ^ node.0.as_u64_pair().1)),
            subject: vm.id,
            from: node,
            to: node,
            epoch,
            cause: Cause::Failover,
            stage: Stage::Clearing,
            vm: Some(vm.clone()),
            volumes: Vec::new(),
            bandwidth: None,
            has_arrived: false,
        });
    }

    /// Closes each open move whose subject a late node has shown not to be with its source.
    pub(in crate::state) fn close_overtaken_moves(&mut self) {
        let home = |migration: &Move| self.resource(migration.subject).and_then(|subject| subject.node);
        let open = self
            .moves()
            .filter(|migration| migration.stage.is_open() && home(migration) != Some(migration.from));
        for (migration, home) in
            open.map(|migration| (migration.clone(), home(migration))).collect::<Vec<_>>()
        {
            let in_flight = self.resources.values().filter(|member| {
                member.in_flight.is_some_and(|in_flight| in_flight.migration == migration.id)
            });
            for member in in_flight.map(|member| member.id).collect::<Vec<_>>() {
                self.edit(member, |member| member.in_flight = None);
            }
            match home {
                Some(home) if home == migration.to => self.set_stage(&migration, Stage::Landed),
                Some(_) => self.set_stage(&migration, Stage::Discarding),
                // The destination's copy may be the last.
                None => self.put(Move { stage: Stage::Discarding, volumes: Vec::new(), ..migration }),
            }
        }
    }
}
