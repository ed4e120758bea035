//! The hardware that all nodes have in common, which a VM is given so that it can move to any of them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hostler_model::cpu::{Cpu, DefaultCpu};
use hostler_model::node::{Facts, Virtualization};

use crate::cpu::version;
use crate::snapshot::Node;

pub(crate) struct CommonCpus {
    by_vendor: HashMap<String, Arc<DefaultCpu>>,
    emulated: Arc<DefaultCpu>,
}

impl CommonCpus {
    /// A node counts also while it is cordoned or unreachable, since it is expected back.
    pub fn of(nodes: &[Node]) -> Self {
        let mut cpus = HashMap::<&str, HashSet<&Cpu>>::default();
        for Facts { cpu, virtualization, .. } in nodes.iter().map(|node| &*node.facts) {
            if *virtualization == Some(Virtualization::Kvm) && !cpu.models.is_empty() {
                cpus.entry(&cpu.vendor).or_default().insert(cpu);
            }
        }
        let common = |(vendor, cpus): (&str, HashSet<&Cpu>)| {
            (vendor.to_owned(), Arc::new(DefaultCpu::common_to(vendor, &Vec::from_iter(cpus))))
        };
        Self { by_vendor: cpus.into_iter().map(common).collect(), emulated: Arc::new(DefaultCpu::emulated()) }
    }

    /// `None` for a node that has not said what it can run.
    pub fn on(&self, node: &Facts) -> Option<Arc<DefaultCpu>> {
        match node.virtualization.filter(|_| !node.cpu.models.is_empty())? {
            Virtualization::Kvm => self.by_vendor.get(&node.cpu.vendor).cloned(),
            Virtualization::Emulation => Some(self.emulated.clone()),
        }
    }
}

/// The newest machine type that every node of `own`'s family has, if that is newer than `own`.
pub(crate) fn newer_machine<'a>(nodes: &'a [Node], own: &str) -> Option<&'a str> {
    let (family, current) = version(own);
    let offered = nodes.iter().filter_map(|node| node.facts.machine.as_deref());
    let oldest =
        offered.filter(|machine| version(machine).0 == family).min_by_key(|machine| version(machine).1)?;
    (version(oldest).1 > current).then_some(oldest)
}
