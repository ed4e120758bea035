//! NoExecute taints. On a node that is heard, a VM whose time has come migrates. On a silent node, it fails over.

use hostler_api::wire::Outcome;
use hostler_model::assigned::Goal;
use hostler_model::value::Id;

use super::group::same_host_group;
use super::route::{planned_moves, reroute, take_route};
use super::set_stage;
use super::stages::commit_move;
use crate::assignment::own_failover;
use crate::kinds::Halt;
use crate::records::{Cause, Node, Records, Resource, Stage};

/// How long a VM's node may be unreachable before it fails over, or why it never would, wherever there is room.
pub fn failover_after(records: &Records, vm: &Resource) -> Result<u64, String> {
    let own = |member: &Resource| {
        let lockless = |share: &Id| {
            member
                .node
                .and_then(|node| records.node(node))
                .is_some_and(|node| node.facts.lockless_shares.contains(share))
        };
        let share = records.members(member).filter_map(|volume| volume.on_share()).find(lockless);
        match share.and_then(|share| records.resource(share)) {
            Some(share) => Err(format!("{share} has no locks that other hosts see")),
            None => own_failover(records, member).map_err(|obstacle| obstacle.to_string()),
        }
    };
    let mut longest = own(vm)?;
    for group_member in same_host_group(records, vm)
        .into_iter()
        .filter(|group_member| group_member.id != vm.id && group_member.node == vm.node)
    {
        let why = |why| format!("same_host binds it to {group_member}, which cannot: {why}");
        longest = longest.max(own(group_member).map_err(why)?);
    }
    Ok(longest)
}

/// Failover pauses when so many nodes are silent that the network, or the scheduler itself, is the likelier fault.
pub fn is_failover_paused(records: &Records) -> bool {
    pauses_failover(records, records.nodes().filter(|node| node.is_silent()).count())
}

pub fn pauses_failover(records: &Records, silent: usize) -> bool {
    silent >= 3 && silent * 2 > records.node_count()
}

pub fn evict(records: &mut Records, node: Id, vms: &[Id], tainted: &[Id], failovers: usize) -> Outcome {
    let Some(node) = records.node(node).cloned() else { return Outcome::default() };
    if node.is_silent() {
        return fail_over(records, &node, vms, failovers);
    }
    let resting =
        records.all(vms.iter().copied()).filter(|vm| vm.node == Some(node.id) && vm.in_flight.is_none());
    let routes = reroute(records, &resting.map(|vm| vm.id).collect::<Vec<_>>(), &node, false);
    let moves = planned_moves(records, &routes);
    for route in &routes {
        take_route(records, route, Cause::Eviction, None);
        for vm in route.subjects.iter().filter(|vm| route.to.is_err() && tainted.contains(vm)) {
            records
                .edit_relocation(*vm, |relocation| relocation.halt = relocation.halt.or(Some(Halt::Taint)));
        }
    }
    Outcome { moves, ..Outcome::default() }
}

/// The VMs that will fail over if their nodes stay silent.
fn waiting_for_failover(records: &Records) -> impl Iterator<Item = &Resource> {
    let on_silent_nodes =
        records.nodes().filter(|node| node.is_silent()).flat_map(|node| records.on_node(node.id));
    on_silent_nodes.filter(|vm| {
        vm.goal() == Some(Goal::Run) && vm.in_flight.is_none() && failover_after(records, vm).is_ok()
    })
}

fn fail_over(records: &mut Records, node: &Node, due: &[Id], most: usize) -> Outcome {
    if is_failover_paused(records) {
        return Outcome::default();
    }
    // A stopped VM has no hurry, and goes only with its group.
    let is_due =
        |vm: &Resource| due.contains(&vm.id) || vm.goal() != Some(Goal::Run) || vm.node != Some(node.id);
    let can_go = |vm: &&Resource| {
        vm.node == Some(node.id)
            && vm.goal() == Some(Goal::Run)
            && failover_after(records, vm).is_ok()
            && same_host_group(records, vm).into_iter().all(is_due)
    };
    let (moving, resting): (Vec<_>, Vec<_>) =
        records.all(due.iter().copied()).filter(can_go).partition(|vm| vm.in_flight.is_some());
    let unclear = moving
        .iter()
        .filter_map(|vm| records.migration_of(vm))
        .filter(|migration| matches!(migration.stage, Stage::Sending(_) | Stage::Cancelling(_)));
    let unclear: Vec<_> = unclear.cloned().collect();
    let own: Vec<_> = resting.iter().map(|vm| vm.id).collect();
    let lowest = resting.iter().map(|vm| records.priority_of(vm)).min().unwrap_or(i32::MAX);
    let ahead =
        waiting_for_failover(records).filter(|vm| records.priority_of(vm) > lowest && !own.contains(&vm.id));
    // Those are given their room first, though their own time has not come.
    let mut routes =
        reroute(records, &own.iter().copied().chain(ahead.map(|vm| vm.id)).collect::<Vec<_>>(), node, true);
    routes.retain(|route| route.subjects.iter().any(|subject| own.contains(subject)));
    let mut begun = 0;
    routes.retain(|route| {
        let is_allowed = route.to.is_err() || begun < most;
        begun += if route.to.is_ok() { route.subjects.len() } else { 0 };
        is_allowed
    });
    let moves = planned_moves(records, &routes);
    for migration in unclear.iter() {
        set_stage(records, migration, Stage::Revoking(format!("{} is unreachable", node.name)))
    }
    for route in routes.iter() {
        take_route(records, route, Cause::Failover, None);
    }
    Outcome { moves, ..Outcome::default() }
}

/// The destination cannot say that it never ran the VM, so the VM is its own, and can fail over from there.
pub fn concede(records: &mut Records, failover: Id) {
    let migration = records
        .migration(&failover)
        .filter(|migration| migration.cause == Cause::Failover && migration.stage.is_open());
    if let Some(migration) = migration.cloned() {
        commit_move(records, &migration);
    }
}
