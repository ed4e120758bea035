//! Turns a request's records into [`Work`] for placement, and writes the answer back.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hostler_model::node::Capacity;
use hostler_model::resource::{Firmware, Image, Kind, Spec};
use hostler_model::value::{Id, Name};

use super::{Cluster, Node, Request, Resource};
use crate::placement::{self, Effort, Guest, Known, Link, Pin, Rules, ShareNeed, Work};

/// What an update changed, so that what is already placed can be checked where it is.
#[derive(Default)]
pub(super) struct Revisit {
    pub before: HashMap<Id, Arc<Resource>>,
    pub rules_changed: bool,
    /// The request held something on a node before this update, which may be deleting it.
    pub was_placed: bool,
}

pub(super) struct Unplaced {
    pub why: String,
    /// With more effort, it may yet be placed.
    pub is_paused: bool,
}

impl From<String> for Unplaced {
    fn from(why: String) -> Self {
        Self { why, is_paused: false }
    }
}

impl Cluster {
    pub(super) fn is_placed(&self, id: &Name) -> bool {
        self.owned_by(id).any(|owned| owned.is_local() && owned.node.is_some() && !owned.deleting)
    }

    /// Places a request. One that holds nothing on any node may wait instead; any other must fit now.
    pub(super) fn place_or_wait(&mut self, id: &Name, revisit: &Revisit) -> Result<(), String> {
        let is_update = revisit.was_placed || self.is_placed(id);
        self.check_movers(revisit)?;
        self.check_growth(revisit)?;
        self.stop_holding_back(id);
        let may_wait = !is_update && self.rehearsal.is_none();
        let mut effort = std::mem::take(self.effort(may_wait));
        let placed = self.place(id, revisit, &mut effort);
        effort.bookmark = None;
        *self.effort(may_wait) = effort;
        match placed {
            Ok(()) => self.set_waiting(id, None),
            Err(unplaced) if is_update => return Err(unplaced.why),
            Err(unplaced) => {
                if unplaced.is_paused {
                    self.backlog.search_later(id);
                }
                self.set_waiting(id, Some(unplaced.why));
            }
        }
        Ok(())
    }

    fn effort(&mut self, may_wait: bool) -> &mut Effort {
        if may_wait { &mut self.backlog.for_newcomers } else { &mut self.backlog.for_command }
    }

    /// What a node needs to have free for a resource that comes to it.
    pub(super) fn room_for(&self, resource: &Resource) -> Capacity {
        let overhead = resource.vm().map(|_| self.fleet().vm_overhead).unwrap_or_default();
        resource.needs() + Capacity { memory: overhead, ..Capacity::default() }
    }

    /// Both ends of a move work from the spec that it began with. Only a change of `status` can call it off.
    fn check_movers(&self, revisit: &Revisit) -> Result<(), String> {
        for (old, new) in revisit
            .before
            .values()
            .filter_map(|old| Some((old, self.resource(old.in_flight.and(Some(old.id))?)?)))
        {
            let mut spec = new.spec.clone();
            if let (Spec::Vm(is), Some(was)) = (&mut spec, old.vm()) {
                is.status = was.status;
                is.is_kept_running = was.is_kept_running;
            }
            if spec != old.spec || new.owner != old.owner {
                self.check_at_rest(new)?;
            }
        }
        Ok(())
    }

    fn check_at_rest(&self, resource: &Resource) -> Result<(), String> {
        match resource.in_flight.and_then(|in_flight| self.node(in_flight.to)) {
            Some(to) => Err(format!("{resource} is on its way to {}; apply again when it is there", to.name)),
            None if resource.task().is_some() => {
                Err(format!("{resource} is busy with a snapshot; apply again when that is done"))
            }
            None => Ok(()),
        }
    }

    /// Checks what the edits of placed resources ask of their nodes. The records already hold those edits.
    fn check_growth(&self, revisit: &Revisit) -> Result<(), String> {
        let mut by_node: BTreeMap<Id, (Capacity, Capacity)> = BTreeMap::new();
        for (old, new) in revisit.before.values().filter_map(|old| Some((old, self.resource(old.id)?))) {
            if let Some(node) = old.node {
                let (was, is) = by_node.entry(node).or_default();
                (*was, *is) = (*was + old.needs(), *is + new.needs());
            }
            if new.spec != old.spec && new.kind() == Kind::Network {
                self.nodes_on_network(new.id).try_for_each(|node| self.check_network_on(new, node))?;
            }
        }
        for (node, (was, is)) in by_node.into_iter().filter_map(|(id, sums)| Some((self.node(id)?, sums))) {
            let growth = is - was;
            let free = node.facts.capacity - (self.used(node) - growth);
            if let Some(shortage) = placement::shortage(growth, free) {
                let (what, [needs, free]) = (shortage.what, shortage.amounts());
                return Err(format!(
                    "not enough {what} on node {} (needs {needs} more; {free} is free)",
                    node.name
                ));
            }
        }
        Ok(())
    }

    fn check_network_on(&self, network: &Resource, node: &Node) -> Result<(), String> {
        let refuse = |why: &dyn std::fmt::Display| Err(format!("on node {}, {why}", node.name));
        if let Some(fault) = self.link(network).and_then(|link| placement::network_fault(link, node)) {
            return refuse(&fault);
        }
        match self.overlapping_nat(network).find(|other| self.index.ports(other.id, node.id) > 0) {
            Some(other) => refuse(&format_args!("NAT {network} would overlap NAT {other}")),
            None => Ok(()),
        }
    }

    pub(super) fn link<'a>(&self, resource: &'a Resource) -> Option<Link<'a>> {
        let network = resource.network()?;
        Some(Link { network: Known(resource), is_overlay: self.is_overlay(network), mtu: self.mtu(network) })
    }

    /// Writes nothing unless the whole request fits.
    pub(super) fn place(
        &mut self,
        id: &Name,
        revisit: &Revisit,
        effort: &mut Effort,
    ) -> Result<(), Unplaced> {
        let Some(request) = self.request(id) else { return Ok(()) };
        let works = self.works(request, revisit)?;
        if works.is_empty() {
            return Ok(());
        }
        if self.is_held_back(request) {
            return Err(
                "it was waiting in the backup; once every node has been heard, apply it again or delete it"
                    .to_owned()
                    .into(),
            );
        }
        for work in &works {
            let pins = work.demand.pins.iter().map(|pin| pin.resource.0);
            work.members.iter().copied().chain(pins).try_for_each(|member| self.check_at_rest(member))?;
        }
        let with_verdicts = self.rehearsal.as_ref().is_some_and(|rehearsal| rehearsal.verdicts.is_some());
        let placement = placement::place(self, &works, with_verdicts, effort);
        let verdicts = works
            .iter()
            .zip(placement.verdicts)
            .flat_map(|(work, verdict)| work.members.iter().map(move |member| (member.id, verdict.clone())));
        let verdicts: Vec<_> = verdicts.collect();
        let chosen = placement.nodes.map(|nodes| {
            let members = works.iter().zip(nodes).flat_map(|(work, node)| {
                work.members.iter().map(|member| (member.id, node.id, node.facts.machine.clone()))
            });
            members.collect::<Vec<_>>()
        });
        if let Some(kept) = self.rehearsal.as_mut().and_then(|rehearsal| rehearsal.verdicts.as_mut()) {
            kept.extend(verdicts);
        }
        for (member, node, machine) in
            chosen.map_err(|failure| Unplaced { why: failure.why, is_paused: failure.is_paused })?
        {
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
            let is_taken_over = revisit.before.get(&volume.id).is_some_and(|old| old.owner != volume.owner);
            // One that a VM uses is judged with that VM, whose own tolerations count.
            let is_rejudged = volume.is_local()
                && (revisit.rules_changed || is_taken_over)
                && self.users_of(volume.id).next().is_none();
            if (volume.node.is_none() || is_rejudged) && !attached.contains(&volume.id) {
                let mut work = Work::new(volume);
                work.demand.rules.push(Rules { request: &request.annotations, own: None });
                work.demand.pins.extend(self.pin(volume));
                self.add_volume(&mut work, volume, volume.node.is_none());
                works.push(work);
            }
        }
        if !request.annotations.same_host || (works.is_empty() && !revisit.rules_changed) {
            return Ok(works);
        }

        let (in_flight, mut works): (Vec<_>, Vec<_>) =
            works.into_iter().partition(|work| work.subject.is_local());
        owned.iter().try_for_each(|resource| self.check_at_rest(resource))?;
        let placed =
            owned.iter().filter(|resource| resource.is_local()).filter_map(|resource| self.pin(resource));
        let pins = placed.map(|pin| {
            let mut work = Work::new(pin.resource.0);
            work.demand.pins.push(pin);
            work
        });
        works.extend(in_flight.into_iter().chain(pins).reduce(Work::with_same_host));
        Ok(works)
    }

    fn pin<'a>(&'a self, resource: &'a Resource) -> Option<Pin<'a>> {
        let node = self.node(resource.node?)?;
        Some(Pin { resource: Known(resource), node: node.id, node_name: &node.name })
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
        let is_new = work.demand.is_new;
        work.demand.pins.extend(self.pin(resource));
        work.demand.ports.extend(vm.ports.iter().map(|port| port.on_host()));
        let before = revisit.before.get(&resource.id);
        let old_vm = before.and_then(|before| before.vm());
        let rules_changed = revisit.rules_changed
            || before.is_some_and(|before| before.owner != resource.owner)
            || old_vm.is_some_and(|old| !old.annotations.has_same_rules(&vm.annotations));
        if is_new || old_vm.is_some_and(|old| old.cpu_model != vm.cpu_model) {
            work.demand.cpu_models.extend(vm.cpu_model.as_deref());
        }
        if is_new {
            work.demand.needs = self.room_for(resource);
            work.demand.arches.push(vm.arch);
            work.demand.needs_uefi = vm.firmware == Firmware::Uefi;
        }
        // As in Kubernetes, a rule that held at placement is not checked again until it is itself changed.
        if is_new || rules_changed {
            let rules = Rules { request: &request.annotations, own: Some(&vm.annotations) };
            work.demand.rules.push(rules);
            work.demand.guests.push(Guest { labels: &resource.labels, rules });
            work.rejudged.extend((!is_new).then_some(resource.id));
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
            let network = nic.nic().map(|nic| nic.network);
            let has_moved =
                revisit.before.get(&nic.id).is_some_and(|old| old.nic().map(|old| old.network) != network);
            if is_new || nic.node != resource.node || has_moved {
                work.demand.links.extend(network.and_then(|network| self.link(self.resource(network)?)));
            }
        }
        let is_settled = work.demand.rules.is_empty()
            && work.members.iter().all(|member| member.node == resource.node)
            && (resource.in_flight.is_some()
                || work
                    .members
                    .iter()
                    .all(|member| revisit.before.get(&member.id).is_none_or(|old| old.spec == member.spec)));
        Ok((!is_settled).then_some(work))
    }

    fn add_volume<'a>(&'a self, work: &mut Work<'a>, volume: &'a Resource, is_new_here: bool) {
        work.members.push(volume);
        let Some(spec) = volume.volume().filter(|_| is_new_here) else { return };
        let demand = &mut work.demand;
        if let (Some(Image::Named(image)), false) = (&spec.image, volume.made) {
            demand.images.push(image);
        }
        match spec.share.and_then(|share| self.resource(share)) {
            Some(share) => {
                // Neither a plan nor an update that brings its own share can wait for the nodes to have seen it.
                let is_assumed = !share.made && (!demand.is_new || self.rehearsal.is_some());
                demand.shares.push(ShareNeed { share: Known(share), is_assumed });
            }
            None if volume.node.is_some() => demand.pins.extend(self.pin(volume)),
            None => demand.needs = demand.needs + volume.needs(),
        }
    }
}
