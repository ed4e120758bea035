//! What each member's agent is told, and what becomes of what it says.

use hostler_api::membership::Membership;
use hostler_api::wire::{MemberOrder, MemberReport};
use hostler_model::value::Id;

use super::{edit, edit_member};
use crate::config::Config;
use crate::records::{MemberStage, Records};

/// The most characters of a fault that are stored.
const LONGEST_FAULT: usize = 1_500;

/// Only an admin's command makes a node a member, and only a member is given the authority's key.
pub fn member_order(records: &Records, node: Id) -> MemberOrder {
    let Some((plane, member)) = records.control_plane().and_then(|plane| Some((plane, plane.member(node)?)))
    else {
        return MemberOrder::Leave;
    };
    if member.stage <= MemberStage::Prepared {
        return MemberOrder::Prepare { tenure: member.tenure };
    }
    let in_etcd = plane.members.iter().filter(|other| other.stage > MemberStage::Prepared);
    MemberOrder::Run(Box::new(Membership {
        tenure: member.tenure,
        node,
        address: member.address,
        ca_certificate: records.settings().ca_certificate.clone(),
        ca_key: records.settings().ca_key.clone(),
        is_founding: member.stage == MemberStage::Founding,
        serves: plane.is_in_etcd && member.votes(),
        runs_console: plane.runs_console,
        settings: plane.settings.clone(),
        members: in_etcd.map(|other| (other.node, other.address)).collect(),
    }))
}

pub fn take_member_report(records: &mut Records, node: Id, report: &MemberReport) {
    if records
        .control_plane()
        .and_then(|plane| plane.member(node))
        .is_none_or(|member| Some(member.tenure) != report.tenure)
    {
        return;
    }
    edit_member(
        records,
        |member| member.node == node,
        |member| {
            member.fault = report.fault.as_ref().map(|fault| fault.chars().take(LONGEST_FAULT).collect());
            if member.stage == MemberStage::Preparing && member.fault.is_none() {
                member.stage = MemberStage::Prepared;
            }
        },
    );
    edit(records, |plane| {
        if !plane.is_in_etcd && plane.leader == node {
            plane.runs_console = report.runs_console;
        }
        // An edit of settings that have been replaced since would undo that change.
        if let Some(edit) = report.edited_settings.as_ref().filter(|edit| edit.from == plane.settings)
            && let Ok(config) = Config::of_members(&edit.to)
        {
            plane.port = config.listen.port();
            plane.settings = config.text;
        }
    });
}
