//! What would happen if a node died: the placement of a failover, with nothing written.

use hostler_api::wire::{Failover, PlannedVm};
use hostler_model::assigned::Goal;
use hostler_model::value::Id;
use hostler_placement::Departure;

use super::evict::pauses_failover;
use super::failover_after;
use super::route::{Route, RouteOptions, find_routes};
use crate::records::{Node, Records, Resource};

/// Where each running VM of the node would restart, in a cluster that a plan may have changed.
pub fn loss_of(records: &Records, node: &Node, with_verdicts: bool) -> Vec<PlannedVm> {
    let running = records.on_node(node.id).filter(|vm| vm.goal() == Some(Goal::Run));
    let routes = routes_from(records, node, running, RouteOptions { with_verdicts, is_dry_run: true });
    let planned = |route: &Route, vm: &Resource| PlannedVm {
        name: vm.name.clone(),
        project: vm.project().clone(),
        node: route.to.as_ref().ok().and_then(|to| records.node(*to)).map(|to| to.name.clone()),
        feasible: route.verdict.feasible.clone(),
        rejected: route.verdict.rejected.clone(),
        lost: Some(node.name.clone()),
        reason: route.to.as_ref().err().cloned().unwrap_or_default(),
    };
    let vms = routes.iter().flat_map(|route| {
        records
            .all(route.subjects.clone())
            .filter(|vm| vm.goal() == Some(Goal::Run))
            .map(|vm| planned(route, vm))
    });
    let mut vms: Vec<_> = vms.collect();
    vms.sort_by_cached_key(|vm| vm.name.natural_order());
    vms
}

fn routes_from<'a>(
    records: &'a Records,
    node: &Node,
    vms: impl Iterator<Item = &'a Resource>,
    options: RouteOptions,
) -> Vec<Route> {
    let mut routes = Vec::new();
    let mut able = Vec::<Id>::new();
    let silent = records.nodes().filter(|other| other.is_silent() || other.id == node.id).count();
    for vm in vms {
        let to = match (failover_after(records, vm), vm.in_flight) {
            (Err(why), _) => Err(why),
            _ if records.is_vital(node) && !records.is_sole_scheduler(node) => Err(format!(
                "the control plane does not survive the loss of {}, so nothing fails over",
                node.name
            )),
            _ if records.is_vital(node) => Err(format!(
                "the only scheduler runs on {} too, and nothing fails over until a scheduler is back",
                node.name
            )),
            _ if pauses_failover(records, silent) => {
                Err(format!("{silent} nodes would be silent, which pauses failover"))
            }
            // The VM is moving, and its room on the destination is reserved.
            (Ok(_), Some(in_flight)) => Ok(in_flight.to),
            (Ok(_), None) => {
                able.push(vm.id);
                continue;
            }
        };
        routes.push(Route::new(vec![vm.id], to));
    }
    let departure = Departure { from: node.id, to: None, avoids: None, is_failover: true };
    routes.extend(find_routes(records, &able, departure, options));
    routes
}

/// Whether one VM would fail over if all that run on its node needed a new one. `None` while it has no node.
pub fn failover_outlook(records: &Records, vm: &Resource) -> Option<Failover> {
    let node = records.node(vm.node?)?;
    let lost = records.on_node(node.id).filter(|other| other.goal() == Some(Goal::Run) || other.id == vm.id);
    let to = routes_from(records, node, lost, RouteOptions::default())
        .into_iter()
        .find(|route| route.subjects.contains(&vm.id))?
        .to;
    Some(match to.and_then(|to| Ok((to, failover_after(records, vm)?))) {
        Ok((to, seconds)) => Failover {
            possible: true,
            message: format!(
                "it would restart on {} once {} has been unreachable for {seconds} s",
                records.node(to)?.name,
                node.name
            ),
        },
        Err(message) => Failover { possible: false, message },
    })
}
