//! Which VMs a firewall guards, and which addresses a selector in its rules stands for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::HashMap;
use hostler_api::tls::Fingerprint;
use hostler_model::filtering::{GroupId, Members};
use hostler_model::kinds::{Firewall, Kind, NicStatus, Segment};
use hostler_model::placement::Selector;
use hostler_model::value::{Id, ProjectName};

use super::index::label_key;
use super::{Records, Resource};
use crate::kinds::Body;

/// The groups that have been resolved since a resource last changed. Every node that holds a group is sent the same.
#[derive(Debug, Default)]
pub(super) struct KnownGroups(pub RefCell<HashMap<(GroupId, Id), Members>>);

/// They follow from the records, so they make no difference between two clusters.
impl PartialEq for KnownGroups {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The digest is a strong one, so that no project can make up a selector that names another's group.
pub fn group_id(project: &ProjectName, selector: &Selector) -> GroupId {
    let digest = Fingerprint::of(serde_json::json!([project, selector]).to_string().as_bytes()).bytes();
    Id::from_random(digest.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte)))
}

impl Resource {
    pub fn firewall(&self) -> Option<&Firewall> {
        if let Body::Firewall(firewall) = &self.body { Some(firewall) } else { None }
    }

    /// Whether this is a firewall that selects the VM.
    pub fn guards(&self, vm: &Resource) -> bool {
        self.project() == vm.project() && self.firewall().is_some_and(|own| own.selector.matches(&vm.labels))
    }

    /// The addresses of a NIC from which no other guest with anti-spoofing can send.
    pub fn protected_addresses(&self) -> &[IpAddr] {
        let is_protected =
            self.nic().is_some_and(|nic| nic.anti_spoofing && nic.status == NicStatus::Attached);
        if is_protected { self.addresses() } else { &[] }
    }
}

impl Records {
    pub fn firewalls_of<'a>(&'a self, vm: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        self.of_kind(Kind::Firewall).filter(move |firewall| firewall.guards(vm))
    }

    pub fn guarded_by<'a>(&'a self, firewall: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        firewall.firewall().into_iter().flat_map(|own| self.vms_matching(firewall.project(), &own.selector))
    }

    pub fn vms_matching<'a>(
        &'a self,
        project: &'a ProjectName,
        selector: &'a Selector,
    ) -> impl Iterator<Item = &'a Resource> {
        let anchors = selector.anchors();
        let candidates: BTreeSet<_> = match anchors.is_empty() {
            true => self.ids_of_kind(Kind::Vm).collect(),
            false => {
                anchors.into_iter().flat_map(|label| self.index.labelled.get(&label_key(label))).collect()
            }
        };
        self.all(candidates).filter(move |vm| vm.project() == project && selector.matches(&vm.labels))
    }

    pub fn nics_of<'a>(&'a self, vm: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        self.all(vm.vm().into_iter().flat_map(|vm| vm.nics.iter().copied()))
    }

    /// Those of a NIC's addresses that can mean no other guest on `network`.
    ///
    /// An address on another network counts, since a router may lead there, unless a guest on `network` could have it
    /// too. A NAT network hides its addresses. Those of a VXLAN network may be anyone's on the site's own wires.
    pub fn addresses_known_on<'a>(&'a self, nic: &'a Resource, network: Id) -> impl Iterator<Item = IpAddr> {
        let spec_of = |id| self.resource(id).and_then(Resource::network);
        let own = nic.nic().map(|nic| nic.network);
        let routed_to = spec_of(network).filter(|here| match own.and_then(spec_of).map(|own| &own.segment) {
            Some(Segment::Vlan(_) | Segment::Flat(_)) => true,
            Some(Segment::Vxlan(_)) => matches!(here.segment, Segment::Vxlan(_)),
            Some(Segment::Nat) | None => false,
        });
        let is_foreign = move |address| {
            routed_to.is_some_and(|here| !here.subnets.is_empty() && here.subnet_of(address).is_none())
        };
        let addresses = nic.protected_addresses().iter().copied();
        addresses.filter(move |address| own == Some(network) || is_foreign(*address))
    }

    /// The addresses that a selector stands for, in the rules of a NIC on `network`.
    pub fn members_of(&self, project: &ProjectName, selector: &Selector, network: Id) -> Members {
        let resolve = || {
            let nics = self.vms_matching(project, selector).flat_map(|vm| self.nics_of(vm));
            Members::new(nics.flat_map(|nic| self.addresses_known_on(nic, network)).collect())
        };
        self.groups
            .0
            .borrow_mut()
            .entry((group_id(project, selector), network))
            .or_insert_with(resolve)
            .clone()
    }
}
