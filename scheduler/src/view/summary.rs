//! A resource's phase: what its record asks, against what its node has said.

use hostler_api::wire::{GuestStatus, Phase, State, Status};
use hostler_model::assigned::{Goal, Pause};
use hostler_model::kinds::{NicStatus, Power};
use hostler_model::node::Condition;
use hostler_model::value::Family;

use super::Viewer;
use super::usage::NEARLY_FULL;
use crate::assignment::uses_share;
use crate::authorize::Object;
use crate::kinds::Body;
use crate::records::{Node, Resource};

pub(super) struct Summary {
    pub phase: Phase,
    pub message: String,
    pub settled: bool,
    pub current: bool,
}

impl Summary {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into(), settled: false, current: true }
    }

    pub fn settled(phase: Phase) -> Self {
        Self { settled: true, ..Self::new(phase, "") }
    }
}

/// What one node has said of a resource.
pub(super) enum NodeStatus<'a> {
    /// The node cannot be heard, and why.
    Unheard(String),
    /// It has not had the resource yet.
    NotYet,
    Reported {
        status: &'a Status,
        current: bool,
    },
}

impl Viewer<'_> {
    /// A VM that failed for its volume's sake is not failed any more once the volume has been corrected.
    fn last_change(&self, resource: &Resource) -> u64 {
        let targets = resource.spec().targets().filter_map(|id| self.records.resource(id));
        targets.map(|target| self.last_change(target)).fold(resource.changed, u64::max)
    }

    pub(super) fn node_status<'a>(&'a self, node: &Node, resource: &Resource) -> NodeStatus<'a> {
        let Some(report) = self.reports.report(node.id) else {
            return NodeStatus::Unheard(match node.condition {
                Condition::Unreachable => format!("node {} is unreachable", node.name),
                _ if node.is_awaited() => format!(
                    "it is shown as in the backup, until the restore has settled with node {}",
                    node.name
                ),
                _ => format!("node {} has not reported since the scheduler started", node.name),
            });
        };
        match report.statuses.get(&resource.id) {
            Some(status) if status.creation.is_none_or(|creation| creation == resource.creation) => {
                NodeStatus::Reported { status, current: report.revision >= self.last_change(resource) }
            }
            _ => NodeStatus::NotYet,
        }
    }

    pub(super) fn summary(&self, resource: &Resource) -> Summary {
        let summary = match &resource.body {
            Body::Vm(vm, own) => self.placed(resource, Phase::Starting, |state| match state {
                State::Running => {
                    (Phase::Running, resource.goal() == Some(Goal::Run) && own.pause != Some(Pause::Keep))
                }
                State::Stopping => (Phase::Running, false),
                State::Stopped => (Phase::Stopped, vm.status == Power::Poweroff),
                State::Paused => (Phase::Paused, own.pause == Some(Pause::Keep)),
                _ => (Phase::Starting, false),
            }),
            Body::Volume(..) => self.volume(resource),
            Body::Nic(nic, _) => match self.records.users_of(resource.id).next() {
                Some(_) if nic.status == NicStatus::Attached => {
                    self.placed(resource, Phase::Pending, |state| match state {
                        State::Ready => (Phase::Attached, true),
                        _ => (Phase::Pending, false),
                    })
                }
                _ => Summary::settled(Phase::Detached),
            },
            Body::Network(_) => self.network(resource),
            Body::Share(..) => self.share(resource),
            Body::Firewall(_) => self.firewall_summary(resource),
            Body::Repository(_, state) => self.repository_summary(resource, state),
            Body::BackupPolicy(..) | Body::Project(_) => Summary::settled(Phase::Ready),
        };
        if resource.deleting {
            Summary { phase: Phase::Deleting, settled: false, ..summary }
        } else {
            self.with_moves(resource, self.with_tasks(resource, summary))
        }
    }

    pub(super) fn status_of(&self, resource: &Resource) -> Option<&Status> {
        self.reports.report(resource.node?)?.statuses.get(&resource.id)
    }

    pub(super) fn guest_of(&self, resource: &Resource) -> Option<&GuestStatus> {
        self.status_of(resource)?.guest.as_deref()
    }

    /// The fields in which a VM's domain is behind its spec, and will be until it is restarted.
    pub(super) fn pending(&self, vm: &Resource) -> Vec<String> {
        let Some((lag, state)) = self.status_of(vm).and_then(|status| status.lag).zip(vm.vm_state()) else {
            return Vec::new();
        };
        let changed = state
            .changes
            .iter()
            .filter(|(_, generation)| **generation > lag.generation)
            .map(|(field, _)| field.as_str());
        let behind =
            [(lag.disks, "volumes"), (lag.cdroms, "cdroms"), (lag.vcpus, "vcpus"), (lag.memory, "memory")];
        let stuck =
            behind.into_iter().filter(|(is_behind, _)| *is_behind && !lag.is_changing).map(|(_, key)| key);
        changed
            .chain(stuck)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    /// For a resource on one node. `reached` gives a state's phase, and whether that is the goal.
    fn placed(&self, resource: &Resource, first: Phase, reached: impl Fn(State) -> (Phase, bool)) -> Summary {
        let Some(node) = resource.node.and_then(|id| self.records.node(id)) else {
            let owner = self
                .records
                .users_of(resource.id)
                .next()
                .filter(|_| resource.nic().is_some())
                .unwrap_or(resource);
            let why = self.records.request(&owner.owner).and_then(|request| request.waiting.clone());
            return Summary::new(Phase::Pending, why.unwrap_or_default());
        };
        match self.node_status(node, resource) {
            NodeStatus::Unheard(why) => Summary { current: false, ..Summary::new(Phase::Unknown, why) },
            NodeStatus::NotYet => Summary { current: false, ..Summary::new(first, "") },
            // The cause may be just what the latest change has mended.
            NodeStatus::Reported { status: Status { state: State::Failed, .. }, current: false } => {
                Summary { current: false, ..Summary::new(first, "") }
            }
            NodeStatus::Reported { status, current } => {
                let (phase, is_goal) = match status.state {
                    State::Failed => (Phase::Failed, false),
                    State::Unknown => (Phase::Unknown, false),
                    state => reached(state),
                };
                Summary {
                    phase,
                    message: status.message.clone(),
                    settled: is_goal && current && !status.lag.is_some_and(|lag| lag.is_changing),
                    current,
                }
            }
        }
    }

    fn volume(&self, resource: &Resource) -> Summary {
        let summary = self.placed(resource, Phase::Creating, |state| match state {
            State::Ready => (Phase::Ready, true),
            _ if resource.is_made() => (Phase::Ready, false),
            _ => (Phase::Creating, false),
        });
        // A volume that lies unused on a share does not depend on the node that happened to make it.
        let is_at_rest = resource.is_made() && !resource.is_local() && !resource.deleting;
        if summary.phase == Phase::Unknown
            && is_at_rest
            && self.records.users_of(resource.id).next().is_none()
        {
            return Summary { phase: Phase::Ready, settled: true, ..summary };
        }
        summary
    }

    /// A network exists only on the nodes that have a VM on it, and is as good as the worst of those.
    fn network(&self, resource: &Resource) -> Summary {
        let is_plain = resource.network().is_some_and(|own| self.records.is_overlay(own))
            && !self.records.settings().encrypt_overlays;
        let first_of = |family: Family| {
            self.records
                .nodes_on_network(resource.id)
                .find(|node| node.facts.address.is_some_and(|own| family.has(own)))
        };
        if is_plain && Family::ALL.into_iter().all(|family| first_of(family).is_some()) {
            let why = "some of its nodes have an IPv4 address and some an IPv6 one, and VXLAN cannot join those; set `address` in their agent.toml";
            return Summary::new(Phase::Failed, why);
        }
        let mut summary = Summary::settled(Phase::Ready);
        for node in self.records.nodes_on_network(resource.id).filter(|node| self.may_see(Object::Node(node)))
        {
            let needed =
                resource.network().map(|spec| self.records.carrier_capabilities(spec)).unwrap_or_default();
            if let Some(lacking) = (needed - node.facts.capabilities).iter().next() {
                return Summary::new(
                    Phase::Failed,
                    format!(
                        "its guests on {} are cut off from the other nodes: {}",
                        node.name,
                        lacking.lack()
                    ),
                );
            }
            match self.node_status(node, resource) {
                NodeStatus::Reported { status, current: true } if status.state != State::Ready => {
                    let phase = if status.state == State::Failed { Phase::Failed } else { Phase::Pending };
                    let message = if status.message.is_empty() {
                        String::new()
                    } else {
                        format!("on {}: {}", node.name, status.message)
                    };
                    summary = Summary::new(phase, message);
                    if phase == Phase::Failed {
                        break;
                    }
                }
                NodeStatus::Reported { current: false, .. } | NodeStatus::NotYet => {
                    summary = Summary { current: false, ..Summary::new(Phase::Pending, "") }
                }
                NodeStatus::Reported { .. } | NodeStatus::Unheard(_) => {}
            }
        }
        summary
    }

    /// A share is ready once a node can use it and every other node that can be heard has tried.
    fn share(&self, resource: &Resource) -> Summary {
        let mut ready = 0;
        let mut trying = 0;
        let mut faults = Vec::new();
        let visible = self.records.nodes().filter(|node| self.may_see(Object::Node(node)));
        for node in visible.filter(|node| uses_share(self.records, node, resource)) {
            match self.node_status(node, resource) {
                NodeStatus::Unheard(_) => {}
                NodeStatus::NotYet | NodeStatus::Reported { current: false, .. } => trying += 1,
                NodeStatus::Reported { status, .. } => match status.state {
                    State::Ready => ready += 1,
                    State::Blank if !resource.is_made() => trying += 1,
                    State::Working | State::Gone if status.message.is_empty() => trying += 1,
                    _ => faults.push(format!("on {}: {}", node.name, status.message)),
                },
            }
        }
        faults.sort();
        faults.splice(
            ..0,
            self.is_nearly_full(resource).then(|| format!("it {NEARLY_FULL}")).filter(|_| ready > 0),
        );
        let message = match faults.as_slice() {
            [] if ready + trying == 0 => "no node that matches its nodeSelector is reporting".to_owned(),
            [] => String::new(),
            [only] => only.clone(),
            [first, rest @ ..] => format!("{first} (and on {} more)", rest.len()),
        };
        let founder_failed = resource.node.and_then(|id| self.records.node(id)).is_some_and(|node| {
            !resource.is_made()
                && matches!(self.node_status(node, resource), NodeStatus::Reported { status, current: true } if status.state == State::Failed)
        });
        match ready {
            0 if founder_failed || (trying == 0 && !faults.is_empty()) => {
                Summary::new(Phase::Failed, message)
            }
            0 => Summary::new(Phase::Pending, message),
            _ => Summary { settled: trying == 0, ..Summary::new(Phase::Ready, message) },
        }
    }
}
