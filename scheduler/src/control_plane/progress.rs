//! The leader's next step in a promotion or a demotion, and the record of each step that it has taken.

use hostler_model::placement::CONTROL_PLANE_TAINT;
use hostler_model::value::{Effect, Id};

use super::{edit, edit_member};
use crate::records::{ControlPlane, Health, Key, Member, MemberStage, Records};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'a> {
    /// Has the first member begin a cluster of etcd.
    Found(&'a Member),
    AddLearner(&'a Member),
    GiveVote(&'a Member),
    Remove(&'a Member),
    /// The leader is leaving, and another has to take it out.
    StepDown,
    MoveToEtcd,
    MoveToSqlite,
}

/// etcd takes one change at a time. `None` while there is nothing to do but wait.
pub fn next_step(plane: &ControlPlane) -> Option<Step<'_>> {
    let at = |stage| plane.members.iter().find(|member| member.stage == stage);
    if plane.member(plane.leader).is_some_and(|leader| leader.is_leaving) {
        return plane.staying().any(Member::can_lead).then_some(Step::StepDown);
    }
    // Those that are down go first, since the others may be needed for the quorum until then.
    if let Some(member) =
        plane.members.iter().filter(|member| member.is_leaving).min_by_key(|member| member.health.is_etcd_up)
    {
        return Some(Step::Remove(member));
    }
    if plane.members.len() == 1 {
        return Some(Step::MoveToSqlite);
    }
    if at(MemberStage::Preparing).or(at(MemberStage::Founding)).is_some() {
        return None;
    }
    if !plane.members.iter().any(Member::votes) {
        return plane.member(plane.leader).map(Step::Found);
    }
    let is_whole =
        !plane.is_in_etcd && plane.members.iter().all(|member| member.votes() && member.health.is_etcd_up);
    at(MemberStage::Learner)
        .map(Step::GiveVote)
        .or(at(MemberStage::Prepared).map(Step::AddLearner))
        .or(is_whole.then_some(Step::MoveToEtcd))
}

/// What the leader has done or found. A member is named by its tenure, which a later promotion does not share.
#[derive(Clone, Debug)]
pub enum Progress {
    /// This node's scheduler has begun to lead from etcd.
    Leads(Id),
    Probed {
        tenure: Id,
        health: Health,
    },
    Reached {
        tenure: Id,
        stage: MemberStage,
    },
    Refused {
        tenure: Id,
        why: String,
    },
    Removed {
        tenure: Id,
    },
    /// These two are written only into the copy that is about to become the store.
    MovedToEtcd,
    MovedToSqlite,
}

pub fn note_progress(records: &mut Records, progress: &Progress) {
    let with = |tenure: &Id| {
        let tenure = *tenure;
        move |member: &Member| member.tenure == tenure
    };
    match progress {
        Progress::Leads(node) => edit(records, |plane| plane.leader = *node),
        Progress::Probed { tenure, health } => {
            let is_in_etcd = records.control_plane().is_some_and(|plane| plane.is_in_etcd);
            edit_member(records, with(tenure), |member| {
                member.health = *health;
                member.stage = match member.stage {
                    MemberStage::Founding if health.is_etcd_up => MemberStage::Voter,
                    MemberStage::Voter if is_in_etcd && member.can_lead() => MemberStage::Serving,
                    stage => stage,
                };
            });
        }
        Progress::Reached { tenure, stage } => edit_member(records, with(tenure), |member| {
            member.stage = member.stage.max(*stage);
            member.refusal = None;
        }),
        Progress::Refused { tenure, why } => {
            edit_member(records, with(tenure), |member| member.refusal = Some(why.clone()))
        }
        Progress::Removed { tenure } => {
            edit(records, |plane| plane.members.retain(|member| member.tenure != *tenure))
        }
        Progress::MovedToEtcd => {
            edit(records, |plane| plane.is_in_etcd = true);
            untaint_first_host(records);
        }
        Progress::MovedToSqlite => records.remove(Key::ControlPlane),
    }
}

/// `init` keeps VMs off the first host where it can, since they could not fail over from there. Now they can.
fn untaint_first_host(records: &mut Records) {
    if let Some(mut first) = records.control_plane().and_then(|plane| records.node(plane.leader)).cloned() {
        first
            .taints
            .retain(|taint| taint.key != CONTROL_PLANE_TAINT || taint.effect != Effect::PreferNoSchedule);
        records.put(first);
    }
}
