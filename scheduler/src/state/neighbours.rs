//! Finds the VMs and networks that bear on a newcomer, without a pass over all of them.

use std::collections::BTreeSet;

use hostler_model::resource::{HostPort, Kind, Segment};
use hostler_model::value::Labels;

use super::index::{Holder, label_key};
use super::{Cluster, Resource};

impl Cluster {
    pub(crate) fn vms_with_port(&self, port: HostPort) -> impl Iterator<Item = &Resource> {
        self.all(self.index.host_ports.get(&port))
    }

    /// At least the VMs that have one of the labels, which share a key. Without labels, all VMs.
    pub(crate) fn vms_with_any_label(
        &self,
        labels: Option<&[(&str, &str)]>,
    ) -> impl Iterator<Item = &Resource> {
        let labelled =
            labels.into_iter().flatten().flat_map(|label| self.index.labelled.get(&label_key(*label)));
        self.all(labelled).chain(self.of_kind(Kind::Vm).take_while(move |_| labels.is_none()))
    }

    /// At least the VMs with an anti-affinity or a preference that matches one of these sets of labels.
    pub(crate) fn vms_with_terms_on<'l>(
        &self,
        sets: impl Iterator<Item = &'l Labels>,
    ) -> impl Iterator<Item = &Resource> {
        let anchors = sets.flatten().map(|(key, value)| Some(label_key((key, value)))).chain([None]);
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
        self.all(vms)
    }

    /// If this is a NAT network, the others that share addresses with it.
    pub(crate) fn overlapping_nat<'a>(
        &'a self,
        resource: &'a Resource,
    ) -> impl Iterator<Item = &'a Resource> {
        let own = resource.network().filter(|network| network.segment == Segment::Nat);
        own.into_iter().flat_map(move |own| {
            self.all(self.index.segments.get(&Segment::Nat)).filter(move |other| {
                let mut subnets = other.network().into_iter().flat_map(|network| &network.subnets);
                other.id != resource.id
                    && subnets.any(|a| {
                        own.subnets.iter().any(|b| a.cidr.contains(&b.cidr) || b.cidr.contains(&a.cidr))
                    })
            })
        })
    }
}
