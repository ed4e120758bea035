//! The view of a node. A caller who is confined to a project is told nothing of what others have there.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hostler_api::wire::{Detail, Phase, Plan, View};
use hostler_model::kinds::Kind;
use hostler_model::node::{Capacity, Condition, Facts};
use hostler_model::value::VlanSet;
use serde_json::Map;

use super::usage::NEARLY_FULL;
use super::{Viewer, moves, rfc3339};
use crate::authorize::Object;
use crate::records::{Node, Resource};

impl Viewer<'_> {
    pub(super) fn node(&self, node: &Node) -> View {
        let is_confined = self.caller.is_confined();
        let drain = self.drain(node).filter(|_| !is_confined);
        let phase = node.phase();
        let of_condition = match &node.condition {
            Condition::Ready => drain.as_ref().map(moves::drain_message),
            Condition::NotReady(why) => Some(why.clone()),
            Condition::Unreachable if self.is_paused() => {
                Some(format!("its agent is not reporting; {}", moves::PAUSED))
            }
            Condition::Unreachable => Some("its agent is not reporting".to_owned()),
        };
        let of_disk = node.facts.is_disk_nearly_full.then(|| format!("its disk {NEARLY_FULL}"));
        let of_hosts = self.second_hosts.message(node).filter(|_| !is_confined);
        let scheduler = self.scheduler_on(node).filter(|_| !is_confined);
        let of_scheduler =
            scheduler.as_ref().map(|own| own.message.clone()).filter(|message| !message.is_empty());
        let own =
            || self.records.on_node(node.id).filter(|resource| self.may_see(Object::Resource(resource)));
        View {
            id: node.id.to_string(),
            name: node.name.clone(),
            project: None,
            r#type: "node".to_owned(),
            labels: node.labels.clone(),
            phase,
            message: Vec::from_iter(
                of_condition.into_iter().chain(of_hosts).chain(of_disk).chain(of_scheduler),
            )
            .join("; "),
            settled: phase == Phase::Ready,
            current: self.reports.report(node.id).is_some(),
            request: None,
            created_at: rfc3339(node.created_at),
            transit: None,
            last_move_failure: None,
            detail: Detail::Node {
                taints: node.taints.iter().cloned().chain(node.automatic_taint()).collect(),
                drain,
                scheduler,
                unschedulable: node.unschedulable,
                second_hosts: if is_confined { 0 } else { self.second_hosts.count(node.id) },
                reserved: match is_confined {
                    true => own().map(Resource::needs).fold(Capacity::default(), std::ops::Add::add),
                    false => self.records.reserved(node.id),
                },
                vms: own().filter(|resource| resource.kind() == Kind::Vm).count(),
                space: self.disk_of(node),
                facts: Box::new(if is_confined {
                    self.facts_for_project(&node.facts)
                } else {
                    Facts::clone(&node.facts)
                }),
            },
            spec: Map::new(),
        }
    }

    /// What a project needs in order to choose a node and reach its VMs there. A new fact is left out until it is named here.
    fn facts_for_project(&self, facts: &Facts) -> Facts {
        let grants = &self.records.project(&self.caller.project).grants;
        let shares = self.records.all(facts.shares.iter().copied()).filter(|share| self.is_listed(share));
        Facts {
            version: facts.version.clone(),
            capabilities: facts.capabilities,
            arch: facts.arch,
            capacity: facts.capacity,
            vm_overhead: facts.vm_overhead,
            address: facts.address,
            virtualization: facts.virtualization,
            machine: facts.machine.clone(),
            cpu: facts.cpu.clone(),
            uefi: facts.uefi,
            secure_boot: facts.secure_boot,
            tpm: facts.tpm,
            devices: facts
                .devices
                .iter()
                .filter(|(class, _)| grants.devices.contains(*class))
                .map(|(class, count)| (class.clone(), *count))
                .collect(),
            allowed_vlans: VlanSet::IDS
                .filter(|id| grants.vlans.contains(*id) && facts.allowed_vlans.contains(*id))
                .collect(),
            images: facts.images.clone(),
            shares: shares.map(|share| share.id).collect(),
            is_disk_nearly_full: facts.is_disk_nearly_full,
            ..Facts::default()
        }
    }

    /// Takes the nodes that the caller may not see out of each verdict.
    pub fn hide_nodes_in(&self, plan: &mut Plan) {
        let visible = self.records.nodes().filter(|node| self.may_see(Object::Node(node)));
        let visible: HashSet<_> = visible.map(|node| &node.name).collect();
        // Many VMs share one verdict, and go on sharing it.
        let mut cut = HashMap::default();
        for vm in &mut plan.vms {
            let (_, seen) = cut.entry(Arc::as_ptr(&vm.rejected)).or_insert_with(|| {
                let seen = vm.rejected.iter().filter(|(node, _)| visible.contains(node));
                (
                    vm.rejected.clone(),
                    Arc::new(BTreeMap::from_iter(seen.map(|(node, why)| (node.clone(), why.clone())))),
                )
            });
            vm.rejected = seen.clone();
        }
    }
}
