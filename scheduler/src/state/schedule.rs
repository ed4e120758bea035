//! Turns a request's records into [`Work`] for placement, and writes the answer back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use hostler_model::node::Capacity;
use hostler_model::resource::{Firmware, Kind, Segment};
use hostler_model::value::{Id, Name};

use super::{Cluster, Node, Request, Resource};
use crate::placement::{self, Candidate, Pin, Rules, Vlan, Work};

/// What an update changed, so that what is already placed can be checked where it is.
#[derive(Default)]
pub(super) struct Revisit {
    pub before: HashMap<Id, Arc<Resource>>,
    pub rules_changed: bool,
    /// The request held something on a node before this update, which may be deleting it.
    pub was_placed: bool,
}

impl Cluster {
    pub(super) fn is_placed(&self, id: &Name) -> bool {
        self.owned_by(id).any(|owned| owned.is_local() && owned.node.is_some() && !owned.deleting)
    }

    /// Places a request. One that holds nothing on any node may wait instead; any other must fit now.
    pub(super) fn place_or_wait(&mut self, id: &Name, revisit: &Revisit) -> Result<(), String> {
        let is_update = revisit.was_placed || self.is_placed(id);
        self.check_growth(revisit)?;
        match self.place(id, revisit) {
            Err(why) if is_update => return Err(why),
            result => self.set_waiting(id, result.err()),
        }
        Ok(())
    }

    /// Oldest first. One request's volumes can let an older one follow, hence the rounds.
    pub(super) fn retry_waiting(&mut self) {
        loop {
            let waiting: Vec<_> = self.queue.iter().map(|(_, id)| id.clone()).collect();
            for id in &waiting {
                let why = self.place(id, &Revisit::default()).err();
                self.set_waiting(id, why);
            }
            if self.queue.len() == waiting.len() {
                return;
            }
        }
    }

    fn set_waiting(&mut self, id: &Name, waiting: Option<String>) {
        if let Some(request) = self.request(id) {
            self.put(Request { waiting, ..request.clone() });
        }
    }

    /// What a node has left for new work.
    fn free(&self, node: &Node) -> Capacity {
        node.facts.capacity - node.facts.unreserved_use - self.reserved(node.id)
    }

    /// Checks what the edits of placed resources ask of their nodes. The records already hold those edits.
    fn check_growth(&self, revisit: &Revisit) -> Result<(), String> {
        let mut by_node: BTreeMap<Id, (Capacity, Capacity)> = BTreeMap::new();
        for (old, new) in revisit.before.values().filter_map(|old| Some((old, self.resource(old.id)?))) {
            if let Some(node) = old.node {
                let (was, is) = by_node.entry(node).or_default();
                (*was, *is) = (*was + old.needs(), *is + new.needs());
            }
            if new.spec != old.spec {
                self.nodes_on_network(new.id).try_for_each(|node| self.check_network_on(new, node))?;
            }
        }
        for (node, (was, is)) in by_node.into_iter().filter_map(|(id, sums)| Some((self.node(id)?, sums))) {
            let growth = is - was;
            let free = node.facts.capacity - node.facts.unreserved_use - (self.reserved(node.id) - growth);
            if let Some(shortage) = placement::shortage(growth, free) {
                return Err(shortage.growth_on(&node.name));
            }
        }
        Ok(())
    }

    fn check_network_on(&self, network: &Resource, node: &Node) -> Result<(), String> {
        let refuse = |why: &dyn std::fmt::Display| Err(format!("on node {}, {why}", node.name));
        if let Some(fault) = self.vlan(network).and_then(|vlan| placement::vlan_fault(vlan, node)) {
            return refuse(&fault);
        }
        match placement::nat_clash(&[network], &self.nat_networks(node.id)) {
            Some(clash) if is_nat(network) => refuse(&clash),
            _ => Ok(()),
        }
    }

    fn vlan(&self, resource: &Resource) -> Option<Vlan> {
        let network = resource.network()?;
        let Segment::Vlan(id) = network.segment else { return None };
        Some(Vlan { id, is_tagged: !self.is_overlay(network) })
    }

    fn nat_networks(&self, node: Id) -> Vec<&Resource> {
        self.all(self.index.networks_on_node.get(&node)).filter(|network| is_nat(network)).collect()
    }

    /// Writes nothing unless the whole request fits.
    fn place(&mut self, id: &Name, revisit: &Revisit) -> Result<(), String> {
        let Some(request) = self.request(id) else { return Ok(()) };
        let works = self.works(request, revisit)?;
        let mut chosen = Vec::new();
        if !works.is_empty() {
            let with_nat = works.iter().any(|work| !work.nat_networks.is_empty());
            let candidates = self.nodes().map(|node| {
                let nat_networks = if with_nat { self.nat_networks(node.id) } else { Vec::new() };
                Candidate { node, free: self.free(node), nat_networks }
            });
            let nodes =
                placement::place(&works, candidates.collect()).map_err(|unplaced| unplaced.to_string())?;
            for (work, node) in works.iter().zip(nodes) {
                chosen.extend(
                    work.members.iter().map(|member| (member.id, node.id, node.facts.machine.clone())),
                );
            }
        }
        for (member, node, machine) in chosen {
            self.edit(member, |resource| {
                resource.node = Some(node);
                if let Some(hardware) = &mut resource.hardware {
                    hardware.machine = hardware.machine.take().or(machine);
                }
            });
        }
        Ok(())
    }

    fn works<'a>(&'a self, request: &'a Request, revisit: &Revisit) -> Result<Vec<Work<'a>>, String> {
        let mut owned: Vec<_> = self.owned_by(&request.id).filter(|resource| !resource.deleting).collect();
        owned.sort_by_cached_key(|resource| resource.name.natural_order());
        let mut works = Vec::new();
        for resource in &owned {
            works.extend(self.vm_work(request, resource, revisit)?);
        }
        let attached: HashSet<_> =
            works.iter().flat_map(|work| &work.members).map(|member| member.id).collect();
        for volume in owned.iter().filter(|resource| resource.kind() == Kind::Volume) {
            if volume.node.is_none() && !attached.contains(&volume.id) {
                let mut work = Work::new(volume);
                work.rules.push(Rules { request: &request.annotations, own: None });
                self.add_volume(&mut work, volume, true);
                works.push(work);
            }
        }
        if !request.annotations.same_host || (works.is_empty() && !revisit.rules_changed) {
            return Ok(works);
        }

        let (bound, mut works): (Vec<_>, Vec<_>) =
            works.into_iter().partition(|work| work.subject.is_local());
        let placed =
            owned.iter().filter(|resource| resource.is_local()).filter_map(|resource| self.pin(resource));
        let pins = placed.map(|pin| Work { pins: vec![pin], is_new: false, ..Work::new(pin.resource) });
        works.extend(bound.into_iter().chain(pins).reduce(Work::with_same_host));
        Ok(works)
    }

    fn pin<'a>(&'a self, resource: &'a Resource) -> Option<Pin<'a>> {
        Some(Pin { resource, node: self.node(resource.node?)? })
    }

    /// The work of a VM that is not placed, or that is and needs something new of its node.
    fn vm_work<'a>(
        &'a self,
        request: &'a Request,
        resource: &'a Resource,
        revisit: &Revisit,
    ) -> Result<Option<Work<'a>>, String> {
        let Some(vm) = resource.vm() else { return Ok(None) };
        let mut work = Work::new(resource);
        work.pins.extend(self.pin(resource));
        let before = revisit.before.get(&resource.id);
        let old_vm = before.and_then(|before| before.vm());
        let rules_changed = revisit.rules_changed
            || before.is_some_and(|before| before.owner != resource.owner)
            || old_vm.is_some_and(|old| old.annotations != vm.annotations);
        if work.is_new {
            work.needs = resource.needs();
            work.arches.push(vm.arch);
            work.needs_uefi = vm.firmware == Firmware::Uefi;
        }
        // As in Kubernetes, a rule that held at placement is not checked again until it is itself changed.
        if work.is_new || rules_changed {
            work.rules.push(Rules { request: &request.annotations, own: Some(&vm.annotations) });
        }
        work.members.push(resource);
        for volume in self.all(vm.volumes.iter().copied()) {
            if volume.node.is_none() && volume.owner != request.id {
                return Err(format!(
                    "{resource} needs {volume}, whose request \"{}\" is itself waiting",
                    volume.owner
                ));
            }
            let is_new_here = volume.node.is_none() || volume.node != resource.node;
            self.add_volume(&mut work, volume, is_new_here);
        }
        for nic in self.all(vm.nics.iter().copied()) {
            work.members.push(nic);
            let network = nic.nic().and_then(|nic| self.resource(nic.network));
            work.vlans.extend(network.and_then(|network| self.vlan(network)));
            work.nat_networks.extend(network.filter(|network| is_nat(network)));
        }
        let is_settled = work.rules.is_empty()
            && work.members.iter().all(|member| member.node == resource.node)
            && work
                .members
                .iter()
                .all(|member| revisit.before.get(&member.id).is_none_or(|old| old.spec == member.spec));
        Ok((!is_settled).then_some(work))
    }

    fn add_volume<'a>(&'a self, work: &mut Work<'a>, volume: &'a Resource, is_new_here: bool) {
        work.members.push(volume);
        match volume.volume().and_then(|spec| spec.share) {
            _ if !is_new_here => {}
            Some(share) => work.shares.extend(self.resource(share)),
            None if volume.node.is_some() => work.pins.extend(self.pin(volume)),
            None => work.needs = work.needs + volume.needs(),
        }
    }
}

fn is_nat(resource: &Resource) -> bool {
    resource.network().is_some_and(|network| network.segment == Segment::Nat)
}
