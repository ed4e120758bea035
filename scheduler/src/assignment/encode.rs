//! Writes an assignment as its node receives it, with the records that a restored scheduler will ask back.

use std::collections::BTreeMap;

use hostler_model::assigned::{Assignment, Origin};
use hostler_model::capability::Capability;
use hostler_model::placement::Annotations;
use hostler_model::value::{Id, Labels};
use serde::{Serialize, Serializer};

use super::resolve;
use crate::kinds::Body;
use crate::records::{Node, Records, Resource, StoredResource};

/// The JSON of a resource's record and resolved spec is usually shorter than this, so the buffer seldom has to grow.
const BYTES_PER_RESOURCE: usize = 1024;

/// The sending side of an [`Assignment`]. Its records go straight into the JSON, because making an `OpaqueRecord` of each
/// would copy it and parse it again. `resolved.records` must be empty, or the key would be written twice.
#[derive(Serialize)]
struct Outgoing<'a> {
    #[serde(flatten)]
    resolved: Assignment,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    records: BTreeMap<Id, Carried<'a>>,
}

/// A record without its annotations, which no node may see.
struct Carried<'a>(&'a Resource);

impl Serialize for Carried<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut resource = self.0.clone();
        if let Body::Vm(vm, _) = &mut resource.body {
            vm.annotations = Annotations::default();
        }
        // Serializing the resource itself would clone it a second time.
        StoredResource::from(resource).serialize(serializer)
    }
}

pub fn assignment_json(records: &Records, node: &Node) -> serde_json::Result<Vec<u8>> {
    let mut outgoing = Outgoing { resolved: resolve(records, node), records: BTreeMap::new() };
    let named: Vec<_> = named_resources(records, &outgoing.resolved).collect();
    if node.facts.capabilities.contains(Capability::Records) {
        outgoing.records = named.iter().map(|resource| (resource.id, Carried(resource))).collect();
    } else {
        outgoing.resolved.origins = named.iter().map(|resource| (resource.id, origin(resource))).collect();
    }
    let mut json = Vec::with_capacity(named.len() * BYTES_PER_RESOURCE);
    serde_json::to_writer(&mut json, &outgoing)?;
    Ok(json)
}

/// Every resource that an assignment names, with the detached NICs of its VMs.
fn named_resources<'a>(
    records: &'a Records,
    assignment: &Assignment,
) -> impl Iterator<Item = &'a Resource> + use<'a> {
    let Assignment { vms, volumes, networks, shares, moves, filtering, .. } = assignment;
    let mut ids = Vec::new();
    for vm in vms.iter().chain(moves.iter().flat_map(|migration| &migration.vm)) {
        ids.push(vm.id);
        ids.extend(records.resource(vm.id).and_then(Resource::vm).into_iter().flat_map(|vm| &vm.nics));
    }
    ids.extend(
        volumes.iter().chain(moves.iter().flat_map(|migration| &migration.volumes)).map(|volume| volume.id),
    );
    ids.extend(networks.iter().map(|network| network.id));
    ids.extend(shares.iter().map(|share| share.id));
    ids.extend(filtering.firewalls.iter().map(|firewall| firewall.id));
    records.all(ids)
}

fn origin(resource: &Resource) -> Origin {
    Origin {
        request: resource.owner.name.clone(),
        name: resource.nic().map(|_| resource.name.clone()),
        labels: Labels::clone(&resource.labels),
        protect: resource.volume().is_some_and(|volume| volume.protect),
        snapshots: resource.snapshots().and_then(|own| serde_json::to_value(own).ok().map(Box::new)),
    }
}
