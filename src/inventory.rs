//! `inventory`: the VMs as Ansible's hosts, in groups by label and by request.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use hostler_api::wire::{Collection, Detail, Phase, View};
use hostler_model::placement::Selector;
use hostler_model::resource::{Kind, NicStatus};
use hostler_model::value::Name;
use serde_json::{Map, Value, json};

use crate::{output, paths};

#[derive(clap::Args)]
pub struct Args {
    /// Print every group and host; this is the default
    #[arg(long)]
    list: bool,
    /// Print one host's variables
    #[arg(long, value_name = "VM", conflicts_with = "list")]
    host: Option<Name>,
    /// Reach each VM by its address on this network, and leave out those that are not on it
    #[arg(long, alias = "management-network", env = "HOSTLER_INVENTORY_NETWORK")]
    network: Option<Name>,
    /// Only the VMs with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
}

#[derive(Default)]
pub struct Inventory {
    /// Each with its variables.
    hosts: Map<String, Value>,
    groups: BTreeMap<String, Vec<Name>>,
}

/// Ansible wants a group's name to be an identifier.
fn group(words: &[&str]) -> String {
    let name = words.join("_").trim_end_matches('_').replace(|c: char| !c.is_alphanumeric(), "_");
    let is_taken = matches!(name.as_str(), "all" | "ungrouped" | "_meta");
    if is_taken || name.starts_with(char::is_numeric) { format!("label_{name}") } else { name }
}

impl Inventory {
    /// `nics` has at least those of the VMs.
    pub fn new(vms: &[View], nics: &[View], management: Option<&Name>) -> Self {
        let nics: HashMap<_, _> = nics.iter().map(|nic| (nic.name.as_str(), nic)).collect();
        let mut inventory = Self::default();
        for vm in vms.iter().filter(|vm| vm.phase != Phase::Deleting) {
            let Detail::Vm { node, addresses, .. } = &vm.detail else { continue };
            let own = vm.parts(Kind::Nic).filter_map(|name| nics.get(name));
            let attached = own.filter(|nic| {
                nic.spec.get("status").is_none_or(|status| status == NicStatus::Attached.as_str())
            });
            let mut networks = Map::new();
            for nic in attached {
                if let Detail::Nic { network, addresses, .. } = &nic.detail {
                    networks.entry(network.as_str()).or_insert(json!(addresses.first()));
                }
            }
            let address = match management {
                Some(network) if !networks.contains_key(network.as_str()) => continue,
                Some(network) => networks.get(network.as_str()),
                None => networks.values().next(),
            };
            let Value::Object(mut variables) = json!({
                "ansible_host": address,
                "ansible_user": vm.spec.get("cloud_init").and_then(|cloud_init| cloud_init.get("user")),
                "hostler_id": vm.id,
                "hostler_request": vm.request,
                "hostler_node": node,
                "hostler_phase": vm.phase,
                "hostler_labels": vm.labels,
                "hostler_addresses": addresses,
                "hostler_networks": networks,
            }) else {
                continue;
            };
            variables.retain(|_, value| !value.is_null());
            inventory.hosts.insert(vm.name.to_string(), variables.into());
            let by_label = vm.labels.iter().map(|(key, value)| group(&[key, value]));
            for name in by_label.chain(vm.request.iter().map(|request| group(&["request", request.as_str()])))
            {
                let members = inventory.groups.entry(name).or_default();
                members.extend((members.last() != Some(&vm.name)).then(|| vm.name.clone()));
            }
        }
        inventory
    }

    /// What Ansible wants from a program.
    fn listed(&self) -> Value {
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

    /// What it wants from a file, which is another shape.
    pub fn stored(&self) -> Value {
        let members = |hosts: &[Name]| json!({"hosts": hosts.iter().map(|host| (host.as_str(), json!({}))).collect::<Value>()});
        let children: Map<_, _> =
            self.groups.iter().map(|(name, hosts)| (name.clone(), members(hosts))).collect();
        json!({"all": {"hosts": self.hosts, "children": children}})
    }
}

pub async fn run(args: &Args) -> Result<()> {
    let client = paths::client()?;
    let management = match &args.network {
        Some(network) => Some(client.get(Collection::Resources(Kind::Network), network).await?.name),
        None => None,
    };
    let vms = client.select(Collection::Resources(Kind::Vm), args.selector.as_ref()).await?;
    let inventory =
        Inventory::new(&vms, &client.list(Collection::Resources(Kind::Nic)).await?, management.as_ref());
    match &args.host {
        // The protocol has no error for a host that is not there.
        Some(host) => output::json(inventory.hosts.get(host.as_str()).unwrap_or(&json!({}))),
        None => output::json(&inventory.listed()),
    }
}
