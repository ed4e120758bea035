//! The cluster's own hosts, which nodes keep NAT guests and downloads away from, and which nodes need to know them.

use std::collections::BTreeSet;

use hostler_model::perimeter::Perimeter;
use hostler_model::resource::{Image, Kind, Segment};
use hostler_model::value::Id;

use super::{Cluster, Key, Record, Resource};

impl Resource {
    fn awaits_download(&self) -> bool {
        let is_by_url = |image: &Image| matches!(image, Image::Url(download) if !download.is_upload());
        !self.made && self.volume().is_some_and(|volume| volume.image.as_ref().is_some_and(is_by_url))
    }

    /// The nodes where a VM has forwarded ports, with those.
    fn forwards(&self) -> impl Iterator<Item = (Id, hostler_model::resource::HostPort)> {
        let ports = self.vm().into_iter().flat_map(|vm| &vm.ports);
        ports.flat_map(|port| self.nodes().map(|node| (node, port.on_host())))
    }
}

impl Cluster {
    fn has_network(&self, node: Id, is_meant: fn(&Segment) -> bool) -> bool {
        let networks = self.all(self.index.networks_on_node.get(&node));
        networks.filter_map(Resource::network).any(|network| is_meant(&network.segment))
    }

    fn has_nat(&self, node: Id) -> bool {
        self.has_network(node, |segment| *segment == Segment::Nat)
    }

    /// Other nodes get none, so that a fleet is not woken by each node that joins it.
    fn needs_perimeter(&self, node: Id) -> bool {
        self.has_network(node, |segment| matches!(segment, Segment::Nat | Segment::Flat(_)))
            || self.on_node(node).any(Resource::awaits_download)
    }

    pub(super) fn perimeter(&self, node: Id) -> Option<Box<Perimeter>> {
        if !self.needs_perimeter(node) {
            return None;
        }
        let servers = self.of_kind(Kind::Share).filter_map(|share| share.share()?.source.server());
        let others = self.nodes().flat_map(|node| &node.facts.other_addresses);
        let has_nat = self.has_nat(node);
        let forwarding =
            self.all(self.index.host_ports.values().take_while(|_| has_nat).collect::<BTreeSet<_>>());
        Some(Box::new(Perimeter {
            nodes: self.nodes().filter_map(|node| node.facts.address).collect(),
            other_addresses: others.chain(&self.settings.sole_scheduler).copied().collect(),
            control_plane: self.settings.control_plane.clone(),
            share_servers: servers.map(|(host, port)| (host.to_owned(), port)).collect(),
            forwards: forwarding
                .flat_map(Resource::forwards)
                .filter_map(|(node, port)| Some((self.node(node)?.facts.address?, port)))
                .collect(),
            access: self.settings.access.clone(),
        }))
    }

    /// The nodes whose perimeter the uncommitted records change. A change of the settings or of a share wakes all anyway.
    pub(super) fn nodes_with_another_perimeter(&self) -> Vec<Id> {
        let (mut have_hosts_changed, mut have_forwards_changed) = (false, false);
        for (key, old) in self.before(0) {
            match key {
                Key::Node(id) => {
                    let old = if let Some(Record::Node(old)) = old { Some(&**old) } else { None };
                    let [was, is] = [old, self.node(*id)]
                        .map(|node| node.map(|node| (node.facts.address, &node.facts.other_addresses)));
                    have_hosts_changed |= was != is;
                }
                Key::Resource(id) => {
                    let [was, is] = [old.and_then(Record::resource), self.resource(*id)];
                    have_forwards_changed |= !was
                        .into_iter()
                        .flat_map(Resource::forwards)
                        .eq(is.into_iter().flat_map(Resource::forwards));
                }
                _ => {}
            }
        }
        match (have_hosts_changed, have_forwards_changed) {
            (true, _) => self.nodes.keys().copied().filter(|node| self.needs_perimeter(*node)).collect(),
            (false, true) => self.nodes.keys().copied().filter(|node| self.has_nat(*node)).collect(),
            (false, false) => Vec::new(),
        }
    }
}
