//! Builds what a VM or a volume asks of a node. First placement, updates, migrations, drains and failovers all use
//! this, so a rule that is added here holds for each of them.

use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::assigned::Goal;
use hostler_model::capability::Capability;
use hostler_model::cpu::Cpu;
use hostler_model::kinds::{self, Firmware, Hardware, Image, Location};
use hostler_model::node::Capacity;
use hostler_model::value::Id;
use hostler_placement::{Demand, Departure, Guest, Link, Pin, Processor, Rules, ShareNeed, Work};

use crate::kinds::{Body, VmState};
use crate::records::{Records, Request, Resource};

/// Why a node is being chosen or checked.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// A request has been applied. What is on a node already stays there, and only what has changed is checked.
    Apply(&'a Revisit),
    Move(Departure),
}

/// What an update has changed, so that what is already placed can be checked where it is.
#[derive(Default)]
pub struct Revisit {
    pub before: HashMap<Id, Arc<Resource>>,
    pub rules_changed: bool,
    /// The request held something on a node before this update, which may be deleting it.
    pub was_placed: bool,
}

pub struct DemandBuilder<'a, 'b> {
    pub records: &'a Records,
    pub purpose: Purpose<'b>,
    /// A plan cannot wait for nodes to report on a share or an image that it has only imagined.
    pub is_dry_run: bool,
}

impl<'a> DemandBuilder<'a, '_> {
    /// The work of a VM with its volumes and NICs, or of a volume that no VM uses.
    pub fn work(&self, subject: &'a Resource, request: &'a Request) -> Work<'a> {
        let mut work = Work::new(subject.named(), self.arrives(subject, subject));
        let nodes = &self.records.project(subject.project()).node_selector;
        work.demand.project_nodes = (!nodes.is_empty()).then_some(nodes);
        let rules = Rules {
            project: subject.project(),
            request: &request.annotations,
            own: subject.vm().map(|vm| &vm.annotations),
        };
        match self.purpose {
            Purpose::Apply(_) => work.demand.pins.extend(pin(self.records, subject)),
            Purpose::Move(departure) => work.demand.departure = Some(departure),
        }
        if subject.vm().is_none() {
            work.demand.rules.push(rules);
        }
        for member in self.records.members(subject) {
            work.members.push(member.id);
            let arrives = self.arrives(member, subject);
            match &member.body {
                Body::Vm(vm, state) => self.add_vm(&mut work, member, vm, state, rules),
                Body::Volume(volume, _) if arrives => self.add_volume(&mut work.demand, member, volume),
                Body::Nic(nic, _) => self.add_nic(&mut work.demand, member, nic, arrives),
                Body::Volume(..)
                | Body::Network(_)
                | Body::Share(..)
                | Body::Repository(..)
                | Body::BackupPolicy(..)
                | Body::Firewall(_)
                | Body::Project(_) => {}
            }
            self.add_capabilities(&mut work.demand, member, arrives);
        }
        work
    }

    /// Whether a member of the subject's work is not yet on the node that is being chosen.
    fn arrives(&self, member: &Resource, subject: &Resource) -> bool {
        matches!(self.purpose, Purpose::Move(_)) || member.node.is_none() || member.node != subject.node
    }

    /// What a resource was before the update that is being applied.
    fn before(&self, resource: &Resource) -> Option<&Resource> {
        match self.purpose {
            Purpose::Apply(revisit) => revisit.before.get(&resource.id).map(Arc::as_ref),
            Purpose::Move(_) => None,
        }
    }

    /// As in Kubernetes, a rule that held at placement is not checked again until it is itself changed.
    fn have_rules_changed(&self, resource: &Resource, vm: &kinds::Vm) -> bool {
        let Purpose::Apply(revisit) = self.purpose else { return false };
        revisit.rules_changed
            || self.before(resource).is_some_and(|old| {
                old.owner != resource.owner
                    || old.vm().is_some_and(|old| !old.annotations.has_same_rules(&vm.annotations))
            })
    }

    fn add_vm(
        &self,
        work: &mut Work<'a>,
        resource: &'a Resource,
        vm: &'a kinds::Vm,
        state: &'a VmState,
        rules: Rules<'a>,
    ) {
        let (demand, hardware) = (&mut work.demand, &vm.hardware);
        let is_placed = resource.node.is_some();
        // Unlike the other capabilities, this one is needed wherever the VM comes from.
        let is_guarded = demand.is_new && self.records.firewalls_of(resource).next().is_some();
        demand.capabilities = demand.capabilities | Capability::Firewalls.when(is_guarded);
        work.placed.extend(is_placed.then_some(resource.id));
        demand.ports.extend(vm.ports.iter().map(|port| port.on_host()));
        if demand.is_new {
            let overhead = Capacity { memory: self.records.fleet().vm_overhead, ..Capacity::default() };
            demand.needs = demand.needs + resource.needs() + overhead;
            demand.arches.push(hardware.arch);
            demand.needs_uefi = hardware.firmware == Firmware::Uefi;
        }
        let old = self.before(resource).and_then(Resource::vm).map(|old| &old.hardware);
        add_hardware(demand, hardware, if demand.is_new { None } else { Some(old.unwrap_or(hardware)) });
        if demand.is_new || self.have_rules_changed(resource, vm) {
            demand.rules.push(rules);
            demand.guests.push(Guest { labels: &resource.labels, rules });
            work.rechecked.extend(is_placed.then_some(resource.id));
        }
        match self.purpose {
            Purpose::Apply(_) => {
                if demand.is_new || old.is_some_and(|old| old.cpu_model != hardware.cpu_model) {
                    let of_cluster = self.records.settings().default_cpu_model.as_deref();
                    let given = state.default_cpu.as_ref().map(|cpu| cpu.model.as_str());
                    let default = given.or(of_cluster.filter(|_| state.machine.is_none()));
                    demand.cpu_models.extend(hardware.cpu_model.as_deref().or(default));
                }
                if demand.is_new && state.layout.is_some() {
                    static UNKNOWN: Cpu =
                        Cpu { vendor: String::new(), features: String::new(), models: String::new() };
                    let ((model, features), machine) = (state.cpu(vm), state.machine.as_deref());
                    demand.processors.push(Processor {
                        model,
                        features,
                        machine,
                        is_live: false,
                        source: (None, &UNKNOWN),
                    });
                }
            }
            Purpose::Move(departure) => {
                let (model, features) = state.cpu(vm);
                demand.processors.extend(self.records.node(departure.from).map(|source| Processor {
                    model,
                    features,
                    machine: state.machine.as_deref(),
                    is_live: !departure.is_failover && resource.goal() == Some(Goal::Run),
                    source: (source.facts.virtualization, &source.facts.cpu),
                }));
            }
        }
    }

    /// Adds what a volume needs of the node that it comes to.
    fn add_volume(&self, demand: &mut Demand<'a>, resource: &'a Resource, volume: &'a kinds::Volume) {
        // A migration copies the file that its source makes, so only a failover's destination may have to make it.
        let makes_the_file = match self.purpose {
            Purpose::Apply(_) => true,
            Purpose::Move(departure) => departure.is_failover && !self.is_dry_run,
        };
        if let Some(Image::Named(image)) = &volume.image
            && makes_the_file
            && !resource.is_made()
        {
            demand.images.push(image);
        }
        if resource.disk_move().is_some() && matches!(self.purpose, Purpose::Apply(_)) {
            demand.pins.extend(pin(self.records, resource));
        }
        match (volume.location, self.purpose) {
            (Location::Share(share), _) => demand.shares.extend(self.share_need(share, demand.is_new)),
            (Location::Local, Purpose::Apply(_)) if resource.node.is_some() => {
                demand.pins.extend(pin(self.records, resource))
            }
            (Location::Local, _) => demand.needs = demand.needs + resource.needs(),
        }
    }

    fn share_need(&self, share: Id, is_new_work: bool) -> Option<ShareNeed<'a>> {
        let share = self.records.resource(share)?;
        // New work waits until the nodes have seen a new share. An update, a move and a plan cannot.
        let can_wait = is_new_work && !self.is_dry_run && matches!(self.purpose, Purpose::Apply(_));
        let node_selector = &share.share()?.node_selector;
        Some(ShareNeed { share: share.named(), node_selector, is_assumed: !share.is_made() && !can_wait })
    }

    fn add_nic(&self, demand: &mut Demand<'a>, resource: &Resource, nic: &kinds::Nic, arrives: bool) {
        let has_other_network =
            self.before(resource).and_then(Resource::nic).is_some_and(|old| old.network != nic.network);
        if let Some(network) = self.records.resource(nic.network).filter(|_| arrives || has_other_network) {
            demand.links.extend(link(self.records, network));
            self.add_capabilities(demand, network, true);
            let of_carrier = network.network().map(|spec| self.records.carrier_capabilities(spec));
            demand.capabilities = demand.capabilities | of_carrier.unwrap_or_default();
        }
    }

    /// A resource that is on a node of an older release may stay there, and may move to another such node. So a host
    /// by host upgrade never leaves it without a failover.
    fn add_capabilities(&self, demand: &mut Demand<'a>, resource: &Resource, arrives: bool) {
        let needed = resource.capabilities();
        let needed = match self.purpose {
            Purpose::Apply(_) if arrives => needed,
            Purpose::Apply(_) => needed - self.before(resource).map_or(needed, Resource::capabilities),
            Purpose::Move(departure) => {
                needed & self.records.node(departure.from).map_or(needed, |source| source.facts.capabilities)
            }
        };
        demand.capabilities = demand.capabilities | needed;
    }
}

/// `had` is the hardware that a VM has on its node already. Only what it gains is checked there.
fn add_hardware<'a>(demand: &mut Demand<'a>, hardware: &'a Hardware, had: Option<&Hardware>) {
    demand.needs_secure_boot = hardware.secure_boot && had.is_none_or(|had| !had.secure_boot);
    demand.needs_tpm = hardware.tpm && had.is_none_or(|had| !had.tpm);
    if had.is_none_or(|had| had.devices != hardware.devices) {
        demand.devices.extend(hardware.devices.iter().map(|(class, count)| (class.as_str(), *count)));
    }
    for cdrom in hardware.cdroms.iter().filter(|cdrom| had.is_none_or(|had| !had.cdroms.contains(cdrom))) {
        if let Image::Named(name) = cdrom {
            demand.images.push(name);
        }
    }
}

/// Holds a work on the node that the resource is on.
pub fn pin<'a>(records: &'a Records, resource: &'a Resource) -> Option<Pin<'a>> {
    let node = records.node(resource.node?)?;
    Some(Pin { resource: resource.named(), node: node.id, node_name: &node.name })
}

pub(super) fn link<'a>(records: &Records, resource: &'a Resource) -> Option<Link<'a>> {
    let network = resource.network()?;
    Some(Link {
        network: resource.named(),
        segment: &network.segment,
        is_overlay: records.is_overlay(network),
        mtu: records.mtu(network),
    })
}
