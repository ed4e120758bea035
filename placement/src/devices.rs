//! Counts the PCI devices that each node has free, for the classes that a request asks for.

use foldhash::{HashMap, HashSet};

use crate::demand::{Demand, Work};
use crate::fleet::{Fleet, Slot};
use crate::snapshot::Snapshot;

/// For each class, what each node has free.
pub(crate) struct FreeDevices<'a>(HashMap<&'a str, Vec<u32>>);

impl<'a> FreeDevices<'a> {
    pub fn new(fleet: &Fleet, snapshot: &impl Snapshot, works: &'a [Work<'a>]) -> Self {
        let asking = || works.iter().filter(|work| !work.demand.devices.is_empty());
        // A VM that asks for its devices anew does not hold them against itself.
        let revisited: HashSet<_> = asking().flat_map(|work| &work.placed).collect();
        let classes: HashSet<&str> = asking().flat_map(|work| work.demand.devices.keys().copied()).collect();
        let free_of = |class: &'a str| {
            let offered = fleet.nodes.iter().map(|node| node.facts.devices.get(class).copied().unwrap_or(0));
            let mut free: Vec<_> = offered.collect();
            for (vm, count) in snapshot.vms_with_devices(class).filter(|(vm, _)| !revisited.contains(&vm.id))
            {
                for slot in [vm.node].into_iter().chain(vm.destination).filter_map(|node| fleet.slot(node)) {
                    free[slot] = free[slot].saturating_sub(count);
                }
            }
            (class, free)
        };
        Self(classes.into_iter().map(free_of).collect())
    }

    pub fn free(&self, class: &str, slot: Slot) -> u32 {
        self.0.get(class).map_or(0, |free| free[slot])
    }

    /// The first class of which the node has too few.
    #[inline]
    pub fn lacking(&self, demand: &Demand<'a>, slot: Slot) -> Option<&'a str> {
        demand.devices.iter().find(|(class, count)| self.free(class, slot) < **count).map(|(class, _)| *class)
    }

    /// Reserves a demand's devices on a node that has them, or gives them back.
    pub fn reserve(&mut self, demand: &Demand<'a>, slot: Slot, is_taken: bool) {
        for (class, count) in &demand.devices {
            if let Some(free) = self.0.get_mut(class) {
                free[slot] = if is_taken { free[slot] - count } else { free[slot] + count };
            }
        }
    }

    pub fn are_alike_on(&self, a: Slot, b: Slot) -> bool {
        self.0.values().all(|free| free[a] == free[b])
    }
}
