//! The firewalls that a node enforces, and the VMs whose rules a change bears on.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use hostler_model::assigned::Assignment;
use hostler_model::filtering::{self, Filtering};
use hostler_model::kinds::{Kind, Type};
use hostler_model::placement::Selector;
use hostler_model::value::{Id, Labels, ProjectName};

use crate::records::{Key, Record, Records, Resource, group_id};

pub fn filtering(records: &Records, assignment: &Assignment) -> Filtering {
    let moving = assignment
        .moves
        .iter()
        .filter(|migration| migration.duty.is_incoming())
        .flat_map(|migration| &migration.vm);
    let vms: Vec<_> =
        assignment.vms.iter().chain(moving).filter_map(|vm| Some((vm, records.resource(vm.id)?))).collect();
    let mut filtering = Filtering::default();
    for resource in records.of_kind(Kind::Firewall) {
        let guarded: Vec<_> =
            vms.iter().filter(|(_, record)| resource.guards(record)).map(|(vm, _)| vm).collect();
        let Some(firewall) = resource.firewall().filter(|_| !guarded.is_empty()) else { continue };
        let networks: BTreeSet<_> = guarded.iter().flat_map(|vm| &vm.nics).map(|nic| nic.network).collect();
        let rules = firewall.rules.with_groups(|selector| {
            let id = group_id(resource.project(), selector);
            let group: &mut BTreeMap<_, _> = filtering.groups.entry(id).or_default();
            for network in &networks {
                group
                    .entry(*network)
                    .or_insert_with(|| records.members_of(resource.project(), selector, *network));
            }
            id
        });
        let vms = guarded.iter().map(|vm| vm.id).collect();
        filtering.firewalls.push(filtering::Firewall { id: resource.id, vms, rules: rules.into() });
    }
    filtering
}

/// What firewalls see of a VM.
#[derive(PartialEq)]
struct Standing<'a> {
    project: &'a ProjectName,
    labels: &'a Labels,
    /// Each comes with its network, and with that network's type.
    addresses: Vec<(Id, Option<Type>, IpAddr)>,
}

fn standing<'a>(vm: Id, find: impl Fn(Id) -> Option<&'a Resource>) -> Option<Standing<'a>> {
    let vm = find(vm)?;
    let mut addresses = Vec::new();
    for nic in vm.vm()?.nics.iter().filter_map(|nic| find(*nic)) {
        let network = nic.nic()?.network;
        let r#type = find(network).map(|own| own.spec().r#type());
        addresses.extend(nic.protected_addresses().iter().map(|address| (network, r#type, *address)));
    }
    Some(Standing { project: vm.project(), labels: &vm.labels, addresses })
}

/// What the writes since a mark have done to the VMs that firewalls see.
#[derive(Default)]
struct Changes<'a> {
    /// The project and the labels of each VM whose addresses have changed. A VM that has come or gone is among them.
    readdressed: HashSet<(&'a ProjectName, &'a Labels)>,
    /// For each other VM whose labels have changed, its project and its labels before and after.
    relabelled: HashSet<(&'a ProjectName, &'a Labels, &'a Labels)>,
}

impl Changes<'_> {
    fn alter_group(&self, project: &ProjectName, selector: &Selector) -> bool {
        self.readdressed.iter().any(|(own, labels)| *own == project && selector.matches(labels))
            || self
                .relabelled
                .iter()
                .any(|(own, old, new)| *own == project && selector.matches(old) != selector.matches(new))
    }
}

/// The VMs whose rules differ since `mark`: they have other firewalls, or a selector in those stands for other addresses.
pub fn vms_with_other_rules(records: &Records, mark: usize) -> BTreeSet<Id> {
    let was_firewall = |(_, old): (&Key, Option<&Record>)| {
        old.and_then(Record::resource).is_some_and(|old| old.firewall().is_some())
    };
    if records.of_kind(Kind::Firewall).next().is_none() && !records.writes_since(mark).any(was_firewall) {
        return BTreeSet::new();
    }
    let id_of = |key: &Key| if let Key::Resource(id) = key { Some(*id) } else { None };
    let before: HashMap<_, _> = records
        .before(mark)
        .into_iter()
        .filter_map(|(key, old)| Some((id_of(key)?, old.and_then(Record::resource))))
        .collect();
    let earlier = |id: Id| before.get(&id).copied().unwrap_or_else(|| records.resource(id));

    let mut affected = BTreeSet::new();
    let mut edited_vms = BTreeSet::new();
    for (&id, &old) in &before {
        let new = records.resource(id);
        let vms_of = |nic: Id| records.users_of(nic).map(|vm| vm.id);
        match old.or(new).map(Resource::kind) {
            Some(Kind::Firewall) if old.map(Resource::spec) != new.map(Resource::spec) => {
                affected.extend(
                    old.into_iter().chain(new).flat_map(|own| records.guarded_by(own)).map(|vm| vm.id),
                );
            }
            Some(Kind::Vm) => edited_vms.extend([id]),
            Some(Kind::Nic) => edited_vms.extend(vms_of(id)),
            Some(Kind::Network) if old.map(Resource::spec) != new.map(Resource::spec) => {
                edited_vms.extend(records.users_of(id).flat_map(|nic| vms_of(nic.id)));
            }
            _ => {}
        }
    }

    let mut changes = Changes::default();
    for id in edited_vms {
        let (old, new) = (standing(id, earlier), standing(id, |id| records.resource(id)));
        if old == new {
            continue;
        }
        let firewalls = |vm: Option<&Resource>| {
            Vec::from_iter(vm.into_iter().flat_map(|vm| records.firewalls_of(vm)).map(|own| own.id))
        };
        if new.is_some() && firewalls(earlier(id)) != firewalls(records.resource(id)) {
            affected.insert(id);
        }
        match (old, new) {
            (Some(old), Some(new)) if old.addresses == new.addresses => {
                changes.relabelled.extend((!new.addresses.is_empty()).then_some((
                    new.project,
                    old.labels,
                    new.labels,
                )));
            }
            (old, new) => {
                let addressed = old.into_iter().chain(new).filter(|own| !own.addresses.is_empty());
                changes.readdressed.extend(addressed.map(|own| (own.project, own.labels)));
            }
        }
    }

    let has_changes = !(changes.readdressed.is_empty() && changes.relabelled.is_empty());
    for resource in records.of_kind(Kind::Firewall).take_while(|_| has_changes) {
        let mut selectors = resource.firewall().into_iter().flat_map(|own| own.rules.groups());
        if selectors.any(|selector| changes.alter_group(resource.project(), selector)) {
            affected.extend(records.guarded_by(resource).map(|vm| vm.id));
        }
    }
    affected
}
