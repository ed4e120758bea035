//! What commands check and say about firewalls.

use std::collections::BTreeSet;

use foldhash::HashSet;
use hostler_model::capability::Capability;
use hostler_model::kinds::Kind;
use hostler_model::limits;
use hostler_model::placement::Selector;
use hostler_model::value::{Name, ProjectName};

use crate::assignment::vms_with_other_rules;
use crate::records::{Records, Resource};

/// Refuses to start a VM on a node that would not enforce its firewalls.
pub fn check_enforceable(records: &Records, vm: &Resource) -> Result<(), String> {
    let unable = vm
        .node
        .and_then(|node| records.node(node))
        .filter(|node| !node.facts.capabilities.contains(Capability::Firewalls));
    match unable.and_then(|node| Some((node, records.firewalls_of(vm).next()?))) {
        Some((node, firewall)) => Err(format!(
            "{firewall} guards {vm}, and node {} cannot enforce it: {}",
            node.name,
            Capability::Firewalls.lack()
        )),
        None => Ok(()),
    }
}

/// Refuses firewalls that would hold up the other projects on their nodes.
pub fn check_size(records: &Records, project: &ProjectName) -> Result<(), String> {
    let own = records.of_kind(Kind::Firewall).filter(|firewall| firewall.project() == project);
    let size: usize = own.filter_map(Resource::firewall).map(|firewall| firewall.rules.size()).sum();
    let limit = limits::PROJECT_FIREWALL_SIZE;
    if size > limit && !project.is_default() {
        return Err(format!(
            "the firewalls of project \"{project}\" would have {size} pairs of a peer and a protocol, past the limit of {limit}; use fewer"
        ));
    }
    Ok(())
}

/// Warns of each selector of a firewall that matches nothing, since that is probably misspelt.
pub fn idle_selectors(records: &Records, resource: &Resource) -> Vec<String> {
    let Some(firewall) = resource.firewall() else { return Vec::new() };
    let vms = |selector| records.vms_matching(resource.project(), selector);
    let spelt = |selector: &Selector| format!("`{{{selector}}}`");
    let mut warnings = Vec::new();
    if vms(&firewall.selector).next().is_none() {
        warnings.push(format!(
            "warning: {resource} guards nothing yet, since no VM matches {}",
            spelt(&firewall.selector)
        ));
    }
    let mut seen = HashSet::default();
    for selector in firewall.rules.groups().filter(|selector| seen.insert(*selector)) {
        let why = if vms(selector).next().is_none() {
            "matches no VM yet"
        } else if vms(selector)
            .flat_map(|vm| records.nics_of(vm))
            .all(|nic| nic.protected_addresses().is_empty())
        {
            "matches only VMs that have no address under anti-spoofing"
        } else {
            continue;
        };
        warnings.push(format!("warning: the selector {} in {resource} {why}", spelt(selector)));
        if warnings.len() >= limits::PROBLEMS {
            break;
        }
    }
    warnings
}

/// The names of the VMs whose rules differ since `mark`, in the order of a list.
pub fn firewalled(records: &Records, mark: usize) -> Vec<Name> {
    let names: BTreeSet<_> = records
        .all(vms_with_other_rules(records, mark))
        .map(|vm| (vm.name.natural_order(), &vm.name))
        .collect();
    names.into_iter().map(|(_, name)| name.clone()).collect()
}
