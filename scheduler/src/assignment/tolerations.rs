//! How long a VM stays on a node that is tainted or silent. Its node is told, so that it can fence the VM in time.

use hostler_model::kinds::Firmware;
use hostler_model::placement::UNREACHABLE_TAINT;
use hostler_model::value::Taint;

use crate::kinds::FirmwareHome;
use crate::records::{Records, Resource};

/// How long a VM tolerates a NoExecute taint. `None` is for ever. A VM's own tolerations come before its request's.
pub fn tolerated_seconds(records: &Records, vm: &Resource, taint: &Taint) -> Option<u64> {
    let of_request =
        records.request(&vm.owner).into_iter().flat_map(|request| &request.annotations.tolerations);
    hostler_model::placement::tolerated_seconds(
        vm.vm()?.annotations.tolerations.iter().chain(of_request),
        taint,
    )
}

/// How long its node may be unreachable before it fails over, or why its own spec rules that out.
pub fn own_failover<'a>(records: &'a Records, resource: &'a Resource) -> Result<u64, Obstacle<'a>> {
    let vm = resource.vm().ok_or(Obstacle::Local(resource))?;
    if let Some(local) = records.all(vm.volumes.iter().copied()).find(|volume| volume.is_local()) {
        return Err(Obstacle::Local(local));
    }
    if let Some(moving) = records.volumes_of(resource).find(|volume| volume.disk_move().is_some()) {
        return Err(Obstacle::Moving(moving));
    }
    if resource.adoption().is_some() {
        return Err(Obstacle::Adopted);
    }
    if vm.volumes.is_empty() {
        return Err(Obstacle::NoDisk);
    }
    if resource.vm_state().is_some_and(|state| state.locked.as_ref().is_some_and(Vec::is_empty)) {
        return Err(Obstacle::Swapped);
    }
    let is_on_volume = resource.vm_state().is_some_and(|state| state.firmware_home == FirmwareHome::Volume);
    if vm.hardware.firmware == Firmware::Uefi && !is_on_volume {
        return Err(Obstacle::Uefi);
    }
    tolerated_seconds(records, resource, &Taint::no_execute(UNREACHABLE_TAINT)).ok_or(Obstacle::Tolerant)
}

pub enum Obstacle<'a> {
    Local(&'a Resource),
    Moving(&'a Resource),
    Adopted,
    NoDisk,
    Swapped,
    Uefi,
    Tolerant,
}

impl std::fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(volume) => write!(f, "{volume} is on its node's own disk"),
            Self::Moving(volume) => write!(f, "{volume} is being moved, and only its node knows which copy is current"),
            Self::Adopted => f.write_str("it has not been restarted since its adoption"),
            Self::NoDisk => f.write_str("it has no volume, whose lock would keep it from running twice"),
            Self::Swapped => f.write_str("it holds the lock of none of its volumes until it is restarted"),
            Self::Uefi => f.write_str("its UEFI variables are on its node's own disk, until it is restarted there with libvirt 9.0 or later"),
            Self::Tolerant => write!(f, "it tolerates {UNREACHABLE_TAINT} for ever"),
        }
    }
}
