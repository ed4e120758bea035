//! Turns resolved specs back into records. What a spec does not tell stays as the backup has it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::assigned::{self, Assignment, Carrier, Goal, Origin, PORTABLE_CPU, Verb};
use hostler_model::resource::{Backing, Network, Nic, NicStatus, Power, Segment, Share, Spec, Vm, Volume};
use hostler_model::value::{Creation, Id, Name};
use rand::RngExt;

use super::claims::{Claim, Held, NodeReports, Verdicts};
use crate::state::{Cluster, Context, Hardware, Lease, Resource};

/// Owns what belongs to no other request.
pub fn request_for_found(of: Id) -> Name {
    "found".parse().unwrap_or_else(|_| of.into())
}

/// All resources, as they are to be.
pub struct Draft<'a, 'b> {
    pub cluster: &'a Cluster,
    context: &'a mut Context<'b>,
    pub resources: HashMap<Id, Arc<Resource>>,
    /// By VM and NIC. Two VMs may have had the same one.
    pub nics: HashMap<(Id, Id), Resource>,
    /// Why something may not be what it seems.
    pub doubts: BTreeMap<Id, String>,
}

impl<'a, 'b> Draft<'a, 'b> {
    pub fn new(cluster: &'a Cluster, context: &'a mut Context<'b>) -> Self {
        Self {
            cluster,
            context,
            resources: cluster.resources.clone(),
            nics: HashMap::default(),
            doubts: BTreeMap::new(),
        }
    }

    pub fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Resource)) {
        self.resources.get_mut(&id).map(Arc::make_mut).map(edit);
    }

    fn keep(&mut self, resource: Resource) {
        self.resources.insert(resource.id, Arc::new(resource));
    }

    /// The record that a spec is of, brought up to that. Networks, shares and NICs have no creation on a node.
    fn record(
        &mut self,
        id: Id,
        creation: Option<Creation>,
        name: &Name,
        spec: Spec<Id>,
        origin: Option<&Origin>,
        revision: u64,
    ) -> Resource {
        let is_same = |old: &&Resource| {
            old.kind() == spec.r#type().kind() && creation.is_none_or(|own| own == old.creation)
        };
        let mut resource = self.cluster.resource(id).filter(is_same).cloned().unwrap_or_else(|| {
            let creation = creation.unwrap_or_else(|| Creation(self.context.random.random()));
            Resource::new(id, creation, name.clone(), request_for_found(id), spec.clone(), self.context.now)
        });
        if let Some(origin) = origin {
            (resource.owner, resource.labels) = (origin.request.clone(), origin.labels.clone());
        }
        Resource { name: name.clone(), spec, changed: revision, ..resource }
    }

    pub fn rebuild(&mut self, reports: &NodeReports<'_>, verdicts: &Verdicts) {
        for (&id, winner) in &verdicts.winners {
            let Some(claim @ Claim { held: Some((held, speaker)), .. }) = winner else {
                if winner.is_none() {
                    self.lose(id);
                }
                continue;
            };
            let nothing = BTreeMap::new();
            let origins = reports.by_node.get(speaker).map_or(&nothing, |report| &report.assignment.origins);
            let resource = match held {
                Held::Vm(vm) => self.vm(vm, claim, origins),
                Held::Volume(volume) => self.volume(volume, claim, origins.get(&id)),
            };
            self.doubts.extend(claim.doubt.clone().map(|why| (id, why)));
            self.keep(Resource { node: claim.node, ..resource });
        }
        let mut by_node: Vec<_> = reports.by_node.values().collect();
        by_node.sort_by_key(|report| std::cmp::Reverse(report.assignment.revision));
        for report in by_node {
            // No VM has run on it since, so this can lose nothing. Half a revert would leave disks that do not fit together.
            for held in report
                .assignment
                .volumes
                .iter()
                .filter(|held| held.task.is_some_and(|task| task.verb == Verb::Revert))
            {
                if self.resources.get(&held.id).is_some_and(|own| {
                    (own.node, own.creation, own.task()) == (Some(report.node), held.creation, None)
                }) {
                    self.edit(held.id, |own| {
                        own.snapshots.iter_mut().for_each(|snapshots| snapshots.task = held.task)
                    });
                }
            }
            self.networks_and_shares(report.assignment, report.assignment.revision > report.known_to);
        }
    }

    /// A volume on a share may have been handed to a node that has not heard of it. Only its file can tell.
    fn lose(&mut self, id: Id) {
        match self.resources.get(&id).and_then(|old| old.volume()) {
            Some(volume) if volume.share.is_some() => {
                let revision = self.cluster.revision + 1;
                self.edit(id, |volume| {
                    (volume.is_doubted, volume.made, volume.changed) = (true, true, revision)
                });
            }
            _ => drop(self.resources.remove(&id)),
        }
    }

    fn volume(&mut self, held: &assigned::Volume, claim: &Claim, origin: Option<&Origin>) -> Resource {
        let was_protected =
            || self.cluster.resource(held.id).and_then(Resource::volume).is_some_and(|old| old.protect);
        let spec = Spec::Volume(Volume {
            backing: if held.share.is_some() { Backing::Shared } else { Backing::File },
            size: held.size,
            image: held.image.clone(),
            protect: origin.map_or_else(was_protected, |origin| origin.protect),
            share: held.share,
        });
        let mut volume = self.record(held.id, Some(held.creation), &held.name, spec, origin, claim.revision);
        if let Some(origin) = origin {
            volume.snapshots =
                origin.snapshots.as_deref().and_then(|own| serde_json::from_value(own.clone()).ok());
        }
        if held.share.is_none() {
            volume.ownership = assigned::Ownership::from(held.copy);
        }
        Resource {
            deleting: held.erase,
            made: held.made || volume.made,
            unmakeable: false,
            is_doubted: held.may_be_gone,
            ..volume
        }
    }

    fn vm(&mut self, held: &assigned::Vm, claim: &Claim, origins: &BTreeMap<Id, Origin>) -> Resource {
        let cluster = self.cluster;
        let old = cluster.resource(held.id).filter(|old| old.creation == held.creation);
        let (old_spec, old_hardware) =
            (old.and_then(Resource::vm), old.and_then(|old| old.hardware.clone()).unwrap_or_default());
        let is_kept_down = held.goal != Goal::Run && old.is_some_and(|old| old.goal() != Some(Goal::Run));
        let mut slots: BTreeMap<_, _> = held
            .disks
            .iter()
            .map(|disk| (disk.volume, disk.slot))
            .chain(held.nics.iter().map(|nic| (nic.id, nic.slot)))
            .collect();
        let mut nics: Vec<_> = held.nics.iter().map(|nic| nic.id).collect();
        // A node is not told of a NIC that is detached.
        for (position, id) in old_spec.iter().flat_map(|old| old.nics.iter().enumerate()) {
            let is_detached = cluster
                .resource(*id)
                .and_then(Resource::nic)
                .is_some_and(|nic| nic.status == NicStatus::Detached);
            let slot = old_hardware.slots.get(id).filter(|slot| !slots.values().any(|used| used == *slot));
            if let Some(slot) = slot.filter(|_| is_detached && !nics.contains(id)) {
                slots.insert(*id, *slot);
                nics.insert(position.min(nics.len()), *id);
            }
        }
        let spec = Vm {
            status: match old_spec {
                Some(old) if is_kept_down || held.goal == Goal::Delete => old.status,
                _ if held.goal == Goal::Run => Power::Running,
                _ => Power::Poweroff,
            },
            is_kept_running: held.is_kept_running.unwrap_or_default(),
            arch: old_spec.map(|old| old.arch).unwrap_or_default(),
            vcpus: held.vcpus,
            memory: held.memory,
            firmware: held.firmware,
            cpu_model: Some(held.cpu_model.clone()).filter(|model| {
                model != PORTABLE_CPU || old_spec.is_some_and(|old| old.cpu_model.as_ref() == Some(model))
            }),
            vnc_password: held.vnc_password.clone(),
            volumes: held.disks.iter().map(|disk| disk.volume).collect(),
            nics,
            ports: held.ports.clone(),
            cloud_init: held.cloud_init.clone(),
            annotations: old_spec.map(|old| old.annotations.clone()).unwrap_or_default(),
        };
        let hardware = Hardware {
            machine: Some(held.machine.clone()),
            slots,
            generation: held.generation,
            boot: held.boot,
            // Which of them its domain has open is not known until its node says.
            locked: if old_spec.is_some_and(|old| old.volumes == spec.volumes) {
                old_hardware.locked
            } else {
                Some(Vec::new())
            },
            changes: old_hardware.changes,
        };
        for nic in &held.nics {
            let mut resource = self.nic(nic, claim, origins.get(&nic.id));
            resource.deleting = held.goal == Goal::Delete;
            self.nics.insert((held.id, nic.id), resource);
        }
        let mut vm = self.record(
            held.id,
            Some(held.creation),
            &held.name,
            Spec::Vm(Box::new(spec)),
            origins.get(&held.id),
            claim.revision,
        );
        // Another node may have claimed its disks with the record's epoch.
        let is_outdone = vm.ownership.epoch > held.ownership.epoch && !held.ownership.epoch.is_zero();
        let epoch = if is_outdone { cluster.next_epochs().1 } else { held.ownership.epoch };
        vm.ownership = assigned::Ownership { epoch, ..held.ownership };
        Resource {
            deleting: held.goal == Goal::Delete,
            hardware: Some(Box::new(hardware)),
            halt: vm.halt.filter(|_| is_kept_down),
            is_doubted: claim.doubt.is_some() || (vm.is_doubted && is_kept_down && vm.node == claim.node),
            ..vm
        }
    }

    fn nic(&mut self, held: &assigned::Nic, claim: &Claim, origin: Option<&Origin>) -> Resource {
        let old = self.cluster.resource(held.id);
        let (old_name, old) = (old.map(|old| old.name.clone()), old.and_then(Resource::nic));
        let spec = Spec::Nic(Nic {
            status: NicStatus::Attached,
            network: held.network,
            ip_addresses: old
                .map(|old| old.ip_addresses.clone())
                .filter(|stated| *stated == held.addresses)
                .unwrap_or_default(),
            hw_addr: old.and_then(|old| old.hw_addr).filter(|stated| *stated == held.mac),
            anti_spoofing: held.anti_spoofing,
        });
        let name =
            origin.and_then(|origin| origin.name.clone()).or(old_name).unwrap_or_else(|| held.id.into());
        let lease = Some(Lease { mac: held.mac, addresses: held.addresses.clone() });
        Resource {
            node: claim.node,
            lease,
            ..self.record(held.id, None, &name, spec, origin, claim.revision)
        }
    }

    fn networks_and_shares(
        &mut self,
        Assignment { networks, shares, origins, revision, .. }: &Assignment,
        is_news: bool,
    ) {
        let is_wanted = |draft: &Self, id: &Id| {
            is_news && draft.resources.get(id).is_none_or(|known| known.changed < *revision)
        };
        for held in networks {
            if !is_wanted(self, &held.id) {
                continue;
            }
            let segment = match &held.carrier {
                Carrier::Vlan { id } => Segment::Vlan(*id),
                Carrier::Vxlan { vni, port: Carrier::CARRIED_VLAN_PORT, .. } => Segment::Vlan(*vni as u16),
                Carrier::Vxlan { vni, .. } => Segment::Vxlan(*vni),
                Carrier::Flat { bridge } => Segment::Flat(bridge.clone()),
                Carrier::Nat => Segment::Nat,
            };
            let mtu = self.cluster.resource(held.id).and_then(Resource::network).and_then(|old| old.mtu);
            let mut spec = Network { segment, subnets: held.subnets.clone(), mtu };
            if self.cluster.mtu(&spec) != held.mtu {
                spec.mtu = held.mtu;
            }
            let network =
                self.record(held.id, None, &held.name, Spec::Network(spec), origins.get(&held.id), *revision);
            self.keep(network);
        }
        for held in shares {
            if !is_wanted(self, &held.id) {
                continue;
            }
            let old = self.cluster.resource(held.id).and_then(Resource::share);
            let spec = Share {
                source: held.source.clone(),
                node_selector: old.map(|old| old.node_selector.clone()).unwrap_or_default(),
            };
            let is_same_place = old.is_some_and(|old| old.source.to_string() == held.source.to_string());
            let share =
                self.record(held.id, None, &held.name, Spec::Share(spec), origins.get(&held.id), *revision);
            self.keep(Resource { made: share.made && is_same_place, ..share });
        }
    }
}
