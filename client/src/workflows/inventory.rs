//! The VMs as Ansible's hosts, in groups by label and by request.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use anyhow::Result;
use hostler_api::wire::{Collection, Detail, Phase, View};
use hostler_model::kinds::{Kind, NicStatus, PortForward, Protocol, Type};
use hostler_model::value::{Name, ProjectName};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Client;

const SSH_PORT: u16 = 22;

#[derive(Default)]
pub struct Inventory {
    /// Each host, with its variables.
    hosts: Map<String, Value>,
    groups: BTreeMap<String, Vec<String>>,
}

/// Ansible wants a group's name to be an identifier, and cannot tell a group from a host of the same name.
fn group(words: &[&str], hosts: &HashSet<String>) -> String {
    let mut name = words.join("_").trim_end_matches('_').replace(|c: char| !c.is_alphanumeric(), "_");
    while matches!(name.as_str(), "all" | "ungrouped" | "_meta")
        || name.starts_with(char::is_numeric)
        || hosts.contains(name.as_str())
    {
        name.insert_str(0, "label_");
    }
    name
}

/// What the inventory needs to know beside the VMs.
struct Surroundings {
    /// A VM may have a NIC that another request owns, so these are all the project's NICs.
    nics: Vec<View>,
    networks: Networks,
    /// Names are unique only within a project, so those of other projects than `default` are written `NAME.PROJECT`.
    spans_projects: bool,
    node_addresses: HashMap<Name, IpAddr>,
}

/// For each network that a client sees, whether it is a NAT network.
pub struct Networks(HashMap<(ProjectName, String), bool>);

impl Networks {
    pub async fn fetch(client: &Client) -> Result<Self> {
        let entry = |network: View| {
            (
                (network.project.unwrap_or_default(), network.name.to_string()),
                network.r#type == Type::Nat.as_str(),
            )
        };
        Ok(Self(client.list(Collection::Resources(Kind::Network)).await?.into_iter().map(entry).collect()))
    }

    /// A project's own network hides one of the project `default` that has the same name.
    pub fn is_nat(&self, vm: &View, network: &str) -> bool {
        let projects = [vm.project.clone().unwrap_or_default(), ProjectName::default()];
        projects
            .into_iter()
            .find_map(|project| self.0.get(&(project, network.to_owned())))
            .is_some_and(|is_nat| *is_nat)
    }
}

impl Surroundings {
    fn name_of(&self, name: &Name, vm: &View) -> String {
        match vm.project.as_ref().filter(|project| self.spans_projects && !project.is_default()) {
            Some(project) => format!("{name}.{project}"),
            None => name.to_string(),
        }
    }

    async fn fetch(client: &Client) -> Result<Self> {
        let networks = Networks::fetch(client).await?;
        let has_nat = networks.0.values().any(|is_nat| *is_nat);
        let nodes = if has_nat { client.list(Collection::Nodes).await? } else { Vec::new() };
        let address = |node: View| match node.detail {
            Detail::Node { facts, .. } => Some((node.name, facts.address?)),
            _ => None,
        };
        Ok(Self {
            nics: client.list(Collection::Resources(Kind::Nic)).await?,
            networks,
            spans_projects: client.spans_projects(),
            node_addresses: nodes.into_iter().filter_map(address).collect(),
        })
    }

    /// The address that Ansible should dial, and the port if it is not SSH's own. `networks` has the VM's address on
    /// each. Only its node reaches an address on a NAT network, so that is the last choice.
    fn ssh_endpoint(
        &self,
        vm: &View,
        node: Option<&Name>,
        networks: &Map<String, Value>,
        management: Option<&Name>,
    ) -> (Value, Option<u16>) {
        let is_nat = |network: &str| self.networks.is_nat(vm, network);
        let forwarded_to = networks.keys().find(|network| is_nat(network));
        let ports = vm.spec.get("ports").and_then(|ports| Vec::<PortForward>::deserialize(ports).ok());
        let forward =
            ports.into_iter().flatten().find(|port| (port.guest, port.protocol) == (SSH_PORT, Protocol::Tcp));
        let forward = forward.zip(node.and_then(|node| self.node_addresses.get(node)));
        let mut allowed =
            networks.iter().filter(|(network, _)| management.is_none_or(|only| only.as_str() == *network));
        let reachable = allowed.clone().find_map(|(network, address)| match forward {
            Some((port, node)) if forwarded_to == Some(network) => Some((json!(node), Some(port.host))),
            _ => (!is_nat(network)).then(|| (address.clone(), None)),
        });
        reachable.or_else(|| allowed.next().map(|(_, address)| (address.clone(), None))).unwrap_or_default()
    }
}

impl Inventory {
    /// With a `management` network, each VM is reached by its address there, and VMs that are not on it are left out.
    pub async fn of(client: &Client, vms: &[View], management: Option<&Name>) -> Result<Self> {
        let management = match management {
            Some(network) if client.spans_projects() => Some(network.clone()),
            Some(network) => Some(client.get(Collection::Resources(Kind::Network), network).await?.name),
            None => None,
        };
        Ok(Self::new(vms, &Surroundings::fetch(client).await?, management.as_ref()))
    }

    fn new(vms: &[View], surroundings: &Surroundings, management: Option<&Name>) -> Self {
        let nics: HashMap<_, _> =
            surroundings.nics.iter().map(|nic| ((&nic.project, nic.name.as_str()), nic)).collect();
        let hosts: HashSet<_> = vms.iter().map(|vm| surroundings.name_of(&vm.name, vm)).collect();
        let mut inventory = Self::default();
        for vm in vms.iter().filter(|vm| vm.phase != Phase::Deleting) {
            let Detail::Vm { node, addresses, guest_addresses, .. } = &vm.detail else { continue };
            let own = vm.parts(Kind::Nic).filter_map(|name| nics.get(&(&vm.project, name)));
            let attached = own.filter(|nic| {
                nic.spec.get("status").is_none_or(|status| status == NicStatus::Attached.as_str())
            });
            let mut networks = Map::new();
            for nic in attached {
                if let Detail::Nic { network, addresses, guest_addresses, .. } = &nic.detail {
                    // A guest is believed only where Hostler has allocated no address.
                    let address = addresses.first().copied().or(guest_addresses.first().copied());
                    networks.entry(network.as_str()).or_insert(json!(address));
                }
            }
            if management.is_some_and(|network| !networks.contains_key(network.as_str())) {
                continue;
            }
            let (address, port) = surroundings.ssh_endpoint(vm, node.as_ref(), &networks, management);
            let Value::Object(mut variables) = json!({
                "ansible_host": address,
                "ansible_port": port,
                "ansible_user": vm.spec.get("cloud_init").and_then(|cloud_init| cloud_init.get("user")),
                "hostler_id": vm.id,
                "hostler_project": vm.project.as_ref().filter(|project| !project.is_default()),
                "hostler_request": vm.request,
                "hostler_node": node,
                "hostler_phase": vm.phase,
                "hostler_labels": vm.labels,
                "hostler_addresses": addresses,
                "hostler_guest_addresses": Some(guest_addresses).filter(|addresses| !addresses.is_empty()),
                "hostler_networks": networks,
            }) else {
                continue;
            };
            variables.retain(|_, value| !value.is_null());
            let host = surroundings.name_of(&vm.name, vm);
            inventory.hosts.insert(host.clone(), variables.into());
            let by_label = vm.labels.iter().map(|(key, value)| group(&[key, value], &hosts));
            let by_request = vm
                .request
                .iter()
                .map(|request| group(&["request", &surroundings.name_of(request, vm)], &hosts));
            let by_project = vm
                .project
                .iter()
                .filter(|_| surroundings.spans_projects)
                .map(|project| group(&["project", project.as_str()], &hosts));
            for name in by_label.chain(by_request).chain(by_project) {
                let members = inventory.groups.entry(name).or_default();
                members.extend((members.last() != Some(&host)).then(|| host.clone()));
            }
        }
        inventory
    }

    /// A host's variables. Ansible's protocol has no error for a host that is not there.
    pub fn variables_of(&self, host: &Name) -> Value {
        self.hosts.get(host.as_str()).cloned().unwrap_or_else(|| json!({}))
    }

    /// The shape that Ansible wants from a program.
    pub fn listed(&self) -> Value {
        let mut listed: Map<_, _> =
            self.groups.iter().map(|(name, hosts)| (name.clone(), json!({"hosts": hosts}))).collect();
        let children: Vec<_> = self.groups.keys().collect();
        listed.insert(
            "all".to_owned(),
            json!({"hosts": self.hosts.keys().collect::<Vec<_>>(), "children": children}),
        );
        listed.insert("_meta".to_owned(), json!({"hostvars": self.hosts}));
        listed.into()
    }

    /// The shape that Ansible wants from a file.
    pub fn stored(&self) -> Value {
        let members = |hosts: &[String]| json!({"hosts": hosts.iter().map(|host| (host.as_str(), json!({}))).collect::<Value>()});
        let children: Map<_, _> =
            self.groups.iter().map(|(name, hosts)| (name.clone(), members(hosts))).collect();
        json!({"all": {"hosts": self.hosts, "children": children}})
    }
}
