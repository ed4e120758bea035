//! Whose each VM and volume is: the word with the latest move counts, and of equals the later revision.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use hostler_api::wire::Holdings;
use hostler_model::assigned::{self, Assignment, Duty, Epoch, Ownership};
use hostler_model::resource::Kind;
use hostler_model::value::{Creation, Id};

use super::Restore;
use crate::state::moves::Ends;
use crate::state::{Cluster, Node, Resource, Stage};

pub struct NodeReport<'a> {
    pub node: Id,
    /// Up to this revision, the records know better.
    pub known_to: u64,
    pub assignment: &'a Assignment,
    pub holdings: &'a Holdings,
}

pub struct NodeReports<'a> {
    pub by_node: BTreeMap<Id, NodeReport<'a>>,
    /// Newest first.
    pub moves: Vec<Ends<'a>>,
    /// A node, and what it lists as its own.
    own: HashSet<(Id, Id)>,
    /// A node, what is on its way there, and since when it would have it.
    arriving: HashSet<(Id, Id, Epoch)>,
}

#[derive(Clone)]
pub enum Held {
    Vm(Box<assigned::Vm>),
    Volume(Box<assigned::Volume>),
}

/// One word that a node has something.
pub struct Claim {
    pub node: Option<Id>,
    creation: Creation,
    since: Epoch,
    pub revision: u64,
    /// What is held, and the node whose assignment says so. `None` is the record's word.
    pub held: Option<(Held, Id)>,
    pub doubt: Option<String>,
}

#[derive(Default)]
pub struct Verdicts {
    /// `None` for what is gone.
    pub winners: BTreeMap<Id, Option<Claim>>,
    /// Nodes that may run a VM which is not theirs.
    pub ousted: Vec<(Id, assigned::Vm)>,
    /// Moves whose subject goes back to the source's copies.
    pub returned: Vec<Id>,
}

fn parts(migration: &assigned::Move) -> impl Iterator<Item = Held> {
    held(migration.vm.as_slice(), &migration.volumes)
}

fn held<'a>(
    vms: &'a [assigned::Vm],
    volumes: &'a [assigned::Volume],
) -> impl Iterator<Item = Held> + use<'a> {
    let volumes = volumes.iter().map(|volume| Held::Volume(Box::new(volume.clone())));
    vms.iter().map(|vm| Held::Vm(Box::new(vm.clone()))).chain(volumes)
}

/// The revision of the command that gave it out.
fn revision_of(epoch: Epoch) -> u64 {
    epoch.0 / 2
}

impl Held {
    fn id(&self) -> Id {
        match self {
            Self::Vm(vm) => vm.id,
            Self::Volume(volume) => volume.id,
        }
    }

    fn is_shared(&self) -> bool {
        matches!(self, Self::Volume(volume) if volume.share.is_some())
    }

    /// As the destination of a move has it.
    fn landed(mut self, epoch: Epoch) -> Self {
        match &mut self {
            Self::Vm(vm) => vm.ownership = Ownership::from(epoch),
            Self::Volume(volume) if volume.share.is_none() => (volume.copy, volume.made) = (epoch, true),
            Self::Volume(_) => {}
        }
        self
    }

    fn claim(self, node: Id, revision: u64, speaker: Id, doubt: Option<String>) -> (Id, Claim) {
        let (creation, since) = match &self {
            Self::Vm(vm) => (vm.creation, vm.ownership.since),
            Self::Volume(volume) => (volume.creation, volume.copy),
        };
        (self.id(), Claim { node: Some(node), creation, since, revision, held: Some((self, speaker)), doubt })
    }
}

impl<'a> NodeReports<'a> {
    pub fn new(by_node: impl Iterator<Item = NodeReport<'a>>) -> Self {
        let by_node: BTreeMap<_, _> = by_node.map(|report| (report.node, report)).collect();
        let (mut moves, mut own, mut arriving) =
            (BTreeMap::<Id, Ends<'a>>::new(), HashSet::default(), HashSet::default());
        for &NodeReport { node, assignment, holdings, .. } in by_node.values() {
            let ids = assignment
                .vms
                .iter()
                .map(|vm| vm.id)
                .chain(assignment.volumes.iter().map(|volume| volume.id));
            own.extend(ids.map(|id| (node, id)));
            for migration in &assignment.moves {
                let is_source = matches!(
                    migration.duty,
                    Duty::Send { .. } | Duty::Abort | Duty::Yield | Duty::Leave { .. }
                );
                let peer = migration.peer.unwrap_or(node);
                let (from, to) = if is_source { (node, peer) } else { (peer, node) };
                let unknown = Ends {
                    migration,
                    from,
                    to,
                    source: None,
                    destination: None,
                    is_handed_over: false,
                    is_received: false,
                };
                let ends = moves.entry(migration.id).or_insert(unknown);
                if is_source {
                    (ends.migration, ends.source, ends.is_handed_over) =
                        (migration, Some(migration), holdings.handed_over.contains(&migration.id));
                } else {
                    (ends.destination, ends.is_received) =
                        (Some(migration), holdings.received.contains(&migration.id));
                    arriving.extend(parts(migration).filter(|_| migration.duty != Duty::Discard).map(
                        |part| {
                            (
                                node,
                                part.id(),
                                if part.is_shared() { Epoch::default() } else { migration.epoch },
                            )
                        },
                    ));
                }
            }
        }
        let mut moves: Vec<_> = moves.into_values().collect();
        moves.sort_by_key(|ends| Reverse(ends.migration.epoch));
        Self { by_node, moves, own, arriving }
    }

    /// Whether the source of a move is known to have none of what it was sending.
    fn has_let_go(&self, ends: &Ends<'_>, cluster: &Cluster) -> bool {
        let mut moved = parts(ends.migration).filter(|part| !part.is_shared()).map(|part| part.id());
        match self.by_node.get(&ends.from) {
            Some(source) => {
                (ends.migration.is_failover
                    || source.assignment.revision >= revision_of(ends.migration.epoch))
                    && !moved.any(|id| self.own.contains(&(ends.from, id)))
            }
            None => {
                !moved.any(|id| cluster.resource(id).is_some_and(|own| own.node == Some(ends.from)))
                    && !cluster.node(ends.from).is_some_and(|source| source.is_awaited())
            }
        }
    }

    /// What a move says that its destination has.
    fn arrived(&self, ends: &Ends<'_>, cluster: &Cluster) -> Vec<(Id, Claim)> {
        let (epoch, is_sure) = (ends.migration.epoch, ends.is_received || ends.is_committed());
        if ends.from == ends.to
            || ends.is_discarded()
            || !(is_sure || (ends.source.is_none() && self.has_let_go(ends, cluster)))
        {
            return Vec::new();
        }
        // A destination that was heard earlier has its word in the records already.
        let was_heard =
            !self.by_node.contains_key(&ends.to) && !cluster.node(ends.to).is_some_and(Node::is_awaited);
        if was_heard
            && !ends.migration.is_failover
            && !cluster.moves().any(|open| open.id == ends.migration.id && open.stage.is_open())
        {
            return Vec::new();
        }
        let (migration, speaker) =
            ends.destination.map_or((ends.migration, ends.from), |migration| (migration, ends.to));
        let doubt = (!is_sure && migration.volumes.iter().any(|volume| volume.share.is_none())).then(|| {
            "its source has it no more, and the copy that was on its way may not be whole".to_owned()
        });
        parts(migration)
            .map(|part| part.landed(epoch).claim(ends.to, revision_of(epoch), speaker, doubt.clone()))
            .collect()
    }

    /// What a destination says that a source has which has not been heard. That is as of the move's epoch, and the
    /// source will correct the rest.
    fn awaited(&self, cluster: &Cluster) -> HashMap<Id, Claim> {
        let is_unheard =
            |node| !self.by_node.contains_key(node) && cluster.node(*node).is_some_and(Node::is_awaited);
        let open = self.moves.iter().rev().filter(|ends| is_unheard(&ends.from) && !ends.is_discarded());
        let claims = open.flat_map(|Ends { migration, from, to, .. }| {
            parts(migration).map(|part| {
                let mut part = part.landed(Epoch::default());
                // A destination is always told so.
                if let Held::Volume(volume) = &mut part {
                    volume.made = false;
                }
                let (id, claim) = part.claim(*from, revision_of(migration.epoch), *to, None);
                (id, Claim { since: migration.epoch, ..claim })
            })
        });
        claims.collect()
    }

    /// Whether the node has spoken later, and has no trace of it.
    fn is_refuted(&self, id: Id, claim: &Claim) -> bool {
        claim.node.and_then(|node| self.by_node.get(&node)).is_some_and(|report| {
            let (node, revision) = (report.node, report.assignment.revision);
            let is_later =
                (revision > report.known_to || claim.held.is_some()) && revision >= revision_of(claim.since);
            (is_later || report.holdings.is_disowned)
                && !self.own.contains(&(node, id))
                && !self.arriving.contains(&(node, id, claim.since))
        })
    }

    pub fn verdicts(&self, cluster: &Cluster, restore: &Restore) -> Verdicts {
        let known_to = |node: Option<Id>| node.and_then(|node| cluster.node(node)?.known_to);
        let recorded = |own: &Resource| {
            let revision = match known_to(own.node) {
                _ if restore.unconfirmed.contains(&own.id) => 0,
                known_to => known_to.unwrap_or(own.changed.max(restore.revision)),
            };
            let since = if own.is_local() { own.ownership.since } else { Epoch::default() };
            Claim { node: own.node, creation: own.creation, since, revision, held: None, doubt: None }
        };
        let listed = self.by_node.values().flat_map(|&NodeReport { node, assignment, .. }| {
            held(&assignment.vms, &assignment.volumes)
                .map(move |part| part.claim(node, assignment.revision, node, None))
        });
        let mut claims = HashMap::<Id, Vec<Claim>>::default();
        for (id, claim) in listed.chain(self.moves.iter().flat_map(|ends| self.arrived(ends, cluster))) {
            claims.entry(id).or_default().push(claim);
        }
        let on_reporting_nodes = self.by_node.keys().flat_map(|node| cluster.on_node(*node));
        for own in on_reporting_nodes.filter(|own| matches!(own.kind(), Kind::Vm | Kind::Volume)) {
            claims.entry(own.id).or_default();
        }

        let mut awaited = self.awaited(cluster);
        awaited.keys().for_each(|id| _ = claims.entry(*id).or_default());

        let mut verdicts = Verdicts::default();
        for (id, mut claims) in claims.into_iter().collect::<BTreeMap<_, _>>() {
            let record = cluster.resource(id);
            // Last, so that it wins a tie.
            claims.extend(record.map(recorded));
            let creation = claims.iter().max_by_key(|claim| claim.revision).map(|claim| claim.creation);
            claims.sort_by_key(|claim| {
                (Some(claim.creation) == creation, claim.node.is_some(), claim.since, claim.revision)
            });
            let is_behind =
                |best: &Claim, source: &Claim| best.node != source.node && best.since < source.since;
            let is_shared = record.is_some_and(|own| !own.is_local());
            let source = awaited
                .remove(&id)
                .filter(|source| claims.last().is_none_or(|best| !is_shared && is_behind(best, source)));
            claims.extend(source);
            let was_deleted = |claim: &Claim| {
                record.is_none() && !restore.is_settled && Some(claim.revision) <= known_to(claim.node)
            };
            let stands = claims.last().is_some_and(|best| !self.is_refuted(id, best) && !was_deleted(best));
            let winner = claims.pop_if(|_| stands);
            for (held, speaker) in claims
                .into_iter()
                .filter_map(|lost| lost.held.filter(|(_, speaker)| Some(*speaker) == lost.node))
            {
                if let Held::Vm(vm) = held
                    && winner.as_ref().is_none_or(|winner| winner.node != Some(speaker))
                {
                    verdicts.ousted.push((speaker, *vm));
                }
            }
            // A node that was heard earlier has been given it since.
            let holder = record.and_then(|own| own.node).filter(|node| known_to(Some(*node)).is_none());
            let loser = holder.filter(|_| winner.as_ref().is_none_or(|winner| winner.node != holder));
            verdicts.ousted.extend(loser.zip(record.and_then(|own| cluster.assigned_vm(own))));
            verdicts.winners.insert(id, winner);
        }
        self.take_back(cluster, &mut verdicts);
        verdicts
    }

    /// What was given to a node before that was heard, and is not there, must not cost the source its copies.
    fn take_back(&self, cluster: &Cluster, verdicts: &mut Verdicts) {
        for migration in cluster
            .moves()
            .filter(|migration| migration.stage == Stage::Landed && self.by_node.contains_key(&migration.to))
        {
            let parts: Vec<_> =
                held(migration.vm.as_slice(), &migration.volumes).filter(|part| !part.is_shared()).collect();
            let is_lost = |part: &Held| matches!(verdicts.winners.get(&part.id()), Some(None));
            let has_moved_on = |part: &Held| {
                self.moves
                    .iter()
                    .any(|ends| ends.from == migration.to && ends.migration.subject() == part.id())
            };
            if cluster.node(migration.from).is_some()
                && parts.iter().all(is_lost)
                && !parts.iter().any(has_moved_on)
            {
                let doubt =
                    "it was handed over to a node that has no trace of it, so this is the copy from before";
                let claims = parts.into_iter().map(|part| {
                    part.claim(
                        migration.from,
                        revision_of(migration.epoch),
                        migration.from,
                        Some(doubt.to_owned()),
                    )
                });
                verdicts.winners.extend(claims.map(|(id, claim)| (id, Some(claim))));
                verdicts.returned.push(migration.id);
            }
        }
    }
}
