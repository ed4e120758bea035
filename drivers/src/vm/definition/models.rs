//! The models of a domain's disks and NICs. A device that is plugged in later has to be like those that the domain was
//! started with, whatever the VM's spec says by now, so the domain's metadata records them.

use hostler_model::assigned::Vm;
use hostler_model::kinds::vm::{DiskBus, NicModel};
use roxmltree::Node;

use crate::vm::element::{Element, element};

const NAMESPACE: &str = "urn:hostler:models:1";
/// More queues than this cost threads on the host, and seldom gain anything.
const MOST_QUEUES: u32 = 8;

/// Before QEMU 9.0, the end of a backup or of a migration can crash a QEMU whose disk has an I/O thread. A machine type
/// runs on no QEMU that is older than itself.
fn is_safe_for_io_threads(machine: &str) -> bool {
    let major = machine.rsplit('-').next().and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    major >= Some(9)
}

/// The default is what the first version of the hardware has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceModels {
    pub disk_bus: DiskBus,
    pub has_io_thread: bool,
    pub nic_model: NicModel,
    /// `None` for NICs with a single queue, whose taps are of another kind.
    pub nic_queues: Option<u32>,
    /// It has the layout of an adopted domain.
    pub is_inherited: bool,
}

impl DeviceModels {
    pub fn of(vm: &Vm) -> Self {
        let (hardware, is_modern) = (&vm.hardware, super::is_modern(vm));
        // Even one vCPU gets two queues, so that a change of `vcpus` never calls for another kind of tap.
        let queues = hardware.vcpus.clamp(2, MOST_QUEUES);
        Self {
            disk_bus: hardware.disk_bus,
            has_io_thread: is_modern
                && hardware.disk_bus == DiskBus::Virtio
                && is_safe_for_io_threads(&vm.machine),
            nic_model: hardware.nic_model,
            nic_queues: (is_modern && hardware.nic_model == NicModel::Virtio).then_some(queues),
            is_inherited: vm.layout.is_some(),
        }
    }

    pub fn is_multiqueue(self) -> bool {
        self.nic_queues.is_some()
    }

    pub(super) fn element(self) -> Option<Element> {
        (self != Self::default()).then(|| {
            element("models:models")
                .set("xmlns:models", NAMESPACE)
                .set("disk-bus", self.disk_bus)
                .set("io-thread", self.has_io_thread)
                .set("nic-model", self.nic_model)
                .set_if("nic-queues", self.nic_queues)
                .set_if("inherited", self.is_inherited.then_some(true))
        })
    }

    pub(in crate::vm) fn read(metadata: Node<'_, '_>) -> Option<Self> {
        let node = metadata.children().find(|node| node.has_tag_name((NAMESPACE, "models")))?;
        Some(Self {
            disk_bus: node.attribute("disk-bus")?.parse().ok()?,
            has_io_thread: node.attribute("io-thread")?.parse().ok()?,
            nic_model: node.attribute("nic-model")?.parse().ok()?,
            nic_queues: node.attribute("nic-queues").and_then(|queues| queues.parse().ok()),
            is_inherited: node.has_attribute("inherited"),
        })
    }
}
