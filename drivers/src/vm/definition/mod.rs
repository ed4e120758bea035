//! Writes a VM's domain XML. Every device has a stated address, so that the guest sees the same machine anywhere.

mod addresses;
mod devices;
pub(super) mod drives;
mod inherited;
pub(super) mod machine;
pub(super) mod models;
pub(super) mod nics;

use std::path::PathBuf;

use hostler_model::assigned::{HardwareVersion, Vm};
use hostler_model::kinds::Hardware;
use hostler_model::kinds::vm::Os;
use hostler_model::node::Virtualization;
use hostler_model::value::Id;

pub use drives::DiskFile;
pub use models::DeviceModels;
pub use nics::Plug;

use super::element::{Element, element};
use super::{HELD_NAMESPACE, METADATA_NAMESPACE, Mark, Seed};
use crate::firmware::FirmwareState;
use crate::{Fault, pci};

/// The name of a file in a VM's folder.
pub const SERIAL_LOG: &str = "serial.log";

/// A VM, with everything that its spec leaves to the planner.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub vm: Vm,
    pub cluster: Id,
    pub virtualization: Virtualization,
    pub disks: Vec<DiskFile>,
    pub nics: Vec<Plug>,
    pub seed: Option<Seed>,
    /// The folder of the serial log and the seed.
    pub folder: PathBuf,
    pub firmware_state: FirmwareState,
    /// Where a revert or a restore puts the firmware state of a VM that keeps it in its own folder.
    pub restored_firmware: Option<FirmwareState>,
    pub pci_groups: Vec<pci::Group>,
    /// It is started without the CD-ROMs that are not at hand, and is given those later.
    pub is_urgent: bool,
    /// It is launched paused, and runs only on [`Operation::Release`](super::Operation::Release).
    pub is_held: bool,
}

/// What has been found in the host's files just before a start.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// The index of the disk that is tried first. The others follow in their order.
    pub boot_disk: usize,
    /// The code of the UEFI firmware. `None` for a BIOS.
    pub uefi_code: Option<PathBuf>,
    /// The file in each drive.
    pub cdroms: Vec<Option<PathBuf>>,
}

pub fn domain_name(vm: Id) -> String {
    format!("hostler-{vm}")
}

pub(super) fn mark_element(mark: Mark) -> Element {
    mark.attributes(element("hostler:vm").set("xmlns:hostler", METADATA_NAMESPACE))
}

pub(super) fn held() -> Element {
    element("held:held").set("xmlns:held", HELD_NAMESPACE)
}

/// Whether a VM has the devices of the second version. Windows needs several of them, whatever its VM's version is.
fn is_modern(vm: &Vm) -> bool {
    vm.layout.is_none() && (vm.hardware_version >= HardwareVersion::SECOND || vm.hardware.os == Os::Windows)
}

impl Definition {
    pub fn mark(&self) -> Mark {
        Mark::of(&self.vm, self.cluster)
    }

    fn is_kvm(&self) -> bool {
        self.virtualization == Virtualization::Kvm
    }

    /// It holds the VNC password: keep it out of logs.
    pub fn to_xml(&self, found: &Found) -> Result<String, Fault> {
        let (vm, models) = (&self.vm, DeviceModels::of(&self.vm));
        // There is no `..`, so that a new field cannot be left out of the domain.
        let Hardware {
            arch,
            os,
            vcpus,
            max_vcpus,
            memory,
            max_memory,
            secure_boot,
            tpm,
            cpu_model,
            vnc_password,
            // These are in `found`, in `models` and in `pci_groups`.
            firmware: _,
            cdroms: _,
            disk_bus: _,
            nic_model: _,
            devices: _,
        } = &vm.hardware;
        let size = machine::Size::new((*vcpus, *max_vcpus), (*memory, *max_memory));
        let metadata = element("metadata")
            .child(mark_element(self.mark()))
            .children(models.element())
            .children(self.is_held.then(held));
        let mut parts = match &vm.layout {
            Some(layout) => self.inherited_parts(layout, found, size)?,
            None => vec![
                self.os(*arch, found.uefi_code.as_deref(), *secure_boot),
                self.features(*os, *secure_boot),
                self.cpu(cpu_model.as_deref(), size, None),
                self.clock(*os),
                self.devices(found, models, *tpm, vnc_password.as_ref()),
            ],
        };
        let devices = parts.pop();
        Ok(element("domain")
            .set("type", if self.is_kvm() { "kvm" } else { "qemu" })
            .child(element("name").text(domain_name(vm.id)))
            .child(element("uuid").text(vm.id))
            .child(element("title").text(&vm.name))
            .child(metadata)
            .children(size.elements())
            .children(models.has_io_thread.then(|| element("iothreads").text(1)))
            .children(parts)
            .child(element("on_poweroff").text("destroy"))
            .child(element("on_reboot").text("restart"))
            // A guest that has panicked stays as it is until the agent has seen that.
            .child(element("on_crash").text(if is_modern(vm) { "preserve" } else { "destroy" }))
            .child(element("pm").children(
                ["suspend-to-mem", "suspend-to-disk"].map(|state| element(state).set("enabled", "no")),
            ))
            .children(devices)
            .children(size.uneven_memory().filter(|_| !self.is_kvm() && !secure_boot))
            .to_xml())
    }
}
