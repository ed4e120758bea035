//! Gives placement the VMs and networks that bear on a newcomer, without a pass over all of them.

use std::collections::BTreeSet;

use hostler_model::kinds::{HostPort, Kind, Segment};
use hostler_model::value::{Id, Labels};
use hostler_placement::{Named, Resident, Rules, Snapshot};

use super::index::{Holder, label_key};
use super::{Records, Resource};

impl Records {
    /// The annotations that bind a VM or a volume.
    pub fn rules_of<'a>(&'a self, resource: &'a Resource) -> Option<Rules<'a>> {
        let request = &self.request(&resource.owner)?.annotations;
        Some(Rules { project: resource.project(), request, own: resource.vm().map(|vm| &vm.annotations) })
    }

    pub fn priority_of(&self, resource: &Resource) -> i32 {
        self.rules_of(resource).map_or(0, Rules::priority)
    }

    fn residents<'a>(
        &'a self,
        vms: impl Iterator<Item = &'a Resource>,
    ) -> impl Iterator<Item = Resident<'a>> {
        vms.filter_map(|vm| {
            Some(Resident {
                id: vm.id,
                node: vm.node?,
                destination: vm.in_flight.map(|in_flight| in_flight.to),
                labels: &vm.labels,
                rules: self.rules_of(vm).filter(|rules| rules.own.is_some())?,
            })
        })
    }
}

impl Snapshot for Records {
    fn vms_with_port(&self, port: HostPort) -> impl Iterator<Item = Resident<'_>> {
        self.residents(self.all(self.index.host_ports.get(&port)))
    }

    fn vms_with_devices(&self, class: &str) -> impl Iterator<Item = (Resident<'_>, u32)> {
        let users: Vec<_> = self.index.device_users.get(&class.to_owned()).collect();
        self.residents(self.all(users))
            .filter_map(move |vm| Some((*self.resource(vm.id)?.vm()?.hardware.devices.get(class)?, vm)))
            .map(|(count, vm)| (vm, count))
    }

    fn vms_with_any_label(&self, labels: Option<&[(&str, &str)]>) -> impl Iterator<Item = Resident<'_>> {
        let keys: Vec<_> = labels.into_iter().flatten().map(|label| label_key(*label)).collect();
        let labelled = self.all(keys.into_iter().flat_map(|key| self.index.labelled.get(&key)));
        let all = labels.is_none().then(|| self.of_kind(Kind::Vm));
        self.residents(labelled.chain(all.into_iter().flatten()))
    }

    fn vms_with_terms_on(&self, label_sets: &[&Labels]) -> impl Iterator<Item = Resident<'_>> {
        let labels = label_sets.iter().copied().flatten();
        let anchors = labels.map(|(key, value)| Some(label_key((key, value)))).chain([None]);
        let holders: BTreeSet<_> = anchors.flat_map(|anchor| self.index.term_holders.get(&anchor)).collect();
        let mut vms = BTreeSet::new();
        for holder in holders {
            match holder {
                Holder::Vm(id) => vms.extend([id]),
                Holder::Request(id) => {
                    vms.extend(self.owned_by(&id).filter(|own| own.vm().is_some()).map(|vm| vm.id))
                }
            }
        }
        self.residents(self.all(vms))
    }

    fn overlapping_nat_networks(&self, network: Id) -> impl Iterator<Item = Named<'_>> {
        let own =
            self.resource(network).and_then(Resource::network).filter(|own| own.segment == Segment::Nat);
        own.into_iter().flat_map(move |own| {
            let overlaps = move |other: &&Resource| {
                let mut subnets = other.network().into_iter().flat_map(|network| &network.subnets);
                other.id != network && subnets.any(|a| own.subnets.iter().any(|b| a.overlaps(b)))
            };
            self.networks_with(&Segment::Nat).filter(overlaps).map(Resource::named)
        })
    }

    fn nodes_on_network(&self, network: Id) -> impl Iterator<Item = Id> {
        self.index.nodes_on_network.get(&network)
    }
}
