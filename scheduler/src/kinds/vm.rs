//! What the scheduler adds to a VM's spec, so that it boots the same on any node and runs on only one.

use std::collections::BTreeMap;

use hostler_model::assigned::{Boot, Ownership};
use hostler_model::kinds::Vm;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use super::{BackupState, NodeImpact, Relocation};

/// The PCIe ports that a VM can have.
const SLOTS: u8 = 56;

/// The fields that serde skips have a place of their own in the stored record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmState {
    /// The machine type, which is taken from the first node that the VM is placed on.
    pub machine: Option<String>,
    /// The PCIe port of each volume and NIC.
    pub slots: BTreeMap<Id, u8>,
    /// Rises with each change that only a restart can apply.
    pub generation: u64,
    /// The generation at which each such field last changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Boot::is_first")]
    pub boot: Boot,
    /// After its volumes have been edited, those that its domain is sure to have open. It is `None` again once its node
    /// reports that the domain has them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locked: Option<Vec<Id>>,
    /// For each repository that a backup of it has been tried in, how that stands.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub backups: BTreeMap<Id, BackupState>,
    #[serde(skip)]
    pub ownership: Ownership,
    /// A restore has found that its disks may be out of date, so it is kept down until it is started by force.
    #[serde(skip)]
    pub is_doubted: bool,
    #[serde(skip)]
    pub relocation: Relocation,
}

impl VmState {
    pub(super) fn new(vm: &Vm) -> Self {
        Self { slots: slots(vm, &BTreeMap::new()), ..Self::default() }
    }

    pub(super) fn follow_edit(&mut self, old: &Vm, new: &Vm, is_placed: bool) {
        let fields = old.needing_restart(new);
        self.generation += u64::from(!fields.is_empty());
        self.changes.extend(fields.into_iter().map(|field| (field.to_owned(), self.generation)));
        self.slots = slots(new, &self.slots);
        if old.volumes != new.volumes && is_placed {
            self.locked.get_or_insert_with(|| old.volumes.clone()).retain(|id| new.volumes.contains(id));
        }
    }

    pub(super) fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self {
            machine,
            slots,
            generation,
            changes,
            boot,
            locked,
            backups: _,
            ownership,
            is_doubted,
            relocation,
        } = self;
        let differs = (machine, slots, generation, changes)
            != (&old.machine, &old.slots, &old.generation, &old.changes)
            || (boot, locked, ownership, is_doubted)
                != (&old.boot, &old.locked, &old.ownership, &old.is_doubted);
        NodeImpact::MustAct.when(differs).max(relocation.impact_since(&old.relocation))
    }
}

/// A device keeps its port, and so its name in the guest. A port that this change frees is used last, since
/// the running guest may still have the old device there.
fn slots(vm: &Vm, old: &BTreeMap<Id, u8>) -> BTreeMap<Id, u8> {
    let devices = || vm.nics.iter().chain(&vm.volumes);
    let mut slots: BTreeMap<_, _> = devices().filter_map(|id| Some((*id, *old.get(id)?))).collect();
    let unused = |map: &BTreeMap<Id, u8>, slot: &u8| !map.values().any(|used| used == slot);
    for id in devices() {
        let free = (0..SLOTS).filter(|slot| unused(&slots, slot)).min_by_key(|slot| !unused(old, slot));
        slots.entry(*id).or_insert(free.unwrap_or_default());
    }
    slots
}
