//! The cluster's own hosts, which nodes keep NAT guests and downloads away from, and which nodes need to know them.

use hostler_model::kinds::{HostPort, Segment};
use hostler_model::perimeter::Perimeter;
use hostler_model::value::Id;

use crate::records::{Key, Record, Records, Resource};

/// A VM's forwarded ports, on each node that it is on.
fn forwards(resource: &Resource) -> impl Iterator<Item = (Id, HostPort)> {
    let ports = resource.vm().into_iter().flat_map(|vm| &vm.ports);
    ports.flat_map(|port| resource.nodes().map(|node| (node, port.on_host())))
}

fn has_network(records: &Records, node: Id, is_meant: fn(&Segment) -> bool) -> bool {
    let networks = records.networks_on_node(node);
    networks.filter_map(Resource::network).any(|network| is_meant(&network.segment))
}

fn has_nat(records: &Records, node: Id) -> bool {
    has_network(records, node, |segment| *segment == Segment::Nat)
}

/// Other nodes get none, so that a fleet is not woken by each node that joins it.
fn needs_perimeter(records: &Records, node: Id) -> bool {
    has_network(records, node, |segment| matches!(segment, Segment::Nat | Segment::Flat(_)))
        || records.on_node(node).any(Resource::awaits_download)
        || records
            .all(records.moves_of(node).map(|migration| migration.subject))
            .any(Resource::awaits_download)
}

pub fn perimeter(records: &Records, node: Id) -> Option<Box<Perimeter>> {
    needs_perimeter(records, node).then(|| whole_perimeter(records, has_nat(records, node)))
}

pub fn whole_perimeter(records: &Records, needs_forwards: bool) -> Box<Perimeter> {
    let servers = records.mounted().filter_map(|mounted| mounted.spec().nfs_server());
    let others = records.nodes().flat_map(|node| &node.facts.other_addresses);
    let forwarding = needs_forwards.then(|| records.vms_with_ports()).into_iter().flatten();
    Box::new(Perimeter {
        nodes: records.nodes().filter_map(|node| node.facts.address).collect(),
        other_addresses: others.chain(&records.settings().sole_scheduler).copied().collect(),
        control_plane: records.settings().control_plane.clone(),
        share_servers: servers.map(|(host, port)| (host.to_owned(), port)).collect(),
        forwards: forwarding
            .flat_map(forwards)
            .filter_map(|(node, port)| Some((records.node(node)?.facts.address?, port)))
            .collect(),
        access: records.settings().access.clone(),
    })
}

/// The nodes whose perimeter the uncommitted records change. A change of the settings, a share or a repository wakes all anyway.
pub fn nodes_with_another_perimeter(records: &Records) -> Vec<Id> {
    let mut have_hosts_changed = false;
    let mut have_forwards_changed = false;
    for (key, old) in records.before(0) {
        match key {
            Key::Node(id) => {
                let [was, is] = [old.and_then(Record::node), records.node(*id)]
                    .map(|node| node.map(|node| (node.facts.address, &node.facts.other_addresses)));
                have_hosts_changed |= was != is;
            }
            Key::Resource(id) => {
                let [was, is] = [old.and_then(Record::resource), records.resource(*id)];
                have_forwards_changed |=
                    !was.into_iter().flat_map(forwards).eq(is.into_iter().flat_map(forwards));
            }
            _ => {}
        }
    }
    match (have_hosts_changed, have_forwards_changed) {
        (true, _) => {
            records.nodes().map(|node| node.id).filter(|node| needs_perimeter(records, *node)).collect()
        }
        (false, true) => records.nodes().map(|node| node.id).filter(|node| has_nat(records, *node)).collect(),
        (false, false) => Vec::new(),
    }
}
