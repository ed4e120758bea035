//! Words from different revisions need not fit together. Where two want the same thing, the later has it.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashSet;
use hostler_model::resource::{Kind, NicStatus, Spec};
use hostler_model::value::Id;

use super::rebuild::{Draft, request_for_found};
use crate::state::Resource;

impl Draft<'_, '_> {
    pub fn mend(&mut self) {
        for volume in self.latest_first(Kind::Volume) {
            match volume.volume().and_then(|own| own.share) {
                Some(share) if !self.resources.contains_key(&share) => {
                    drop(self.resources.remove(&volume.id))
                }
                // Its folder must never be made again, somewhere that only looks like the share.
                Some(share) if volume.made && self.resources.get(&share).is_some_and(|share| !share.made) => {
                    self.edit(share, |share| share.made = true);
                }
                _ => {}
            }
        }
        let mut attached = HashSet::default();
        self.latest_first(Kind::Vm).iter().for_each(|vm| self.attach(vm, &mut attached));
        self.mend_nics(&attached);
        self.mend_names();
    }

    /// What is placed comes before what is not, and what is being deleted last.
    fn latest_first(&self, kind: Kind) -> Vec<Arc<Resource>> {
        let mut all: Vec<_> =
            self.resources.values().filter(|resource| resource.kind() == kind).cloned().collect();
        let is_adrift = |own: &Resource| own.may_be_gone() || (own.node.is_none() && kind > Kind::Network);
        all.sort_by_key(|own| (own.deleting, is_adrift(own), Reverse(own.changed), own.id));
        all
    }

    fn attach(&mut self, vm: &Resource, attached: &mut HashSet<Id>) {
        let Some(spec) = vm.vm() else { return };
        let mut lost = Vec::new();
        for &id in spec.volumes.iter().chain(&spec.nics) {
            let part =
                self.nics.remove(&(vm.id, id)).map(Arc::new).or_else(|| self.resources.get(&id).cloned());
            let fits = |part: &Arc<Resource>| {
                let is_elsewhere =
                    part.is_local() && part.node.zip(vm.node).is_some_and(|(its, own)| its != own);
                let has_targets = part.spec.targets().all(|target| self.resources.contains_key(target));
                has_targets && !is_elsewhere && (vm.deleting || !(part.deleting || attached.contains(&id)))
            };
            let Some(part) = part.filter(fits) else {
                lost.push(id);
                continue;
            };
            if attached.insert(id) {
                let is_astray = vm.node.is_some()
                    && part.node.is_some()
                    && !part.is_local()
                    && (part.node != vm.node || part.is_doubted);
                self.resources.insert(id, part);
                if is_astray {
                    self.edit(id, |part| (part.node, part.is_doubted) = (vm.node, false));
                }
            }
        }
        if lost.is_empty() {
            return;
        }
        let cannot_boot = !vm.deleting && spec.volumes.first().is_some_and(|first| lost.contains(first));
        self.doubts
            .extend(cannot_boot.then(|| (vm.id, "its first volume is gone, or is elsewhere".to_owned())));
        self.edit(vm.id, |vm| {
            if let (Spec::Vm(spec), Some(hardware)) = (&mut vm.spec, &mut vm.hardware) {
                [&mut spec.volumes, &mut spec.nics]
                    .into_iter()
                    .for_each(|parts| parts.retain(|id| !lost.contains(id)));
                hardware.slots.retain(|id, _| !lost.contains(id));
            }
            vm.is_doubted |= cannot_boot;
        });
    }

    fn mend_nics(&mut self, attached: &HashSet<Id>) {
        for nic in self.latest_first(Kind::Nic).iter().filter(|nic| !attached.contains(&nic.id)) {
            let had_vm = || self.cluster.users_of(nic.id).next().is_some();
            if nic.deleting
                || (had_vm() && !self.cluster.users_of(nic.id).any(|vm| self.resources.contains_key(&vm.id)))
            {
                self.resources.remove(&nic.id);
            } else if nic.node.is_some() {
                self.edit(nic.id, |nic| nic.node = None);
            }
        }
        let (mut macs, mut addresses) = (HashSet::default(), HashSet::default());
        for nic in self.latest_first(Kind::Nic) {
            let Some((spec, lease)) = nic.nic().zip(nic.lease.as_ref()) else { continue };
            let wanted = || lease.addresses.iter().map(|address| (spec.network, *address));
            if !macs.contains(&lease.mac) && !wanted().any(|address| addresses.contains(&address)) {
                macs.insert(lease.mac);
                addresses.extend(wanted());
            } else if attached.contains(&nic.id) {
                self.detach(nic.id, "a later NIC has its address");
            } else {
                self.resources.remove(&nic.id);
            }
        }
    }

    fn detach(&mut self, nic: Id, why: &str) {
        self.doubts.insert(nic, format!("{why}, so it is detached; apply its request again"));
        self.edit(nic, |nic| {
            nic.lease = None;
            if let Spec::Nic(spec) = &mut nic.spec {
                (spec.status, spec.ip_addresses, spec.hw_addr) = (NicStatus::Detached, Vec::new(), None);
            }
        });
    }

    /// What has lost its name or its VLAN to a later one is not what its request means any more. If it holds anything,
    /// it stays under its id.
    fn mend_names(&mut self) {
        for kind in [Kind::Vm, Kind::Nic, Kind::Volume, Kind::Network, Kind::Share] {
            let used: HashSet<Id> =
                self.resources.values().flat_map(|user| user.spec.targets().copied()).collect();
            let (mut names, mut segments) = (HashSet::default(), HashSet::default());
            for resource in self.latest_first(kind) {
                let segment =
                    resource.network().map(|own| own.segment.clone()).filter(|own| own.is_exclusive());
                let (has_name, has_wire) =
                    (names.insert(resource.name.clone()), segment.is_none_or(|own| segments.insert(own)));
                let is_empty = !used.contains(&resource.id)
                    && (resource.node.is_none() || !matches!(kind, Kind::Vm | Kind::Volume));
                if is_empty && !(has_name && has_wire) {
                    self.resources.remove(&resource.id);
                } else if !(has_name && has_wire) {
                    let is_on_it = |user: &&Arc<Resource>| {
                        !has_wire && user.nic().is_some_and(|nic| nic.network == resource.id)
                    };
                    for nic in self.resources.values().filter(is_on_it).map(|nic| nic.id).collect::<Vec<_>>()
                    {
                        self.detach(nic, "a later network has taken the place of its own");
                    }
                    self.edit(resource.id, |resource| {
                        (resource.name, resource.owner) = (resource.id.into(), request_for_found(resource.id))
                    });
                }
            }
        }
    }
}
