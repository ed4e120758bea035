//! The views of the schedulers that run on nodes.

use hostler_api::wire::{ControlPlaneView, SchedulerState, SchedulerView};

use super::Viewer;
use crate::records::{ControlPlane, Health, Member, MemberStage, Node};

impl Viewer<'_> {
    pub fn control_plane(&self, servers: Vec<String>) -> ControlPlaneView {
        let mut schedulers: Vec<_> = match self.records.control_plane() {
            Some(plane) => plane.members.iter().map(|member| of_member(plane, member)).collect(),
            None => self.records.nodes().filter_map(|node| self.scheduler_on(node)).collect(),
        };
        schedulers.sort_by_cached_key(|scheduler| scheduler.node.natural_order());
        ControlPlaneView {
            settled: self.records.control_plane().is_none_or(ControlPlane::is_settled),
            schedulers,
            servers,
        }
    }

    pub(super) fn scheduler_on(&self, node: &Node) -> Option<SchedulerView> {
        match self.records.control_plane() {
            Some(plane) => plane.member(node.id).map(|member| of_member(plane, member)),
            None => self.records.is_sole_scheduler(node).then(|| SchedulerView {
                node: node.name.clone(),
                state: SchedulerState::Only,
                is_vital: true,
                message: String::new(),
            }),
        }
    }
}

fn of_member(plane: &ControlPlane, member: &Member) -> SchedulerView {
    let (state, doing) = match (member.stage, member.health) {
        _ if member.is_leaving => (SchedulerState::Leaving, "it is being taken out of etcd"),
        _ if plane.members.len() == 1 => (SchedulerState::Leaving, "its store is moving back to SQLite"),
        (MemberStage::Preparing, _) => (SchedulerState::Joining, "its agent is checking the host"),
        (MemberStage::Prepared, _) => (SchedulerState::Joining, "it is waiting for its turn to join etcd"),
        (MemberStage::Founding | MemberStage::Learner, Health { is_etcd_up: false, .. }) => (
            SchedulerState::Joining,
            "its etcd is starting; the members must reach each other on TCP ports 7448 and 7449",
        ),
        (MemberStage::Founding | MemberStage::Learner, _) => {
            (SchedulerState::Joining, "its etcd is catching up")
        }
        (MemberStage::Voter, _) if !plane.is_in_etcd => {
            (SchedulerState::Joining, "it is waiting for the store to move to etcd")
        }
        (MemberStage::Voter, _) => (SchedulerState::Joining, "its scheduler is starting"),
        _ if plane.leader == member.node => (SchedulerState::Leader, ""),
        (_, Health { is_etcd_up: true, is_scheduler_up: true }) => (SchedulerState::Standby, ""),
        (_, Health { is_etcd_up: true, .. }) => (SchedulerState::Down, "its scheduler does not answer"),
        (_, Health { is_scheduler_up: true, .. }) => (SchedulerState::Down, "its etcd does not answer"),
        _ => (SchedulerState::Down, "neither its scheduler nor its etcd answers"),
    };
    // etcd refuses a learner its vote until it has caught up, which the stage says better.
    let refusal =
        member.refusal.as_ref().filter(|_| member.stage != MemberStage::Learner || member.is_leaving);
    let message = match (&member.fault, refusal) {
        (Some(fault), _) => fault.clone(),
        (None, Some(refusal)) => format!("{doing} ({refusal})"),
        (None, None) => doing.to_owned(),
    };
    SchedulerView { node: member.name.clone(), state, is_vital: !plane.survives(member.node), message }
}
