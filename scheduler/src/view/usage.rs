//! What nodes have measured. The use of a whole disk, share or host is every project's, so a confined caller is not told.

use hostler_api::wire::{State, UsageView};
use hostler_model::node::Space;

use super::{Subject, Viewer};
use crate::authorize::Object;
use crate::records::{Node, Resource};

/// It follows the name of a disk or a share.
pub(super) const NEARLY_FULL: &str = "is nearly full, and guests on it pause once it is full";

impl Viewer<'_> {
    pub(super) fn disk_of(&self, node: &Node) -> Option<Space> {
        self.reports.usage(node.id).filter(|_| !self.caller.is_confined())?.storage.disk
    }

    /// The word of the first node that has measured it.
    pub(super) fn space_of(&self, share: &Resource) -> Option<Space> {
        let mut nodes = self.records.nodes().take_while(|_| !self.caller.is_confined());
        nodes.find_map(|node| self.reports.usage(node.id)?.of_share(share.id))
    }

    pub(super) fn is_nearly_full(&self, share: &Resource) -> bool {
        self.records
            .nodes()
            .any(|node| !node.is_silent() && node.facts.nearly_full_shares.contains(&share.id))
    }

    pub(super) fn used_by(&self, volume: &Resource) -> Option<u64> {
        self.reports.usage(volume.node.filter(|_| volume.is_made())?)?.of_volume(volume.id)
    }

    /// `None` for a VM that has no QEMU, and for anything but a VM or a node.
    pub fn usage(&self, subject: &Subject) -> Option<UsageView> {
        match subject {
            Subject::Resource(id) => {
                self.usage_of_vm(self.records.resource(*id).filter(|vm| self.is_listed(vm))?)
            }
            Subject::Node(id) => {
                let node = self.records.node(*id).filter(|_| self.may_see(Object::Of(None)))?;
                let host = self.reports.usage(*id).and_then(|usage| usage.host);
                Some(UsageView {
                    name: node.name.clone(),
                    project: None,
                    node: None,
                    cpus: host.map(|host| host.cpus),
                    memory_bytes: host.map(|host| host.memory.0),
                    memory_used_bytes: host.map(|host| host.memory_used.0),
                    per_second: host.and_then(|host| host.rates),
                })
            }
            Subject::Request(_) | Subject::Project(_) => None,
        }
    }

    fn usage_of_vm(&self, vm: &Resource) -> Option<UsageView> {
        let has_qemu = matches!(self.status_of(vm)?.state, State::Running | State::Stopping | State::Paused);
        let node = vm.node.filter(|_| has_qemu)?;
        let usage = self.reports.usage(node);
        Some(UsageView {
            name: vm.name.clone(),
            project: Some(vm.project().clone()),
            node: Some(self.records.node_name(node)),
            cpus: Some(vm.needs().cpus),
            memory_bytes: Some(vm.needs().memory.0),
            memory_used_bytes: usage.and_then(|usage| usage.of_vm(vm.id)).map(|used| used.resident),
            per_second: usage.and_then(|usage| usage.rates_of(vm.id)),
        })
    }
}
