//! Checks what an update asks of the nodes that its resources are already on. The records hold the update by now.

use std::collections::BTreeMap;

use hostler_model::kinds::Kind;
use hostler_model::node::Capacity;
use hostler_model::value::Id;
use hostler_placement::{Snapshot as _, network_fault, shortage};

use super::Revisit;
use super::demand::link;
use crate::records::{Node, Records, Resource};

/// Both ends of a move work from the spec that it began with. Only a change of `status` can call it off.
pub(super) fn check_movers(records: &Records, revisit: &Revisit) -> Result<(), String> {
    for old in revisit.before.values().filter(|old| old.in_flight.is_some() || old.disk_move().is_some()) {
        let Some(new) = records.resource(old.id) else { continue };
        let is_same_spec = match (old.vm(), new.vm()) {
            (Some(was), Some(is)) => was.equals_but_for_power(is),
            _ => old.spec() == new.spec(),
        };
        if !is_same_spec || new.owner != old.owner {
            check_at_rest(records, new)?;
        }
    }
    Ok(())
}

pub fn check_at_rest(records: &Records, resource: &Resource) -> Result<(), String> {
    match resource.in_flight.and_then(|in_flight| records.node(in_flight.to)) {
        Some(to) => Err(format!("{resource} is on its way to {}; apply again when it is there", to.name)),
        None if resource.disk_move().is_some() => {
            Err(format!("{resource} is being moved; try again when that is done"))
        }
        None if resource.task().is_some() => {
            Err(format!("{resource} is busy with a snapshot; apply again when that is done"))
        }
        None => Ok(()),
    }
}

/// Checks that the nodes have room for what has grown, and can carry the networks that have changed.
pub fn check_growth(records: &Records, revisit: &Revisit) -> Result<(), String> {
    let mut by_node: BTreeMap<Id, (Capacity, Capacity)> = BTreeMap::new();
    for (old, new) in revisit.before.values().filter_map(|old| Some((old, records.resource(old.id)?))) {
        if let Some(node) = old.node {
            let (was, is) = by_node.entry(node).or_default();
            *was = *was + old.needs();
            *is = *is + new.needs();
        }
        if new.spec() != old.spec() && new.kind() == Kind::Network {
            records
                .nodes_on_network(new.id)
                .try_for_each(|node| check_network_on(records, old, new, node))?;
        }
    }
    for (node, (was, is)) in by_node.into_iter().filter_map(|(id, sums)| Some((records.node(id)?, sums))) {
        let growth = is - was;
        let free = node.facts.capacity - (records.used(node) - growth);
        if let Some(shortage) = shortage(growth, free) {
            let (what, [needs, free]) = (shortage.what, shortage.amounts());
            let remedy = shortage.remedy().map(|remedy| format!("; {remedy}")).unwrap_or_default();
            return Err(format!(
                "not enough {what} on node {} (needs {needs} more; {free} is free){remedy}",
                node.name
            ));
        }
    }
    Ok(())
}

fn check_network_on(
    records: &Records,
    old: &Resource,
    network: &Resource,
    node: &Node,
) -> Result<(), String> {
    let refuse = |why: &dyn std::fmt::Display| Err(format!("on node {}, {why}", node.name));
    if let Some(fault) = link(records, network).and_then(|link| network_fault(link, &node.facts)) {
        return refuse(&fault);
    }
    let newly_needed = network.spec().capabilities() - old.spec().capabilities();
    if let Some(capability) = (newly_needed - node.facts.capabilities).iter().next() {
        return refuse(&format_args!("the agent lacks the capability `{capability}`; upgrade it"));
    }
    match records.overlapping_nat_networks(network.id).find(|other| records.nics_on(other.id, node.id) > 0) {
        Some(other) => {
            refuse(&format_args!("NAT {network} would overlap {}", other.title_for(network.project())))
        }
        None => Ok(()),
    }
}
