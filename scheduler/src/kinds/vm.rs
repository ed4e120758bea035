//! What the scheduler adds to a VM's spec, so that it boots the same on any node and runs on only one.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_model::adoption::{Adoption, Inheritance, Layout};
use hostler_model::assigned::{Boot, HardwareVersion, Ownership, Pause};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::cpu::{DefaultCpu, PORTABLE_CPU};
use hostler_model::kinds::{Firmware, Vm};
use hostler_model::value::{ByteSize, Id, is_default};
use serde::{Deserialize, Serialize};

use super::{BackupState, NodeImpact, Relocation, Slots};

/// Where a UEFI guest's variables and TPM state are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FirmwareHome {
    /// They are in the VM's folder on its node, whose agent or libvirt knows no other place.
    #[default]
    Node,
    /// Its node puts them beside a volume at the VM's next start.
    Moving,
    Volume,
}

/// How far a libvirt domain is from being a VM like any other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdoptionStage {
    /// Only its node knows whether it has taken the domain over.
    Open(Adoption),
    /// The domain is as it was, and the VM can only be deleted.
    Failed(Adoption, String),
    /// It still runs as libvirt started it.
    Unrestarted,
}

impl AdoptionStage {
    pub fn order(&self) -> Option<&Adoption> {
        match self {
            Self::Open(order) | Self::Failed(order, _) => Some(order),
            Self::Unrestarted => None,
        }
    }

    pub fn failure(&self) -> Option<&str> {
        if let Self::Failed(_, why) = self { Some(why) } else { None }
    }
}

/// The CPUs and the memory of a guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestSize {
    pub vcpus: u32,
    pub memory: ByteSize,
}

/// The fields that serde skips have a place of their own in the stored record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmState {
    /// The machine type, which is taken from the first node that the VM is placed on.
    pub machine: Option<String>,
    /// These two are chosen with the machine type, and kept until the VM is upgraded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: HardwareVersion,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_cpu: Option<Arc<DefaultCpu>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub firmware_home: FirmwareHome,
    /// The volume that was its first, and has its firmware state beside it, if another has become the first since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_first_volume: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Arc<Layout>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Box<AdoptionStage>>,
    pub slots: Slots,
    /// Rises with each change that only a restart can apply.
    pub generation: u64,
    /// The generation at which each such field last changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Boot::is_first")]
    pub boot: Boot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// After it has been made smaller, the most that its domain may still have. Its project is charged for that until its
    /// node reports a stop or a restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<GuestSize>,
    /// After its volumes have been edited, those that its domain is sure to have open. It is `None` again once its node
    /// reports that the domain has them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locked: Option<Vec<Id>>,
    /// For each repository that a backup of it has been tried in, how that stands.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub backups: BTreeMap<Id, BackupState>,
    /// The last incarnation in which it was seen running while a restore awaited some node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed_in: u64,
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
        Self { slots: Slots::default().for_devices_of(vm), ..Self::default() }
    }

    /// The model of the CPU that the guest is given, and the features that it has beyond that.
    pub fn cpu<'a>(&'a self, vm: &'a Vm) -> (&'a str, &'a [String]) {
        match (&vm.hardware.cpu_model, &self.default_cpu) {
            (Some(model), _) => (model, &[]),
            (None, Some(cpu)) => (&cpu.model, &cpu.features),
            (None, None) => (PORTABLE_CPU, &[]),
        }
    }

    /// The volume beside which its UEFI variables and TPM state are kept.
    pub fn firmware_volume(&self, vm: &Vm) -> Option<Id> {
        let has_one = vm.hardware.firmware == Firmware::Uefi && self.firmware_home != FirmwareHome::Node;
        self.former_first_volume.or(vm.volumes.first().copied()).filter(|_| has_one)
    }

    /// What an agent must be able to do beyond what the spec asks.
    pub fn capabilities(&self) -> Capabilities {
        // An older agent could neither revert nor grow a disk that has a dirty bitmap.
        Capability::Backups.when(!self.backups.is_empty())
            | Capability::Guests.when(self.version > HardwareVersion::FIRST)
            | Capability::FirmwareState.when(self.firmware_home != FirmwareHome::Node)
            | Capability::Adoption.when(self.layout.is_some())
    }

    /// `parts` are the NICs and then the volumes that the heir has counterparts of.
    pub fn inheritance<'a>(&self, parts: impl Iterator<Item = &'a Id>) -> Option<Inheritance> {
        let slots = parts.filter_map(|id| self.slots.of(*id));
        Some(Inheritance { layout: self.layout.clone()?, slots: slots.collect() })
    }

    /// Gives a new VM the machine of an adopted one. With as many devices, each gets the place of its counterpart.
    pub fn inherit(&mut self, vm: &Vm, Inheritance { layout, slots }: &Inheritance) {
        self.machine = Some(layout.machine.clone());
        self.layout = Some(layout.clone());
        if slots.len() == self.slots.len() {
            let devices = vm.nics.iter().chain(&vm.volumes).copied();
            self.slots = BTreeMap::from_iter(devices.zip(slots.iter().copied())).into();
        }
    }

    /// Notes changes that only a restart can apply.
    pub fn await_restart(&mut self, fields: Vec<&str>) {
        self.generation += u64::from(!fields.is_empty());
        self.changes.extend(fields.into_iter().map(|field| (field.to_owned(), self.generation)));
    }

    pub(super) fn follow_edit(&mut self, old: &Vm, new: &Vm, is_placed: bool) {
        let mut fields = old.needing_restart(new);
        let keeper = self.firmware_volume(old);
        self.former_first_volume = keeper.filter(|id| new.volumes.iter().skip(1).any(|later| later == id));
        if is_placed && self.firmware_volume(new) != keeper {
            self.firmware_home = FirmwareHome::Moving;
            fields.push("volumes");
        }
        self.await_restart(fields);
        self.slots = self.slots.for_devices_of(new);
        let (was, is) = (&old.hardware, &new.hardware);
        if is_placed && (is.vcpus < was.vcpus || is.memory < was.memory) {
            let held = self.held.unwrap_or_default();
            self.held =
                Some(GuestSize { vcpus: held.vcpus.max(was.vcpus), memory: held.memory.max(was.memory) });
        }
        if old.volumes != new.volumes && is_placed {
            self.locked.get_or_insert_with(|| old.volumes.clone()).retain(|id| new.volumes.contains(id));
        }
    }

    pub(super) fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self {
            machine,
            version,
            default_cpu,
            firmware_home,
            former_first_volume,
            layout,
            adoption,
            slots,
            generation,
            changes,
            boot,
            pause,
            locked,
            backups: _,
            held: _,
            confirmed_in: _,
            ownership,
            is_doubted,
            relocation,
        } = self;
        let differs = (machine, slots, generation, changes)
            != (&old.machine, &old.slots, &old.generation, &old.changes)
            || (boot, locked, ownership, is_doubted)
                != (&old.boot, &old.locked, &old.ownership, &old.is_doubted);
        let has_other_hardware = (version, default_cpu, former_first_volume, layout, adoption)
            != (&old.version, &old.default_cpu, &old.former_first_volume, &old.layout, &old.adoption);
        let of_firmware = NodeImpact::Informed.when(*firmware_home != old.firmware_home);
        NodeImpact::MustAct
            .when(differs || has_other_hardware || *pause != old.pause)
            .max(of_firmware)
            .max(relocation.impact_since(&old.relocation))
    }
}
