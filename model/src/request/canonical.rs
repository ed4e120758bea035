//! Writes validated requests in the spelling that users write, with one form for each meaning.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Request, Resource, StatedNode, fields};
use crate::resource::{Network, Segment, ShareSource, Spec, Subnet};

/// An object that leaves out what is absent or empty.
#[derive(Default)]
struct Object(Map<String, Value>);

impl Object {
    fn even_if_empty(mut self, key: &str, value: Option<impl Serialize>) -> Self {
        self.0.extend(value.map(|value| (key.to_owned(), json!(value))));
        self
    }

    fn with(mut self, key: &str, value: impl Serialize) -> Self {
        match json!(value) {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Object(entries) if entries.is_empty() => {}
            value => drop(self.0.insert(key.to_owned(), value)),
        }
        self
    }
}

pub(super) fn request(request: &Request) -> Value {
    let mut object = Object::default()
        .with("id", &request.id)
        .with("id_is_default", request.id_is_default.then_some(true))
        .with("annotations", &request.annotations)
        .0;
    object.insert(
        "spec".to_owned(),
        request.resources.iter().map(resource).chain(request.nodes.iter().map(node)).collect(),
    );
    object.into()
}

fn node(node: &StatedNode) -> Value {
    let object = Object::default()
        .with("type", StatedNode::TYPE)
        .with("id", node.id)
        .with("name", &node.name)
        .with("labels", &node.labels)
        .with("taints", &node.taints)
        .with("unschedulable", node.unschedulable)
        .with("arch", node.arch)
        .with("capacity", node.capacity);
    object.0.into()
}

pub(super) fn resource(resource: &Resource) -> Value {
    let mut object = Object::default()
        .with("type", resource.r#type)
        .with("id", resource.id)
        .with("name", &resource.name)
        .with("renamed_from", &resource.renamed_from)
        .with("labels", &resource.labels);
    match &resource.spec {
        Some(spec) => {
            object.0.extend(spec_fields(spec));
            if matches!(spec, Spec::Vm(vm) if !vm.states_status()) {
                object.0.shift_remove("status");
            }
        }
        None => object = object.with("status", "deleted"),
    }
    let dependencies: Value = resource.attachments.iter().map(|id| json!({"object": {"id": id}})).collect();
    object.with("dependencies", dependencies).0.into()
}

/// A spec's own fields, secrets included.
pub fn spec_fields<R: Serialize>(spec: &Spec<R>) -> Map<String, Value> {
    let object = Object::default().with("status", fields::statuses(spec.r#type()).first());
    let object = match spec {
        Spec::Vm(vm) => object
            .with("status", vm.status)
            .with("arch", vm.arch)
            .with("vcpus", vm.vcpus)
            .with("memory", vm.memory)
            .with("firmware", vm.firmware)
            .with("cpu_model", &vm.cpu_model)
            .with("vnc_password", &vm.vnc_password)
            .with("volumes", &vm.volumes)
            .with("nics", &vm.nics)
            .with("ports", &vm.ports)
            .even_if_empty("cloud_init", vm.cloud_init.as_ref())
            .with("annotations", &vm.annotations),
        Spec::Volume(volume) => object
            .with("size", volume.size)
            .with("image", &volume.image)
            .with("share", &volume.share)
            .with("protect", volume.protect),
        Spec::Nic(nic) => object
            .with("status", nic.status)
            .with("network", &nic.network)
            .with("ip_addresses", &nic.ip_addresses)
            .with("hw_addr", nic.hw_addr)
            .with("anti_spoofing", nic.anti_spoofing),
        Spec::Network(network) => object
            .with("parameters", parameters(network))
            .with("mtu", network.mtu)
            .with("subnets", network.subnets.iter().map(subnet).collect::<Value>()),
        Spec::Share(share) => match &share.source {
            ShareSource::Path(path) => object.with("path", path),
            ShareSource::Nfs { options, .. } => {
                object.with("url", share.source.to_string()).with("options", options)
            }
        }
        .with("nodeSelector", &share.node_selector),
    };
    object.0
}

fn parameters(network: &Network) -> Value {
    match &network.segment {
        Segment::Vlan(id) => json!({"vlan_id": id}),
        Segment::Flat(bridge) => json!({"bridge": bridge}),
        Segment::Vxlan(vni) => json!({"vni": vni}),
        Segment::Nat => Value::Null,
    }
}

fn subnet(subnet: &Subnet) -> Value {
    let routing =
        |object: Object| object.with("gateway", subnet.gateway).with("nameservers", &subnet.nameservers);
    let object = Object::default().with("cidr", subnet.cidr);
    let object = match subnet.dhcp {
        Some(dhcp) => object.with("dhcp", routing(Object::default().with("range", dhcp.range.to_string())).0),
        None => routing(object),
    };
    object.0.into()
}
