//! Writes a VM's domain XML. Every device has a stated address, so that the guest sees the same machine anywhere.

use std::path::PathBuf;

use hostler_model::assigned::{Disk, Nic, Vm};
use hostler_model::kinds::vm::{PORTABLE_CPU, PORTABLE_FEATURES};
use hostler_model::kinds::{Firmware, Hardware};
use hostler_model::node::Virtualization;
use hostler_model::value::{Arch, Id, MacAddr, Secret};

use super::element::{Element, element};
use super::{
    DISK_ALIAS_PREFIX, HELD_NAMESPACE, METADATA_NAMESPACE, Mark, NIC_ALIAS_PREFIX, SEED_DEVICE, SEED_FILE,
    Seed,
};
use crate::digest::digest;
use crate::network::tap_name;
use crate::volume::DiskSource;

/// Ports come in eights, the functions of one PCI slot, and at least this many are left free for hot-plugging.
const SPARE_PORTS: u8 = 2;
const FIRST_PORT_SLOT: u8 = 0x02;
const BALLOON_SLOT: u8 = 0x10;
const RNG_SLOT: u8 = 0x11;
/// The cloud-init disk has a port of its own, after all others, so that the guest finds it after the volumes.
const SEED_PORT_SLOT: u8 = 0x12;

/// A VM, with everything that its spec leaves to the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub vm: Vm,
    pub cluster: Id,
    pub virtualization: Virtualization,
    pub disks: Vec<DiskFile>,
    /// The index of the disk that is tried first. The others follow in their order.
    pub boot_disk: usize,
    pub nics: Vec<Plug>,
    pub seed: Option<Seed>,
    /// The folder of the serial log, the UEFI variables and the seed.
    pub folder: PathBuf,
    /// It is launched paused, and runs only on [`Operation::Release`](super::Operation::Release).
    pub is_held: bool,
}

/// The names of two files in a VM's folder.
pub const UEFI_VARIABLES: &str = "uefi-variables.fd";
pub const SERIAL_LOG: &str = "serial.log";

pub(super) fn mark_element(mark: Mark) -> Element {
    element("hostler:vm")
        .set("xmlns:hostler", METADATA_NAMESPACE)
        .set("cluster", mark.cluster)
        .set("creation", mark.creation)
        .set("generation", mark.generation)
        .set("epoch", mark.epoch)
        .set("boot", mark.boot)
        .set("starts", mark.starts)
}

pub(super) fn held() -> Element {
    element("held:held").set("xmlns:held", HELD_NAMESPACE)
}

pub(super) fn cache_mode(direct_io: bool) -> &'static str {
    if direct_io { "none" } else { "writeback" }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DiskFile {
    pub disk: Disk,
    pub source: DiskSource,
    pub direct_io: bool,
}

/// A NIC as the guest sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Plug {
    pub nic: Nic,
    pub mtu: Option<u32>,
}

pub fn domain_name(vm: Id) -> String {
    format!("hostler-{vm}")
}

impl Plug {
    /// The device's name in the domain. It changes with whatever a guest learns only when the NIC is plugged in.
    pub fn alias(&self) -> String {
        let Nic { id, network, slot, mac, addresses, .. } = &self.nic;
        let first = addresses.first().map(ToString::to_string).unwrap_or_default();
        let facts = format!("{id} {network} {slot} {mac} {first} {}", self.mtu.unwrap_or_default());
        format!("{NIC_ALIAS_PREFIX}{:016x}", digest(facts.as_bytes()))
    }

    pub(super) fn element(&self) -> Element {
        interface(self.nic.mac)
            .child(element("target").set("dev", tap_name(self.nic.id)).set("managed", "no"))
            .child(element("model").set("type", "virtio"))
            .children(self.mtu.map(|mtu| element("mtu").set("size", mtu)))
            // No boot ROM: it differs between hosts, which blocks migration, and it would try to boot from the network.
            .child(element("rom").set("enabled", "no"))
            .child(element("alias").set("name", self.alias()))
            .child(behind_port(self.nic.slot))
    }
}

pub(super) fn interface(mac: MacAddr) -> Element {
    element("interface").set("type", "ethernet").child(element("mac").set("address", mac))
}

fn pci(bus: u16, slot: u8, function: u8) -> Element {
    element("address")
        .set("type", "pci")
        .set("domain", 0)
        .set("bus", bus)
        .set("slot", slot)
        .set("function", function)
}

fn behind_port(slot: u8) -> Element {
    pci(u16::from(slot) + 1, 0, 0)
}

impl Definition {
    pub fn mark(&self) -> Mark {
        Mark {
            cluster: self.cluster,
            creation: self.vm.creation,
            generation: self.vm.generation,
            epoch: self.vm.ownership.epoch,
            boot: self.vm.boot.number,
            starts: self.vm.boot.starts,
        }
    }

    /// It holds the VNC password: keep it out of logs.
    pub fn to_xml(&self) -> String {
        let (vm, metadata) = (&self.vm, mark_element(self.mark()));
        // There is no `..`, so that a new field cannot be left out of the domain.
        let Hardware { arch, vcpus, memory, firmware, cpu_model, vnc_password } = &vm.hardware;
        element("domain")
            .set("type", if self.virtualization == Virtualization::Kvm { "kvm" } else { "qemu" })
            .child(element("name").text(domain_name(vm.id)))
            .child(element("uuid").text(vm.id))
            .child(element("title").text(&vm.name))
            .child(element("metadata").child(metadata).children(self.is_held.then(held)))
            .child(element("memory").set("unit", "KiB").text(memory.0 >> 10))
            .child(element("vcpu").text(vcpus))
            .child(self.os(*arch, *firmware))
            .child(element("features").children([element("acpi"), element("apic")]))
            .child(self.cpu(cpu_model.as_deref().unwrap_or(PORTABLE_CPU), *vcpus))
            .child(element("clock").set("offset", "utc"))
            .child(element("on_poweroff").text("destroy"))
            .child(element("on_reboot").text("restart"))
            .child(element("on_crash").text("destroy"))
            .child(element("pm").children(
                ["suspend-to-mem", "suspend-to-disk"].map(|state| element(state).set("enabled", "no")),
            ))
            .child(self.devices(vnc_password.as_ref()))
            .children((self.virtualization != Virtualization::Kvm).then(|| self.uneven_memory()))
            .to_xml()
    }

    /// Before 9.0, an emulating QEMU misses some of the guest's writes while it migrates, if the size of the memory
    /// is a multiple of 256 KiB. libvirt allows no other size, so these arguments override its own.
    fn uneven_memory(&self) -> Element {
        let kib = (self.vm.hardware.memory.0.div_ceil(1 << 20) << 10).saturating_sub(8);
        let words = format!(
            "-m size={kib}k -object memory-backend-ram,id=uneven,size={kib}k -machine memory-backend=uneven"
        );
        element("qemu:commandline")
            .set("xmlns:qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
            .children(words.split(' ').map(|word| element("qemu:arg").set("value", word)))
    }

    fn os(&self, arch: Arch, firmware: Firmware) -> Element {
        let arch = match arch {
            Arch::Amd64 => "x86_64",
            Arch::Arm64 => "aarch64",
        };
        let os = element("os")
            .child(element("type").set("arch", arch).set("machine", &self.vm.machine).text("hvm"));
        if firmware == Firmware::Bios {
            return os;
        }
        // libvirt picks the firmware, and makes the variables from its template only when they are not there.
        let unsigned_too = element("feature").set("enabled", "no").set("name", "secure-boot");
        let variables = element("nvram").text(self.folder.join(UEFI_VARIABLES).display());
        os.set("firmware", "efi").child(element("firmware").child(unsigned_too)).child(variables)
    }

    fn cpu(&self, model: &str, vcpus: u32) -> Element {
        let custom = |model: &str| {
            // Under emulation the host's own CPU has no say.
            let check = if self.virtualization == Virtualization::Kvm { "partial" } else { "none" };
            let model = element("model").set("fallback", "forbid").text(model);
            element("cpu").set("mode", "custom").set("match", "exact").set("check", check).child(model)
        };
        let feature = |policy, name| element("feature").set("policy", policy).set("name", name);
        let cpu = match model {
            PORTABLE_CPU => custom("qemu64")
                .children(PORTABLE_FEATURES.iter().map(|name| feature("require", *name)))
                .child(feature("disable", "svm")),
            "host-passthrough" if self.virtualization == Virtualization::Emulation => {
                element("cpu").set("mode", "maximum")
            }
            mode @ ("host-passthrough" | "host-model") => element("cpu").set("mode", mode),
            model => custom(model),
        };
        cpu.child(element("topology").set("sockets", 1).set("cores", vcpus).set("threads", 1))
    }

    fn devices(&self, vnc_password: Option<&Secret>) -> Element {
        let mut vnc = element("graphics").set("type", "vnc");
        if let Some(password) = vnc_password {
            vnc = vnc.set("passwd", password.expose());
        }
        let serial_log =
            element("log").set("file", self.folder.join(SERIAL_LOG).display()).set("append", "on");
        let random = element("backend").set("model", "random").text("/dev/urandom");
        element("devices")
            .child(element("controller").set("type", "pci").set("index", 0).set("model", "pcie-root"))
            .children((0..self.port_count()).map(port))
            .child(element("controller").set("type", "usb").set("model", "none"))
            .children(
                self.disks
                    .iter()
                    .enumerate()
                    .map(|(index, disk)| disk.element(&device_name(index), Some(self.boot_order(index)))),
            )
            .children(self.seed.iter().flat_map(|_| self.seed_devices()))
            .children(self.nics.iter().map(Plug::element))
            .child(element("serial").set("type", "pty").child(serial_log))
            // A Unix socket in libvirt's own folder, which no network reaches.
            .child(vnc.child(element("listen").set("type", "socket")))
            .child(element("video").child(element("model").set("type", "vga")).child(pci(0, 1, 0)))
            .child(element("memballoon").set("model", "virtio").child(pci(0, BALLOON_SLOT, 0)))
            .child(element("rng").set("model", "virtio").child(random).child(pci(0, RNG_SLOT, 0)))
    }

    fn boot_order(&self, disk: usize) -> usize {
        if disk == self.boot_disk { 1 } else { disk + 1 + usize::from(disk < self.boot_disk) }
    }

    fn port_count(&self) -> u8 {
        let slots =
            self.disks.iter().map(|file| file.disk.slot).chain(self.nics.iter().map(|plug| plug.nic.slot));
        let used = slots.max().map_or(0, |slot| slot.saturating_add(1));
        used.saturating_add(SPARE_PORTS).min(96).next_multiple_of(8)
    }

    fn seed_devices(&self) -> [Element; 2] {
        let disk = disk(
            element("driver").set("name", "qemu").set("type", "raw"),
            &DiskSource::File(self.folder.join(SEED_FILE)),
            SEED_DEVICE,
        );
        [
            root_port(self.port_count(), pci(0, SEED_PORT_SLOT, 0)),
            disk.child(element("readonly")).child(behind_port(self.port_count())),
        ]
    }
}

pub(super) fn device_name(index: usize) -> String {
    format!("vd{}", char::from(b'a' + (index % 26) as u8))
}

/// Enough of a disk for libvirt to find it.
pub(super) fn drive(source: &DiskSource, device: &str) -> Element {
    disk(element("driver").set("name", "qemu").set("type", "qcow2"), source, device)
}

fn port(number: u8) -> Element {
    let address = pci(0, FIRST_PORT_SLOT + number / 8, number % 8);
    root_port(number, if number.is_multiple_of(8) { address.set("multifunction", "on") } else { address })
}

fn root_port(number: u8, address: Element) -> Element {
    element("controller")
        .set("type", "pci")
        .set("index", number + 1)
        .set("model", "pcie-root-port")
        .child(address)
}

fn disk(driver: Element, source: &DiskSource, device: &str) -> Element {
    super::source::disk_element(source, driver)
        // States that there is no backing file, so that libvirt does not look for one.
        .child(element("backingStore"))
        .child(element("target").set("dev", device).set("bus", "virtio"))
}

impl DiskFile {
    /// A disk that is plugged in later has no place in the boot order.
    pub(super) fn element(&self, device: &str, boot_order: Option<usize>) -> Element {
        let driver = element("driver")
            .set("name", "qemu")
            .set("type", "qcow2")
            .set("cache", cache_mode(self.direct_io))
            .set("discard", "unmap")
            // A full or failing disk pauses the guest, where an error would damage its file systems.
            .set("error_policy", "stop");

        let id = self.disk.volume.0.simple().to_string();
        disk(driver, &self.source, device)
            // virtio holds 20 bytes: the first and the last group of the id.
            .child(element("serial").text(format!("{}{}", &id[..8], &id[20..])))
            .children(boot_order.map(|order| element("boot").set("order", order)))
            .child(element("alias").set("name", format!("{DISK_ALIAS_PREFIX}{id}")))
            .child(behind_port(self.disk.slot))
    }
}
