//! What the nodes have said that they hold, arranged for looking things up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;
use hostler_api::wire::Holdings;
use hostler_model::assigned::{self, Assignment, DiskDuty, Duty, Epoch, Ownership};
use hostler_model::value::{Creation, Id};

pub struct NodeReport<'a> {
    pub node: Id,
    /// Up to this revision, the records know better than the node.
    pub known_to: u64,
    pub assignment: &'a Assignment,
    pub holdings: &'a Holdings,
}

impl NodeReport<'_> {
    /// The copy that a disk move has switched a volume to, if only the node's ledger says so yet.
    pub fn switched_copy(&self, volume: Id) -> Option<Epoch> {
        let mut moves = self.assignment.disk_moves.iter().filter(|own| own.duty != DiskDuty::Clear);
        let own = moves.find(|own| own.other.id == volume && self.holdings.handed_over.contains(&own.id))?;
        Some(own.other.copy)
    }
}

pub struct NodeReports<'a> {
    pub by_node: BTreeMap<Id, NodeReport<'a>>,
    /// The moves that any of them is an end of, newest first.
    pub moves: Vec<MoveEnds<'a>>,
    /// A node, and a resource that it lists as its own.
    own: HashSet<(Id, Id)>,
    /// A node, a resource that is on its way there, and the epoch since which the node would own it.
    arriving: HashSet<(Id, Id, Epoch)>,
}

/// What is known of one move. At least one of its ends has reported.
pub struct MoveEnds<'a> {
    /// As the source has it, or else as the destination has it.
    pub migration: &'a assigned::Move,
    pub from: Id,
    pub to: Id,
    pub source: Option<&'a assigned::Move>,
    pub destination: Option<&'a assigned::Move>,
    pub is_handed_over: bool,
    pub is_received: bool,
}

impl MoveEnds<'_> {
    /// Whether the scheduler had recorded the subject as the destination's.
    pub fn is_committed(&self) -> bool {
        self.source.is_some_and(|migration| matches!(migration.duty, Duty::Leave { .. }))
    }

    /// Whether the scheduler had told the destination to remove what the move created.
    pub fn is_discarded(&self) -> bool {
        self.destination.is_some_and(|migration| migration.duty == Duty::Discard)
    }
}

/// A VM or a volume, as an assignment has it.
#[derive(Clone)]
pub enum Held {
    Vm(Box<assigned::Vm>),
    Volume(Box<assigned::Volume>),
}

impl Held {
    pub fn all<'a>(
        vms: &'a [assigned::Vm],
        volumes: &'a [assigned::Volume],
    ) -> impl Iterator<Item = Self> + use<'a> {
        let volumes = volumes.iter().map(|volume| Self::Volume(Box::new(volume.clone())));
        vms.iter().map(|vm| Self::Vm(Box::new(vm.clone()))).chain(volumes)
    }

    pub fn in_move(migration: &assigned::Move) -> impl Iterator<Item = Self> {
        Self::all(migration.vm.as_slice(), &migration.volumes)
    }

    pub fn id(&self) -> Id {
        match self {
            Self::Vm(vm) => vm.id,
            Self::Volume(volume) => volume.id,
        }
    }

    pub fn creation(&self) -> Creation {
        match self {
            Self::Vm(vm) => vm.creation,
            Self::Volume(volume) => volume.creation,
        }
    }

    /// The epoch since which its node has owned it.
    pub fn since(&self) -> Epoch {
        match self {
            Self::Vm(vm) => vm.ownership.since,
            Self::Volume(volume) => volume.copy,
        }
    }

    /// Whether it belongs to one node, unlike a volume on a share.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Vm(_) => true,
            Self::Volume(volume) => volume.location.is_local(),
        }
    }

    /// The same resource, as the destination of a move with this epoch has it.
    pub fn landed(mut self, epoch: Epoch) -> Self {
        match &mut self {
            Self::Vm(vm) => vm.ownership = Ownership::from(epoch),
            Self::Volume(volume) if volume.location.is_local() => {
                volume.copy = epoch;
                volume.made = true;
            }
            Self::Volume(_) => {}
        }
        self
    }
}

impl<'a> NodeReports<'a> {
    pub fn new(reports: impl Iterator<Item = NodeReport<'a>>) -> Self {
        let by_node: BTreeMap<_, _> = reports.map(|report| (report.node, report)).collect();
        let mut own = HashSet::default();
        let mut arriving = HashSet::default();
        for &NodeReport { node, assignment, .. } in by_node.values() {
            own.extend(assignment.vms.iter().map(|vm| (node, vm.id)));
            own.extend(assignment.volumes.iter().map(|volume| (node, volume.id)));
            let incoming = assignment.moves.iter().filter(|migration| migration.duty.is_incoming());
            for migration in incoming {
                let landed = Held::in_move(migration).map(|part| part.landed(migration.epoch));
                arriving.extend(landed.map(|part| (node, part.id(), part.since())));
            }
        }
        Self { moves: pair_ends(&by_node), by_node, own, arriving }
    }

    pub fn lists_as_own(&self, node: Id, resource: Id) -> bool {
        self.own.contains(&(node, resource))
    }

    /// Whether the source of a move has reported, and has none of what it was sending. It need not know of a failover.
    pub fn has_let_go(
        &self,
        source: Id,
        moved: impl Iterator<Item = Held>,
        epoch: Epoch,
        is_failover: bool,
    ) -> bool {
        self.by_node
            .get(&source)
            .is_some_and(|report| is_failover || report.assignment.revision >= epoch.revision())
            && !moved.filter(Held::is_local).any(|part| self.lists_as_own(source, part.id()))
    }

    pub fn expects(&self, node: Id, resource: Id, since: Epoch) -> bool {
        self.arriving.contains(&(node, resource, since))
    }
}

/// Puts together what the two ends of each move have said.
fn pair_ends<'a>(by_node: &BTreeMap<Id, NodeReport<'a>>) -> Vec<MoveEnds<'a>> {
    let mut moves = BTreeMap::new();
    for &NodeReport { node, assignment, holdings, .. } in by_node.values() {
        for migration in &assignment.moves {
            let peer = migration.peer.unwrap_or(node);
            let (from, to) = if migration.duty.is_for_source() { (node, peer) } else { (peer, node) };
            let ends = moves.entry(migration.id).or_insert(MoveEnds {
                migration,
                from,
                to,
                source: None,
                destination: None,
                is_handed_over: false,
                is_received: false,
            });
            if migration.duty.is_for_source() {
                ends.migration = migration;
                ends.source = Some(migration);
                ends.is_handed_over = holdings.handed_over.contains(&migration.id);
            } else {
                ends.destination = Some(migration);
                ends.is_received = holdings.received.contains(&migration.id);
            }
        }
    }
    let mut moves: Vec<_> = moves.into_values().collect();
    moves.sort_by_key(|ends| Reverse(ends.migration.epoch));
    moves
}
