//! The nodes and VMs of `bench_node` and `bench_pod` in `kubepeer.py`, and the check of where the VMs went.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use hostler_api::wire::{Detail, View};
use hostler_model::node::{Capacity, Facts};
use hostler_model::request::RequestFile;
use hostler_model::value::{ByteSize, Effect, Labels, Taint};
use serde_json::{Value, json};

const GROUP: usize = 10;
/// A VM takes one CPU and 2 GiB, so CPUs run out first.
const CPUS: usize = 32;

#[derive(Clone, Copy)]
pub struct Workload {
    pub constraints: bool,
}

fn is_ssd(node: usize) -> bool {
    !node.is_multiple_of(4)
}

fn zones(group: usize) -> [usize; 2] {
    [group % 3, (group + 1) % 3]
}

impl Workload {
    pub fn facts() -> Facts {
        let capacity = Capacity { cpus: CPUS as u64, memory: ByteSize::gib(128), disk: ByteSize::gib(1024) };
        Facts {
            capacity,
            capabilities: hostler_model::capability::Capabilities::all(),
            machine: Some("pc-q35-7.2".to_owned()),
            ..Facts::default()
        }
    }

    pub fn labels(node: usize) -> Labels {
        let disk = if is_ssd(node) { "ssd" } else { "hdd" };
        [("zone".to_owned(), format!("z{}", node % 3)), ("disk".to_owned(), disk.to_owned())].into()
    }

    pub fn taints(self, node: usize) -> Vec<Taint> {
        let taint = Taint { key: "dedicated".to_owned(), value: "db".to_owned(), effect: Effect::NoSchedule };
        Vec::from_iter((self.constraints && node.is_multiple_of(10)).then_some(taint))
    }

    /// What `hostler apply` would send for these VMs, which are of one group.
    pub fn request(self, vms: Range<usize>) -> Result<String> {
        let group = vms.start / GROUP;
        let labels = json!({"app": format!("g{group}")});
        let zones =
            json!({"key": "zone", "operator": "In", "values": zones(group).map(|zone| format!("z{zone}"))});
        let annotations = json!({
            "nodeSelector": {"disk": "ssd"},
            "tolerations": Value::from_iter(group.is_multiple_of(2).then(|| json!({"key": "dedicated", "operator": "Exists"}))),
            "affinity": {
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}},
                "podAntiAffinity": {"required": [{"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}]},
            },
        });
        let vm = |vm| json!({"type": "vm/kvm", "name": format!("p{vm}"), "labels": labels, "vcpus": 1, "memory": "2Gi"});
        let request = json!({"annotations": self.constraints.then_some(annotations), "spec": Value::from_iter(vms.map(vm))});
        let file =
            RequestFile::parse(request.to_string().as_bytes()).map_err(|problems| anyhow!("{problems:?}"))?;
        Ok(file.to_json())
    }

    /// Fails unless every VM is on a node that its rules allow. Returns the VMs' ids by node.
    pub fn check(self, views: &[View], expected: usize) -> Result<BTreeMap<usize, Vec<String>>> {
        ensure!(views.len() == expected, "the scheduler has {} of {expected} VMs", views.len());
        let (mut by_node, mut pairs) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for view in views {
            let node = if let Detail::Vm { node, .. } = &view.detail { node.as_ref() } else { None };
            let node: usize =
                node.with_context(|| format!("{} is not placed", view.name))?.as_str()[1..].parse()?;
            let group = view.name.as_str()[1..].parse::<usize>()? / GROUP;
            let is_allowed = is_ssd(node)
                && zones(group).contains(&(node % 3))
                && (group.is_multiple_of(2) || self.taints(node).is_empty())
                && pairs.insert((group, node));
            ensure!(is_allowed || !self.constraints, "{} breaks a rule on n{node}", view.name);
            by_node.entry(node).or_default().push(view.id.clone());
        }
        ensure!(by_node.values().all(|vms| vms.len() <= CPUS), "a node is overcommitted");
        by_node.values_mut().for_each(|vms| vms.sort());
        Ok(by_node)
    }
}
