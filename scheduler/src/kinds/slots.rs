//! The PCIe port of each of a VM's volumes and NICs.

use std::collections::BTreeMap;

use hostler_model::kinds::Vm;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize, Serializer};

/// The PCIe ports that a VM can have.
const SLOTS: u8 = 56;

/// Sorted by device. It is stored as a map, but the smallest tree would take five times the memory that most VMs need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<Id, u8>")]
pub struct Slots(Box<[(Id, u8)]>);

impl From<BTreeMap<Id, u8>> for Slots {
    fn from(slots: BTreeMap<Id, u8>) -> Self {
        Self(slots.into_iter().collect())
    }
}

impl Serialize for Slots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

impl Slots {
    pub fn of(&self, device: Id) -> Option<u8> {
        self.0.iter().find(|(own, _)| *own == device).map(|(_, slot)| *slot)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Id) -> bool) {
        self.0 = self.0.iter().copied().filter(|(device, _)| is_kept(device)).collect();
    }

    /// The ports after the VM has come to have these devices.
    ///
    /// A device keeps its port, and so its name in the guest. A port that this change frees is used last, since
    /// the running guest may still have the old device there.
    pub(super) fn for_devices_of(&self, vm: &Vm) -> Self {
        let devices = || vm.nics.iter().chain(&vm.volumes);
        let mut slots: BTreeMap<_, _> = devices().filter_map(|id| Some((*id, self.of(*id)?))).collect();
        let was_used = |slot: &u8| self.0.iter().any(|(_, used)| used == slot);
        for id in devices() {
            let free =
                (0..SLOTS).filter(|slot| !slots.values().any(|used| used == slot)).min_by_key(was_used);
            slots.entry(*id).or_insert(free.unwrap_or_default());
        }
        slots.into()
    }
}
